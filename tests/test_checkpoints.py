"""Checkpointed loops, and the loops that are written with `scan`."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_derivatives import V, assert_all_close, check_derivatives, run

import lazyt
import lazyt.tensor as T

on_cpu = pytest.mark.usefixtures("cpu")


def test_map_and_folds(device):
    def build(x):
        def step(v, total):
            return 2 * total + v

        return [
            lazyt.map(lambda v, k: v * k, x, 3, go_backwards=True)[0],
            *(fold(step, x, x[0])[0] for fold in (lazyt.reduce, lazyt.foldl, lazyt.foldr)),
            *lazyt.reduce(lambda v, total: [total + v, -v], x, [x[0], None])[0],
            lazyt.foldl(step, x[:0], x[0])[0],
            T.grad(lazyt.foldr(step, x, 0.0)[0], x),
        ]

    assert_all_close(run(build, V), [3 * V[::-1], 5, 5, 9.5, 1.5, -2, 0.5, [1, 2, 4]])


def plain(x, w, **options):
    return lazyt.scan(lambda v, h: [T.tanh(h * w + v), (h * v).sum()], x, [w, None], **options)[0]


def backwards(x, w, **options):
    rows = {"input": x, "taps": [-1, 1]}
    return [lazyt.scan(lambda a, b, h: T.tanh(h * a + b), rows, w, go_backwards=True, **options)[0]]


def tapped(x, w, **options):
    states = [{"initial": T.outer(T.arange(n), w), "taps": [-n, -1]} for n in (2, 6)]
    return lazyt.scan(lambda v, a, b, c, d: [T.tanh(a * b + v), T.sin(c + d * a)], x, states, **options)[0]


def stopping(x, w, **options):
    def step(v, h, n):
        return [T.tanh(h * w + v), n + 1], lazyt.until(n >= 4)

    return lazyt.scan(step, x, [w, 0], **options)[0]


def updating(x, w, **options):
    total = lazyt.shared(np.ones(2))
    h, updates = lazyt.scan(lambda v, h: (T.tanh(h * total), {total: total * w + v}), x, w, **options)
    return [h, updates[total][None]]


def nested(x, w, **options):
    def step(v, h):
        return lazyt.scan(lambda s: T.sin(s * w + v), None, h, n_steps=4, **options)[0][-1]

    return [lazyt.scan(step, x, w, **options)[0]]


def read(loop, x, w, **options):
    histories = loop(x, w, **options)
    last = histories[0][-1]
    costs = [sum(T.sin(history).sum() for history in histories), last.sum()]
    return [*histories, last, *(g for cost in costs for g in T.grad(cost, [x, w]))]


@on_cpu
@pytest.mark.parametrize("loop", [plain, backwards, tapped, stopping, updating, nested])
def test_checkpoints_change_no_result(loop):
    x, w = T.dmatrix("x"), T.dvector("w")
    f, g = (lazyt.function([x, w], read(loop, x, w, checkpoint=k)) for k in (3, None))
    for length in (8, 0, 1, 3, 6):
        rows = np.random.default_rng(length).normal(size=(length, 2))
        assert_all_close(f(rows, V[:2]), g(rows, V[:2]))


def test_a_checkpointed_gradient(device):
    def build(x, w):
        return [T.grad(stopping(x, w, checkpoint=k)[0][-1].sum(), w) for k in (2, None)]

    assert_allclose(*run(build, np.linspace(0, 1, 14).reshape(7, 2), V[:2]))


@on_cpu
@pytest.mark.parametrize(("loop", "interval"), [(plain, 1), (stopping, 2), (backwards, 100)])
def test_second_derivatives(loop, interval):
    def build(x, w):
        history = loop(x, w, checkpoint=interval)[0]
        return [history, history[-1]]

    check_derivatives(build, np.linspace(-1, 1, 14).reshape(7, 2), V[:2])


@on_cpu
def test_a_gradient_for_the_history_counts_its_last_row():
    def build(x, w):
        h = plain(x, w, checkpoint=2)[0]
        cost = h[-1].sum() + 2 * h.sum()
        return [T.grad(cost, h), T.grad(cost + w.sum(), w, consider_constant=[h]), T.Rop(h[-1], h, T.ones_like(h))]

    assert_all_close(run(build, np.ones((3, 2)), V[:2]), [[[2, 2], [2, 2], [3, 3]], [1, 1], [1, 1]])


@on_cpu
def test_the_last_row_is_a_part_of_the_history():
    x, w = T.dmatrix("x"), T.dvector("w")
    h = plain(x, w, checkpoint=2)[0]
    assert_array_equal(lazyt.function([x], h[-1], givens={h: x})(np.eye(2)), [0, 1])
    assert lazyt.function([h], h[-1, 1])(np.eye(2)) == 1
    written, whole = lazyt.function([x, w], [T.set_subtensor(h[-1], 7), h])(np.ones((3, 2)), V[:2])
    assert_array_equal(written, [*whole[:2], [7, 7]])


@on_cpu
def test_scan_checkpoints_gives_the_end_of_each_run():
    x = T.dvector("x")
    (sums, squares), _ = lazyt.scan_checkpoints(lambda v, h: [h + v, v * v], x, [0.0, None], save_every_N=3)
    f = lazyt.function([x], [sums, squares, T.grad(sums.sum(), x)])
    assert_all_close(f(np.arange(7.0)), [[3, 15, 21], [4, 25, 36], [3, 3, 3, 2, 2, 2, 1]])
    assert_all_close(f(np.arange(0.0)), [[], [], []])


def test_bad_intervals():
    x, w = T.dmatrix("x"), T.dvector("w")
    with pytest.raises(ValueError, match="positive"):
        plain(x, w, checkpoint=0)
    with pytest.raises(ValueError, match="truncate_gradient"):
        plain(x, w, checkpoint=2, truncate_gradient=2)


@on_cpu
@pytest.mark.parametrize("kind", ["last", "summed", "until", "taps"])
def test_memory_grows_with_the_root_of_the_length(kind):
    w, steps = T.fvector("w"), T.lscalar("steps")

    def step(*past):
        h = T.tanh(past[0] * w + 0.1 * past[-1])
        return [h, h.mean()], *([lazyt.until(h[0] > 2)] if kind == "until" else [])

    initial = {"initial": T.stack([w, w]), "taps": [-2, -1]} if kind == "taps" else w
    (h, means), _ = lazyt.scan(step, None, [initial, None], n_steps=steps, checkpoint=100)
    f = lazyt.function([w, steps], T.grad(means.sum() if kind == "summed" else h[-1].sum(), w))
    start = np.linspace(1, 2, 4096, dtype="float32")
    tracemalloc.start()
    try:
        gradient = f(start, 10_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (gradient > 0).all()
    assert 100 * start.nbytes < peak < 950 * start.nbytes  # 50 MB is 9.6 runs of 316 such states

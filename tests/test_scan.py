"""Loops, against values worked out by hand or by plain Python loops."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazyt
import lazyt.tensor as T
from lazyt import function, scan, until

x, y, m, a, k = T.dvector("x"), T.dvector("y"), T.dmatrix("m"), T.dscalar("a"), T.lscalar("k")


def lists(results):
    return [result.tolist() for result in results]


def test_power_by_repeated_product(device):
    n, v = T.iscalar("n"), T.vector("v")
    powers, updates = scan(lambda p, v: p * v, outputs_info=T.ones_like(v), non_sequences=v, n_steps=n)
    f = function([v, n], powers[-1], updates=updates)
    assert_array_equal(f(range(10), 2), np.float32(np.arange(10) ** 2), strict=True)
    assert lists([f([2, 3], 5), f([2, 3], 0)]) == [[32, 243], [1, 1]]


def test_polynomial_over_two_sequences(device):
    c, at, start = T.vector("c"), T.iscalar("at"), T.fscalar("start")
    sums, _ = scan(
        lambda c, n, total, at: T.cast(total + c * at**n, lazyt.config.floatX), [c, T.arange(c.size)], [start], [at]
    )
    assert_array_equal(function([c, start, at], sums)([1, 3, 6, 5], 0.0, 3), [1, 10, 64, 199])


def test_step_argument_order(device):
    def step(*seen):
        return seen[5] + 0.5, T.stack(list(seen)), seen[7] + 1

    (_, seen, _), _ = scan(
        step,
        sequences=[{"input": x, "taps": [-3, 2, -1]}, x + 10, {"input": x + 20, "taps": 3}],
        outputs_info=[{"initial": x[:5] + 30, "taps": [-3, -5]}, {"initial": x, "taps": None}, x[0] + 40],
        non_sequences=[x[0] + 50, x[0] + 60],
    )
    want = [[0, 5, 2, 10, 23, 32, 30, 40, 50, 60], [1, 6, 3, 11, 24, 33, 31, 41, 50, 60]]
    assert_array_equal(function([x], seen)(range(7)), want)


@pytest.mark.parametrize(
    ("taps", "length", "backwards", "want"),
    [
        ([-3, 2, -1], 8, False, [[0, 5, 2], [1, 6, 3], [2, 7, 4]]),
        (3, 6, False, [[3], [4], [5]]),
        ([-2], 6, False, [[0], [1], [2], [3]]),
        ([1, 3], 6, False, [[1, 3], [2, 4], [3, 5]]),
        ([-3, -1], 6, False, [[0, 2], [1, 3], [2, 4]]),
        ([-1, 0, 1], 5, True, [[2, 3, 4], [1, 2, 3], [0, 1, 2]]),
        ([-3, 2], 4, False, []),
    ],
)
def test_sequence_taps(device, taps, length, backwards, want):
    out, _ = scan(lambda *seen: T.stack(seen), {"input": x, "taps": taps}, go_backwards=backwards)
    assert function([x], out)(range(length)).tolist() == want


def test_lengths_and_directions(device):
    outputs = [
        scan(lambda u, v: 10 * u + v, [x, y])[0],
        scan(lambda u, v: 10 * u + v, [x, y], go_backwards=True)[0],
        scan(lambda u: u, x, n_steps=2, go_backwards=True)[0],
        scan(lambda u, h: 10 * h + u, x, np.float64(0), go_backwards=True)[0],
    ]
    want = [[0, 11, 22], [42, 31, 20], [4, 3], [4, 43, 432, 4321, 43210]]
    assert lists(function([x, y], outputs)(range(5), range(3))) == want


@pytest.mark.parametrize("taps", [[-2, -1], [-2], [-3, -5], [-7], [-1, -7, -4]], ids=str)
def test_output_taps(device, taps):
    out, _ = scan(
        lambda *past: sum((j + 1) * p for j, p in enumerate(past)) + 1, None, {"initial": m, "taps": taps}, n_steps=k
    )
    f = function([m, k], [out, out[-1]])
    start, depth = np.arange(16.0).reshape(8, 2), -min(taps)
    for steps in (16, 3, 0):
        rows = list(start[:depth])  # spare rows of the initial state are ignored
        for _ in range(steps):
            rows.append(sum((j + 1) * rows[tap] for j, tap in enumerate(taps)) + 1)
        history, last = f(start, steps)
        assert_array_equal(history, np.array(rows)[depth:], strict=True)
        assert_array_equal(last, rows[-1])
    assert_array_equal(start, np.arange(16).reshape(8, 2))


def test_ring_buffer_whose_step_mixes_lanes(device):
    out, _ = scan(lambda old: old[::-1] + old.sum(), outputs_info={"initial": m, "taps": [-5]}, n_steps=12)
    rows = list(start := np.arange(15.0).reshape(5, 3))
    for _ in range(12):
        rows.append(rows[-5][::-1] + rows[-5].sum())
    assert_array_equal(function([m], out)(start), rows[5:])


def test_states_advance_together(device):
    (first, second), _ = scan(lambda u, v: (v[::-1], u + 1), outputs_info=[x, y], n_steps=3)
    assert lists(function([x, y], [first[-1], second[-1]])([1, 2], [10, 20])) == [[11, 21], [4, 3]]


def test_ways_to_read_a_history(device):
    out, _ = scan(lambda v, h: h + v, x, a)
    reads = [out[0], out[-2], out[k], out[-2:], out[::-2], out.shape[0]]
    assert lists(function([x, a, k], reads)([1, 2, 3, 4], 0, 1)) == [1, 6, 3, [6, 10], [10, 3], 4]


def test_what_scan_returns():
    count = lazyt.shared(0)
    assert isinstance(scan(lambda v: [v], x)[0], lazyt.Variable)
    assert [out.ndim for out in scan(lambda v: v, x, return_list=True)[0]] == [1]
    assert [out.ndim for out in scan(lambda row: (row, row.sum()), m)[0]] == [2, 1]
    out, updates = scan(lambda: {count: count + 1}, n_steps=3)
    assert out is None and list(updates) == [count]
    assert lazyt.scan_module.until is until


@pytest.mark.parametrize(("info", "taps"), [({"initial": a}, 1), ({"initial": a, "taps": None}, 0), ({}, 0), (None, 0)])
def test_what_is_fed_back(info, taps):
    counts = []
    scan(lambda v, *past: counts.append(len(past)) or v, x, [info])
    assert counts == [taps]


def test_until_keeps_the_stopping_step(device):
    out, _ = scan(lambda v: (v * 2, until(v * 2 > a)), outputs_info=T.constant(1.0), n_steps=k)
    f = function([a, k], [out, out.shape[0], out.sum()])
    assert out.dtype == "float32"
    assert lists(f(10, 100)) == [[2, 4, 8, 16], 4, 30]
    assert lists(f(0, 100)) == [[2], 1, 2]
    assert lists(f(1e9, 3)) == [[2, 4, 8], 3, 14]
    assert lists(f(10, 0)) == [[], 0, 0]


def test_until_with_an_enormous_limit(device):
    out, _ = scan(lambda h: (h + 1, until(h[0] + 1 >= a)), outputs_info=x, n_steps=10**12)
    f = function([x, a], out)
    for steps in (1, 70, *([5000] if device != "interpret" else [])):
        assert_array_equal(f([0, 5], steps), np.arange(1, steps + 1)[:, None] + [0, 5])


def test_until_over_an_enormous_arange(device):
    out, _ = scan(lambda i: (i * i, until(i >= k)), T.arange(10**12))
    assert function([k], out)(3).tolist() == [0, 1, 4, 9]


def test_two_loops_keep_their_own_stop_tests(device):
    loops = [scan(lambda n, stop=stop: (n + 1, until(n + 1 >= stop)), None, a, n_steps=9)[0] for stop in (2, 5)]
    assert lists(function([a], loops)(0)) == [[1, 2], [1, 2, 3, 4, 5]]


def test_steps_not_taken_cannot_fail(device):
    indices = T.lvector("indices")
    out, _ = scan(lambda i: (x[i], until(x[i] > 1)), indices)
    assert function([x, indices], out)([1, 2], [0, 1, 99]).tolist() == [1, 2]
    out, _ = scan(lambda h: h + x[7], outputs_info=a, n_steps=k)
    assert function([x, a, k], out[-1])([1, 2], 5, 0) == 5


def test_zero_steps_keep_the_trailing_shape(device):
    (mapped, state), _ = scan(lambda row, h: (T.outer(row, h), h + 1), m, [None, x])
    results = function([m, x], [mapped, state, state[-1]])(np.zeros((0, 3)), [7, 8])
    assert [r.shape for r in results] == [(0, 3, 2), (0, 2), (2,)]
    assert results[2].tolist() == [7, 8]


def test_last_row_of_an_empty_map_is_out_of_range(device):
    f = function([x], scan(lambda v: v * 2, x)[0][-1])
    assert f([1, 2]) == 4
    with pytest.raises(IndexError):
        f([])


def test_updates_from_the_step(device):
    s = lazyt.shared(0)
    out, updates = scan(lambda: (s * 1, {s: s + 1}), n_steps=3)
    applied, dropped = function([], out, updates=updates), function([], out)
    assert lists([dropped(), applied(), applied(), dropped()]) == [[0, 1, 2], [0, 1, 2], [3, 4, 5], [6, 7, 8]]
    assert s.get_value() == 6


def test_updates_stop_with_until(device):
    counts, calls, indices = lazyt.shared(np.zeros(3)), lazyt.shared(0), T.lvector()
    _, updates = scan(lambda i: ([(counts, T.inc_subtensor(counts[i], 1))], until(T.eq(i, 2))), indices)
    f = function([indices], updates=updates + [(calls, calls + 1)])  # noqa: RUF005
    f([0, 0, 2, 1])
    f([])
    with pytest.raises(IndexError):
        f([1, 1, 5])
    assert counts.get_value().tolist() == [2, 0, 1] and calls.get_value() == 2


def test_descent_inside_a_loop(device):
    w = lazyt.shared(8.0)
    _, updates = scan(lambda target: {w: w - 0.25 * T.grad((w - target) ** 2, w)}, x)
    function([x], updates=updates)([0, 2, 1])
    assert w.get_value() == 2


def test_grad_inside_a_step_sees_outer_expressions(device):
    rows, _ = scan(lambda i, y, x: T.grad(y[i], x), T.arange(x.shape[0]), non_sequences=[x**2, x])
    assert_array_equal(function([x], rows)([4, 3]), [[8, 0], [0, 6]])


def test_givens_reach_into_a_step(device):
    w = lazyt.shared(2.0)
    out, _ = scan(lambda v, h: h * w + v, x, a)
    assert function([y], out, givens={x: y[1:], a: y[0], w: y[0] * 10})([1, 2, 3]).tolist() == [12, 123]


def test_strict_accepts_declared_shared_variables_and_captured_inputs(device):
    w = lazyt.shared(2.0)
    out, _ = scan(lambda v, w: v * w + a, x, non_sequences=w, strict=True)
    assert function([x, a], out)([1, 2], 1).tolist() == [3, 5]


def test_nested_scans(device):
    def outer(row, total):
        inner, _ = scan(lambda v, h: 2 * h + v, row, total)
        return inner, inner[-1]

    (every, last), _ = scan(outer, m, [None, a])
    assert lists(function([m, a], [every, last])([[1, 2], [3, 4]], 1)) == [[[3, 8], [19, 42]], [8, 42]]


def test_inner_loop_whose_length_changes(device):
    def collatz_steps(start):
        def step(n):
            n = T.switch(n % 2, 3 * n + 1, n // 2)
            return n, until(T.eq(n, 1))

        return scan(step, outputs_info=start, n_steps=10**12)[0].shape[0]

    starts = T.lvector()
    powers, _ = scan(lambda n: scan(lambda p: p * 2, outputs_info=a, n_steps=n)[0][-1], starts)
    results = function([starts, a], [scan(collatz_steps, starts)[0], powers])([2, 3, 6, 4], 1)
    assert lists(results) == [[1, 7, 8, 2], [4, 8, 64, 16]]


def test_updates_from_a_nested_loop(device):
    s = lazyt.shared(0.0)
    _, updates = scan(lambda row: scan(lambda v: {s: 10 * s + v}, row)[1], m)
    function([m], updates=updates)([[1, 2], [3, 4]])
    assert s.get_value() == 1234


def test_sliding_windows(device):
    out, _ = scan(lambda i: x[i : i + 3], T.arange(x.shape[0] - 2))
    f = function([x], out)
    assert f(range(5)).tolist() == [[0, 1, 2], [1, 2, 3], [2, 3, 4]]
    assert f(range(3)).tolist() == [[0, 1, 2]]


def test_sizes_that_change_from_step_to_step(device):
    sums, _ = scan(lambda i: [x[:i].sum(), x[i : i + 3].max(), T.arange(i).sum()], T.arange(x.shape[0]))
    assert lists(function([x], sums)([1, 5, 2, 3])) == [[0, 1, 6, 8], [5, 5, 3, 3], [0, 0, 1, 3]]


def test_sizes_read_from_sequences_and_computed_on_the_device(device):
    ends = T.lvector()
    segments, _ = scan(lambda start, end: x[start:end].sum(), {"input": ends, "taps": [-1, 0]})
    counted, _ = scan(lambda h: h * 2, outputs_info=x[0], n_steps=(x > 2).sum())
    assert lists(function([x, ends], [segments, counted])([1, 2, 3, 4], [0, 1, 1, 4])) == [[1, 0, 9], [2, 4]]


def test_initial_states_widen(device):
    outputs = [
        scan(lambda v, h: h + v, x, 0)[0],
        scan(lambda v, h: h + v, x, np.float32(0.5))[0],
        scan(lambda v, h: h + v, x, T.constant(0.1))[0],
        scan(lambda row, h: h + row, m, T.zeros((1,)))[0],
        scan(lambda v, h: T.cast(v, "float32"), x, x[0])[0],
    ]
    results = function([x, m], outputs)([0.25, 2], [[1], [3]])
    assert lists(results) == [[0.25, 2.25], [0.75, 2.75], [0.1 + 0.25, 0.1 + 0.25 + 2], [[1], [4]], [0.25, 2]]
    assert {result.dtype.name for result in results} == {"float64"}


def test_an_initial_state_known_to_have_size_one_broadcasts(device):
    out, _ = scan(lambda row, h: h + row, m, T.zeros((1,)))
    assert function([m], out)([[1, 2], [3, 4]]).tolist() == [[1, 2], [4, 6]]


def test_weak_initial_states_take_the_dtype_of_the_step():
    v = T.fvector()
    assert [scan(lambda u, h: h + u, v, start)[0].dtype for start in (0, 0.0)] == ["float32"] * 2
    assert scan(lambda u, h: h + u, T.bvector(), 0)[0].dtype == "int64"


def test_recurrent_layer_at_several_sizes(device):
    xs, w = T.dtensor3(), T.dmatrix()
    out, _ = scan(lambda v, h: T.tanh(v + h @ w), xs, T.zeros_like(xs[0]))
    f, rng = function([xs, w], out), np.random.default_rng(0)
    for steps, batch, width in [(4, 3, 5), (2, 7, 5)]:
        data, weights, rows = rng.normal(size=(steps, batch, width)), rng.normal(size=(width, width)), []
        for v in data:
            rows.append(np.tanh(v + rows[-1] @ weights if rows else v))
        assert_allclose(f(data, weights), rows, rtol=1e-12)


@pytest.mark.parametrize("kind", ["plain", "ring", "until", "sequence", "part"])
def test_reading_only_the_last_step_keeps_no_history(monkeypatch, kind):
    monkeypatch.setattr(lazyt.config, "device", "cpu")
    steps, ring = 70_000, {"initial": T.alloc(x, 7, x.shape[0]), "taps": [-7]}
    last = {
        "plain": lambda: scan(lambda h: h + 1, None, x, n_steps=k)[0][-1],
        "ring": lambda: scan(lambda h: h + 7, None, ring, n_steps=k)[0][-1],
        "until": lambda: scan(lambda h: (h + 1, until(h[0] + 1 >= k)), None, x, n_steps=10**12)[0][-1],
        "sequence": lambda: scan(lambda i, h: h + T.cos(i * x), T.arange(k), x)[0][-1],
        "part": lambda: scan(lambda h: h + 1, None, x, n_steps=k)[0][-1, :5],
    }[kind]()
    f, start = function([x, k], last), np.zeros(256)
    f(start, 700)
    f(start, 1400)
    tracemalloc.start()
    try:
        result = f(start, steps)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_array_equal(result, steps)
    assert peak < steps * start.nbytes / 50


def test_a_step_may_read_an_empty_intermediate(device):
    nothing = T.lvector()
    out, _ = scan(lambda h: h + T.concatenate([nothing * 2, h]).sum(), outputs_info=x, n_steps=2)
    assert function([x, nothing], out[-1])([1, 2], np.zeros(0, int)).tolist() == [13, 14]


@pytest.mark.parametrize("run", [lazyt.scan, lazyt.reduce, lazyt.foldr])
def test_swapped_parameters_are_reported_at_the_users_line(run):
    with pytest.warns(UserWarning, match="look swapped") as caught:
        run(lambda h, x: h + x, T.dmatrix("x"), T.dvector("h0"))
    assert caught[0].filename == __file__

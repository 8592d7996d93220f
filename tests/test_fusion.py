"""What is fused, as `explain` reports it, and plans that stay right when sizes change."""

import functools
import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from test_derivatives import assert_all_close

import lazyt
import lazyt.tensor as T

on_cpu = pytest.mark.usefixtures("cpu")


def chain(np, x, w):
    return np.tanh(x * w + 1) * np.exp(-x * x)


def softmax(np, x, w):
    weights = np.exp(x * w - (x * w).max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def layer_norm(np, x, w):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * w + w


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@on_cpu
@pytest.mark.parametrize("target", [None, "sm_90"])
@pytest.mark.parametrize("build", [chain, softmax, layer_norm])
def test_one_kernel_that_moves_each_array_once(build, target):
    x, w, data = T.fmatrix("x"), T.fvector("w"), normal(512, 1000)
    plan = lazyt.function([x, w], build(T, x, w)).explain(data, data[0], target=target)
    (kernel,) = plan.kernels
    assert plan.launches == 1 and "1 kernel, 1 launch" in str(plan)
    assert plan.bytes_moved == kernel.bytes_moved == 2 * data.nbytes + data[0].nbytes
    if target:
        assert "tl.store" in kernel.source and 0 < kernel.registers <= 255 and kernel.spill_bytes == 0
    else:
        assert "define" in kernel.source and kernel.registers is None and kernel.spill_bytes is None


def test_explain_runs_nothing(device):
    total, i = lazyt.shared(np.zeros(3)), T.lvector("i")
    f = lazyt.function([i], total[i], updates={total: total + 1})
    assert f.explain([7]).launches >= 1
    assert not total.get_value().any()
    with pytest.raises(ValueError, match="sm_90"):
        f.explain([0], target="gpu")


@on_cpu
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_matrix_products(dtype):
    a, b, c, d = (T.tensor(dtype, [False] * 3) for _ in range(4))

    def products(a, b, c, d):
        return [a @ b, c.mT @ b, a @ d.mT, c[0].T @ d.mT, a @ b[0], a[0, ::-1] @ b[1, :, ::2], a[0] @ b[0].sum(1)]

    f = lazyt.function([a, b, c, d], products(a, b, c, d))
    for m, k, n in [
        (67, 129, 35),
        (1, 1, 1),
        (5, 3, 7),
        (1, 300, 65),
        (131, 1, 17),
        (3, 0, 2),
        (0, 4, 3),
        (33, 517, 1),
        (3, 20_011, 4),
    ]:
        arrays = [normal(2, *shape, dtype=dtype) for shape in [(m, k), (k, n), (k, m), (n, k)]]
        want = products(*(x.astype("float64") for x in arrays))
        assert_all_close(f(*arrays), want, 0, 4 * np.finfo(dtype).eps * (k + 1) * (n + 1) ** 0.5)


def test_sizes_that_change_class(device):
    def outputs(np, x, w):
        return [chain(np, x, w), x.sum(0), (x * x).sum(), x @ w]

    x, w = T.dmatrix("x"), T.dvector("w")
    f = lazyt.function([x, w], outputs(T, x, w))
    shapes = [(3, 4), (0, 4), (1, 1), (70, 130), (2, 0)]
    for shape in shapes + [(2, 70_001), (70_001, 2), (600, 700), (3, 4)] * (device != "interpret"):
        data = normal(*shape, dtype="float64"), normal(shape[1], dtype="float64")
        assert_all_close(f(*data), outputs(np, *data), atol=1e-10)


@on_cpu
@pytest.mark.parametrize("build", [softmax, layer_norm])
def test_rows_of_any_length(build):
    x, w = T.dmatrix("x"), T.dvector("w")
    f = lazyt.function([x, w], build(T, x, w))
    for shape in [(40, 1000), (0, 3), (1, 1), (5, 2), (2, 100_003), (40, 1000)]:
        data = normal(*shape, dtype="float64"), normal(shape[1], dtype="float64")
        assert_allclose(f(*data), build(np, *data), 1e-10, 1e-12)


def ideal_bytes(f, *args):
    return sum(np.asarray(x).nbytes for x in [*args, *f(*args)])


def with_gradient(cost, inputs):
    return lazyt.function(inputs, [cost, *T.grad(cost, inputs)])


@pytest.mark.parametrize("shape", [(1031, 70), (520, 257)])
def test_row_and_column_sums_share_a_pass(device, shape):
    def outputs(np, x, w):
        centred = np.tanh(x) - np.tanh(x).mean(1, keepdims=True)
        return [centred * w, (centred * x).sum(0), (centred * w).sum(0), (centred**2).sum()]

    x, w, data = T.dmatrix("x"), T.dvector("w"), normal(*shape, dtype="float64")
    f = lazyt.function([x, w], outputs(T, x, w))
    assert_all_close(f(data, data[0]), outputs(np, data, data[0]), atol=1e-10)
    assert f.explain(data, data[0]).bytes_moved < 1.5 * ideal_bytes(f, data, data[0])


def test_all_pairs_are_never_stored(device):
    x, points = T.dmatrix("x"), normal(300, 3, dtype="float64")
    f = with_gradient(T.exp(-((x[:, None] - x) ** 2).sum(2)).sum(), [x])
    offsets = points[:, None] - points
    weights = np.exp(-(offsets**2).sum(2))
    assert_all_close(f(points), [weights.sum(), -4 * (weights[..., None] * offsets).sum(1)], atol=1e-10)
    assert f.explain(points).bytes_moved < weights.nbytes / 2


def test_a_long_softmax_reads_its_row_twice(device):
    x, row = T.dmatrix("x"), normal(1, 20_011, dtype="float64") * 300
    row[0, :9000] = -np.inf  # a whole run
    f = lazyt.function([x], [T.softmax(x), T.logsumexp(x, 1)])
    assert_all_close(f(row), [softmax(np, row, 1), np.logaddexp.reduce(row, 1)], 1e-10)
    assert f.explain(row).bytes_moved < 3.1 * row.nbytes
    row[0, -1] = np.inf
    assert f(row)[1] == np.inf


def test_a_scatter_computes_its_update(device):
    table, rows, g = lazyt.shared(np.zeros((50, 40))), T.lvector("rows"), T.dmatrix("g")
    f = lazyt.function([rows, g], updates={table: T.inc_subtensor(table[rows], -0.5 * T.tanh(g))})
    args, want = (np.array([3, -1, 3, 7, 0]), normal(5, 40, dtype="float64")), np.zeros((50, 40))
    f(*args)
    np.add.at(want, args[0], -0.5 * np.tanh(args[1]))
    assert_allclose(table.get_value(), want)
    assert f.explain(*args).kernels[-1].operations == ("tanh", "multiply", "scatter")


def test_an_optimiser_step_is_one_launch(device):
    starts = [normal(*shape) for shape in [(70, 33), (33,), (5, 3, 2), (), (0, 4), (1100,)]]
    weights, rate = [lazyt.shared(w) for w in starts], T.fscalar("rate")
    speeds = [lazyt.shared(np.ones_like(w)) for w in starts]
    updates = [pair for w, v in zip(weights, speeds) for pair in [(w, w - rate * v), (v, 0.5 * v + w)]]
    f = lazyt.function([rate], updates=updates)
    f(0.25)
    assert_all_close([x.get_value() for x in weights + speeds], [w - 0.25 for w in starts] + [0.5 + w for w in starts])
    assert f.explain(0.25, target="sm_90").launches == 1


@pytest.mark.parametrize("shape", [(301, 523), (40_001, 3)])
def test_large_arrays_in_blocks(device, shape):
    def outputs(x):
        return [x.T * 2, x.max(0), x.argmin(1), x[0] @ x.T, x[:, 0] @ x, x.T @ x[:, 1], x.cumsum(1), (x + 1).T.sum(1)]

    x, rows, data = T.dmatrix("x"), T.lvector("rows"), normal(*shape, dtype="float64")
    picks, added = np.random.default_rng(0).integers(0, 9, len(data)), data.copy()
    np.add.at(added, picks, data)
    f = lazyt.function([x, rows], [*outputs(x), T.inc_subtensor(x[rows], x)])
    assert_all_close(f(data, picks), [*outputs(data), added], atol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint32", "uint64", "bool"])
def test_sorting_is_stable_at_every_size(device, dtype):
    x = T.matrix(dtype=dtype)
    f = lazyt.function([x], [T.argsort(x), T.sort(x)])
    special = [np.nan, -np.nan, np.inf, -np.inf, -0.0] if dtype.startswith("f") else []
    for shape in [(50, 3), (1, 60), (3, 200), (3, 2000)]:
        data = np.random.default_rng(0).choice(np.array([*special, 0, 1, -2, 2**30]).astype(dtype), shape)
        order, values = f(data)
        assert np.array_equal(order, data.argsort(kind="stable")) and np.array_equal(values, np.sort(data), True)


@on_cpu
@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
def test_searches_that_end_early(dtype):
    def outputs(x):
        return [find(axis) for find in (x.argmax, x.argmin, x.any, x.all) for axis in (None, 0, 1)]

    x, rng = T.matrix(dtype=dtype), np.random.default_rng(0)
    f = lazyt.function([x], outputs(x))
    for shape, share in [((70, 1031), 0.002), ((70, 1031), 0.998), ((2, 40_003), 0.0001), ((70, 1031), 0)]:
        data = (rng.random(shape) < share).astype(dtype)
        assert all(map(np.array_equal, f(data), outputs(data)))


@pytest.mark.parametrize(
    "after",
    [
        lambda np, z, b: z + b,
        lambda np, z, b: np.tanh(z),
        lambda np, z, b: softmax(np, z, b),
        lambda np, z, b: z[::-1] + b,
    ],
)
def test_a_product_with_an_epilogue(device, after, monkeypatch):
    monkeypatch.setattr("lazyt.fusion.epilogues.LEAST_ELEMENTS", 0)
    monkeypatch.setattr("lazyt.fusion.epilogues.TILE_ROWS", (2, 2))
    x, w, b = T.dmatrix("x"), T.dmatrix("w"), T.dvector("b")
    f = lazyt.function([x, w, b], after(T, x @ w, b), profile=True, on_unused_input="ignore")
    for rows in (1031, 1040):
        arrays = [normal(*shape, dtype="float64") for shape in [(rows, 9), (9, 21), (21,)]]
        assert_allclose(f(*arrays), after(np, arrays[0] @ arrays[1], arrays[2]), 1e-10, 1e-12)


@on_cpu
def test_a_large_product_is_not_stored_for_its_bias():
    x, w, b = T.fmatrix("x"), T.fmatrix("w"), T.fvector("b")
    f, arrays = lazyt.function([x, w, b], x @ w + b), [np.empty(shape, "f") for shape in [(80_000, 16), (16, 512), 512]]
    assert f.explain(*arrays).bytes_moved < 1.5 * 80_000 * 512 * 4
    assert f.explain(*arrays, target="sm_90").launches == 1


@on_cpu
def test_another_shift_keeps_its_nan():
    x, shift, data = T.dvector("x"), T.dvector("shift"), np.zeros(20_011)
    data[::2] = -np.inf
    assert np.isnan(T.exp(x - shift.sum(keepdims=True)).sum().eval({x: data, shift: [-np.inf]}))


def test_the_gradients_of_a_state_s_entries_fuse(device):
    def step(xp, s):
        return s + 0.01 * xp.stack([s[1], -xp.sin(s[0]) * s[-1], s[0] * s[1] - s[2]])

    x, start = T.dvector("x"), torch.ones(3, dtype=torch.float64, requires_grad=True)
    f = lazyt.function([x], T.grad(lazyt.scan(lambda s: step(T, s), outputs_info=x, n_steps=9)[0][-1].sum(), x))
    functools.reduce(lambda s, _: step(torch, s), range(9), start).sum().backward()
    assert_allclose(f(np.ones(3)), start.grad)
    assert not any("scatter" in kernel.operations for kernel in f.explain().kernels)


LONG_ROWS = {  # and how many times the row is read or written
    "softmax": (lambda np, x: [softmax(np, x, 1)], 3),
    "several reductions": (lambda np, x: [x.max(1), x.sum(1), (x * x).sum(1)], 1),
    "a loss and its gradient": (lambda np, x: [((x - 1) ** 2).sum(1), x.max(1), 2 * (x - 1)], 2),
    "argmax": (lambda np, x: [x.argmax(1)], 1),
}


@pytest.mark.parametrize("name", LONG_ROWS)
def test_a_row_too_long_for_any_cache_takes_the_fewest_passes(device, name):
    (outputs, passes), x, row = LONG_ROWS[name], T.fmatrix("x"), normal(1, 300_007) + 3
    f = lazyt.function([x], outputs(T, x))
    assert_all_close(f(row), outputs(np, row.astype("float64")), 2e-6, 1e-12)
    assert f.explain(row).bytes_moved < (passes + 0.1) * row.nbytes


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_the_first_extreme_of_a_long_row(device, dtype):
    x = T.matrix(dtype=dtype)
    f = lazyt.function([x], [x.argmax(1), (-x).argmin(1)])
    for places in ([], [0], [8191, 8192], [20_010], [17_000, 9000]):
        for extreme in [1, np.nan] if dtype == "float32" else [1]:
            data = np.zeros((2, 20_011), dtype)
            data[0, places], data[1, 16_384] = extreme, 1
            assert all(np.array_equal(found, data.argmax(1)) for found in f(data))


@on_cpu
def test_a_gather_does_not_repeat_the_reduction_that_it_reads():
    x, columns = T.fmatrix("x"), T.lmatrix("columns")
    f = lazyt.function([x, columns], T.take_along_axis(x - x.max(1, keepdims=True), columns, 1))
    data, picks = normal(64, 3000), np.random.default_rng(0).integers(0, 3000, (64, 500))
    assert_allclose(f(data, picks), np.take_along_axis(data - data.max(1, keepdims=True), picks, 1))
    source = f.explain(data, picks, target="sm_90").kernels[-1].source
    assert not any("tl.reduce" in line and line.startswith(" " * 8) for line in source.splitlines())


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_sorting_integers_of_any_range(cpu, dtype):
    x, (low, high) = T.vector(dtype=dtype), (np.iinfo(dtype).min, np.iinfo(dtype).max)
    f = lazyt.function([x], [T.argsort(x), T.sort(x)])
    for count in (5000, 70_000):
        for ends in [(low, high), (low, low + 99), (high - 255, high), (max(low, -300), min(high, 4000))]:
            data = np.random.default_rng(0).integers(*ends, count, dtype, endpoint=True)
            assert all(map(np.array_equal, f(data), [data.argsort(kind="stable"), np.sort(data)]))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint64", "float16"])
def test_running_totals_along_rows_are_one_kernel(device, dtype):
    def outputs(xp, x):
        repeated = xp.broadcast_to(x[:, 0, None], x.shape)
        return [x.cumsum(-1), (x % 2 * 2 - 1).cumprod(-1), repeated.cumsum(-1)[:, ::-1] + 1, x[-1].cumsum()]

    x = T.matrix(dtype=dtype)
    f, one = lazyt.function([x], outputs(T, x)), lazyt.function([x], (x * x).cumsum(1))
    for shape in [(1, 300), (131, 3), (300, 1), (37, 129), (2, 9001)]:
        data = np.random.default_rng(0).integers(0, 4, shape).astype(dtype)
        exact = outputs(np, data.astype("float32") if dtype == "float16" else data)
        assert all(np.array_equal(got, want.astype(got.dtype)) for got, want in zip(f(data), exact))
        assert one.explain(data).launches == 1


@on_cpu
def test_a_running_sum_has_the_bits_of_numpy_s():
    x, data = T.fmatrix("x"), normal(5, 1003)
    assert np.array_equal(x.cumsum(1).eval({x: data}), data.cumsum(1))


def test_a_cheap_sequence_is_made_in_the_step(device):
    def rows(x, w):
        return (2 * x * w + x)[::-1][1:]

    def step(row, h):
        return h / (1 + h * h) + row

    x, w, data = T.dmatrix("x"), T.dvector("w"), normal(40, 1700, dtype="float64")
    f = lazyt.function([x, w], lazyt.foldl(step, rows(x, w), w)[0])
    assert_allclose(f(data, data[0]), functools.reduce(lambda h, row: step(row, h), rows(data, data[0]), data[0]))
    assert f.explain(data, data[0], target="sm_90").launches == 1


def test_a_sum_over_a_history_is_taken_in_the_step(device):
    xs, targets, data = T.fmatrix("xs"), T.fmatrix("targets"), normal(40, 1700)
    history, _ = lazyt.scan(lambda x, h: T.tanh(x + h), xs, T.zeros_like(xs[0]))
    f = lazyt.function([xs, targets], [((history - targets) ** 2).mean(), history.sum(0)])
    want = np.array(list(itertools.accumulate(data, lambda h, x: np.tanh(x + h), initial=np.zeros(1700)))[1:])
    assert_all_close(f(data, data), [((want - data) ** 2).mean(), want.sum(0)], 1e-5, 1e-5)
    assert f.explain(data, data, target="sm_90").bytes_moved < 2.5 * data.nbytes


@on_cpu
def test_a_sum_on_the_side_not_taken_stays_out_of_the_step():
    xs, k, data = T.dmatrix("xs"), T.lscalar("k"), normal(40, 1700, dtype="float64")
    history, _ = lazyt.scan(lambda x, h: 0.5 * h + x, xs, T.zeros_like(xs[0]))
    f = lazyt.function([xs, k], [history, lazyt.ifelse(k < 40, (history * xs[k, 0]).sum(), np.float64(0))])
    assert f(data, 99)[1] == 0


@pytest.mark.parametrize("shape", [(5, 2, 4), (37, 3, 4), (4, 1, 4), (2, 2, 4)])
def test_a_sum_has_one_value_wherever_it_is_read(device, shape):
    def cost(xp, x):
        totals = x.sum((0, 1))
        gaps = abs(totals[:, None] - totals)  # with kinks on the diagonal, where only equal bits cancel
        largest = gaps.max(1) if xp is T else gaps.amax(1)
        parts = [gaps.flatten(), gaps.sum(0) + largest] * 2  # too much work for all four columns to be unrolled
        return sum(xp.sin(y / 4 + xp.arange(y.shape[0]) + k).sum() for k, y in enumerate(parts))

    x = T.dtensor3("x")
    f = lazyt.function([x], T.grad(cost(T, x), x))
    for seed in range(5):
        data = torch.tensor(np.random.default_rng(seed).normal(size=shape), requires_grad=True)
        assert_allclose(f(data.detach().numpy()), torch.autograd.grad(cost(torch, data), data)[0], atol=1e-12)

"""Reductions, products, shapes and creation, against NumPy, and the corners of elementwise maths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazyt.tensor as T
from lazyt import function

x, m, t, n, k = T.dvector("x"), T.dmatrix("m"), T.dtensor3("t"), T.lvector("n"), T.lscalar("k")
data = np.random.default_rng(0).integers(-3, 4, (2, 3, 4)).astype(float)
nan, inf = np.nan, np.inf


def check(given, cases):
    """`cases` pairs expressions with their exact values."""
    results = function(list(given), [out for out, _ in cases])(*given.values())
    for number, (got, (out, want)) in enumerate(zip(results, cases)):
        assert (got.dtype, got.shape) == (out.dtype, np.shape(want)), f"case {number}"
        assert_array_equal(got, want, err_msg=f"case {number}")


@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (0, True), (-1, False), ((2, 0), True), ((), False)])
def test_reductions(device, axis, keepdims):
    names = ["sum", "prod", "mean", "var", "std", "max", "min", "any", "all"]
    names += [] if isinstance(axis, tuple) else ["argmax", "argmin"]
    results = function([t], [getattr(t, name)(axis, keepdims=keepdims) for name in names])(data)
    for name, got in zip(names, results):
        assert_allclose(got, getattr(data, name)(axis, keepdims=keepdims), rtol=1e-14, strict=True, err_msg=name)


def test_empty_reductions(device):
    check({x: []}, [(x.sum(), 0), (x.prod(), 1), (x.mean(), nan), (x.any(), False), (x.all(), True)])
    check({m: np.zeros((0, 2))}, [(m.max(1), []), (m.sum(0), [0, 0]), (m.T @ m, np.zeros((2, 2)))])


def test_reductions_propagate_nan_and_take_the_first_tie(device):
    cases = [(m.max(1), [nan, 5, -inf]), (m.min(1), [nan, 2, -inf]), (m.argmax(1), [1, 0, 0]), (m.argmin(1), [1, 1, 0])]
    check({m: [[2, nan, nan], [5, 2, 5], [-inf] * 3]}, cases)


def test_sums_are_wide(device):
    v, b = T.fvector(), T.bvector()
    check({v: [1e8, 1, -1e8], b: [100] * 3}, [(v.sum(), 1), (b.sum(), 300), (b.prod(), 10**6), (b.mean(), 100)])


def test_variance_far_from_zero(device):
    v = T.fvector()
    check({v: [1e6 - 1, 1e6, 1e6 + 1]}, [(v.var(ddof=1), 1), (v.std(ddof=1), 1)])


def test_softmax_does_not_overflow(device):
    check({m: [[1000, 1000], [-inf, -1000]]}, [(T.softmax(m), [[0.5, 0.5], [0, 1]])])


def test_products(device):
    line, grid, cube = np.arange(4.0), np.arange(24.0).reshape(4, 6), np.arange(120.0).reshape(5, 4, 6)
    cases = [(T.dot(t, other), np.dot(data, other)) for other in (cube, grid, line, 2.0)]
    cases += [(x @ x, 14), (x @ m, line @ grid), (grid.T @ x, line @ grid), (T.outer(x, x), np.outer(line, line))]
    cases += [(t @ cube[:2], data @ cube[:2]), (t[0] @ cube, data[0] @ cube), (x @ cube, line @ cube)]
    check({t: data, m: grid, x: line}, cases)


def test_integer_products_are_exact(device):
    check({n: [2**31 + 1, 3]}, [(n @ n, (2**31 + 1) ** 2 + 9)])


def test_rearranging(device):
    cases = [
        (t.T, data.T),
        (t.transpose(1, 2, 0).reshape((-1, 6)), data.transpose(1, 2, 0).reshape(-1, 6)),
        (t.dimshuffle(2, "x", 0, 1), data.transpose(2, 0, 1)[:, None]),
        (t.flatten(2), data.reshape(2, 12)),
        (t.swapaxes(0, 1).ravel(), data.swapaxes(0, 1).ravel()),
        (T.moveaxis(t, 0, -1), np.moveaxis(data, 0, -1)),
        (t.reshape(t.shape[::-1]), data.reshape(4, 3, 2)),
        (T.shape_padright(T.shape_padleft(t)).squeeze(), data),
        (t[:1].squeeze(0), data[0]),
        (t.shape, [2, 3, 4]),
        (t.shape[1:].prod() + t.size, 36),
    ]
    check({t: data}, cases)


def test_reshape_to_a_shape_given_as_data(device):
    check({t: data, n: [3, -1]}, [(t.reshape(n, ndim=2), data.reshape(3, 8))])


def test_joining(device):
    cases = [
        (T.concatenate([t, t[:, :0], -t[:, :1]], axis=-2), np.concatenate([data, -data[:, :1]], 1)),
        (T.stack([t, -t], axis=-1), np.stack([data, -data], -1)),
        (T.concatenate([n, x, [7]]), [1, 2, 0.5, 7]),
        (T.as_tensor_variable([[x[0], 1], [2, n[1]]]), [[0.5, 1], [2, 2]]),
    ]
    check({t: data, n: [1, 2], x: [0.5]}, cases)


def test_creation(device):
    cases = [
        (T.arange(k), [0, 1, 2]),
        (T.arange(k, -4, -k), [3, 0, -3]),
        (T.arange(k, 0), []),
        (T.arange(0, 1, 0.25), [0, 0.25, 0.5, 0.75]),
        (T.zeros((k, 0)), np.zeros((3, 0))),
        (T.ones((2, k), "int8"), np.ones((2, 3))),
        (T.alloc(x, k, 2), [[1, 2]] * 3),
        (T.full_like(x, 7) + T.ones_like(x) + T.zeros(x.shape), [8, 8]),
        (T.eye(2, k, 1), np.eye(2, 3, 1)),
    ]
    check({k: 3, x: [1, 2]}, cases)


def test_broadcasting(device):
    row, col = T.drow(), T.dcol()
    cases = [(row + col, [[11, 12], [21, 22]]), (T.addbroadcast(m, 0) * col + np.ones((1, 2)), [[31, 41], [61, 81]])]
    check({row: [[1, 2]], col: [[10], [20]], m: [[3, 4]]}, cases)


def test_integer_arithmetic(device):
    values = np.arange(-16, 16)
    builds = [lambda v: v // 8, lambda v: v % 8, lambda v: v // -3, lambda v: v % -3, lambda v: v**3, lambda v: ~v]
    builds += [lambda v: v >> 1, lambda v: v << 2, lambda v: (v & 5) | (v ^ 9), lambda v: v == 3, lambda v: 2 != v]  # noqa: SIM300
    check({n: values}, [*((build(n), build(values)) for build in builds), (n // (n - n), 0 * values)])


def test_rounding(device):
    cases = [
        (T.round(x), [0, 2, 2, -2]),
        (T.round(x, mode="half_away_from_zero"), [1, 2, 3, -2]),
        (T.cast(x, "int32"), [0, 1, 2, -1]),
        (x // 1, [0, 1, 2, -2]),
        (x.clip(1, 2), [1, 1.5, 2, 1]),
    ]
    check({x: [0.5, 1.5, 2.5, -1.7]}, cases)


def test_rewrites_keep_nan(device):
    cases = [
        (x * 0, [nan, nan, 0, 0]),
        (x - x, [nan, nan, 0, 0]),
        (x / x, [nan, nan, nan, 1]),
        (T.sqrt(x) ** 2, [inf, nan, 0, nan]),
        (T.exp(T.log(x)), [inf, nan, 0, nan]),
        (T.maximum(1, x), [inf, nan, 1, 1]),
        (T.eq(x, x), [True, False, True, True]),
        (T.isfinite(x), [False, False, True, True]),
        (1 / (x * -0.0) < 1 / (x * 0.0), [False, False, True, False]),
    ]
    check({x: [inf, nan, 0, -3]}, cases)

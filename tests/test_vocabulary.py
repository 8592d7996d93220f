"""The functions that are composed from others, against NumPy."""

import numpy as np
import pytest

import lazyt
import lazyt.tensor as T
from lazyt import function
from lazyt.tensor import extra_ops, nlinalg, slinalg

rng = np.random.default_rng(0)
M, CUBE, SQUARE = rng.normal(size=(3, 4)), rng.normal(size=(2, 3, 4)), rng.normal(size=(3, 3))
V, COUNTS = np.array([2.0, -1, 0, 2, 5, 0]), np.array([2, 0, 3, 2])


def placeholders(arrays):
    return [T.tensor(x.dtype, [False] * x.ndim) for x in arrays]


def run(build, *arrays):
    given = placeholders(arrays)
    return function(given, list(build(*given)))(*arrays)


def assert_all_close(got, expected):
    for k, (a, b) in enumerate(zip(got, expected, strict=True)):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-12, strict=True, err_msg=f"result {k}")


CASES = {
    "masks": (lambda t, x: [x[x > 0], x[:, x[0, :, 0] > 0], x[..., x[0] > 0], x[1, x[0] > 9]], CUBE),
    "nonzero": (lambda t, x: [*(x > 0).nonzero(), t.flatnonzero(x > 1), x.compress(x[0] > 0, 1)], M),
    "repeats": (lambda t, x, n: [t.tile(x, (2, 1, 2)), t.tile(x, 2), x.repeat(2, 0), x.repeat(n, 1)], M, COUNTS),
    "roll": (lambda t, x: [t.roll(x, 5), t.roll(x, -5, 1), t.roll(x[:0], 1, 0), t.diff(x, 2), t.ptp(x, 0)], M),
    "diagonals": (lambda t, x: [x.diagonal(1, 2, 1), x.trace(), t.diag(x[0], -1), t.diag(x[0, 0], -2)], CUBE),
    "triangles": (lambda t, x: [t.tril(x, -1), t.triu(x, 1), t.tri(x.shape[1], 2, 1, "int8"), x.diagonal(9)], CUBE),
    "search": (
        lambda t, v: [t.searchsorted(t.sort(v), v), v.searchsorted(v, "right", v.argsort()), v[:0].searchsorted(v)],
        np.append(V, np.nan),
    ),
    "unique": (lambda t, v: [*t.unique(v, True, True, True), t.unique(v[:0])], V),
    "bincount": (lambda t, n, x: [t.bincount(n), t.bincount(n, x[0], 6), t.bincount(n[:0])], COUNTS, M),
    "choose": (
        lambda t, n, x: [t.choose(n, x, mode="wrap"), t.choose(n, [x, 1.0], mode="clip"), x.take(n, 0, mode="clip")],
        COUNTS,
        M,
    ),
    "ravel": (
        lambda t, n: [*t.unravel_index(n * 3, (2, 3, 2), "F"), t.ravel_multi_index((n, n), (4, 3), "wrap")],
        COUNTS,
    ),
    "statistics": (lambda t, x: [t.cov(x), t.cov(x[0]), t.cov(x, x, False, True), *t.mgrid[1 : x.shape[0], 0:4:2]], M),
    "closeness": (
        lambda t, a, b: [t.isclose(a, b), t.isclose(a, b, equal_nan=True), t.allclose(a, b)],
        np.array([1, 1, np.inf, 1, np.nan]),
        np.array([1 + 1e-7, 1.1, np.inf, np.inf, np.nan]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_against_numpy(cpu, name):
    build, *arrays = CASES[name]
    assert_all_close(run(lambda *given: build(T, *given), *arrays), build(np, *arrays))


def test_sizes_that_the_device_finds(device):
    def build(t, v, n):
        return [v[v > 0], t.bincount(n), t.repeat(n, n)]

    assert_all_close(run(lambda *given: build(T, *given), V, COUNTS), build(np, V, COUNTS))


def test_writing_through_masks(cpu):
    def build(x):
        rows = x[:, 0] > 0
        return [T.set_subtensor(x[x > 0], 7), T.inc_subtensor(x[rows], x[0]), T.set_subtensor(x[x > 0], -x[x > 0])]

    assert_all_close(run(build, M), [np.where(M > 0, 7, M), M + (M[:, :1] > 0) * M[0], -abs(M)])
    x = T.dmatrix()
    assert function([x], build(x)[0]).explain(M).launches == 1


def test_names_that_only_theano_has(cpu):
    def build(x, n):
        return [
            extra_ops.to_one_hot(n, 5, "float64"),
            extra_ops.bartlett(n.shape[0] + 1),
            extra_ops.fill_diagonal(x, 9),
            T.xlogx.xlogx(n),
            T.nonzero_values(n),
            T.identity_like(x),
            x.norm(1),
            T.permute_row_elements(x, n.argsort(), inverse=True),
            T.split(x, [1, 3], 2, axis=1)[1],
            T.tile(x, n[:1], ndim=2),
            T.opt.Assert()(T.specify_shape(x, (3, None)), n >= 0).exp(),
        ]

    expected = [np.eye(5)[COUNTS], np.bartlett(5), np.where(np.eye(3, 4), 9, M), COUNTS * np.log([2, 1, 3, 2])]
    expected += [COUNTS[COUNTS > 0], np.eye(3, 4), abs(M).sum(), M[:, [1, 0, 3, 2]], M[:, 1:], np.tile(M, 2), np.exp(M)]
    assert_all_close(run(build, M, COUNTS), expected)


def test_linear_algebra(cpu):
    def build(a, m):
        powers = [nlinalg.matrix_power(a, n) for n in (0, 5, -2)]
        return [
            *powers,
            nlinalg.pinv(m),
            nlinalg.pinv(T.outer(m[0], a[0])),
            nlinalg.matrix_dot(nlinalg.matrix_inverse(a), a, m),
            slinalg.kron(a, m),
            slinalg.solve_lower_triangular(a, m),
            slinalg.expm(T.stack([4 * a, a / 9])),
        ]

    values, vectors = np.linalg.eig(np.stack([4 * SQUARE, SQUARE / 9]))
    expected = [np.linalg.matrix_power(SQUARE, n) for n in (0, 5, -2)]
    expected += [np.linalg.pinv(M), np.linalg.pinv(np.outer(M[0], SQUARE[0])), M, np.kron(SQUARE, M)]
    expected += [np.linalg.solve(np.tril(SQUARE), M), (vectors * np.exp(values)[:, None] @ np.linalg.inv(vectors)).real]
    assert_all_close(run(build, SQUARE, M), expected)


COSTS = {
    "masks": lambda x: T.inc_subtensor(x[x > 0], x[x > 0] ** 2) * x.compress(x[0] > 0, 1).sum(),
    "rearranged": lambda x: (
        T.diag(x.diagonal()) * T.roll(T.tril(x), 1, 1) + x.repeat([2, 0, 1], 0) * T.tile(x[0], (3, 1))
    ),
    "searches": lambda x: T.unique(x)[2] * T.choose(T.sort(x[0]).searchsorted(x[1]), x, mode="clip"),
    "matrices": lambda x: T.linalg.pinv(x[:2]).sum() * T.linalg.expm(x),
}


@pytest.mark.parametrize("name", COSTS)
def test_gradients_vmap_and_scan(cpu, name):
    def cost(x):
        return T.sin(COSTS[name](x)).sum()

    x, stack = T.dmatrix(), np.stack([SQUARE, -2 * SQUARE.T])
    one = function([x], [cost(x), T.grad(cost(x), x)])
    values, gradients = map(np.array, zip(*map(one, stack)))
    step = 1e-6 * M[:, :3]
    slope = (one(SQUARE + step)[0] - one(SQUARE - step)[0]) / 2
    np.testing.assert_allclose((gradients[0] * step).sum(), slope, rtol=1e-6)

    def build(xs):
        looped = lazyt.map(cost, xs)[0]
        return [lazyt.vmap(cost)(xs), looped, T.grad(looped.sum(), xs)]

    assert_all_close(run(build, stack), [values, values, gradients])


def test_what_is_known_when_the_graph_is_built():
    x = T.matrix()
    assert T.get_scalar_constant_value(T.ones_like(x) * 2 + 1) == 3 and T.get_vector_length(x.shape) == 2
    with pytest.raises(T.NotScalarConstantError):
        T.get_scalar_constant_value(x.shape[0])
    x.tag.test_value = 3
    assert x.tag.test_value == 3 and not hasattr((x + 1).tag, "test_value")


@pytest.mark.parametrize(
    ("build", "kind", "message"),
    [
        (lambda n: n[n[1:] > 0], IndexError, "mask has size 3"),
        (lambda n: T.set_subtensor(n[n[1:] > 0], 1), IndexError, "mask has size 3"),
        (lambda n: T.bincount(n - 1), ValueError, "no negative"),
        (lambda n: n.repeat(n - 1), ValueError, "must not be negative"),
        (lambda n: T.unravel_index(n, (3, 1))[0], ValueError, "too large"),
        (lambda n: T.choose(n, [1, 2]), ValueError, "too large"),
        (lambda n: extra_ops.to_one_hot(n, 3), IndexError, "label 3 is out of range for 3"),
        (lambda n: T.split(n, [1, 1], 2)[0], ValueError, "add up to 4"),
        (lambda n: T.specify_shape(n, [5]), AssertionError, "size 4, not the specified 5"),
        (lambda n: T.opt.Assert("a zero")(n, n > 0), AssertionError, "a zero"),
    ],
)
def test_bad_values(cpu, build, kind, message):
    with pytest.raises(kind, match=message):
        run(lambda n: [build(n)], COUNTS)


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_only_an_empty_axis_takes_a_negative_repeat(device, is_symbolic):
    x, n = T.dmatrix("x"), T.lscalar("n")
    f = function([x, n], T.repeat(x, n if is_symbolic else -2, 0), on_unused_input="ignore")
    assert f(M[:0], -2).shape == np.repeat(M[:0], -2, 0).shape
    for rows in (M, M[:, :0]):
        with pytest.raises(ValueError, match="repeats must not be negative, but it is -2"):
            f(rows, -2)


def test_a_failed_check_names_its_line_once(cpu):
    for build in (lambda n: n.repeat(n - 1), lambda n: T.choose(n, [1, 2]), lambda n: T.linalg.inv(T.diag(n))):
        with pytest.raises(ValueError, match=r"\(\S*test_vocabulary.py:\d+\)$") as caught:
            run(lambda n, build=build: [build(n)], COUNTS)
        assert str(caught.value).count("test_vocabulary.py") == 1 + ("matrix" in str(caught.value))


def test_a_specified_length_is_known_and_still_checked(device):
    v = T.dvector("v")
    a, b = T.specify_shape(v, (2,))
    f = function([v], a - b)
    assert f([5, 3]) == 2 and T.get_vector_length(T.specify_shape(T.dmatrix(), (None, 3)).sum(0)) == 3
    with pytest.raises(AssertionError, match="size 3, not the specified 2"):
        f([5, 3, 1])


def test_a_length_is_known_through_a_deep_graph():
    v = T.dvector("v").reshape(2)
    for _ in range(3000):
        v = -v
    assert len(list(v)) == 2


@pytest.mark.parametrize("make", [T.dmatrix, T.matrix, T.dmatrices, T.TensorType("int8", [False])])
def test_a_shape_is_not_a_name(make):
    with pytest.raises(TypeError, match=r"takes a name.*sizes come with each call"):
        make((2, 3))

"""Linear algebra, running totals and sorting."""

import numpy as np
import pytest
import torch
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal
from test_derivatives import assert_all_close, check_derivatives, run

import lazyt
import lazyt.tensor as T

L = T.linalg
on_cpu = pytest.mark.usefixtures("cpu")
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def positive(*shape):
    a = normal(*shape)
    return a @ a.mT + np.eye(shape[-1])


def factorisations(linalg, a, b):
    return [
        linalg.solve(a, b),
        linalg.inv(a),
        linalg.det(a),
        *linalg.slogdet(a),
        linalg.cholesky(a),
        linalg.cholesky(a, upper=True),
        *map(abs, [*linalg.eigh(a), *linalg.eigh(a, "U"), *linalg.svd(b, False), *linalg.qr(b)]),
        linalg.svd(b, compute_uv=False),
    ]


def test_values(device):
    a, b = positive(2, 3, 3) + 0.1 * normal(2, 3, 3), normal(3, 2)
    assert_all_close(run(lambda a, b: factorisations(L, a, b), a, b), factorisations(np.linalg, a, b))


@on_cpu
@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((3, 3), (3, 5), "float32"),
        ((2, 1, 3, 3), (4, 3, 1), "float64"),
        ((1, 1), (1, 1), "float64"),
        ((0, 3, 3), (0, 3, 2), "float64"),
        ((0, 0), (0, 2), "float64"),
        ((3, 3), (3, 0), "float32"),
        ((3, 3), (3, 3), "int32"),
    ],
)
def test_shapes_and_dtypes(left, right, dtype):
    a, b = (5 * positive(*left)).astype(dtype), (5 * normal(*right)).astype(dtype)
    got, want = run(lambda a, b: factorisations(L, a, b), a, b), factorisations(np.linalg, a, b)
    assert [x.dtype for x in got] == [x.dtype for x in want]
    assert_all_close(got, want, *((1e-4, 1e-5) if dtype == "float32" else ()))


@on_cpu
@pytest.mark.parametrize("shape", [(4, 2), (2, 2, 4), (3, 0)])
def test_full_factorisations(shape):
    a = normal(*shape)
    u, s, vh, q, r, alone = run(lambda a: [*L.svd(a), *L.qr(a, "complete"), L.qr(a, "r")], a)
    k = min(shape[-2:])
    assert_all_close([u[..., :k] * s[..., None, :] @ vh[..., :k, :], q @ r, alone], [a, a, r[..., :k, :]])
    for basis, size in [(u, shape[-2]), (vh, shape[-1]), (q, shape[-2])]:
        assert_allclose(basis @ basis.mT - np.eye(size), 0, atol=1e-12)


@on_cpu
def test_triangular_systems():
    a, b = normal(2, 3, 3), normal(3)
    options = [(trans, lower, unit) for trans in (0, "T") for lower in (False, True) for unit in (False, True)]
    for (trans, lower, unit), x in zip(
        options, run(lambda a, b: [L.solve_triangular(a, b, *o) for o in options], a, b)
    ):
        triangle = np.where(np.eye(3) * unit, 1, np.tril(a) if lower else np.triu(a))
        assert_allclose(x, np.linalg.solve(triangle.mT if trans else triangle, b))


@on_cpu
def test_norms():
    cases = [(order, 1) for order in (None, 0, 1, 2, 3, -1, 0.5, np.inf, -np.inf)] + [(None, None)]
    cases += [(order, (2, 0)) for order in (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)]

    def norms(linalg, x):
        return [linalg.norm(x, order, axis, axis != 1 and order in (2, 1)) for order, axis in cases]

    x = normal(2, 3, 4)
    assert_all_close(run(lambda x: norms(L, x), x), norms(np.linalg, x))
    at_zero = run(lambda x: [T.grad(L.norm(x, order), x) for order in (None, 1, 3, 0.5, np.inf)], np.zeros(3))
    assert_array_equal(at_zero, 0)


@on_cpu
def test_norms_of_nothing_are_zero():
    got = run(
        lambda v, m: [L.norm(v), L.norm(v, np.inf), *(L.norm(m, k) for k in (1, 2, np.inf))], normal(0), normal(0, 0)
    )
    assert_array_equal(got, 0)


DIFFERENTIATED = {
    "solve": (lambda a, b: [L.solve(a, b), L.solve(a, b[0, 0, :, 0]), L.inv(a)], positive(2, 3, 3), normal(2, 1, 3, 2)),
    "triangular": (
        lambda a, b: [L.solve_triangular(a, b), L.solve_triangular(a, b, 1, True, True)],
        positive(3, 3),
        normal(3, 2),
    ),
    "cholesky": (lambda a: [L.cholesky(a), L.cholesky(a, upper=True)], positive(2, 3, 3)),
    "determinants": (lambda a: [L.det(a), *L.slogdet(a)], normal(2, 3, 3)),
    "singular determinants": (L.det, np.stack([np.ones((3, 3)), np.diag([1.0, 1, 0]), normal(3, 3)])),
    "eigh": (lambda a: [x * x for x in L.eigh(a)], normal(2, 3, 3)),
    "tall svd": (lambda a: [x * x for x in L.svd(a, False)], normal(2, 4, 2)),
    "wide svd": (lambda a: [x[..., :2] ** 2 for x in L.svd(a)[:2]], normal(2, 3)),
    "tall qr": (lambda a: [*L.qr(a), L.qr(a, "complete")[1]], normal(2, 4, 2)),
    "wide qr": (L.qr, normal(2, 4)),
    "one by one": (lambda a: [*factorisations(L, a, a)], positive(1, 1)),
    "norms": (lambda a: [L.norm(a, order) for order in (None, "nuc", 2, 1)] + [L.norm(a, 3, 0)], normal(3, 2)),
    "running": (lambda x: [T.cumsum(x, 1), T.cumprod(x)], np.array([[2.0, 0, 3], [0, 1, 2]])),
    "sort": (lambda x: [T.sort(x, 0) * x, T.sort(x, None)[1:]], normal(3, 2)),
    "logsumexp": (lambda x: [T.logsumexp(x, 0), T.log_softmax(x)], normal(3, 2)),
    "in a loop": (
        lambda a, b: lazyt.scan(lambda m, h: L.solve(L.cholesky(m), h) + L.slogdet(m)[1], a, b)[0],
        positive(3, 2, 2),
        normal(2),
    ),
}


@on_cpu
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_derivatives(name):
    check_derivatives(*DIFFERENTIATED[name])


def test_gaussian_likelihood_against_torch(device):
    def cost(linalg, a, b):
        return (b * linalg.solve(a, b)).sum() + linalg.det(linalg.cholesky(a @ a.mT))

    points = positive(3, 3).astype("float32"), normal(3).astype("float32")
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in points]
    want = torch.autograd.grad(cost(torch.linalg, *tensors), tensors)
    assert_all_close(run(lambda a, b: T.grad(cost(L, a, b), [a, b]), *points), want, 1e-4, 1e-5)


@on_cpu
def test_gradients_at_degenerate_matrices():
    def build(a):
        return [T.grad(cost, a) for cost in (L.eigvalsh(a).sum(), L.svd(a, False)[1].sum(), L.det(a * 0), L.det(a))]

    assert_all_close(run(build, np.eye(3)), [np.eye(3), np.eye(3), np.zeros((3, 3)), np.eye(3)])
    mixed = np.stack([SINGULAR, np.eye(2)])
    assert_allclose(run(lambda a: T.grad(L.det(a).sum(), a), mixed), [[[4, -2], [-2, 1]], np.eye(2)], atol=1e-12)


@on_cpu
def test_the_extra_columns_of_a_full_factorisation_have_no_derivative():
    with pytest.raises(ValueError, match="reduced"):
        run(lambda a: T.grad(L.svd(a)[0].sum(), a), normal(3, 2))
    q, tangent = run(lambda a: [q := L.qr(a, "complete")[0], T.Rop(q, a, a * a)], normal(3, 2))
    assert_allclose(q.T @ tangent, -tangent.T @ q, atol=1e-12)


def test_a_failure_raises_or_gives_nan(device):
    a, count = T.dtensor3("a"), lazyt.shared(0)
    mixed = np.stack([np.eye(2), SINGULAR])
    f = lazyt.function([a], L.inv(a), updates={count: count + 1})
    with pytest.raises(LinAlgError, match="'a' is singular"):
        f(mixed)
    assert count.get_value() == 0
    assert np.isnan(f(mixed * np.nan)).all()
    for x in lazyt.function([a], [L.inv(a, on_error="nan"), L.cholesky(a, on_error="nan")])(mixed):
        assert_array_equal(x, [np.eye(2), np.full((2, 2), np.nan)])


@on_cpu
@pytest.mark.parametrize(
    ("build", "a", "message"),
    [
        (L.cholesky, -np.eye(2), "positive definite"),
        (lambda a: L.solve_triangular(a, a), np.diag([1.0, 0]), "singular"),
        (lambda a: T.grad(L.inv(a).sum(), a), SINGULAR, "singular"),
        (lambda a: T.grad(L.cholesky(a).sum(), a), -np.eye(2), "positive definite"),
        (lambda a: T.Rop(L.inv(a), a, a), SINGULAR, "singular"),
        (lambda a: lazyt.map(L.inv, a)[0], np.stack([np.eye(2), SINGULAR]), "singular"),
        *((f, normal(2, 3), "2 rows and 3 columns") for f in (L.det, L.inv, L.cholesky, L.eigvalsh)),
        (L.det, normal(1, 3), "square"),
        (L.qr, normal(3), "matrices"),
    ],
)
def test_errors(build, a, message):
    with pytest.raises(LinAlgError, match=message):
        run(build, a)


@on_cpu
def test_a_right_hand_side_must_fit():
    for b in [normal(2), normal(1), normal(2, 3), normal(4, 3, 1)]:
        with pytest.raises(ValueError):
            run(L.solve, positive(2, 3, 3), b)


@on_cpu
def test_a_loop_of_no_steps_solves_nothing():
    assert run(lambda a, x: lazyt.map(lambda v: L.inv(a) * v, x)[0], SINGULAR, normal(0)).shape == (0, 2, 2)


@on_cpu
def test_nan_passes_through():
    for x in run(
        lambda a: [L.det(a), *L.eigh(a), *L.svd(a), L.cholesky(a), L.norm(a)], np.array([[1, 0], [np.nan, 1]])
    ):
        assert np.isnan(x).any()


def orderings(namespace, x):
    return [
        *(f(x, axis) for f in (namespace.cumsum, namespace.cumprod) for axis in (None, -1)),
        *(f(x, axis, "stable") for f in (namespace.sort, namespace.argsort) for axis in (None, 0)),
    ]


def test_running_totals_and_sorting(device):
    x = np.array([[2, -1, np.inf], [2, 0, 1], [-3, np.nan, 1]], "float32")
    with np.errstate(invalid="ignore"):
        assert_all_close(run(lambda x: orderings(T, x), x), orderings(np, x))


@on_cpu
@pytest.mark.parametrize(
    ("shape", "dtype"), [((0, 3), "float64"), ((1, 5), "int8"), ((4, 2), "bool"), ((3, 2), "uint8")]
)
def test_ordering_shapes_and_dtypes(shape, dtype):
    x = abs(normal(*shape) * 50).astype("uint8").astype(dtype)
    for got, want in zip(run(lambda x: orderings(T, x), x), orderings(np, x)):
        assert_array_equal(got, want, strict=True)


@on_cpu
def test_logsumexp_at_the_extremes():
    x = np.array([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 3], [np.nan, 0]])
    got = run(lambda x: [T.logsumexp(x, 1), T.log_softmax(x)[::3], T.grad(T.logsumexp(x, 1).sum(), x)[::3]], x)
    half = -np.log(2)
    assert_all_close(
        got, [[1000 - half, -np.inf, np.inf, 3, np.nan], [[half, half], [-np.inf, 0]], [[0.5, 0.5], [0, 1]]]
    )
    assert_all_close(run(lambda x: [T.logsumexp(x, 1), T.log_softmax(x)], normal(2, 0)), [[-np.inf] * 2, normal(2, 0)])


@on_cpu
@pytest.mark.parametrize("name", ["solve", "solve_triangular"])
def test_a_mismatch_names_the_solver(name):
    a, b = T.dmatrix("a"), T.dvector("b")
    with pytest.raises(ValueError, match=f"in '{name}' at .*'a' has size 3, but axis 0 of 'b' has size 2"):
        lazyt.function([a, b], getattr(L, name)(a, b))(np.eye(3), np.ones(2))

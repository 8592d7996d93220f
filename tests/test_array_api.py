"""`lazyt.tensor` as an Array API namespace, against NumPy's."""

import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import lazyt
import lazyt.tensor as T
from lazyt.core import trees
from lazyt.core.expr import Op, walk

MATRIX = np.random.default_rng(0).normal(size=(4, 3))
TIES = np.array([[2, np.nan, 1, 2], [0, 1, np.nan, 2]])
SPECIAL = [0.0, -0.0, 1.0, -1.0, 3e38, np.inf, -np.inf, np.nan, -np.nan]

OF_A_MATRIX = [
    "xp.flip(x), xp.flip(x, axis=1), xp.matrix_transpose(x), xp.roll(x, (1, -1), axis=(0, 1)), xp.roll(x, 1, (0, 1))",
    "xp.broadcast_arrays(x, x[0], x[:, 0, None]), xp.meshgrid(x[0], x[:, 0]), xp.meshgrid(x[0], x[1], indexing='ij')",
    "xp.std(x, axis=0, correction=1), xp.var(x, correction=0.5), xp.count_nonzero(x > 0, axis=1, keepdims=True)",
    "xp.cumulative_sum(x, axis=1, include_initial=True), xp.cumulative_prod(x[0], include_initial=True)",
    "xp.diff(x, axis=0, prepend=x[1:3], append=1.5), xp.real(x), xp.imag(x), xp.conj(x), xp.atan2(x, 2)",
    "xp.take_along_axis(x, xp.argsort(x, axis=0), axis=0), xp.take(x, x[0] > 0, axis=0)",
    "xp.concat([x, x[0], x[1, 1]], axis=None)",
    "xp.isin(x, x[1]), xp.isin(x, x[:0], invert=True), xp.astype(x, xp.int8), xp.empty_like(x).shape[0] * x",
    "xp.vecdot(x, x[0]), xp.vecdot(x, x, axis=-2), xp.linalg.cross(x, x[1]), xp.linalg.cross(x.T, x.T**2, axis=-2)",
    "xp.linalg.diagonal(x[None], offset=1), xp.linalg.trace(x[None]), xp.linalg.svdvals(x), xp.linalg.svd(x).S",
    "xp.linalg.matrix_norm(x, ord=1), xp.linalg.vector_norm(x, ord=3), xp.linalg.pinv(x, rtol=0.5)",
    "xp.linalg.matrix_rank(x @ x.T), xp.linalg.slogdet(x.T @ x).logabsdet, xp.linalg.eigh(x.T @ x).eigenvalues",
    "xp.linalg.lstsq(x, x[:, 0] ** 2)[:2], xp.linalg.lstsq(x.T, x[:3])[:2], xp.linalg.lstsq(x, x)[3]",
]


def flat(tree):
    leaves = []
    trees.flatten(tree, lambda x: not isinstance(x, tuple | list), leaves)
    return leaves


def assert_same(results, expected):
    for result, wanted in zip(flat(results), flat(expected), strict=True):
        np.testing.assert_allclose(np.asarray(result), np.asarray(wanted), rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize("code", OF_A_MATRIX)
def test_functions_of_lazy_arrays_give_lazy_arrays(cpu, code):
    x = lazyt.asarray(MATRIX)
    results = eval(code, {"xp": x.__array_namespace__(), "x": x})
    assert all(isinstance(result, lazyt.LazyArray) for result in flat(results))
    assert_same(lazyt.eval(results), eval(code, {"xp": np, "x": MATRIX}))


def test_the_same_functions_build_graphs(cpu):
    x = T.dmatrix()
    code = ", ".join(OF_A_MATRIX)
    results = lazyt.function([x], flat(eval(code, {"xp": x.__array_namespace__(), "x": x})))(MATRIX)
    assert_same(results, eval(code, {"xp": np, "x": MATRIX}))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: T.linalg.lstsq(x, x[:, 0] ** 2)[0],
        lambda x: T.copysign(x, x[::-1]) * T.linalg.cross(x, T.flip(x)) + T.sort(x, descending=True),
        lambda x: T.cumulative_prod(T.vecdot(x, x), include_initial=True) * T.linspace(x[0, 0], x[1, 1], 5),
    ],
)
def test_gradients(cpu, function):
    x, direction, step = T.dmatrix(), np.cos(MATRIX), 1e-6
    cost = T.sin(function(x)).sum()
    f = lazyt.function([x], [cost, T.grad(cost, x)])
    slope = (f(MATRIX + step * direction)[0] - f(MATRIX - step * direction)[0]) / (2 * step)
    assert np.vdot(f(MATRIX)[1], direction) == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sign_bits_and_neighbours(device, dtype):
    a, b = (grid.astype(dtype) for grid in np.meshgrid(SPECIAL, SPECIAL))
    x, y = T.matrix(dtype=dtype), T.matrix(dtype=dtype)
    results = lazyt.function([x, y], [T.copysign(x, y), T.nextafter(x, y), T.signbit(x)])(a, b)
    for result, wanted in zip(results, [np.copysign(a, b), np.nextafter(a, b), np.signbit(a)]):
        np.testing.assert_array_equal(result, wanted, strict=True)
        assert (np.signbit(result) == np.signbit(wanted))[wanted == wanted].all()


def test_integer_fmod_is_exact(device):
    a, b = np.array([2**62 + 1, -(2**62) - 1, -(2**63), 5]), np.array([7, 7, -1, 0])
    x, y = T.lvectors(2)
    assert lazyt.function([x, y], T.fmod(x, y))(a, b).tolist() == [5, -5, 0, 0]


def test_sets_and_orders(cpu):
    x = T.asarray(TIES)
    found = T.unique_all(x)
    np.testing.assert_array_equal(found.values, [0, 1, 2, np.nan, np.nan])
    assert found.counts.tolist() == [1, 2, 3, 1, 1] and found.indices.tolist() == [4, 2, 0, 1, 6]
    np.testing.assert_array_equal(found.values[found.inverse_indices], TIES)
    assert T.argsort(x[0], descending=True).tolist() == [1, 0, 3, 2]
    assert_same(T.unstack(x, axis=1), np.unstack(TIES, axis=1))


def test_created_arrays_have_values_and_can_be_assigned_to(cpu):
    z = T.zeros((2, 3), dtype=T.float64, device=T.asarray(0).device)
    before = z + 1
    z[0] += T.linspace(0, 1, 3)
    z[1, 1] = 7
    assert z.shape == (2, 3) and z.size == 6 and z.dtype == T.float64 == "float64"
    assert z.tolist() == [[0, 0.5, 1], [0, 7, 0]] and float(T.sum(before)) == 6
    assert isinstance(before * T.asarray([1, 2, 3]), lazyt.LazyArray)
    x = T.dscalar()
    assert (z * x).sum().eval({x: 2}) == 17
    with pytest.raises(TypeError, match="would not reach"):
        before[0][1] = 5


def test_created_arrays_stay_expressions_in_graphs(cpu):
    x, big = T.scalar(), T.ones((10**5, 10**5)) * 0.5 + T.eye(10**5)
    assert big.shape == (10**5, 10**5)
    result = (big * x)[3, 3]
    assert all(node.attr.size == 1 for node in walk([result]) if node.op is Op.CONSTANT)
    assert result.eval({x: 2}) == 3


def test_created_arrays_are_theano_variables(cpu):
    x, start = T.vector(), T.ones(3)
    start.name = "start"
    states, _ = lazyt.scan(lambda state: state * x + T.zeros(3), outputs_info=start, n_steps=2)
    assert T.grad(states[-1].sum(), start).eval({x: [1, 2, 3]}).tolist() == [1, 4, 9]
    assert lazyt.function([x], start.dimshuffle("x", 0) * 2, givens={start: x})([1, 2]).tolist() == [[2, 4]]
    assert T.set_subtensor(start[1:], x).eval({x: [5, 6]}).tolist() == [1, 5, 6]
    assert str(start) == "start" and start.shape.prod().eval() == 3
    assert pickle.loads(pickle.dumps(start)).tolist() == [1, 1, 1]


def test_copies_and_dtypes(cpu):
    x = T.asarray([1.0, 2.0])
    assert x.dtype == T.float32 and T.asarray(MATRIX).dtype == T.float64
    assert T.asarray(x) is x and T.astype(x, "float32", copy=False) is x and T.from_dlpack(MATRIX).shape == (4, 3)
    T.asarray(x, copy=True)[0] = 9
    T.reshape(x, (2, 1), copy=False)[1] = 5
    assert x.tolist() == [1, 5] and x[T.asarray(False)].shape == (0, 2)
    assert T.result_type(T.int8, T.uint8, 3) == T.int16 and T.result_type(x, 0.5) == T.float32
    assert T.can_cast(T.int8, T.int16) and not T.can_cast(x, T.bool) and T.isdtype(T.uint8, ("bool", "integral"))
    assert T.finfo(x).eps == 2.0**-23 and T.iinfo(T.int8).min == -128
    assert list(T.__array_namespace_info__().dtypes(kind="real floating")) == ["float32", "float64"]


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("T.zeros(3, device='tpu')", ValueError, "config.device"),
        ("T.asarray(MATRIX, copy=False)", ValueError, "copy is False"),
        ("T.asarray([1j])", TypeError, "no dtype complex128"),
        ("x.__array_namespace__(api_version='1999.12')", ValueError, "no version"),
        ("T.var(x, ddof=1, correction=1)", ValueError, "give only one"),
        ("T.cumulative_sum(x)", ValueError, "axis is needed"),
        ("T.linalg.cross(x.T, x.T)", ValueError, "length 4, not 3"),
        ("T.nextafter(x.astype('float16'), 0)", TypeError, "float32 or float64"),
        ("T.isdtype(T.int8, 'whole')", ValueError, "no kind"),
    ],
)
def test_errors(cpu, code, error, message):
    with pytest.raises(error, match=message):
        eval(code, globals(), {"x": lazyt.asarray(MATRIX)})


def test_public_names_have_docstrings():
    own = {name: value for name, value in vars(T.linalg).items() if inspect.getmodule(value) is T.linalg}
    public = [(name, value) for name, value in [*vars(T).items(), *own.items()] if not name.startswith("_")]
    described = [(name, value) for name, value in public if callable(value) or inspect.ismodule(value)]
    assert [name for name, value in described if not inspect.getdoc(value)] == []


def test_the_documentation_runs(cpu):
    blocks = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/array-api.md").read_text(), re.S)
    assert blocks
    exec("\n".join(blocks), {})

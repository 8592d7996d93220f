"""Placeholders, promotion, weak values, and how variables behave as Python objects."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazyt
import lazyt.tensor as T

DTYPES = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)), "float32", "float64"]
v, d, b, i, n, u = T.fvector(), T.dvector(), T.bvector(), T.ivector(), T.lvector(), T.vector(dtype="uint8")
mask, size = v > 0, v.shape[0]


def test_placeholders():
    prefixes = {"": "float32", "b": "int8", "w": "int16", "i": "int32", "l": "int64", "f": "float32", "d": "float64"}
    kinds = ["scalar", "vector", "matrix", "tensor3", "tensor4"]
    for (prefix, dtype), (ndim, kind) in itertools.product(prefixes.items(), enumerate(kinds)):
        x = getattr(T, prefix + kind)("x")
        assert (x.name, x.dtype, x.broadcastable) == ("x", dtype, (False,) * ndim)
    assert (T.row().broadcastable, T.col().broadcastable) == ((True, False), (False, True))
    assert T.TensorType(np.uint16, [True])("x").dtype == "uint16"
    assert [x.name for x in T.dmatrices("p", "q") + T.iscalars(2)] == ["p", "q", None, None]


def test_arrays_promote_as_in_numpy():
    for first, second in itertools.product(DTYPES, repeat=2):
        x, want = T.vector(dtype=first), np.result_type(first, second).name
        for y in (T.vector(dtype=second), np.ones(2, second)):
            for out in (x + y, y * x, T.maximum(x, y), T.where(mask, x, y), T.dot(x, y), T.concatenate([x, y])):
                assert out.dtype == want, (first, second, out)
        assert (x * np.dtype(second).type(1)).dtype == (x * T.scalar(dtype=second)).dtype == want


@pytest.mark.parametrize(
    ("dtype", "outputs"),
    [
        ("float32", [v * 40000, v * 0.1, v * 2**40, v**2, v * T.constant(1), v * T.constant(0.1), T.constant(0.1)]),
        ("float32", [v * (1 - mask), v * T.switch(mask, 1, 0), v * mask * 0.5, v * T.switch(mask, 1.0, 0.0), v * b]),
        ("float32", [v * (i * 0.5), v * (i / n), v * i.mean(), v * T.exp(i), v / mask.sum(), v * mask.mean()]),
        ("float32", [v / size, v / v.size, v * T.arange(size), v / (size - 1), v / T.sqrt(size), v * T.arange(3)]),
        ("float32", [v.sum(), v.mean(), v.var(ddof=1), v.std(), T.zeros(2), T.eye(2), T.alloc(0.0, 2), T.arange(2.0)]),
        ("float64", [i * 0.5, i / n, b / b, i.mean(), mask.mean(), T.exp(i), v * i, v * np.float64(2), d + 0.1]),
        ("float64", [T.constant([1.0, 2.0]), v * T.constant(1, dtype="float64"), v * T.cast(size, "int64")]),
        ("int64", [b * size, u * size, b + T.arange(3), b.sum(), mask.sum(), v.argmax(), size, T.constant([1, 2])]),
        ("int8", [b + 1, b // 2, b**2, b.max(), b * mask, b * (1 - mask), -b, T.zeros_like(b)]),
        ("uint64", [u.sum(), u.prod()]),
        ("bool", [v < 1, v == d, T.eq(i, 1), mask + mask, mask & mask, ~mask, v.any(), T.isnan(v), T.constant(True)]),
    ],
)
def test_result_dtypes(dtype, outputs):
    assert [out.dtype for out in outputs] == [dtype] * len(outputs)


def test_floatx(monkeypatch):
    monkeypatch.setattr(lazyt.config, "floatX", "float64")
    assert [x.dtype for x in (T.vector(), T.zeros(2), T.constant(1.0), v * 0.1)] == ["float64"] * 3 + ["float32"]


def test_weak_floats_are_exact_in_float64(device):
    positive = d >= 0
    outputs = [d + 0.1, d + 1e100, T.maximum(d, 0.1), d + T.constant(0.1), d + T.switch(positive, 0.1, 0.2)]
    outputs += [d + positive * 0.1, d + T.constant(1) / 10, d + T.alloc(0.1, d.shape[0])]
    assert [out.item() for out in lazyt.function([d], outputs)([0])] == [0.1, 1e100] + [0.1] * 6


def test_small_integers(device):
    results = lazyt.function([u], [u * u.shape[0], u + 100, u < 300, u > -1, u / 400])([200, 200])
    for got, want in zip(results, [np.int64(400), np.uint8(44), np.True_, np.True_, np.float64(0.5)]):
        assert_array_equal(got, np.full(2, want), strict=True)


def test_a_python_integer_that_does_not_fit_is_refused():
    with pytest.raises(OverflowError, match=r"200.*int8"):
        b + 200


def test_booleans_cannot_be_negated_or_subtracted():
    for build in (lambda: -mask, lambda: mask - mask):
        with pytest.raises(TypeError, match="bool"):
            build()


def test_axes_known_to_be_one():
    m = T.matrix()
    for out in (m.sum(0, keepdims=True), m.reshape((1, -1)), T.zeros((1, 3)), v[None], T.constant(np.ones((1, 3)))):
        assert out.broadcastable == (True, False)
    for out in (m[:1], m + T.row(), T.row() + T.col(), T.unbroadcast(T.row(), 0), lazyt.shared(np.ones((1, 3)))):
        assert out.broadcastable == (False, False)


def test_truth_values(device):
    assert v and v + 1 and v == v and v != d and not bool(v == d)
    assert v in [d, v] and v not in [d, None, "v"] and {v: 1}[v] == 1
    assert T.constant(2) > 1 and not T.constant(0) and T.constant(2) == T.constant(2)
    for symbolic in (mask, v == 0, v < d, lazyt.shared(1.0) > 0):
        with pytest.raises(TypeError, match="switch"):
            bool(symbolic)


def test_variables_are_immutable_and_have_no_length():
    w = v
    w += 1
    assert w is not v
    with pytest.raises(TypeError, match="set_subtensor"):
        v[0] = 1
    for use in (len, list, float, np.asarray):
        with pytest.raises(TypeError):
            use(v)

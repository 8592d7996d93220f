"""float16 and bfloat16 are stored as such and computed in float32."""

import ml_dtypes  # noqa: F401
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lazyt
import lazyt.tensor as T

pytestmark = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def wide(x):
    return np.asarray(x).astype("float32")


def test_conversions_round_as_torch_does(device, dtype):
    stored = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(getattr(torch, dtype))
    ties = (stored[1:].float() + stored[:-1].float()) / 2
    near = torch.cat([ties, ties.nextafter(ties * 2), ties.nextafter(ties * 0), torch.tensor([3.4e38, 1e-45])])
    x, y = T.vector(dtype=dtype), T.fvector()
    up, down, both = lazyt.function([x, y], [x.astype("float32"), y.astype(dtype), y.astype(dtype) + y])(stored, near)
    assert down.dtype == stored.dtype
    assert_array_equal(up, stored.float())
    assert_array_equal(down.float(), near.to(stored.dtype).float())
    assert_array_equal(both, near.to(stored.dtype) + near)


def test_intermediates_are_not_rounded(device, dtype):
    x = T.vector(dtype=dtype)
    outputs = [
        (x * 1000 * 1000).mean() / 1e6,
        (x + 1e-3 - x).max(),
        x.cumsum()[-1] / x.size,
        1e-8 / (x[0] * 1e-8),
        x[:0].sum(),
    ]
    results = lazyt.function([x], outputs)(np.ones(70_000 if device != "interpret" else 300, dtype))
    assert [result.dtype.name for result in results] == [dtype] * 5
    assert_allclose(wide(results), [1, 1e-3, 1, 1, 0], EPSILON[dtype])


def test_training_a_recurrence(device, dtype):
    def step_in(kind):
        start = np.linspace(-0.5, 0.5, 36).astype(dtype).astype(kind).reshape(6, 6)
        w, x, picks = lazyt.shared(start), T.matrix(dtype=kind), T.lvector()
        h, _ = lazyt.scan(lambda row, h: T.tanh(h @ w + row), x[picks], T.zeros_like(x[0]))
        cost = T.logsumexp(h, 1).mean() + T.sort(x)[0, 0] + T.concatenate([x, np.ones((1, 6), kind)]).std()
        f = lazyt.function([x, picks], [cost, T.grad(cost, x)], updates={w: w - 0.5 * T.grad(cost, w)})
        return *f(start[:4], [0, 3, 3, 1]), w.get_value()

    for half, single in zip(step_in(dtype), step_in("float32")):
        assert half.dtype.name == dtype
        assert_allclose(wide(half), single, EPSILON[dtype], 1e-7)


def test_promotion_and_other_interfaces(cpu, dtype):
    x = T.vector(dtype=dtype)
    others = [1.5, T.bscalar(), T.fscalar(), T.iscalar(), T.scalar(dtype="float16"), x.size]
    with_float16 = "float16" if dtype == "float16" else "float32"
    assert [(x + y).dtype for y in others] == [dtype, dtype, "float32", "float64", with_float16, dtype]
    double = lazyt.as_op([x.type], [x.type])(lambda a: a + a)
    data = np.array([1, 2.5], dtype)
    draws = lazyt.sandbox.rng_mrg.MRG_RandomStreams(1).uniform((1000,), dtype=dtype).eval()
    assert draws.dtype.name == dtype and wide(draws).mean() == pytest.approx(0.5, abs=0.05)
    for result in (double(x).eval({x: [1, 2.5]}), lazyt.asarray(data) * 2, lazyt.jit(lambda a: a * 2)(data)):
        assert result.dtype.name == dtype and wide(result).tolist() == [2, 5]
    with pytest.raises(TypeError, match="allow_input_downcast"):
        x.eval({x: np.ones(2, "float32")})


def test_astype_rounds_weak_values_too(device, dtype):
    def rounded(xp, n):
        return [x.astype(dtype).astype("float32") for x in (n * 0.1, xp.arange(n.shape[0]) + 2047)]

    n, data = T.lvector("n"), np.arange(9)
    assert_array_equal(lazyt.function([n], rounded(T, n))(data), rounded(np, data))


def test_a_large_product_adds_up_in_float32_and_rounds_once(device, dtype):
    a, b = T.matrix(dtype=dtype), T.matrix(dtype=dtype)
    f = lazyt.function([a, b], a @ b.T)
    x, y = (np.random.default_rng(n).integers(0, 9, (n, 1500)).astype("float32") for n in (130, 140))
    args = x.astype(a.dtype), y.astype(a.dtype)
    assert np.array_equal(f(*args), (x @ y.T).astype(a.dtype))
    assert f.explain(*args, target="sm_90").launches == 1


def test_a_product_with_other_readers_is_computed_once(cpu, dtype):
    a, data = T.matrix(dtype=dtype), np.ones((256, 256), T.matrix(dtype=dtype).dtype)
    product = a @ a
    plan = lazyt.function([a], [product, (product * product).sum()]).explain(data, target="sm_90")
    assert str(plan).count("matmul") == 1

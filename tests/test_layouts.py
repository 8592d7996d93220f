"""Transposed, sliced and reversed arguments, which are read where they lie."""

import numpy as np
import pytest
import torch
from test_derivatives import assert_all_close

import lazyt
import lazyt.tensor as T

BASE = np.random.default_rng(0).normal(size=(14, 18, 22))
VIEWS = {
    "transposed": lambda a: a.swapaxes(0, 2),
    "rotated": lambda a: a.swapaxes(0, 2).swapaxes(0, 1),
    "sliced": lambda a: a[2:, :7, :13],
    "every other": lambda a: a[::3, :, ::2].swapaxes(1, 2),
    "far apart": lambda a: a[:, :, ::7],
    "one row": lambda a: a[:, :1].swapaxes(0, 2),
    "reversed": lambda a: a[::-1, :, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[:, :1], a.shape),
}


def outputs(xp, x, y):
    weights = xp.exp(x - x.max(1, keepdims=True))
    return [
        x,
        x * y + x[0],
        (x * 2)[1:, ::2],
        weights / weights.sum(1, keepdims=True),
        (x * x).sum((0, 2)),
        x.sum(2).T,
        x.argmax(0),
        x[0] @ y[0].T,
        x.reshape(-1).cumsum(),
        xp.sort(x),
        x[[1, 0, -1]],
        x[..., [1, 1]],
        xp.concatenate([x, y], 1),
    ]


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_gives_what_its_copy_does(device, view):
    x, y = T.dtensor3("x"), T.dtensor3("y")
    f = lazyt.function([x, y], outputs(T, x, y))
    base = BASE if device == "cpu" else BASE[:5, :8, :8].copy()
    if device != "cpu" and view in ("reversed", "broadcast"):
        pytest.skip("arrays are copied to the device")
    data = VIEWS[view](base if device == "cpu" else torch.tensor(base, device=device.replace("interpret", "cpu")))
    plain = np.array(data.tolist())
    for args in [(data, data), (data, data), (data, plain)][: 3 if device == "cpu" else 1]:
        assert_all_close([np.array(r.tolist()) for r in f(*args)], outputs(np, plain, plain), atol=1e-11)


def test_results_follow_a_transposed_argument_and_updates_do_not(cpu):
    x, total = T.dmatrix("x"), lazyt.shared(np.zeros((300, 400)))
    f, data = lazyt.function([x], x + 1, updates={total: total + x}), np.arange(120_000.0).reshape(400, 300).T
    assert f(data).flags.f_contiguous and f(data.copy()).flags.c_contiguous
    assert np.array_equal(total.get_value(), 2 * data)
    assert lazyt.function([x], x.T + 1)(data.copy()).flags.c_contiguous


def test_an_argument_that_is_a_view_of_what_is_updated(device):
    x, w = T.dmatrix("x"), lazyt.shared(np.arange(900.0).reshape(30, 30))
    f, want = lazyt.function([x], updates={w: w + x * 2}), w.get_value()
    f(torch.zeros(30, 30, dtype=torch.float64).T)
    f(w.get_value(borrow=True, return_internal_type=True).T)
    assert np.array_equal(w.get_value(), want + 2 * want.T)


@pytest.mark.parametrize("dtype", ["bool", "int16", "bfloat16", "float32", "float64"])
def test_a_large_transpose(cpu, dtype):
    x, y = T.tensor3(dtype=dtype), T.tensor3(dtype=dtype)
    f = lazyt.function([x, y], [x.mT, T.maximum(x.mT, y)])
    for shape in [(2, 512, 64), (1, 531, 203), (3, 577, 7)]:
        data = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 100, shape).astype(x.dtype)
        other = data[::-1, ::-1].mT.copy()
        assert all(map(np.array_equal, f(data, other), [data.mT, np.maximum(data.mT, other)]))


@pytest.mark.parametrize("view", ["transposed", "every other"])
def test_running_totals_of_a_large_view_copy_nothing(cpu, view):
    x, base = T.dmatrix("x"), np.random.default_rng(0).normal(size=(400, 600))
    data, axis = (base.T, 0) if view == "transposed" else (base[:, ::2], 1)
    f = lazyt.function([x], x.cumsum(axis))
    assert_all_close([f(data)], [data.cumsum(axis)], atol=1e-11)
    assert f.explain(data).launches == 1

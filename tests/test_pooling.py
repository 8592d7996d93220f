"""Pooling."""

import numpy as np
import pytest
import torch
from test_derivatives import assert_all_close, check_derivatives, run
from test_linalg import normal

import lazyt
import lazyt.tensor as T
from lazyt.tensor import nnet
from lazyt.tensor.signal.downsample import max_pool_2d
from lazyt.tensor.signal.pool import MODES, pool_2d, pool_3d

on_cpu = pytest.mark.usefixtures("cpu")
CASES = [
    ((2, 3), True, (2, 3), (0, 0)),
    ((2, 3), False, (2, 3), (0, 0)),
    ((3, 2), True, (2, 2), (2, 1)),
    ((3, 2), False, (2, 4), (0, 0)),
    ((6, 18), False, (1, 5), (0, 0)),
    ((9, 9), True, (2, 9), (0, 0)),
]


def pooled(x, ws, ignore_border, stride, pad, mode):
    rank, spans = len(ws), []
    for n, k, s, p in zip(x.shape[-rank:], ws, stride, pad):
        starts = range(-p, n + p - k + 1, s) if ignore_border else [i for i in range(0, n, s) if not i or i - s + k < n]
        spans.append([slice(max(i, 0), i + k) for i in starts])
    out, axes = np.zeros((*x.shape[:-rank], *map(len, spans))), tuple(range(-rank, 0))
    for at in np.ndindex(out.shape[-rank:]):
        cells = x[..., *(span[i] for span, i in zip(spans, at))]
        average = cells.sum(axes) / np.prod(ws) if mode == "average_inc_pad" and any(pad) else cells.mean(axes)
        out[..., *at] = {"max": cells.max(axes), "sum": cells.sum(axes)}.get(mode, average)
    return out


@on_cpu
@pytest.mark.parametrize("case", CASES)
def test_values(case):
    x = T.dtensor3()
    f = lazyt.function([x], [pool_2d(x, *case, mode) for mode in MODES])
    for data in (normal(2, 7, 20) - 2, normal(1, 2, 8)):
        assert_all_close(f(data), [pooled(data, *case, mode) for mode in MODES])


@on_cpu
@pytest.mark.parametrize("case", CASES[1:5])
def test_derivatives(case):
    check_derivatives(lambda x: [pool_2d(x, *case, mode) for mode in ("max", "average_exc_pad")], normal(7, 20))


def test_three_axes_and_older_names(device):
    x, case = normal(2, 4, 5, 3), ((2, 3, 2), True, (2, 2, 1), (1, 0, 0))
    got = run(
        lambda x: [
            pool_3d(x, ds=case[0], ignore_border=True, st=case[2], padding=case[3], mode="average_exc_pad"),
            max_pool_2d(T.cast(5 * x, "int8"), (2, 2)),
        ],
        x,
    )
    whole = pooled((5 * x).astype("int8"), (2, 2), False, (2, 2), (0, 0), "max")
    assert_all_close(got, [pooled(x, *case, "average_exc_pad"), whole])
    assert got[1].dtype == "int8"


def test_ties_share_the_gradient(device):
    x = np.array([[1.0, 1.0, 0.0, 2.0, 9.0], [1.0, 1.0, 2.0, 1.0, 9.0]])
    got = run(lambda x: [T.grad(pool_2d(x, (2, 2), True, stride).sum(), x) for stride in (None, (1, 2))], x)
    assert_all_close(got, [[[0.25, 0.25, 0, 0.5, 0], [0.25, 0.25, 0.5, 0, 0]]] * 2)


@on_cpu
def test_symbolic_windows():
    x, k = T.dmatrix(), T.lscalar()
    f, data = lazyt.function([x, k], pool_2d(x, (x.shape[0] // 2, k), True, (k, 2))), normal(7, 9)
    assert_all_close([f(data, k) for k in (2, 3)], [pooled(data, (3, k), True, (k, 2), (0, 0), "max") for k in (2, 3)])
    with pytest.raises(ValueError, match="positive window"):
        f(data, 0)


@on_cpu
@pytest.mark.parametrize("case", CASES[1:3])
def test_in_lanes_and_steps(case):
    def gradient(x):
        return T.grad(T.sin(pool_2d(x, *case)).sum(), x)

    whole, *others = run(lambda x: [gradient(x), lazyt.vmap(gradient)(x), lazyt.map(gradient, x)[0]], normal(3, 5, 7))
    assert_all_close(others, [whole, whole])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs the shape of a window"),
        ({"ws": (2, 2), "ds": (2, 2)}, "not both"),
        ({"ws": (2, 2, 2)}, "ws must have 2 entries"),
        ({"ws": (2, 2), "pad": (1, 1)}, "needs ignore_border=True"),
        ({"ws": (2, 2), "pad": (2, 0), "ignore_border": True}, "smaller than the window"),
        ({"ws": (2, 2), "mode": "min"}, "mode must be"),
    ],
)
def test_errors(options, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        pool_2d(T.matrix(), **options)


def test_convolutional_net_matches_torch(device):
    points, labels = [normal(3, 2, 7, 6), normal(4, 2, 3, 3), normal(4), normal(16, 5)], np.array([4, 0, 2])

    def build(x, w, gamma, dense):
        maps = nnet.conv2d(x, w, filter_flip=False)
        maps = nnet.relu(nnet.bn.batch_normalization_train(maps, gamma, gamma, "spatial")[0])
        scores = pool_2d(maps, (2, 2), True).flatten(2) @ dense
        cost = nnet.categorical_crossentropy(nnet.softmax(scores), labels).mean()
        return [cost, *T.grad(cost, [x, w, gamma, dense])]

    layers = torch.nn.functional
    x, w, gamma, dense = leaves = [torch.tensor(point, requires_grad=True) for point in points]
    maps = layers.batch_norm(layers.conv2d(x, w), None, None, gamma, gamma, True, eps=1e-4).relu()
    cost = layers.cross_entropy(layers.max_pool2d(maps, 2).flatten(1) @ dense, torch.tensor(labels))
    assert_all_close(run(build, *points), [y.detach().numpy() for y in [cost, *torch.autograd.grad(cost, leaves)]])

"""Activations, losses and batch normalisation."""

import numpy as np
import pytest
import torch
from test_derivatives import assert_all_close, check_derivatives, run
from test_linalg import normal
from torch.nn import functional

import lazyt
import lazyt.tensor as T
from lazyt.tensor import nnet

on_cpu = pytest.mark.usefixtures("cpu")
ACTIVATIONS = [
    (nnet.relu, functional.relu),
    (lambda x: nnet.relu(x, 0.1), lambda x: functional.leaky_relu(x, 0.1)),
    (lambda x: nnet.relu(x, x), lambda x: torch.where(x > 0, x, x * x)),
    (lambda x: nnet.elu(x, 2), lambda x: functional.elu(x, 2)),
    (nnet.selu, functional.selu),
    (nnet.softsign, functional.softsign),
    (nnet.hard_sigmoid, lambda x: functional.hardtanh(x / 5 + 0.5, 0, 1)),
    (nnet.softmax, lambda x: x.softmax(1)),
    (nnet.logsoftmax, lambda x: x.log_softmax(1)),
    (lambda x: nnet.softmax(x[0]), lambda x: x[:1].softmax(1)),
]


def activations(x):
    return [ours(x) for ours, _ in ACTIVATIONS]


def test_activations(device):
    x = 3 * normal(3, 5)
    assert_all_close(run(activations, x), [theirs(torch.tensor(x)).numpy() for _, theirs in ACTIVATIONS])


@on_cpu
def test_activation_derivatives_and_dtypes():
    check_derivatives(lambda x: [*activations(x), nnet.ultra_fast_sigmoid(x)], 2 * normal(2, 5))
    assert {y.dtype for y in activations(T.fmatrix())} == {"float32"}


@on_cpu
def test_special_points():
    def build(x):
        ys = [nnet.relu(x), nnet.relu(x, 0.1), nnet.elu(x)]
        return [ys[0], *(T.grad(y.sum(), x) for y in ys)]

    want = [[0, 0, 1e308], [0, 0.5, 1], [0.1, 0.55, 1], [0, 1, 1]]
    assert_all_close(run(build, np.array([-np.inf, 0, 1e308])), want)
    upper = np.array([0.5, 0.875, 0.9745867295035, 0.997527376843365])  # from each of Theano's pieces
    got = run(lambda x: [nnet.ultra_fast_sigmoid(x), nnet.ultra_fast_sigmoid(-x)], np.array([0.0, 2, 4, 9]))
    assert_all_close(got, [upper, 1 - upper])


@pytest.mark.parametrize("rows", [1, 2])
def test_cross_entropies_are_stable(device, rows):
    def build(x):
        costs = [
            nnet.categorical_crossentropy(nnet.softmax(x), np.zeros(rows, "int32")),
            nnet.categorical_crossentropy(nnet.softmax(x), np.float32([[1, 0]])),
            nnet.binary_crossentropy(nnet.sigmoid(x[:, 1] - x[:, 0]), 0),
            nnet.sigmoid_binary_crossentropy(x[:, 0] - x[:, 1], 1),
        ]
        return [*costs, *(T.grad(cost.sum(), x) for cost in costs)]

    assert_all_close(run(build, np.float32([[0, 200]] * rows)), [[200] * rows] * 4 + [[[-1, 1]] * rows] * 4)


@on_cpu
def test_cross_entropy_of_probabilities():
    p, labels = np.abs(normal(2, 3, 4)), np.array([[0, 3, 1], [2, 2, 0]])
    want = -np.log(np.take_along_axis(p, labels[..., None], 2)[..., 0])
    got = run(
        lambda p, y: [nnet.categorical_crossentropy(p, y), lazyt.vmap(nnet.categorical_crossentropy)(p, y)], p, labels
    )
    assert_all_close(got, [want, want])
    with pytest.raises(IndexError):
        run(nnet.categorical_crossentropy, p[0], labels[0] + 1)
    with pytest.raises(TypeError, match="integers with 1"):
        nnet.categorical_crossentropy(T.matrix(), T.vector())
    with pytest.raises(ValueError, match="vector or a matrix"):
        nnet.softmax(T.tensor3())


@on_cpu
def test_hierarchical_softmax():
    points, target = [normal(2, 5), normal(5, 3), normal(3), normal(3, 5, 4), normal(3, 4)], np.array([9, 2])
    x, w1, b1, w2, b2 = map(torch.tensor, points)
    of_class = (x @ w1 + b1).softmax(1)
    want = torch.cat([of_class[:, k, None] * (x @ w2[k] + b2[k]).softmax(1) for k in range(3)], 1).numpy()[:, :10]
    got = run(lambda x, *weights: [nnet.h_softmax(x, 2, 10, 3, 4, *weights, y) for y in (None, target)], *points)
    assert_all_close(got, [want, want[[0, 1], target]])


@on_cpu
@pytest.mark.parametrize("shape", [(3,), (1, 3, 1)])
def test_batch_normalisation(shape):
    x, (gamma, beta, mean, var) = normal(4, 3, 2), np.abs(normal(4, 3))

    def build(x, gamma, beta, mean, var):
        trained = nnet.bn.batch_normalization_train(x, gamma, beta, "spatial", 1e-3, 0.3, mean, var)
        return [*trained, nnet.bn.batch_normalization_test(x, gamma, beta, mean, var, (0, 2), 1e-3)]

    tensors = [torch.tensor(array) for array in (x, mean, var, gamma, beta)]
    tested = functional.batch_norm(*tensors, False, 0.3, 1e-3).numpy()
    trained = functional.batch_norm(*tensors, True, 0.3, 1e-3).numpy()
    statistics = x.mean((0, 2)), (x.var((0, 2)) + 1e-3) ** -0.5, tensors[1].numpy(), tensors[2].numpy()
    got = run(build, x, *(array.reshape(shape) for array in (gamma, beta, mean, var)))
    assert_all_close(got, [trained, *(array.reshape(shape) for array in statistics), tested])
    assert {y.dtype for y in build(T.ftensor3(), *T.fvectors(4))} == {"float32"}


def test_confusion_matrix(device):
    actual, predicted = T.lvectors(2)
    f = lazyt.function([actual, predicted], nnet.confusion_matrix(actual, predicted))
    counts, classes = f([7, 0, 7, 7, 0, 1], [0, 0, 7, 7, 0, 7])
    assert counts.tolist() == [[2, 0, 0], [0, 0, 1], [1, 0, 2]]
    assert classes.tolist() == [0, 1, 7]

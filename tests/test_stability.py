"""Expressions that would overflow or cancel as written."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from test_derivatives import V, assert_all_close, check_derivatives, run

import lazyt
import lazyt.tensor as T
from lazyt.tensor import exp, log, sigmoid

on_cpu = pytest.mark.usefixtures("cpu")
WIDE = np.array([-2000, -200, -30, -1, 0, 2, 30, 200, 2000])
TINY = np.array([-1e-20, 1e-10, 0.25])
ROWS = np.array([[0, 200, 100], [-2000, -2001, -2003], [2000, 0, 1999]])


def by_hand(x):
    return exp(x) / exp(x).sum(1, keepdims=True)


def shifted_by_hand(x):
    weights = exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


# The points, the function in torch, and the ways to write it.
FAMILIES = {
    "softplus": (
        WIDE,
        lambda x: -torch.nn.functional.logsigmoid(-x),
        lambda x: [
            log(1 + exp(x)),
            log(exp(x) + 1.0),
            T.log1p(exp(x)),
            log(T.ones_like(x) + exp(x)),
            log(np.float32(1) + exp(x)),
            -log(sigmoid(-x)),
            -log(1 - sigmoid(x)),
            -log(-sigmoid(x) + 1),
            -T.log1p(-sigmoid(x)),
            -log(1 / (1 + exp(x))),
            -log(1.0 - 1.0 / (1.0 + exp(-x))),
            -log(1 - exp(x) / (1 + exp(x))),
            -log((1 + exp(x)) ** -1),
            -log(1 - sigmoid(x[:, None]).flatten()),
            log(1 + exp(x[::-1])[::-1]),
            -log(1 - sigmoid(x[:, None])[:, 0]),
            log(exp(x) + exp(0 * x)),
        ],
    ),
    "sigmoid": (
        WIDE,
        lambda x: torch.nn.functional.logsigmoid(x).exp(),
        lambda x: [1 / (1 + exp(-x)), exp(x) / (exp(x) + 1), 1 - sigmoid(-x), 1 - 1 / (1 + exp(x)), T.inv(1 + exp(-x))],
    ),
    "swish": (WIDE, torch.nn.functional.silu, lambda x: [x / (1 + exp(-x)), x * exp(x) / (1 + exp(x))]),
    "log1p": (TINY, torch.log1p, lambda x: [log(1 + x), log(x + 1), log(1 - (-x))]),
    "expm1": (TINY, torch.expm1, lambda x: [exp(x) - 1, -(1 - exp(x)), -1 + exp(x)]),
    "logsumexp": (
        ROWS,
        lambda x: x.logsumexp(1),
        lambda x: [
            log(exp(x).sum(1)),
            log(T.sum(exp(x), -1, keepdims=True))[:, 0],
            log(exp(x).T.sum(0)),
            log(exp(x).mean(1)) + float(np.log(3)),
            x.max(1) + log(exp(x - x.max(1)[:, None]).sum(1)),
            log(exp(x[:, 0]) + exp(x[:, 1]) + exp(x[:, 2])),
            T.logsumexp(x, 1),
        ],
    ),
    "softmax": (
        ROWS,
        lambda x: x.softmax(1),
        lambda x: [by_hand(x), shifted_by_hand(x), T.softmax(x), exp(x) / exp(x).sum(1).dimshuffle(0, "x")],
    ),
    "log softmax": (
        ROWS,
        lambda x: x.log_softmax(1),
        lambda x: [
            *(log(f(x)) for f in (T.softmax, by_hand, shifted_by_hand)),
            log(T.softmax(x.T, 0).T),
            T.log_softmax(x),
        ],
    ),
    "cross-entropy": (
        ROWS,
        lambda x: x.log_softmax(1)[[0, 1, 2], [0, 2, 1]],
        lambda x: [
            log(T.softmax(x))[T.arange(3), [0, 2, 1]],
            log(T.softmax(x)[T.arange(3), [0, 2, 1]]),
            log(by_hand(x).flatten()[[0, 5, 7]]),
        ],
    ),
}


def check_family(name, dtype, wrap=lambda forms, x: forms(x)):
    points, reference, forms = FAMILIES[name]
    point = torch.tensor(points, dtype=torch.float64)
    rng = np.random.default_rng(0)
    weights, direction = (rng.uniform(1, 2, x.shape).astype(dtype) for x in (reference(point), point))
    value, gradient = torch.autograd.functional.vjp(reference, point, torch.tensor(weights).double())
    tangent = torch.autograd.functional.jvp(reference, point, torch.tensor(direction).double())[1]

    def build(x):
        return [z for y in wrap(forms, x) for z in (y, T.Lop(y, x, weights), T.Rop(y, x, direction))]

    got, epsilon = run(build, points.astype(dtype)), np.finfo(dtype).eps
    assert {x.dtype.name for x in got} == {dtype}
    for k in range(0, len(got), 3):
        # Over a row, terms of size 1 cancel.
        floor = 8 * epsilon if points is ROWS else np.finfo(dtype).tiny
        assert_allclose(got[k], value, 200 * epsilon, floor, err_msg=f"form {k // 3}")
        assert_allclose(got[k + 1 : k + 2], gradient[None], 200 * epsilon, 8 * epsilon, err_msg=f"form {k // 3}")
        assert_allclose(got[k + 2], tangent, 200 * epsilon, 8 * epsilon, err_msg=f"form {k // 3}")


@on_cpu
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FAMILIES)
def test_values_and_derivatives(name, dtype):
    check_family(name, dtype)


@on_cpu
@pytest.mark.parametrize("name", ["softplus", "log softmax"])
def test_inside_a_step(name):
    check_family(name, "float32", lambda forms, x: [y[0] for y in lazyt.map(forms, T.stack([x, x]))[0]])


@on_cpu
@pytest.mark.parametrize("checkpoint", [None, 2])
def test_a_pattern_that_is_partly_the_same_at_every_step(checkpoint):
    def build(x):
        q, p = T.softmax(x), sigmoid(x)
        totals = lazyt.scan(
            lambda i, total: total + log(q[i]) + log(1 - p[i]), T.arange(2), x[0], checkpoint=checkpoint
        )[0]
        pairs = lazyt.map(lambda v: log(exp(v) + exp(x[1])), x)[0]
        return [totals, T.grad(totals[-1], x), T.Rop(totals, x, x), pairs, T.grad(pairs.sum(), x)]

    want = [[-2000 - np.log(2), -4000 - np.log(2)], [1.5, -2], [-2000, -4000], [2000, 2000 + np.log(2)], [0, 2]]
    assert_all_close(run(build, np.array([0.0, 2000])), want)


@on_cpu
def test_an_intermediate_that_a_step_takes_the_logarithm_of():
    def build(x):
        p = sigmoid(x)
        return T.grad(lazyt.map(lambda i: log(p[i]), T.arange(3))[0].sum(), [p, x])

    assert_all_close(run(build, V), [1 + np.exp(-V), 1 / (1 + np.exp(V))])


def test_logistic_and_softmax_losses(device):
    def build(x):
        p = 1 / (1 + exp(-x))
        losses = [-(0.25 * log(p) + 0.75 * log(1 - p)).sum(), -log(T.softmax(x))[0], log(exp(x).sum())]
        return [*losses, *(T.grad(loss, x) for loss in losses)]

    assert_all_close(run(build, np.float32([-200, 200])), [200, 400, 200, [-0.25, 0.75], [-1, 1], [0, 1]])


@on_cpu
def test_second_derivatives():
    def forms(x):
        return [log(1 + exp(x)), 1 / (1 + exp(-x)), log(by_hand(x)), log(exp(x).sum(0)), log(shifted_by_hand(x))]

    check_derivatives(forms, np.outer(V, V[:2]))
    curvatures = run(lambda x: [T.grad(T.grad(y.sum(), x)[0].sum(), x) for y in forms(x)], np.float32(ROWS))
    assert np.isfinite(curvatures).all()


@on_cpu
def test_an_intermediate_inside_a_pattern_keeps_its_gradient():
    def build(x):
        power, p, q = exp(x), sigmoid(x), T.softmax(x)
        total = power.sum()
        return [
            *T.grad(log(1 + power).sum(), [power, x]),
            T.grad(log(1 - p).sum(), p),
            T.grad(log(q)[0], q),
            *T.grad(log(total), [total, power]),
            T.grad((x / (1 + power)).sum(), x, consider_constant=[power]),
            T.grad(log(p).sum(), x, known_grads={p: T.ones_like(x)}),
            T.Rop(log(p), p, T.ones_like(x)),
        ]

    power = np.exp(V)
    p, share = power / (1 + power), 1 / power.sum()
    want = [1 - p, p, -1 / (1 - p), [1 / (power[0] * share), 0, 0], share, [share] * 3, 1 - p, p * (1 - p), 1 / p]
    assert_all_close(run(build, V), want)


@on_cpu
def test_lookalikes_are_left_alone():
    def forms(np, x):
        e = np.exp(x)
        return [
            e / e.sum(1),
            np.log(e / e.sum(0)[:, None]),
            e / np.exp(2 * x).sum(1, keepdims=True),
            np.log(2 + e),
            np.exp(-x) / (1 + e),
            np.log(np.ones((2, 1, 1)) + e),
            np.log(e[0] + e),
            np.log(np.exp(x - x.max(1)).sum(1)) + x.max(1),
        ]

    x = np.outer(V, V + 1) + V
    assert_all_close(run(lambda x: forms(T, x), x), forms(np, x))
    check_derivatives(lambda x: forms(T, x), x / 4, second=False)


@on_cpu
def test_a_maximum_of_something_else_is_no_shift():
    got = run(lambda x, y: log(exp(x - y.max()).sum()), np.array([2000.0, 0]), np.zeros(2))
    assert got == 2000


def test_no_nan_or_inf_is_dropped(device):
    def forms(np, x):
        return [x * 0, x / x, x - x, np.exp(np.log(x)), np.log(1 + np.exp(x)), 1 / (1 + np.exp(-x)), np.log(1 + x)]

    x = np.array([np.nan, np.inf, -np.inf, 0, -1, -2])
    with np.errstate(all="ignore"):
        assert_all_close(run(lambda x: forms(T, x), x), forms(np, x))


@on_cpu
def test_special_rows_keep_their_values():
    x = np.array([[np.nan, 0], [np.inf, 0], [-np.inf, -np.inf], [-np.inf, 0]])
    total, shares = run(lambda x: [log(exp(x).sum(1)), by_hand(x)], x)
    assert_array_equal(total, [np.nan, np.inf, -np.inf, 0])
    assert_array_equal(shares, [[np.nan, np.nan], [np.nan, 0], [np.nan, np.nan], [0, 1]])
    assert run(lambda x: log(exp(x).sum()), np.zeros(0)) == -np.inf


@on_cpu
def test_the_gradient_of_the_logistic_function_is_readable():
    x = T.dscalar("x")
    text = lazyt.pp(lazyt.function([x], T.grad(1 / (1 + exp(-x)), x)).maker.fgraph.outputs[0])
    assert text.count("sigmoid") == 2 and "exp" not in text

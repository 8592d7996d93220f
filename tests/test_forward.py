"""Forward mode, and the Jacobians and Hessians that batching gives."""

import numpy as np
import pytest
import torch

import lazyt
import lazyt.tensor as T
from lazyt import ifelse, scan, until
from lazyt.autodiff import matrices
from lazyt.core.expr import Op, walk
from lazyt.gradient import (
    DisconnectedInputError,
    NullTypeGradError,
    custom_gradient,
    hessian,
    hessian_vector_product,
    jacobian,
    undefined_grad,
    zero_grad,
)

RANDOM = np.random.default_rng(0)
X, DX = RANDOM.normal(size=(2, 4, 3))


def assert_close(got, want):
    np.testing.assert_allclose(got, np.asarray(want), 1e-9, 1e-11, equal_nan=False, strict=True)


def unrolled(step, state, rows):
    """The history of `state = step(row, state)`, in torch."""
    return torch.stack([state := step(row, state) for row in rows])


def with_taps(x):
    return scan(
        lambda u, v, a, b: T.sin(a * u + b * v), {"input": x, "taps": [-1, 0]}, {"initial": x, "taps": [-2, -1]}
    )[0]


def torch_with_taps(x):
    past = [x[0], x[1]]
    for u, v in zip(x[:-1], x[1:].unbind()):
        past.append(torch.sin(past[-2] * u + past[-1] * v))
    return torch.stack(past[2:])


def with_counter(x):
    def step(row, h, count):
        return T.sin(h * row) * count, count + 1, until(count >= 3)

    return scan(step, x, [x[0], np.int64(1)])[0][0]


def torch_with_counter(x):
    return unrolled(lambda k, h: torch.sin(h * x[k]) * (k + 1), x[0], range(3))


def plain(x, **options):
    return scan(lambda row, h: T.sin(h * row + 1), x, x[0], **options)[0]


def torch_plain(x, start):
    return unrolled(lambda row, h: torch.sin(h * row + 1), start, x)


CASES = {
    "scalar": (lambda x: T.sin(x).prod(), lambda x: x.sin().prod()),
    "rank three": (lambda x: T.tanh(x[:, None] * x[:2]), lambda x: torch.tanh(x[:, None] * x[:2])),
    "reductions": (lambda x: x.max(0) * x.var(0), lambda x: x.amax(0) * x.var(0, correction=0)),
    "indices": (
        lambda x: T.inc_subtensor(x[[0, 0]], x[1:3] ** 2),
        lambda x: x.index_add(0, torch.tensor([0, 0]), x[1:3] ** 2),
    ),
    "solve": (lambda x: T.linalg.solve(x[:3], x[3]), lambda x: torch.linalg.solve(x[:3], x[3])),
    "eigh": (lambda x: T.linalg.eigh(x.T @ x)[0], lambda x: torch.linalg.eigh(x.T @ x)[0]),
    "sort": (lambda x: T.sort(x, 0) * T.cumprod(x, 1), lambda x: x.sort(0).values * x.cumprod(1)),
    "ifelse": (lambda x: ifelse(x.sum() > 99, x[[9]] @ x.T, T.sin(x @ x.T)), lambda x: torch.sin(x @ x.T)),
    "taps": (with_taps, torch_with_taps),
    "until": (with_counter, torch_with_counter),
    "backwards": (lambda x: plain(x, go_backwards=True), lambda x: torch_plain(x.flip(0), x[0])),
    "checkpoint": (lambda x: plain(x, checkpoint=3), lambda x: torch_plain(x, x[0])),
    "no steps": (lambda x: plain(x, n_steps=0)[-1] ** 3, lambda x: x[0] ** 3),
    "nested": (
        lambda x: scan(lambda row, h: plain(x * h)[-1] + row, x, x[0])[0],
        lambda x: unrolled(lambda row, h: torch_plain(x * h, x[0] * h)[-1] + row, x[0], x),
    ),
}


def assert_derivatives(name):
    ours, theirs = CASES[name]
    x = T.dmatrix("x")
    y, cost = ours(x), T.cos(ours(x)).sum()
    outputs = [jacobian(y, x), T.Rop(y, x, DX), hessian(cost, x), hessian_vector_product(cost, x, DX)]
    first = torch.autograd.functional.jacobian(theirs, torch.tensor(X)).numpy()
    second = torch.autograd.functional.hessian(lambda x: theirs(x).cos().sum(), torch.tensor(X)).numpy()
    expected = [first, np.tensordot(first, DX), second, np.tensordot(second, DX)]
    for got, want in zip(lazyt.function([x], outputs)(X), expected):
        assert_close(got, want)


@pytest.mark.parametrize("name", CASES)
def test_derivatives_equal_torch(cpu, name):
    assert_derivatives(name)


def test_derivatives_on_each_back_end(device):
    assert_derivatives("rank three")


@pytest.mark.parametrize("most", [1, 500])
@pytest.mark.parametrize("name", ["rank three", "until", "ifelse"])
def test_several_chunks(cpu, monkeypatch, name, most):
    monkeypatch.setattr(matrices, "MOST_BATCHED_ELEMENTS", most)
    assert_derivatives(name)


def test_rows_are_computed_together(cpu):
    x = T.dvector("x")
    f = lazyt.function([x], jacobian(T.tanh(x * x[::-1]), x))
    assert f.explain(np.ones(300)).launches == f.explain(np.ones(3)).launches


def test_truncated_gradient(cpu):
    x = T.dmatrix("x")
    last = plain(x, truncate_gradient=2)[-1]

    def theirs(x):
        return torch_plain(x[2:], torch_plain(x[:2], x[0])[-1].detach())[-1]

    want = torch.autograd.functional.jacobian(theirs, torch.tensor(X)).numpy()
    assert_close(jacobian(last, x).eval({x: X}), want)
    assert_close(T.Rop(last, x, DX).eval({x: X}), np.tensordot(want, DX))
    history = plain(x, truncate_gradient=2)
    assert_close(T.Rop(history, x, DX).eval({x: X}), np.tensordot(jacobian(history, x).eval({x: X}), DX))


def test_empty_jacobians(device):
    x = T.dmatrix("x")
    f = lazyt.function([x], [jacobian(x[:0] * 2, x), jacobian(x.sum(0), x)])
    assert [y.shape for y in f(X[:0])] == [(0, 3, 0, 3), (3, 0, 3)]


def test_lists_and_disconnected_variables(cpu):
    x, s, other = T.dvector("x"), T.dscalar("s"), T.dvector("other")
    values = {x: X[0], s: 2.0}
    by_x, by_s = jacobian(x * s, (x, s))
    assert_close(by_x.eval(values), 2 * np.eye(3))
    assert_close(by_s.eval(values), X[0])
    by_x, by_s = hessian((x * s**2).sum(), [x, s])
    assert_close(by_x.eval(values), np.zeros((3, 3)))
    assert_close(by_s.eval(values), 2 * X[0].sum())
    assert_close(T.Rop(x * s, [x, s], [DX[0], 3.0]).eval(values), 2 * DX[0] + 3 * X[0])
    with pytest.raises(DisconnectedInputError, match="'other'"):
        jacobian(x * 2, other)
    with pytest.raises(DisconnectedInputError, match="'other'"):
        T.Rop(x * 2, other, other)


def test_rop_for_an_intermediate_value(cpu):
    x = T.dmatrix("x")
    history = plain(x)
    assert_close(T.Rop(history[-1] * 2, history, DX).eval({x: X}), 2 * DX[-1])
    square = x * x
    assert_close(T.Rop(square * 3, [x, square], [DX, X]).eval({x: X}), 3 * (2 * X * DX + X))


def test_rop_follows_custom_gradients(cpu):
    x = T.dmatrix("x")
    y = custom_gradient(T.round(x), x, lambda g, value, x: g * x) + zero_grad(x)
    assert_close(T.Rop(y, x, DX).eval({x: X}), X * DX)
    with pytest.raises(NullTypeGradError, match="'x'"):
        T.Rop(undefined_grad(x), x, DX)


def test_rop_ignores_nan_on_the_side_not_taken(cpu):
    x = T.dmatrix("x")
    y = T.where(x > 0, T.sqrt(x), x)
    assert_close(T.Rop(y, x, DX).eval({x: X}), np.where(X > 0, 0.5 / np.sqrt(np.abs(X)), 1) * DX)


def test_rop_of_a_scan_is_one_loop_without_history(device):
    x, steps = T.dvector("x"), T.lscalar("steps")
    last = scan(lambda h: T.sin(h) * x, outputs_info=x, n_steps=steps)[0][-1]
    f = lazyt.function([x, steps], T.Rop(last, x, DX[0]))
    (node,) = [node for node in walk(f.maker.fgraph.outputs) if node.op is Op.LOOP]
    assert (len(node.attr.carries), len(node.attr.outputs)) == (2, 0)
    first = torch.autograd.functional.jacobian(
        lambda x: unrolled(lambda _, h: h.sin() * x, x, range(5))[-1], torch.tensor(X[0])
    )
    assert_close(f(X[0], 5), first.numpy() @ DX[0])


@pytest.mark.parametrize("modes", ["fff", "ffr", "frf", "rff", "frr", "rfr", "rrf", "rrr"])
def test_third_order(cpu, modes):
    x, t = T.dmatrix("x"), torch.tensor(X, requires_grad=True)
    ours, theirs = with_counter(x).sum(), torch_with_counter(t).sum()
    for mode in modes:
        ours = T.Rop(ours, x, DX) if mode == "f" else (T.grad(ours, x) * DX).sum()
        theirs = (torch.autograd.grad(theirs, t, create_graph=True)[0] * torch.tensor(DX)).sum()
    assert_close(ours.eval({x: X}), theirs.detach())

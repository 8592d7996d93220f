"""`jit` and `value_and_grad`, alone and inside torch and SciPy."""

import collections

import numpy as np
import pytest
import scipy.optimize
import torch

import lazyt
import lazyt.tensor as T

Pair = collections.namedtuple("Pair", ["low", "high"])


@lazyt.jit
def recurrence(xs, weights):
    states, _ = lazyt.scan(lambda x, h: T.tanh(x + h @ weights), xs, T.zeros_like(xs[0]))
    return states


def torch_recurrence(xs, weights):
    states = [torch.zeros_like(xs[0])]
    for x in xs:
        states.append(torch.tanh(x + states[-1] @ weights))
    return torch.stack(states[1:])


def tensors(*shapes, device="cpu"):
    generator, place = torch.Generator().manual_seed(0), "cuda" if device == "cuda" else "cpu"
    return [torch.randn(shape, generator=generator, dtype=torch.float64).to(place).requires_grad_() for shape in shapes]


def test_containers_numbers_and_numpy_functions(device):
    def model(parameters, x, scale=1.0):
        y = np.tanh(x @ parameters["w"] + parameters["rest"][0]) * scale
        return {"y": y, "range": Pair(np.min(y), y.max()), "note": None}

    rng = np.random.default_rng(0)
    parameters, x = {"w": rng.random((3, 2), "float32"), "rest": (np.ones((1, 2), "float32"),)}, np.eye(3, dtype="f")
    got, expected = lazyt.jit(model)(parameters, x, scale=0.3), model(parameters, x, 0.3)
    np.testing.assert_allclose(got["y"], expected["y"], rtol=1e-6, strict=True)
    np.testing.assert_allclose(got["range"], expected["range"], rtol=1e-6)
    assert type(got["range"]) is Pair and got["note"] is None


def test_only_types_and_static_arguments_retrace(cpu):
    traces = []

    @lazyt.jit(static_argnames="axis")
    def total(x, axis, repeats, negate=False):
        traces.append(axis)
        return (-x if negate else x).sum(axis) * repeats

    for size in (2, 5, 7):
        assert total(np.ones((size, 3)), 0, size).tolist() == [size * size] * 3
    assert total(torch.ones(2, 3, dtype=torch.float64), 0, 1).tolist() == [2] * 3
    assert traces == [0]
    assert total(np.ones((2, 3)), axis=1, repeats=2, negate=True).tolist() == [-6, -6]
    assert traces == [0, 1]


def test_results_are_of_the_arguments_kind(device):
    add = lazyt.jit(lambda a, b: a + b)
    for a, kind in [
        (np.ones(2), np.ndarray),
        (lazyt.asarray([0.5, 0.5]) * 2, lazyt.LazyArray),
        (torch.ones(2), torch.Tensor),
    ]:
        assert type(result := add(a, 2)) is kind and result.tolist() == [3, 3]
    v = T.dvector()
    assert add(v, 2).eval({v: [1, 2]}).tolist() == [3, 4]


def test_errors_name_their_cause(cpu):
    x, weight = np.ones(3), torch.ones(3, requires_grad=True)
    for function in (lambda a: a if a.sum() > 0 else -a, lambda a: a if a else -a, lambda a: a if a == a else -a):
        with pytest.raises(TypeError, match="inside jit"):
            lazyt.jit(function)(x)
    assert T.vector()  # and outside it a variable is truthy again
    with pytest.raises(ValueError, match=r"'a' has size 3, but axis 0 of 'b' has size 4"):
        lazyt.jit(lambda a, b: a + b)(x, np.ones(4))
    with pytest.raises(TypeError, match="pass it as an argument"):
        lazyt.jit(lambda a: a * weight)(x)
    with pytest.raises(TypeError, match="got a set"):
        lazyt.jit(lambda a: a)({1})
    with pytest.raises(ValueError, match="'axis', which is not a parameter"):
        lazyt.jit(lambda a: a, static_argnames="axis")
    with pytest.raises(TypeError, match="must be a scalar"):
        lazyt.value_and_grad(lambda a: a)(x)
    with pytest.raises(TypeError, match="'a' is int64"):
        lazyt.value_and_grad(lambda a: a.sum())(np.arange(3))
    with pytest.raises(TypeError, match="argnums is 1"):
        lazyt.value_and_grad(lambda a: a.sum(), 1)(x)


def test_value_and_grad_composes(cpu):
    @lazyt.jit(static_argnames="axis")
    def cost(parameters, x, axis):
        return (parameters["w"] * x**2).sum(axis), {"mean": x.mean()}

    x = np.array([1.0, 2.0])
    both = lazyt.value_and_grad(cost, argnums=(0, 1), has_aux=True)
    for function in (both, lazyt.jit(lambda parameters, x, _: both({**parameters, "w": x}, x, 0))):
        (value, aux), (by_parameters, by_x) = function({"w": x, "unused": 1.0}, x, 0)
        assert (value, aux, by_parameters["unused"]) == (9, {"mean": 1.5}, 0)
        assert (by_parameters["w"].tolist(), by_x.tolist()) == ([1, 4], [2, 8])
    slope = lazyt.value_and_grad(lambda a: a**3)
    assert lazyt.value_and_grad(lambda a: slope(a)[1])(2.0) == (12, 12)


@pytest.mark.parametrize("method", ["L-BFGS-B", "BFGS", "SLSQP"])
def test_scipy_minimises_with_no_glue(method, cpu):
    objective = lazyt.value_and_grad(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))
    found = scipy.optimize.minimize(objective, np.zeros(5), jac=True, method=method, tol=1e-12)
    np.testing.assert_allclose(found.x, 1, atol=1e-5)


def test_a_scan_takes_part_in_autograd(device):
    inputs = tensors((4, 2, 3), (3, 3), device=device)
    got, expected = (
        (states := function(inputs[0] * 2, inputs[1]), torch.autograd.grad(states.square().sum(), inputs))
        for function in (recurrence, torch_recurrence)
    )
    torch.testing.assert_close(got, expected)


def test_first_and_second_derivatives_pass_torchs_checks(cpu):
    @lazyt.jit
    def function(a, b, scale, offset):
        return T.sin(a * scale) * b + offset, (a * a).sum(), a.argmax()

    arguments = (*tensors((3,), (2, 1)), 0.5, np.ones(3))
    assert torch.autograd.gradcheck(function, arguments)
    assert torch.autograd.gradgradcheck(function, arguments)


def test_the_backward_pass_sees_the_forward_passs_values(cpu):
    gain, factors, (x,) = lazyt.shared(2.0), np.array([1.0, 3.0]), tensors((2,))
    function = lazyt.jit(lambda a, b: (a * b * gain).sum())
    total = function(x, factors)
    gain.set_value(100.0)
    factors[:] = 0
    assert torch.autograd.grad(total, x)[0].tolist() == [2, 6]
    total = function(y := x * 1, factors)
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_a_cell_in_a_compiled_module(cpu):
    class Layer(torch.nn.Module):
        def __init__(self, cell):
            super().__init__()
            self.cell, self.weights = cell, torch.nn.Parameter(tensors((3, 3))[0].detach())

        def forward(self, xs):
            return self.cell(xs.sin(), self.weights).square().mean()

    layer, reference = Layer(recurrence), Layer(torch_recurrence)
    compiled = torch.compile(layer, backend="aot_eager")
    for xs in tensors((4, 2, 3), (6, 2, 3)):
        got, expected = compiled(xs), reference(xs)
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(
            torch.autograd.grad(got, [xs, layer.weights]), torch.autograd.grad(expected, [xs, reference.weights])
        )

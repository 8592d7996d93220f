"""Batch normalisation."""

from typing import Any

from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import as_axes, as_tensor_variable
from lazyt.tensor.shaping import addbroadcast, expand_dims, product, squeeze


def batch_normalization(inputs: Any, gamma: Any, beta: Any, mean: Any, std: Any, mode: str = "low_mem") -> Variable:
    """(inputs - mean) * gamma / std + beta. Both modes give the same fused kernel."""
    if mode not in ("low_mem", "high_mem"):
        raise ValueError(f'mode must be "low_mem" or "high_mem", not {mode!r}')
    return ew.subtract(inputs, mean) * ew.divide(gamma, std) + beta


def _normalised_axes(axes: Any, x: Variable) -> tuple[int, ...]:
    named = {"per-activation": (0,), "spatial": (0, *range(2, x.ndim))}
    if not (chosen := named.get(axes, ()) if isinstance(axes, str) else as_axes(axes, x)):
        raise ValueError(f'axes must be "per-activation", "spatial" or at least one axis, not {axes!r}')
    return as_axes(chosen, x)


def _aligned(parameter: Any, x: Variable, axes: tuple[int, ...]) -> Variable:
    """A parameter has size 1 along the normalised axes, or lacks them."""
    parameter = as_tensor_variable(parameter)
    if parameter.ndim not in (x.ndim, x.ndim - len(axes)):
        raise ValueError(
            f"to normalise axes {axes} of {describe(x)}, parameters need {x.ndim} or {x.ndim - len(axes)} "
            f"dimensions, but {describe(parameter)} has {parameter.ndim}"
        )
    return addbroadcast(parameter, *axes) if parameter.ndim == x.ndim else expand_dims(parameter, axes)


def batch_normalization_train(
    inputs: Any,
    gamma: Any,
    beta: Any,
    axes: Any = "per-activation",
    epsilon: Any = 1e-4,
    running_average_factor: Any = 0.1,
    running_mean: Any = None,
    running_var: Any = None,
) -> tuple[Variable, ...]:
    """`inputs` normalised by their own statistics, their mean, and their inverse standard deviation.

    Given running averages, their new values follow. The running variance is the unbiased one.
    """
    if (running_mean is None) != (running_var is None):
        raise ValueError("running_mean and running_var must be given together")
    x, gamma = as_tensor_variable(inputs), as_tensor_variable(gamma)
    axes = _normalised_axes(axes, x)
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    inverse = 1 / ew.sqrt(variance + epsilon)
    results = [(x - mean) * (_aligned(gamma, x, axes) * inverse) + _aligned(beta, x, axes)]
    results += [value if gamma.ndim == x.ndim else squeeze(value, axes) for value in (mean, inverse)]
    if running_mean is not None:
        count = product(prim.size(x, axis) for axis in axes)
        for running, seen in ((running_mean, mean), (running_var, variance * (count / (count - 1)))):
            old = as_tensor_variable(running)
            new = _aligned(old, x, axes) * (1 - running_average_factor) + seen * running_average_factor
            results.append(prim.with_pattern(new if old.ndim == x.ndim else squeeze(new, axes), old.broadcastable))
    return tuple(results)


def batch_normalization_test(
    inputs: Any, gamma: Any, beta: Any, mean: Any, var: Any, axes: Any = "per-activation", epsilon: Any = 1e-4
) -> Variable:
    """`inputs` normalised by the given statistics."""
    x = as_tensor_variable(inputs)
    axes = _normalised_axes(axes, x)
    gamma, beta, mean, var = (_aligned(parameter, x, axes) for parameter in (gamma, beta, mean, var))
    return batch_normalization(x, gamma, beta, mean, ew.sqrt(var + epsilon))

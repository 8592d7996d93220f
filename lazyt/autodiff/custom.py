"""Expressions that keep their value and get another derivative."""

from collections.abc import Callable
from typing import Any

from lazyt.autodiff.products import as_variables, direction
from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Variable, describe, replace
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tensor.elementwise import clip


def custom_gradient(value: Any, inputs: Any, rule: Callable[..., Any]) -> Variable:
    """`value`, differentiated by `rule(g, value, *inputs)` instead of by how it was computed.

    Given the gradient `g` for `value`, the rule returns the one for each of `inputs`, or None for zero. No gradient
    reaches anything else that `value` is made from. Forward mode and higher orders follow from the rule.
    """
    value, variables = as_tensor_variable(value), as_variables(inputs, "the inputs of custom_gradient")
    if value.dtype not in FLOATS:
        raise TypeError(f"only a float can have a custom gradient, but {describe(value)} is {value.dtype}: cast it")
    cotangent = value.type.strong()()
    parameters = [cotangent, *(x.type(x.name) for x in [value, *variables])]
    returned = rule(*parameters)
    listed = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(listed) != len(variables):
        raise ValueError(f"the rule returned {len(listed)} gradients for {len(variables)} inputs")
    gradients = [None if g is None else direction(g, x, "custom gradient") for g, x in zip(listed, parameters[2:])]
    given = [g for g in gradients if g is not None]
    captured = {x: x.type(x.name) for x in loop.outer_nodes(given, parameters)}
    closed = iter(replace(given, captured))
    traced = tuple(None if g is None else next(closed) for g in gradients)
    return prim.custom(value, prim.GradientRule((*parameters, *captured.values()), traced), [*variables, *captured])


def zero_grad(x: Any) -> Variable:
    """`x`, through which the gradient is zero."""
    x = as_tensor_variable(x)
    return prim.custom(x, prim.GradientRule((), (None,)), [x])


def disconnected_grad(x: Any) -> Variable:
    """`x`, as if it did not depend on anything."""
    return prim.stop_gradient(as_tensor_variable(x))


def undefined_grad(x: Any) -> Variable:
    """`x`, through which asking for a derivative is an error."""
    x = as_tensor_variable(x)
    return prim.no_gradient(x, f"the derivative of {describe(x)} is declared undefined")


def grad_clip(x: Any, lower_bound: Any, upper_bound: Any) -> Variable:
    """`x`, through which each element of the gradient is clipped to the bounds."""
    x = as_tensor_variable(x)
    return custom_gradient(x, x, lambda g, *_: clip(g, lower_bound, upper_bound))


def grad_scale(x: Any, multiplier: Any) -> Variable:
    """`x`, through which the gradient is multiplied."""
    x = as_tensor_variable(x)
    return custom_gradient(x, x, lambda g, *_: g * multiplier)

"""`value_and_grad`: gradients of Python functions, with no placeholders to declare."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lazyt import tensor
from lazyt.autodiff.products import grad
from lazyt.core import trees
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Variable, describe
from lazyt.tracing.jit import is_traced, jit


def value_and_grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Any:
    """A compiled function that gives the scalar that `function` does, and its gradient for the arguments `argnums`.

    A gradient has the containers of its argument, and several `argnums` give a tuple of gradients. With `has_aux`,
    `function` returns (scalar, anything), and the result is ((scalar, anything), gradient).
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(function)
    def both(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= k < len(args) for k in positions):
            raise TypeError(f"argnums is {argnums}, but the call has {len(args)} positional arguments")
        arguments = list(args)
        for k in positions:
            arguments[k] = trees.mapped(_separate, args[k], is_traced)
        wrt: list[Variable] = []
        structure = trees.flatten(tuple(arguments[k] for k in positions), is_traced, wrt)
        if not wrt:
            raise TypeError(f"argnums is {argnums}, which selects no arrays or floats to take a gradient for")
        returned = function(*arguments, **kwargs)
        if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise TypeError(f"with has_aux the function must return (value, anything), not {returned!r:.80}")
        value = returned[0] if has_aux else returned
        if not is_traced(value):
            raise TypeError(f"the function must return a scalar, not {value!r:.80}: for more results use has_aux=True")
        gradients = trees.unflatten(structure, iter(grad(tensor.as_tensor(value), wrt, disconnected_inputs="ignore")))
        return returned, gradients[0] if isinstance(argnums, int) else gradients

    return jit(both)


def _separate(x: Variable) -> Variable:
    """A node of its own, so that other uses of the same variable do not count towards its gradient."""
    if x.dtype not in FLOATS:
        raise TypeError(f"a gradient is taken for floats, but {describe(x)} is {x.dtype}: convert it first")
    return tensor.copy(x, x.name)

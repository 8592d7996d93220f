"""`vmap`, the user's way into batching."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lazyt.autodiff.batching import batch
from lazyt.autodiff.lanes import Lanes, moved
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe, location
from lazyt.tensor.convert import agreed_size, as_axis, as_tensor_variable


def vmap(
    fn: Callable[..., Any], in_axes: int | Sequence[int | None] = 0, out_axes: int | Sequence[int] = 0
) -> Callable[..., Any]:
    """`fn`, applied to every slice of its arguments at once. It returns a variable, or a list, tuple or dict of them.

    `in_axes` gives the axis to slice along, for all arguments or for each; None passes one whole. A result whose
    length differs between slices, as after `until`, is padded with zeros to the longest.
    """

    @functools.wraps(fn)
    def mapped(*arguments: Any) -> Any:
        axes = _one_each(in_axes, len(arguments), "in_axes", "arguments")
        stacks = {k: _stack(k, x, axes[k]) for k, x in enumerate(arguments) if axes[k] is not None}
        if not stacks:
            raise ValueError("vmap needs at least one argument to map over, but in_axes names none")
        count = _common_length(list(stacks.values()))
        given, slices = {}, list(arguments)
        for k, x in stacks.items():
            slices[k] = x.type.with_pattern(x.broadcastable[1:])(getattr(arguments[k], "name", None))
            given[slices[k]] = _as_lanes(x, count)
        returned = fn(*slices)
        listed = list(returned.values()) if isinstance(returned, dict) else returned
        outputs = [as_tensor_variable(x) for x in (listed if isinstance(listed, list | tuple) else [listed])]
        axes = _one_each(out_axes, len(outputs), "out_axes", "results")
        results = [_as_array(lanes, count, axis) for lanes, axis in zip(batch(outputs, given, count), axes)]
        if isinstance(returned, dict):
            return dict(zip(returned, results))
        return tuple(results) if isinstance(returned, tuple) else results if isinstance(returned, list) else results[0]

    return mapped


def _stack(k: int, argument: Any, axis: int) -> Variable:
    """An argument with its slices along the first axis."""
    if not (x := as_tensor_variable(argument)).ndim:
        raise ValueError(f"vmap cannot map over argument {k}, a scalar: give it None in in_axes to pass it whole")
    return moved(x, as_axis(axis, x), 0)


def _as_lanes(stack: Variable, count: Variable) -> Lanes:
    pattern = [False, *stack.broadcastable[1:]]
    whole = prim.broadcast(prim.with_pattern(stack, pattern), [count, *prim.sizes(stack)[1:]])
    return Lanes(prim.with_pattern(whole, pattern), True)


def _as_array(lanes: Lanes, count: Variable, axis: int) -> Variable:
    """With the lanes along `axis`, each padded with zeros to the longest."""
    for ragged in lanes.lengths:
        lanes = lanes.repadded(ragged, lanes.size(ragged).longest())
    value = lanes.batched(count).filled(lanes.lengths, 0)
    return moved(value, 0, as_axis(axis, value))


def _one_each(axes: Any, count: int, name: str, things: str) -> Sequence[Any]:
    if not isinstance(axes, list | tuple):
        return [axes] * count
    if len(axes) != count:
        raise ValueError(f"{name} has {len(axes)} entries, but there are {count} {things}")
    return axes


def _common_length(stacks: Sequence[Variable]) -> Variable:
    count = prim.size(stacks[0], 0)
    for x in stacks[1:]:
        own = prim.size(x, 0)
        parts = ("vmap got ", f" slices of {describe(stacks[0])}, but ", f" of {describe(x)} ({location(own)})")
        count = agreed_size(count, own, ValueError, *parts)
    return count

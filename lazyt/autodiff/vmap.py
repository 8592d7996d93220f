"""`vmap`, the user's way into batching."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lazyt.autodiff.batching import batch
from lazyt.autodiff.lanes import Lanes, moved
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe, location
from lazyt.tensor.convert import as_axis, as_tensor_variable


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
        stacks = {k: as_tensor_variable(x) for k, x in enumerate(arguments) if axes[k] is not None}
        if not stacks:
            raise ValueError("vmap needs at least one argument to map over, but in_axes names none")
        for k, x in stacks.items():
            if not x.ndim:
                raise ValueError(
                    f"vmap cannot map over argument {k}, a scalar: give it None in in_axes to pass it whole"
                )
        stacks = {k: moved(x, as_axis(axes[k], x), 0) for k, x in stacks.items()}
        count = _common_length(list(stacks.values()))
        given, slices = {}, list(arguments)
        for k, x in stacks.items():
            slices[k] = x.type.with_pattern(x.broadcastable[1:])(getattr(arguments[k], "name", None))
            pattern = [False, *x.broadcastable[1:]]
            whole = prim.broadcast(prim.with_pattern(x, pattern), [count, *prim.sizes(x)[1:]])
            given[slices[k]] = Lanes(prim.with_pattern(whole, pattern), True)
        returned = fn(*slices)
        listed = list(returned.values()) if isinstance(returned, dict) else returned
        outputs = [as_tensor_variable(x) for x in (listed if isinstance(listed, list | tuple) else [listed])]
        results = []
        for lanes, axis in zip(batch(outputs, given, count), _one_each(out_axes, len(outputs), "out_axes", "results")):
            for ragged in lanes.lengths:
                lanes = lanes.repadded(ragged, lanes.size(ragged).longest())
            value = lanes.batched(count).filled(lanes.lengths, 0)
            results.append(moved(value, 0, as_axis(axis, value)))
        if isinstance(returned, dict):
            return dict(zip(returned, results))
        return tuple(results) if isinstance(returned, tuple) else results if isinstance(returned, list) else results[0]

    return mapped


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
        count = prim.require(count, abs(count - own), prim.fixed_size(0), prim.Failure(ValueError, parts), [count, own])
    return count

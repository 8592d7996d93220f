"""NumPy's indexing, and `set_subtensor` and `inc_subtensor`, over slices, gathers and scatters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyt import dtypes
from lazyt import primitives as prim
from lazyt.expr import Op, Variable, describe, location
from lazyt.scalar_ops import convert
from lazyt.tensor.convert import as_axis, as_size, as_tensor_variable
from lazyt.tensor.creation import nonzero_step
from lazyt.tensor.elementwise import maximum, minimum, where
from lazyt.tensor.shaping import flatten


@dataclass
class Selection:
    """A key applied to `base`: take `spans`, gather `positions` along `axes`, then arrange the axes as `order`."""

    base: Variable
    spans: list[prim.Span]
    axes: list[int]
    positions: list[Variable]
    order: list[int | None]


class Subtensor(Variable):
    """`x[key]`, which remembers what it selected so that `set_subtensor` can write there."""

    __slots__ = ("selection",)

    def __init__(self, value: Variable, selection: Selection) -> None:
        super().__init__(value.op, value.operands, value.attr, value.type)
        self.selection = selection


def subtensor(x: Any, key: Any) -> Variable:
    """`x[key]`: integers, slices, None, ..., and integer arrays, each fixed or symbolic."""
    x = as_tensor_variable(x)
    key = key if isinstance(key, tuple) else (key,)
    selection = _select(x, key)
    if x.op is Op.RESULT and len(key) > 1 and type(key[0]) is int and not any(p.ndim for p in selection.positions):
        return Subtensor(prim.identity(x[key[0]][key[1:]]), selection)  # keeps a scan's `out[-1]` in plain sight
    value = prim.take_spans(x, selection.spans)
    if selection.axes:
        value = prim.gather(value, selection.axes, selection.positions)
    value = prim.dimshuffle(value, selection.order)
    return Subtensor(prim.identity(x) if value is x else value, selection)


def take(x: Any, indices: Any, axis: int | None = None) -> Variable:
    x = flatten(x) if axis is None else as_tensor_variable(x)
    return x[(slice(None),) * as_axis(axis or 0, x) + (indices,)]


def set_subtensor(x: Variable, y: Any) -> Variable:
    """`set_subtensor(a[key], y)` is a copy of `a` with `y` at `key`. Of repeated indices the last wins."""
    return _write(x, y, "set")


def inc_subtensor(x: Variable, y: Any, set_instead_of_inc: bool = False) -> Variable:
    """`inc_subtensor(a[key], y)` is a copy of `a` with `y` added at `key`. Repeated indices add up."""
    return _write(x, y, "set" if set_instead_of_inc else "add")


def _write(target: Variable, value: Any, combine: str) -> Variable:
    if not isinstance(target, Subtensor):
        raise TypeError("the first argument of set_subtensor or inc_subtensor must be an indexed variable, as in x[2:]")
    selection, update = target.selection, as_tensor_variable(value)
    base = selection.base
    if update.ndim > target.ndim:
        raise TypeError(
            f"cannot write {update.ndim}-dimensional values to a {target.ndim}-dimensional part of {describe(base)}"
        )
    if update.dtype in dtypes.FLOATS and base.dtype not in dtypes.FLOATS:
        raise TypeError(
            f"cannot write {update.dtype} values into {describe(base)}, which is {base.dtype}: cast one of them"
        )
    update = prim.broadcast(convert(update, base.type.element), prim.sizes(target))
    kept = sorted(axis for axis in selection.order if axis is not None)
    update = prim.dimshuffle(update, [selection.order.index(axis) for axis in kept])
    if selection.axes:
        update = prim.scatter(
            prim.take_spans(base, selection.spans), update, selection.axes, selection.positions, combine
        )
        return prim.place(base, update, selection.spans, "set") if selection.spans else update
    return prim.place(base, update, selection.spans, combine)


def _entries(x: Variable, key: tuple[Any, ...]) -> list[Any]:
    """The key as None, slices, integer variables and exactly one Ellipsis."""
    entries: list[Any] = []
    for entry in key:
        if entry is None or entry is Ellipsis or isinstance(entry, slice):
            entries.append(entry)
            continue
        index = as_tensor_variable(np.zeros(0, int) if isinstance(entry, list) and not entry else entry)
        if index.dtype == "bool":
            raise TypeError(f"{describe(x)} cannot be indexed by a boolean mask: use T.where, or integer indices")
        if index.dtype in dtypes.FLOATS:
            raise TypeError(f"indices of {describe(x)} must be integers, but {describe(index)} is {index.dtype}")
        entries.append(index)
    ellipses = sum(entry is Ellipsis for entry in entries)
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    return entries if ellipses else [*entries, Ellipsis]


def _select(x: Variable, key: tuple[Any, ...]) -> Selection:
    entries = _entries(x, key)
    used = sum(entry is not None and entry is not Ellipsis for entry in entries)
    if used > x.ndim:
        raise IndexError(f"too many indices for {describe(x)}: it has {x.ndim} dimensions, but {used} were indexed")
    slots = [k for k, entry in enumerate(entries) if isinstance(entry, Variable)]
    rank = max((entries[k].ndim for k in slots), default=0)
    # As in NumPy, the index arrays' axes stand where the arrays do if those are adjacent, and otherwise first.
    home = slots[0] if slots and slots[-1] - slots[0] < len(slots) else 0
    selection = Selection(x, [], [], [], [])
    axes, plain_axes = iter(range(x.ndim)), iter(range(rank, rank + x.ndim))
    for k, entry in enumerate(entries):
        if k == home:
            selection.order += range(rank)
        if entry is None:
            selection.order.append(None)
        elif isinstance(entry, Variable):
            selection.axes.append(axis := next(axes))
            position = _position(x, axis, entry)
            selection.positions.append(prim.pad_left(position, rank) if position.ndim else position)
        else:
            for bounds in [slice(None)] * (x.ndim - used) if entry is Ellipsis else [entry]:
                axis = next(axes)
                selection.order.append(next(plain_axes))
                if any(bound is not None for bound in (bounds.start, bounds.stop, bounds.step)):
                    selection.spans.append(_span(axis, bounds, prim.size(x, axis)))
    return selection


def _position(x: Variable, axis: int, index: Variable) -> Variable:
    extent = prim.size(x, axis)
    parts = ("index ", f" is out of range for axis {axis} of {describe(x)}, which has size ", f" ({location(extent)})")
    return prim.position(index, extent, prim.Failure(IndexError, parts))


def _span(axis: int, bounds: slice, extent: Variable) -> prim.Span:
    """Python's slice rules, on sizes."""
    step = nonzero_step(as_size(1 if bounds.step is None else bounds.step, "a slice's step"))

    def by_sign(number: Variable, if_negative: Any, otherwise: Any) -> Variable:
        known = prim.known_value(number)
        chosen = where(number < 0, if_negative, otherwise) if known is None else if_negative if known < 0 else otherwise
        return as_size(chosen, "a slice bound")

    lowest, highest = by_sign(step, -1, 0), by_sign(step, extent - 1, extent)

    def clamped(bound: Any, default: Variable) -> Variable:
        if bound is None:
            return default
        bound = as_size(max(-(2**62), min(bound, 2**62)) if isinstance(bound, int) else bound, "a slice bound")
        return by_sign(bound, maximum(bound + extent, lowest), minimum(bound, highest))

    start = clamped(bounds.start, by_sign(step, highest, lowest))
    stop = clamped(bounds.stop, by_sign(step, lowest, highest))
    count = stop - start if prim.known_value(step) == 1 else -((start - stop) // step)
    return prim.Span(axis, start, maximum(count, 0), step)

"""NumPy's indexing, and `set_subtensor` and `inc_subtensor`, over slices, gathers and scatters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, describe, location
from lazyt.core.scalar_ops import convert
from lazyt.tensor.convert import agreed_size, as_size, as_tensor_variable
from lazyt.tensor.creation import nonzero_step
from lazyt.tensor.elementwise import cast, maximum, minimum, where
from lazyt.tensor.searching import in_range, integers, nonzero
from lazyt.tensor.shaping import shape_padright, with_axis


@dataclass
class Selection:
    """A key applied to `base`: take `spans`, gather `positions` along `axes`, then arrange the axes as `order`."""

    base: Variable
    spans: list[prim.Span]
    axes: list[int]
    positions: list[Variable]
    order: list[int | None]
    mask: Variable | None = None  # if the key is that alone


class Subtensor(Variable):
    """`x[key]`, which remembers what it selected so that `set_subtensor` can write there."""

    __slots__ = ("selection",)

    def __init__(self, value: Variable, selection: Selection) -> None:
        super().__init__(value.op, value.operands, value.attr, value.type)
        self.selection = selection


def subtensor(x: Any, key: Any) -> Variable:
    """`x[key]`: integers, slices, None, ..., integer arrays and boolean masks, each fixed or symbolic."""
    x = as_tensor_variable(x)
    if isinstance(key, list) and any(isinstance(entry, slice) or entry is None or entry is Ellipsis for entry in key):
        key = tuple(key)  # as in Theano; no index array could hold these
    key = key if isinstance(key, tuple) else (key,)
    selection = _select(x, key)
    if x.op is Op.RESULT and len(key) > 1 and type(key[0]) is int and not any(p.ndim for p in selection.positions):
        return Subtensor(prim.identity(x[key[0]][key[1:]]), selection)  # keeps a scan's `out[-1]` in plain sight
    value = prim.take_spans(x, selection.spans)
    if selection.axes:
        value = prim.gather(value, selection.axes, selection.positions)
    value = prim.dimshuffle(value, selection.order)
    return Subtensor(prim.identity(x) if value is x else value, selection)


def take(x: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Variable:
    """The entries at `indices` along `axis`. `mode` says what to do with one out of range: raise, wrap or clip."""
    x, axis = with_axis(x, axis)
    indices = _as_index(indices)
    indices = cast(indices, "int64") if indices.dtype == "bool" else indices  # 0 and 1, as in NumPy, not a mask
    return x[(slice(None),) * axis + (in_range(indices, prim.size(x, axis), mode),)]


def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Variable:
    """From each row of `x` along `axis`, the entries that the same row of `indices` numbers. Other axes broadcast."""
    (x, axis), indices = with_axis(x, axis), integers(indices, "indices")
    if indices.ndim != x.ndim:
        raise ValueError(f"the indices need the {x.ndim} dimensions of {describe(x)}, but have {indices.ndim}")
    rows = [prim.along(prim.iota(size), k, x.ndim) for k, size in enumerate(prim.sizes(x))]
    return prim.identity(x[(*rows[:axis], indices, *rows[axis + 1 :])])


def _as_index(entry: Any) -> Variable:
    return as_tensor_variable(np.zeros(0, int) if isinstance(entry, list) and not entry else entry)


def set_subtensor(x: Variable, y: Any, inplace: bool = False, tolerate_inplace_aliasing: bool = False) -> Variable:
    """`set_subtensor(a[key], y)` is a copy of `a` with `y` at `key`. Of repeated indices the last wins."""
    return _write(x, y, "set")


def inc_subtensor(
    x: Variable,
    y: Any,
    inplace: bool = False,
    set_instead_of_inc: bool = False,
    tolerate_inplace_aliasing: bool = False,
) -> Variable:
    """`inc_subtensor(a[key], y)` is a copy of `a` with `y` added at `key`. Repeated indices add up.

    Here and in `set_subtensor`, the arguments about working in place are accepted for Theano's sake and have no effect.
    """
    return _write(x, y, "set" if set_instead_of_inc else "add")


def _write(target: Variable, value: Any, combine: str) -> Variable:
    if not isinstance(target := as_tensor_variable(target), Subtensor):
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
    update = convert(update, base.type.element)
    if selection.mask is not None and update.ndim < target.ndim:  # needs neither the positions nor their number
        update = prim.like(update, base)
        mask = shape_padright(selection.mask, base.ndim - selection.mask.ndim)
        return prim.like(where(mask, update if combine == "set" else base + update, base), base)
    update = prim.broadcast(update, prim.sizes(target))
    kept = sorted(axis for axis in selection.order if axis is not None)
    update = prim.dimshuffle(update, [selection.order.index(axis) for axis in kept])
    if selection.axes:
        update = prim.scatter(
            prim.take_spans(base, selection.spans), update, selection.axes, selection.positions, combine
        )
        return prim.place(base, update, selection.spans, "set") if selection.spans else update
    return prim.place(base, update, selection.spans, combine)


def _entries(x: Variable, key: tuple[Any, ...]) -> list[Any]:
    """The key as None, slices, integer or boolean variables and exactly one Ellipsis."""
    entries: list[Any] = []
    for entry in key:
        if entry is None or entry is Ellipsis or isinstance(entry, slice):
            entries.append(entry)
            continue
        index = _as_index(entry)
        if index.dtype == "bool" and not index.ndim:
            raise TypeError(f"{describe(x)} cannot be indexed by a boolean scalar: use T.where, or an integer")
        if index.dtype in dtypes.FLOATS:
            raise TypeError(f"indices of {describe(x)} must be integers, but {describe(index)} is {index.dtype}")
        entries.append(index)
    ellipses = sum(entry is Ellipsis for entry in entries)
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    return entries if ellipses else [*entries, Ellipsis]


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Variable) and entry.dtype == "bool"


def _axes_used(entry: Any) -> int:
    return entry.ndim if _is_mask(entry) else int(entry is not None and entry is not Ellipsis)


def _without_masks(x: Variable, entries: list[Any], skipped: int) -> tuple[list[Any], list[Variable]]:
    """The entries with each mask as the positions where it holds, and the masks. The Ellipsis has `skipped` axes."""
    plain, masks, axis = list[Any](), [], 0
    for entry in entries:
        if _is_mask(entry):
            masks.append(prim.take_spans(entry, [_mask_span(x, axis + k, entry, k) for k in range(entry.ndim)]))
        plain += nonzero(masks[-1]) if _is_mask(entry) else [entry]
        axis += skipped if entry is Ellipsis else _axes_used(entry)
    return plain, masks


def _mask_span(x: Variable, axis: int, mask: Variable, mask_axis: int) -> prim.Span:
    """All of an axis of the mask, which must be as long as the one of `x` that it selects from."""
    extent = prim.size(x, axis)
    parts = (f"axis {axis} of {describe(x)} has size ", ", but its boolean mask has size ", f" ({location(extent)})")
    return prim.run(mask_axis, prim.fixed_size(0), agreed_size(extent, prim.size(mask, mask_axis), IndexError, *parts))


def _select(x: Variable, key: tuple[Any, ...]) -> Selection:
    entries = _entries(x, key)
    used = sum(map(_axes_used, entries))
    if used > x.ndim:
        raise IndexError(f"too many indices for {describe(x)}: it has {x.ndim} dimensions, but {used} were indexed")
    entries, masks = _without_masks(x, entries, x.ndim - used)
    slots = [k for k, entry in enumerate(entries) if isinstance(entry, Variable)]
    rank = max((entries[k].ndim for k in slots), default=0)
    # As in NumPy, the index arrays' axes stand where the arrays do if those are adjacent, and otherwise first.
    home = slots[0] if slots and slots[-1] - slots[0] < len(slots) else 0
    selection = Selection(x, [], [], [], [], masks[0] if masks and len(key) == 1 else None)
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

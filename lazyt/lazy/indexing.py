"""Reads and writes by NumPy's keys. Indices and slice bounds are run-time arguments, checked as they are recorded."""

import operator
from typing import Any, NamedTuple

import numpy as np

from lazyt import tensor
from lazyt.core import trees
from lazyt.core.expr import Variable
from lazyt.lazy import tape
from lazyt.lazy.array import LazyArray, entry_of, is_array
from lazyt.lazy.kinds import INT, kind_of
from lazyt.lazy.steps import Operation, operation_for, step_for
from lazyt.lazy.tape import Entry
from lazyt.tensor.convert import as_array

LARGEST_FIXED_BOUND = 2  # slices with only such bounds, as stencils have, are compiled in


class Selection(NamedTuple):
    """A `key` with entries for its run-time parts, the `shape` that it selects, and the same key for a NumPy array.

    That `basic_key` is None unless NumPy gives a view.
    """

    key: tuple[Any, ...]
    shape: tuple[int, ...]
    basic_key: tuple[Any, ...] | None


def select(shape: tuple[int, ...], key: Any) -> Selection:
    """Check a key against an array's shape. A boolean mask is computed here, as the result's shape depends on it."""
    parts = [_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    used = sum(part.ndim if _is_mask(part) else part is not None and part is not ... for part in parts)
    if used > len(shape):
        raise IndexError(f"too many indices: the array has {len(shape)} dimensions, but {used} were indexed")
    if sum(part is ... for part in parts) > 1:
        raise IndexError("an index can have only one ellipsis")
    recorded: list[Any] = []
    sliced, axis = list(shape), 0
    for part in parts:
        if part is None or part is ...:
            recorded.append(part)
            axis += 0 if part is None else len(shape) - used
        elif isinstance(part, slice):
            sliced[axis] = len(range(*part.indices(shape[axis])))
            recorded.append(_bounds(part, shape[axis]))
            axis += 1
        elif _is_mask(part):
            _check_mask(part.shape, shape, axis)
            recorded += map(entry_of, np.nonzero(np.asarray(part)))
            axis += part.ndim
        else:
            recorded.append(_index(part, shape[axis], axis))
            axis += 1
    is_basic = not any(map(is_array, parts))
    is_element = len(parts) == len(shape) and all(isinstance(part, int) for part in parts)
    basic_key = tuple(parts) if is_basic and not is_element else None
    return Selection(tuple(recorded), _selected_shape(tuple(sliced), recorded), basic_key)


def read(x: Entry, selection: Selection) -> Entry:
    return tape.apply(*_operation(tensor.subtensor, x, selection.key), selection.shape)


def write(x: Entry, selection: Selection, value: Any) -> Entry:
    """`x` with `value` broadcast over the selection, and cast as NumPy's assignment does."""
    update = _update(value, x)
    extra = max(len(update.kind.shape) - len(selection.shape), 0)
    pairs = zip(update.kind.shape[::-1], selection.shape[::-1] + (1,) * extra)
    if any(size not in (1, room) for size, room in pairs):
        raise ValueError(f"cannot write values of shape {update.kind.shape} to a part of shape {selection.shape}")
    return tape.apply(*_operation(_written, x, selection.key, update), x.kind.shape)


def fill_where(x: Entry, mask: LazyArray, value: Any) -> Entry:
    """`x[mask] = value` for one value, which needs no count of the mask."""
    _check_mask(mask.shape, x.kind.shape, 0)
    return tape.apply(*_operation(_filled, x, mask.entry, _update(value, x)), x.kind.shape)


def _written(x: Variable, key: Any, value: Variable) -> Variable:
    part = x[key]
    return tensor.set_subtensor(part, tensor.as_tensor_variable(tensor.cast(value, x.dtype), ndim=part.ndim))


def _filled(x: Variable, mask: Variable, value: Variable) -> Variable:
    return tensor.where(tensor.shape_padright(mask, x.ndim - mask.ndim), tensor.cast(value, x.dtype), x)


def _update(value: Any, target: Entry) -> Entry:
    return entry_of(np.array(value, target.kind.dtype) if isinstance(value, int | float) else value)


def _operation(function: Any, *args: Any) -> tuple[Operation, list[Entry]]:
    operands: list[Entry] = []
    return operation_for(function, trees.flatten((args, {}), lambda x: isinstance(x, Entry), operands)), operands


def _selected_shape(sliced: tuple[int, ...], key: list[Any]) -> tuple[int, ...]:
    """With the slices taken already, the shape depends on no run-time value."""
    whole = tuple(slice(None) if isinstance(part, slice) else part for part in key)
    operation, operands = _operation(tensor.subtensor, Entry(kind_of(sliced, "bool"), None), whole)
    try:
        results = step_for(operation, *[operand.kind for operand in operands]).results
    except ValueError as error:
        raise IndexError(f"the index arrays cannot be broadcast together: {error}") from None
    assert results is not None
    return results[0][1].shape


def _part(part: Any) -> Any:
    """None, an ellipsis, a slice of integers, an integer, or an array of integers or bools."""
    if part is None or part is ... or type(part) is int:
        return part
    if isinstance(part, slice):
        return slice(*(None if k is None else operator.index(k) for k in (part.start, part.stop, part.step)))
    if isinstance(part, np.integer):
        return int(part)
    is_empty = isinstance(part, list | tuple) and not part
    array = part if isinstance(part, LazyArray) else np.zeros(0, int) if is_empty else as_array(part)
    if array.dtype.kind == "f":
        raise IndexError(f"indices must be integers or bools, not {array.dtype}")
    if _is_mask(array) and not array.ndim:
        raise IndexError("a mask needs at least one axis: use np.where to choose by a single bool")
    return array


def _is_mask(part: Any) -> bool:
    return isinstance(part, np.ndarray | LazyArray) and part.dtype == bool


def _check_mask(mask_shape: tuple[int, ...], shape: tuple[int, ...], axis: int) -> None:
    if mask_shape != shape[axis : axis + len(mask_shape)]:
        raise IndexError(f"a mask of shape {mask_shape} does not match an array of shape {shape} at axis {axis}")


def _integer(number: int) -> Entry:
    return Entry(INT, np.array(number, np.int64))


def _bounds(bounds: slice, size: int) -> slice:
    ends = bounds.start, bounds.stop
    if all(abs(end or 0) <= LARGEST_FIXED_BOUND for end in ends):
        return bounds
    start, stop = (None if end is None else _integer(max(-size - 1, min(end, size))) for end in ends)
    return slice(start, stop, bounds.step)


def _index(index: Any, size: int, axis: int) -> Entry:
    """The device checks a lazy index, when it runs."""
    if isinstance(index, LazyArray):
        return index.entry
    for extreme in [index] if isinstance(index, int) else [index.min(), index.max()] if index.size else []:
        if not -size <= int(extreme) < size:
            raise IndexError(f"index {extreme} is out of range for axis {axis}, which has size {size}")
    return _integer(index) if isinstance(index, int) else entry_of(index)

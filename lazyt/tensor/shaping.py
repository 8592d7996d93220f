"""Shapes, and the operations that rearrange elements without changing them."""

import functools
import operator
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import numpy as np

from lazyt.core import primitives as prim
from lazyt.core.expr import Handle, Op, Variable, describe
from lazyt.core.graph import evaluate
from lazyt.core.scalar_ops import apply, convert, promoted
from lazyt.tensor.convert import Axes, as_axes, as_axis, as_shape, as_tensor_variable


class Shape(Variable):
    """The vector `x.shape`. Its entries are at hand as scalars, so sizes stay out of device memory."""

    __slots__ = ("entries",)

    def __init__(self, entries: Sequence[Variable]) -> None:
        vector = stack(entries) if entries else prim.constant([], *prim.SIZE_TYPE.element)
        super().__init__(vector.op, vector.operands, vector.attr, vector.type)
        self.entries = tuple(entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, key: Any) -> Variable:
        bounds = (key.start, key.stop, key.step) if isinstance(key, slice) else (key,)
        if not all(bound is None or _is_plain_integer(bound) for bound in bounds):
            return super().__getitem__(key)
        if isinstance(key, slice):
            return Shape(self.entries[key])
        if not -len(self) <= key < len(self):
            raise IndexError(f"shape[{key}] is out of range for a variable with {len(self)} dimensions")
        return self.entries[key]


def _is_plain_integer(x: Any) -> bool:
    is_symbolic = isinstance(x, Variable) and not isinstance(x, Handle)
    return hasattr(x, "__index__") and not is_symbolic and not getattr(x, "ndim", 0)


def shape(x: Any) -> Variable:
    """The sizes of the axes of `x`, as a symbolic vector that can be indexed and unpacked."""
    return Shape(prim.sizes(as_tensor_variable(x)))


def product(sizes: Iterable[Variable]) -> Variable:
    factors = [extent for extent in sizes if prim.known_value(extent) != 1]
    return functools.reduce(operator.mul, factors) if factors else prim.fixed_size(1)


def size(x: Any) -> Variable:
    """The number of elements of `x`."""
    return product(prim.sizes(as_tensor_variable(x)))


def known_length(x: Variable, axis: int) -> int | None:
    """The size of an axis, if that is known when the graph is built."""
    return evaluate((x, axis), _known_extent, dict[prim.Extent, int | None]())


def _known_extent(extent: prim.Extent) -> Generator[prim.Extent, int | None, int | None]:
    if not isinstance(extent, tuple):
        if extent.op is Op.SIZE:
            return (yield extent.operands[0], extent.attr)
        return (yield extent.operands[0]) if extent.op is Op.REQUIRE else prim.known_value(extent)
    x, axis = extent
    if x.broadcastable[axis] or x.op is Op.CONSTANT:
        return 1 if x.broadcastable[axis] else x.attr.shape[axis]
    lengths = []
    for term in prim.extent(x, axis) or ():
        if (length := (yield term)) is None:
            return None
        lengths.append(length)
    return sum(lengths) if lengths else None


def entries(x: Variable) -> Sequence[Variable]:
    """The rows of a variable whose length is known when the graph is built."""
    if isinstance(x, Shape):
        return x.entries
    length = known_length(x, 0) if x.ndim else None
    if length is None:
        raise TypeError(
            f"cannot iterate over {describe(x)}, whose length is not known yet: index it, or use lazyt.scan. "
            "To unpack it, state its length first, as in `a, b = x.reshape(2)`"
        )
    return [x[k] for k in range(length)]


def reshape(
    x: Any, shape: Any = None, ndim: int | None = None, *, copy: bool | None = None, newshape: Any = None
) -> Variable:
    """The elements of `x` in another shape. One size may be -1; `ndim` is the length of a symbolic `shape`.

    `newshape` is Theano's name for `shape`. With `copy=False`, a lazy array gives a view.
    """
    if (shape is None) == (newshape is None):
        raise TypeError("reshape takes one shape, as `shape` or as `newshape`")
    x, sizes = as_tensor_variable(x), as_shape(newshape if shape is None else shape, ndim)
    numbers = [prim.known_value(extent) for extent in sizes]
    if numbers.count(-1) > 1 or any(number is not None and number < -1 for number in numbers):
        raise ValueError("a shape has at most one -1 and no other negative size")

    def completed(axis: int) -> Variable:
        if numbers[axis] != -1 and (-1 in numbers or numbers[axis] is not None or sizes[axis].op is Op.SIZE):
            return sizes[axis]
        rest = size(x) // product(sizes[:axis] + sizes[axis + 1 :])
        return rest if numbers[axis] == -1 else apply("where", apply("equal", sizes[axis], -1), rest, sizes[axis])

    return prim.reshape(x, [completed(axis) for axis in range(len(sizes))])


def flatten(x: Any, ndim: int | None = None, outdim: int | None = None) -> Variable:
    """`x` with its trailing axes joined, so that `ndim` axes (by default one) remain."""
    x = as_tensor_variable(x)
    ndim = next(choice for choice in (ndim, outdim, 1) if choice is not None)
    if not 1 <= ndim <= max(x.ndim, 1):
        raise ValueError(f"cannot flatten {describe(x)}, which has {x.ndim} dimensions, to {ndim}")
    sizes = prim.sizes(x)
    return x if ndim == x.ndim else prim.reshape(x, [*sizes[: ndim - 1], product(sizes[ndim - 1 :])])


def ravel(x: Any) -> Variable:
    """The elements of `x` as a vector."""
    return flatten(x)


def with_axis(x: Any, axis: int | None) -> tuple[Variable, int]:
    """An array and one of its axes, where None stands for the only axis of the flattened array."""
    x = flatten(x) if axis is None else as_tensor_variable(x)
    return x, as_axis(0 if axis is None else axis, x)


def dimshuffle(x: Any, pattern: Iterable[Any]) -> Variable:
    """Reorder axes; "x" inserts an axis of size 1, and axes known to have size 1 may be left out."""
    x = as_tensor_variable(x)
    order = [None if isinstance(axis, str) and axis == "x" else as_axis(axis, x) for axis in pattern]
    kept = as_axes([axis for axis in order if axis is not None], x)
    for axis in prim.other_axes(x, kept):
        if not x.broadcastable[axis]:
            raise ValueError(f"cannot drop axis {axis} of {describe(x)}: it is not known to have size 1")
    return prim.dimshuffle(x, order)


def transpose(x: Any, axes: Sequence[int] | None = None) -> Variable:
    """Permute the axes of `x`; by default reverse them."""
    x = as_tensor_variable(x)
    order = range(x.ndim)[::-1] if axes is None else as_axes(axes, x)
    if len(order) != x.ndim:
        raise ValueError(f"axes {axes} do not match {describe(x)}, which has {x.ndim} dimensions")
    return prim.dimshuffle(x, order)


def swapaxes(x: Any, axis1: int, axis2: int) -> Variable:
    """`x` with two axes exchanged."""
    x = as_tensor_variable(x)
    first, second = as_axis(axis1, x), as_axis(axis2, x)
    return prim.dimshuffle(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def moveaxis(x: Any, source: Axes, destination: Axes) -> Variable:
    """`x` with the axes `source` at the places `destination`, and the others in order."""
    x = as_tensor_variable(x)
    moved = dict(zip(as_axes(destination, x), as_axes(source, x), strict=True))
    rest = iter(prim.other_axes(x, list(moved.values())))
    return prim.dimshuffle(x, [moved[axis] if axis in moved else next(rest) for axis in range(x.ndim)])


def expand_dims(x: Any, axis: int | Sequence[int] = 0) -> Variable:
    """`x` with new axes of size 1."""
    x = as_tensor_variable(x)
    ndim = x.ndim + (len(axis) if isinstance(axis, list | tuple) else 1)
    new, old = as_axes(axis, x, ndim - x.ndim), iter(range(x.ndim))
    return prim.dimshuffle(x, [None if k in new else next(old) for k in range(ndim)])


def shape_padleft(x: Any, n_ones: int = 1) -> Variable:
    """`x` with leading axes of size 1."""
    return expand_dims(x, list(range(n_ones)))


def shape_padright(x: Any, n_ones: int = 1) -> Variable:
    """`x` with trailing axes of size 1."""
    return expand_dims(x, list(range(-n_ones, 0)))


def squeeze(x: Any, axis: Axes = None) -> Variable:
    """`x` without the given axes, which must have size 1; by default those known to."""
    x = as_tensor_variable(x)
    axes = [k for k, unit in enumerate(x.broadcastable) if unit] if axis is None else as_axes(axis, x)
    return prim.dimshuffle(addbroadcast(x, *axes), prim.other_axes(x, axes))


def patternbroadcast(x: Any, broadcastable: Sequence[bool]) -> Variable:
    """`x` with exactly these axes known to have size 1, and so able to broadcast."""
    x = as_tensor_variable(x)
    if len(broadcastable) != x.ndim:
        raise ValueError(f"{len(broadcastable)} flags do not match {describe(x)}, which has {x.ndim} dimensions")
    return prim.with_pattern(x, map(bool, broadcastable))


def _flagged(x: Any, axes: Sequence[int], flag: bool) -> Variable:
    x = as_tensor_variable(x)
    chosen = as_axes(axes, x)
    return prim.with_pattern(x, [flag if axis in chosen else unit for axis, unit in enumerate(x.broadcastable)])


def addbroadcast(x: Any, *axes: int) -> Variable:
    """`x` with `axes` declared to have size 1, so that they broadcast."""
    return _flagged(x, axes, True)


def unbroadcast(x: Any, *axes: int) -> Variable:
    """`x` with `axes` no longer known to have size 1."""
    return _flagged(x, axes, False)


def broadcast_to(x: Any, shape: Any) -> Variable:
    """`x` repeated along new leading axes, and along axes known to have size 1."""
    x, sizes = as_tensor_variable(x), as_shape(shape)
    if x.ndim > len(sizes):
        raise ValueError(f"cannot broadcast {describe(x)}, which has {x.ndim} dimensions, to {len(sizes)}")
    return prim.broadcast(x, sizes)


def broadcast_arrays(*arrays: Any) -> tuple[Variable, ...]:
    """Each array in the shape that they broadcast to together."""
    variables = [as_tensor_variable(x) for x in arrays]
    model = functools.reduce(functools.partial(apply, "equal"), variables, prim.constant(False, "bool"))
    return tuple(prim.broadcast(x, prim.sizes(model)) for x in variables)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that arrays of these shapes, which are tuples of integers, broadcast to."""
    return np.broadcast_shapes(*shapes)


def matrix_transpose(x: Any) -> Variable:
    """`x` with its last two axes swapped."""
    return swapaxes(x, -1, -2)


def flip(x: Any, axis: Axes = None) -> Variable:
    """`x` in reverse order along `axis`; by default along all."""
    x = as_tensor_variable(x)
    axes = as_axes(axis, x)
    return prim.with_pattern(
        x[tuple(slice(None, None, -1 if k in axes else None) for k in range(x.ndim))], x.broadcastable
    )


def unstack(x: Any, axis: int = 0) -> tuple[Variable, ...]:
    """The slices of `x` along an axis whose size is known when the graph is built."""
    return tuple(entries(moveaxis(x, axis, 0)))


def _pieces(tensors: Any, operation: str, prepare: Callable[[Any], Variable] = as_tensor_variable) -> list[Variable]:
    if not isinstance(tensors, list | tuple) or not tensors:
        raise TypeError(f"{operation} takes a non-empty list of arrays, got {tensors!r:.80}")
    pieces = [prepare(x) for x in tensors]
    for piece in pieces:
        if piece.ndim != pieces[0].ndim:
            raise TypeError(
                f"{operation} needs arrays of one rank, but {describe(pieces[0])} has {pieces[0].ndim} "
                f"dimensions and {describe(piece)} has {piece.ndim}"
            )
    return pieces


def concatenate(tensor_list: Sequence[Any], axis: int | None = 0) -> Variable:
    """Join arrays along an axis that they have, or with None all their elements."""
    pieces = _pieces(tensor_list, "concatenate", flatten if axis is None else as_tensor_variable)
    axis = as_axis(0 if axis is None else axis, pieces[0])
    element = promoted(pieces)
    if len(pieces) == 1:
        return prim.identity(pieces[0])
    return prim.concat([convert(piece, element) for piece in pieces], axis, element[1])


def join(axis: int, *tensors: Any) -> Variable:
    """`concatenate`, with the axis first."""
    return concatenate(tensors, axis)


def stack(*tensors: Any, axis: int = 0) -> Variable:
    """Join arrays along a new axis: `stack([a, b], axis)`, or `stack(a, b)`."""
    if tensors and isinstance(tensors[0], list | tuple):
        tensors, axis = tuple(tensors[0]), tensors[1] if len(tensors) > 1 else axis
    return concatenate([expand_dims(piece, axis) for piece in _pieces(tensors, "stack")], axis)


def split(x: Any, splits_size: Any, n_splits: int, axis: int = 0) -> list[Variable]:
    """`x` cut along `axis` into `n_splits` pieces of the given sizes, which must add up to its own."""
    x, axis = with_axis(x, axis)
    sizes, extent, zero = as_shape(splits_size, n_splits), prim.size(x, axis), prim.fixed_size(0)
    if len(sizes) != n_splits:
        raise ValueError(f"split got {len(sizes)} sizes for {n_splits} pieces")
    fault = abs(sum(sizes, zero) - extent) + sum((abs(count) - count for count in sizes), zero)
    failure = prim.Failure(ValueError, ("the sizes given to split must not be negative, and must add up to ", ""))
    counts = [prim.require(count, fault, zero, failure, [extent]) for count in sizes]
    return [prim.take_spans(x, [prim.run(axis, sum(counts[:k], zero), count)]) for k, count in enumerate(counts)]


def stacklists(arg: Any) -> Variable:
    """Nested lists of arrays of one shape, as one array."""
    return as_tensor_variable(arg)


def horizontal_stack(*matrices: Any) -> Variable:
    """Matrices side by side."""
    return concatenate(matrices, 1)


def vertical_stack(*matrices: Any) -> Variable:
    """Matrices one above the other."""
    return concatenate(matrices, 0)


concat, permute_dims, shape_padaxis = concatenate, transpose, expand_dims

"""Arrays made of the same elements again, or shifted round."""

from typing import Any

from lazyt.core import primitives as prim
from lazyt.core.expr import Variable
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import Axes, as_axis, as_shape, as_size, as_tensor_variable
from lazyt.tensor.searching import as_vector, bisect, integers
from lazyt.tensor.shaping import concatenate, expand_dims, product, with_axis


def tile(x: Any, reps: Any, ndim: int | None = None) -> Variable:
    """Copies of `x`, `reps` of them along each of the last axes. `ndim` is the rank of the result."""
    x = as_tensor_variable(x)
    if isinstance(reps, Variable) and reps.ndim == 1 and ndim is not None:
        reps = concatenate([prim.constant([1] * ndim, "int64"), reps])[-ndim:]
    counts = as_shape(reps, ndim)
    rank = max(x.ndim, len(counts))
    if ndim is not None and ndim < rank:
        raise ValueError(f"the result of tile has at least {rank} dimensions, but ndim is {ndim}")
    x = prim.pad_left(x, ndim or rank)
    pairs = list(zip([prim.fixed_size(1)] * (x.ndim - len(counts)) + counts, prim.sizes(x)))
    copies = prim.broadcast(expand_dims(x, list(range(0, 2 * x.ndim, 2))), [size for pair in pairs for size in pair])
    return prim.reshape(copies, [product(pair) for pair in pairs])


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Variable:
    """Each slice along `axis` several times in a row. `repeats` is one count, or a vector with one for each."""
    (x, axis), repeats = with_axis(x, axis), as_tensor_variable(repeats)
    sizes = prim.sizes(x)
    if all(repeats.broadcastable):
        count = as_size(prim.dimshuffle(repeats, []), "repeats")
        if (number := prim.known_value(count)) is None or number < 0:
            count *= ew.minimum(sizes[axis], 1)  # as in NumPy, an empty axis takes any count
            failure = prim.Failure(ValueError, ("repeats must not be negative, but it is ", ""))
            count = prim.require(count, prim.fixed_size(0), count, failure, [count])
        copies = prim.broadcast(expand_dims(x, axis + 1), [*sizes[: axis + 1], count, *sizes[axis + 1 :]])
        return prim.reshape(copies, [*sizes[:axis], product([sizes[axis], count]), *sizes[axis + 1 :]])
    counts = prim.broadcast(integers(as_vector(repeats, "repeat"), "repeats"), [sizes[axis]])
    counts = prim.checked(ew.maximum(counts, 0), counts < 0, ValueError, "repeats must not be negative")
    return x.take(bisect(counts.cumsum(), prim.iota(as_size(counts.sum(), "a length")), "right"), axis)


def roll(x: Any, shift: Any, axis: Axes = None) -> Variable:
    """`x` moved `shift` places along `axis`, with what leaves one end coming in at the other. Both may be tuples."""
    x = as_tensor_variable(x)
    if axis is None:
        return prim.reshape(roll(x.flatten(), shift, 0), prim.sizes(x))
    shifts, axes = (list(given) if isinstance(given, list | tuple) else [given] for given in (shift, axis))
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll got {len(shifts)} shifts for {len(axes)} axes")
    for places, along in zip(shifts * len(axes), axes * len(shifts) if len(axes) == 1 else axes):
        length = prim.size(x, along := as_axis(along, x))
        x = x.take(prim.iota(length) - as_size(places, "a shift") % length, along)  # negative positions wrap
    return x

"""Finding positions in arrays, and converting between kinds of position."""

from typing import Any

from lazyt.core import dtypes, loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe, location
from lazyt.core.library_calls import along_last_axis
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import as_shape, as_size, as_tensor_variable
from lazyt.tensor.shaping import concatenate, flatten, moveaxis, product, stack

STEPS_AT_A_TIME = 4  # by which a binary search grows, so that one plan serves a wide range of lengths


def integers(x: Any, what: str) -> Variable:
    """Integers or bools as int64."""
    x = as_tensor_variable(x)
    if x.dtype in dtypes.FLOATS:
        raise TypeError(f"{what} must be integers, but {describe(x)} is {x.dtype}")
    return ew.cast(x, "int64")


def as_vector(x: Any, operation: str) -> Variable:
    """`x`, which must have one axis."""
    if (x := as_tensor_variable(x)).ndim != 1:
        raise TypeError(f"{operation} takes a vector, but {describe(x)} has {x.ndim} dimensions")
    return x


def in_range(indices: Any, extent: Variable, mode: str) -> Any:
    """`indices` wrapped or clipped to an axis, or for the mode "raise" as they are."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f'mode must be "raise", "wrap" or "clip", not {mode!r}')
    if mode == "wrap":
        return ew.mod(indices, extent)
    return ew.clip(indices, 0, extent - 1) if mode == "clip" else indices


def _within(indices: Variable, extent: Variable, what: str) -> Variable:
    return prim.checked(indices, (indices < 0) | (indices >= extent), ValueError, f"{what} is negative or too large")


def flatnonzero(a: Any) -> Variable:
    """The positions of the elements of the flattened `a` that are not zero."""
    holds = ew.cast(flatten(a), "bool")
    places, count, seen = prim.iota(prim.size(holds, 0)), as_size(holds.sum(), "a count"), holds.cumsum()
    # The other positions go after the wanted ones, so that no two are written to one place.
    targets = ew.where(holds, seen - 1, count + places - seen)
    ordered = prim.scatter(prim.filled_like(holds, 0, "int64"), ew.cast(places, "int64"), [0], [targets], "put")
    return prim.take_spans(ordered, [prim.run(0, prim.fixed_size(0), count)])


def nonzero(a: Any, return_matrix: bool = False) -> Any:
    """Where `a` is not zero, as a tuple with a vector of positions for each axis, or as a matrix of those."""
    if not (a := as_tensor_variable(a)).ndim:
        raise ValueError(f"nonzero needs an array with axes, but {describe(a)} is a scalar")
    positions = _unravelled(flatnonzero(a), prim.sizes(a))
    return stack(positions) if return_matrix else tuple(positions)


def nonzero_values(a: Any) -> Variable:
    """The elements of `a` that are not zero, as a vector."""
    return flatten(a)[flatnonzero(a)]


def compress(condition: Any, x: Any, axis: int | None = None) -> Variable:
    """The slices of `x` along `axis` for which the vector `condition` holds."""
    return as_tensor_variable(x).take(flatnonzero(as_vector(condition, "compress")), axis)


def _unravelled(flat: Variable, sizes: list[Variable]) -> list[Variable]:
    positions = []
    for extent in sizes[:0:-1]:
        flat, position = divmod(flat, extent)
        positions.append(position)
    return [flat, *positions[::-1]]


def _direction(order: str) -> int:
    if order not in ("C", "F"):
        raise ValueError(f'order must be "C" or "F", not {order!r}')
    return 1 if order == "C" else -1


def unravel_index(indices: Any, dims: Any, order: str = "C", ndim: int | None = None) -> tuple[Variable, ...]:
    """Positions in a flattened array of shape `dims`, as positions along each axis."""
    sizes, direction = as_shape(dims, ndim), _direction(order)
    flat = _within(integers(indices, "indices"), product(sizes), "an index given to unravel_index")
    return tuple(_unravelled(flat, sizes[::direction])[::direction])


def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise", order: str = "C") -> Variable:
    """Positions along each axis of an array of shape `dims`, as positions in the flattened array."""
    positions = [integers(position, "indices") for position in multi_index]
    sizes, flat = as_shape(dims, len(positions)), prim.fixed_size(0)
    if len(sizes) != len(positions):
        raise ValueError(f"ravel_multi_index got {len(positions)} arrays of indices for {len(sizes)} axes")
    for position, extent in list(zip(positions, sizes))[:: _direction(order)]:
        flat = flat * extent + _within(in_range(position, extent, mode), extent, "an index given to ravel_multi_index")
    return flat


def _pick(rows: Variable, positions: Variable) -> Variable:
    """For each of `positions`, which are in range, that entry of the last axis. The other axes broadcast."""
    rows = prim.pad_left(rows, max(rows.ndim, positions.ndim + 1))
    long_axes = [axis for axis in range(rows.ndim - 1) if not rows.broadcastable[axis]]
    leading = [prim.along(prim.iota(prim.size(rows, axis)), axis, rows.ndim - 1) for axis in long_axes]
    rows, positions = prim.dimshuffle(rows, [*long_axes, rows.ndim - 1]), prim.pad_left(positions, rows.ndim - 1)
    return prim.gather(rows, range(rows.ndim), [*leading, positions])


def bisect(rows: Variable, values: Variable, side: str) -> Variable:
    """Where `values` belong along the sorted last axis of `rows`, whose other axes broadcast to theirs."""
    length = prim.size(rows, rows.ndim - 1)
    reached = (ew.minimum(length // 2**bits, 1) for bits in range(0, 48, STEPS_AT_A_TIME))
    builder = loop.LoopBuilder(STEPS_AT_A_TIME * sum(reached, prim.fixed_size(0)))
    low, high = (builder.carry(prim.like(ew.cast(end, "int64"), values)) for end in (0, length))
    middle = (low + high) >> 1
    probe = _pick(rows, ew.minimum(middle, length - 1))
    is_later = _precedes(probe, values) if side == "left" else ~_precedes(values, probe)
    is_later = prim.with_pattern(is_later & (low < high), low.broadcastable)
    return loop.results(
        builder.close([ew.where(is_later, middle + 1, low), ew.where(is_later, high, middle)], [])
    ).finals[0]


def _precedes(a: Variable, b: Variable) -> Variable:
    """The order of `sort`, with NaN last."""
    return (a < b) | (ew.isnan(b) & ~ew.isnan(a))


def searchsorted(x: Any, v: Any, side: str = "left", sorter: Any = None) -> Variable:
    """Where to insert `v` to keep the vector `x`, or `x[sorter]`, sorted: left or right of equal elements."""
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", not {side!r}')
    x = as_vector(x, "searchsorted")
    return bisect(x if sorter is None else x[sorter], as_tensor_variable(v), side)


def choose(a: Any, choices: Any, *, mode: str = "raise") -> Variable:
    """For each element of `a`, the element at the same place in the array that it numbers among `choices`."""
    if isinstance(choices, list | tuple):
        model = ew.add(*choices)
        choices = stack([ew.fill(model, choice) for choice in choices])
    rows = moveaxis(choices, 0, -1)
    count = prim.size(rows, rows.ndim - 1)
    numbers = in_range(integers(a, "the first argument of choose"), count, mode)
    return _pick(rows, _within(numbers, count, "an index given to choose"))


def permute_row_elements(x: Any, y: Any, inverse: bool = False) -> Variable:
    """Each row of the last axis of `x` in the order that the same row of `y` gives. Other axes broadcast."""
    order = inverse_permutation(y) if inverse else integers(y, "a permutation")
    x = ew.fill(order, x)
    return x[tuple(along_last_axis(x, order))]


def inverse_permutation(perm: Any) -> Variable:
    """For each row of the last axis, the order that undoes it."""
    return integers(perm, "a permutation").argsort()


def bincount(x: Any, weights: Any = None, minlength: Any = None, assert_nonneg: bool = False) -> Variable:
    """How often each of 0, 1, ... is in the vector `x`, or the sum of its `weights`. A negative one always fails."""
    x = integers(as_vector(x, "bincount"), "the values that bincount counts")
    least = as_size(0 if minlength is None else minlength, "minlength")
    length = as_size(concatenate([x + 1, least[None]]).max(), "a length")
    amounts = prim.constant(1, "int64") if weights is None else as_tensor_variable(weights)
    amounts = prim.broadcast(amounts if amounts.dtype in dtypes.FLOATS else ew.cast(amounts, "int64"), prim.sizes(x))
    failure = prim.Failure(ValueError, (f"bincount takes no negative values ({location(x)})",))
    places = prim.position(ew.where(x < 0, length, x), length, failure)
    return prim.scatter(prim.broadcast(prim.constant(0, amounts.dtype), [length]), amounts, [0], [places], "add")


def unique(
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    """The distinct elements in order; optionally their first places, which one each element is, and their counts.

    Without `equal_nan`, each NaN is distinct.
    """
    x = flatten(x)
    order = x.argsort()
    ordered, places = x[order], prim.iota(prim.size(x, 0))
    is_first = _precedes(ordered[places - 1], ordered) | ew.equal(places, 0)
    is_first = is_first if equal_nan else is_first | ew.isnan(ordered)
    starts = flatnonzero(is_first)
    results = [ordered[starts]]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        results.append(prim.scatter(prim.filled_like(order, 0), is_first.cumsum() - 1, [0], [order], "put"))
    if return_counts:
        results.append(concatenate([starts, x.shape])[1:] - starts)
    return results if len(results) > 1 else results[0]

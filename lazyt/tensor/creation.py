"""Arrays made from sizes."""

from typing import Any

from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe
from lazyt.core.scalar_ops import promoted
from lazyt.tensor.convert import as_size, as_tensor_variable, constant
from lazyt.tensor.elementwise import cast, ceil, equal, maximum, where
from lazyt.tensor.inspection import check_device
from lazyt.tensor.shaping import broadcast_arrays, broadcast_to, flatten, shape


def alloc(value: Any, *shape: Any) -> Variable:
    """`value` broadcast to the given sizes."""
    return broadcast_to(value, shape)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Variable:
    """An array with `fill_value` everywhere, by default of that value's dtype."""
    check_device(device)
    value = as_tensor_variable(fill_value)
    return broadcast_to(cast(value, value.dtype if dtype is None else dtype), shape)


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Variable:
    """An array of zeros, by default floatX."""
    return full(shape, _element(0, shape, dtype), device=device)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Variable:
    """An array of ones, by default floatX."""
    return full(shape, _element(1, shape, dtype), device=device)


def _element(value: int, shape: Any, dtype: Any) -> Variable:
    if isinstance(dtype, int | Variable):
        raise TypeError(f"the second argument is a dtype: give the shape as one tuple, ({shape}, {dtype})")
    return constant(value, dtype=dtypes.canonical(dtype))


def full_like(x: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Variable:
    """`fill_value` in the shape of `x`, and by default its dtype."""
    x = as_tensor_variable(x)
    return full(shape(x), fill_value, x.dtype if dtype is None else dtype, device=device)


def zeros_like(x: Any, dtype: Any = None, *, device: Any = None) -> Variable:
    """Zeros in the shape of `x`, and by default its dtype."""
    return full_like(x, 0, dtype, device=device)


def ones_like(x: Any, dtype: Any = None, *, device: Any = None) -> Variable:
    """Ones in the shape of `x`, and by default its dtype."""
    return full_like(x, 1, dtype, device=device)


empty, empty_like = zeros, zeros_like  # zeros cost nothing until they are stored


def linspace(
    start: Any, stop: Any, num: Any = 50, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Variable:
    """`num` evenly spaced values from `start` to `stop`, or without `endpoint` short of it."""
    check_device(device)
    bounds, count = [as_tensor_variable(bound) for bound in (start, stop)], as_size(num, "num")
    if any(bound.ndim for bound in bounds):
        raise TypeError("linspace takes scalars for start and stop")
    first, last = (cast(bound, "float64") for bound in bounds)
    places, steps = prim.iota(count), maximum(count - 1 if endpoint else count, 1)
    values = where(equal(places, 0), first, first + places * ((last - first) / steps))
    values = where(equal(places, steps), last, values)
    floats = [bound for bound in bounds if bound.dtype in dtypes.FLOATS]
    return cast(values, promoted(floats)[0] if dtype is None and floats else dtype)


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Variable, ...]:
    """Each vector repeated over the grid of them all. With "xy" the first two axes are swapped; with "ij" not."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f'indexing must be "xy" or "ij", not {indexing!r}')
    axes = [1, 0, *range(2, len(arrays))] if indexing == "xy" and len(arrays) > 1 else range(len(arrays))
    return broadcast_arrays(*(prim.along(flatten(x), axis, len(arrays)) for x, axis in zip(arrays, axes)))


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Variable:
    """start, start + step, ... short of stop. Integers give int64 that does not widen float32."""
    check_device(device)
    if stop is None:
        start, stop = 0, start
    start, stop, step = bounds = [as_tensor_variable(bound) for bound in (start, stop, step)]
    for bound in bounds:
        if bound.ndim:
            raise TypeError(f"arange takes scalars, but {describe(bound)} has {bound.ndim} dimensions")
    if prim.known_value(step) == 0:
        raise ValueError("the step of arange must not be zero")
    if any(bound.dtype in dtypes.FLOATS for bound in bounds):
        first, last, stride = (cast(bound, "float64") for bound in bounds)
        count = as_size(cast(ceil((last - first) / stride), "int64"), "a length")
        values = first + prim.iota(maximum(count, 0)) * stride
        return cast(values, (start + stop + step).dtype if dtype is None else dtype)
    start, stop, step = (as_size(bound, "a bound of arange") for bound in bounds)
    if prim.known_value(start) == 0 and prim.known_value(step) == 1:
        values = prim.iota(maximum(stop, 0))
    else:
        values = start + prim.iota(maximum(-((start - stop) // nonzero_step(step)), 0)) * step
    return values if dtype is None else cast(values, dtype)


def nonzero_step(step: Variable) -> Variable:
    if (number := prim.known_value(step)) == 0:
        raise ValueError("a step must not be zero")
    failure = prim.Failure(ValueError, (f"the step {describe(step)} must not be zero",))
    return step if number else prim.require(step, prim.fixed_size(1), abs(step), failure, ())


def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = None, *, device: Any = None) -> Variable:
    """An n by m matrix with ones on its kth diagonal."""
    check_device(device)
    rows, columns = (prim.iota(as_size(extent, "a size of eye")) for extent in (n, n if m is None else m))
    return cast(equal(prim.along(rows, 0, 2) + k, columns), dtype)


class _Grid:
    """Indexed by slices, gives an array of coordinates for each; unless `is_dense`, they only broadcast to the grid."""

    def __init__(self, is_dense: bool) -> None:
        self.is_dense = is_dense

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return arange(0 if key.start is None else key.start, key.stop, 1 if key.step is None else key.step)
        if not isinstance(key, tuple):
            raise TypeError(f"mgrid and ogrid take slices, as in mgrid[0:3, 0:n], not {key!r}")
        ranges = [self[bounds] for bounds in key]
        sparse = [prim.along(values, axis, len(key)) for axis, values in enumerate(ranges)]
        sizes = [prim.size(values, 0) for values in ranges]
        return [prim.broadcast(x, sizes) for x in sparse] if self.is_dense else sparse


mgrid, ogrid = _Grid(is_dense=True), _Grid(is_dense=False)

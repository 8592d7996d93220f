"""Operations that run along an axis in order: running totals and sorting."""

from typing import Any

from lazyt.core import dtypes, loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe
from lazyt.core.library_calls import call
from lazyt.core.scalar_ops import apply
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tensor.elementwise import cast
from lazyt.tensor.shaping import concatenate, flip, moveaxis, with_axis


def _running(x: Any, axis: int | None, dtype: Any, operation: str, start: int) -> Variable:
    """As a loop, which brings its derivatives and its fast forms."""
    x, axis = with_axis(x, axis)
    if dtype is None:
        dtype = x.dtype if x.dtype in dtypes.FLOATS else "uint64" if x.dtype.startswith("u") else "int64"
    rows = moveaxis(cast(x, dtype), axis, 0)
    builder = loop.LoopBuilder(prim.size(rows, 0))
    total = apply(operation, builder.carry(prim.filled_like(loop.first_row(rows), start)), builder.item(rows))
    (history,) = loop.results(builder.close([total], [total])).histories
    return prim.with_pattern(moveaxis(history, 0, axis), x.broadcastable)


def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Variable:
    """Running sums along `axis`, or over all elements. Integers give 64 bits."""
    return _running(x, axis, dtype, "add", 0)


def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Variable:
    """Running products along `axis`, or over all elements. Integers give 64 bits."""
    return _running(x, axis, dtype, "multiply", 1)


def _cumulative(x: Any, axis: int | None, dtype: Any, include_initial: bool, operation: str, start: int) -> Variable:
    if axis is None and (x := as_tensor_variable(x)).ndim > 1:
        raise ValueError(f"an axis is needed, as {describe(x)} has {x.ndim} dimensions")
    totals, axis = with_axis(_running(x, axis, dtype, operation, start), axis)
    if not include_initial:
        return totals
    return prim.embedded(totals, axis, prim.fixed_size(1), prim.size(totals, axis) + 1, start)


def cumulative_sum(x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Variable:
    """`cumsum` along an axis, which only a vector may omit. With `include_initial` it starts with a zero."""
    return _cumulative(x, axis, dtype, include_initial, "add", 0)


def cumulative_prod(x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Variable:
    """`cumprod` along an axis, which only a vector may omit. With `include_initial` it starts with a one."""
    return _cumulative(x, axis, dtype, include_initial, "multiply", 1)


def _sorted(routine: str, x: Any, axis: int | None, descending: bool) -> Variable:
    x, axis = with_axis(x, axis)
    rows = moveaxis(x, axis, -1)
    if not descending:
        return moveaxis(call(routine, rows)[0], -1, axis)
    result = flip(call(routine, flip(rows, -1))[0], -1)  # reversed twice, so equal elements keep their order
    return moveaxis(prim.size(x, axis) - 1 - result if routine == "argsort" else result, -1, axis)


def sort(
    x: Any, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool = True
) -> Variable:
    """`x` in ascending order with NaN last, or in the reverse. `kind` and `stable` have no effect."""
    return _sorted("sort", x, axis, descending)


def argsort(
    x: Any, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool = True
) -> Variable:
    """The indices that sort `x`. Equal elements always keep their order."""
    return _sorted("argsort", x, axis, descending)


def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Variable:
    """The differences between neighbours along `axis`, taken `n` times, once `prepend` and `append` are joined on."""
    x, axis = with_axis(x, axis)
    if prepend is not None or append is not None:
        edge = [prim.fixed_size(1) if k == axis else size for k, size in enumerate(prim.sizes(x))]
        pieces = [as_tensor_variable(piece) for piece in (prepend, x, append) if piece is not None]
        x = concatenate([piece if piece.ndim else prim.broadcast(piece, edge) for piece in pieces], axis)
    if n < 0:
        raise ValueError(f"the order of diff must not be negative, but it is {n}")
    for _ in range(n):
        later, earlier = (x[(slice(None),) * axis + (part,)] for part in (slice(1, None), slice(-1)))
        x = later ^ earlier if x.dtype == "bool" else later - earlier
    return x

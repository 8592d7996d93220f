"""Operations that run along an axis in order: running totals and sorting."""

from typing import Any

from lazyt import dtypes, loop
from lazyt import primitives as prim
from lazyt.expr import Variable
from lazyt.library_calls import call
from lazyt.scalar_ops import apply
from lazyt.tensor.elementwise import cast
from lazyt.tensor.shaping import moveaxis, with_axis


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


def _sorted(routine: str, x: Any, axis: int | None) -> Variable:
    x, axis = with_axis(x, axis)
    return moveaxis(call(routine, moveaxis(x, axis, -1))[0], -1, axis)


def sort(x: Any, axis: int | None = -1, kind: str | None = None) -> Variable:
    """`x` in ascending order, NaN last. Every `kind` is stable."""
    return _sorted("sort", x, axis)


def argsort(x: Any, axis: int | None = -1, kind: str | None = None) -> Variable:
    """The indices that sort `x`. Equal elements keep their order."""
    return _sorted("argsort", x, axis)


def diff(x: Any, n: int = 1, axis: int = -1) -> Variable:
    """The differences between neighbours along `axis`, taken `n` times."""
    x, axis = with_axis(x, axis)
    if n < 0:
        raise ValueError(f"the order of diff must not be negative, but it is {n}")
    for _ in range(n):
        later, earlier = (x[(slice(None),) * axis + (part,)] for part in (slice(1, None), slice(-1)))
        x = later ^ earlier if x.dtype == "bool" else later - earlier
    return x

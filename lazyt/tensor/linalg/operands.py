"""What the routines take, and how their failures are reported."""

from typing import Any

from numpy.linalg import LinAlgError

from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe, location
from lazyt.core.library_calls import diagonal_offsets
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import agreed_size, as_tensor_variable


def float_matrices(a: Any, operation: str, dtype: str | None = None) -> Variable:
    a = as_tensor_variable(a)
    if a.ndim < 2:
        raise LinAlgError(f"{operation} takes matrices, but {describe(a)} has {a.ndim} dimensions")
    return ew.cast(a, dtype or dtypes.to_float(a.type.element)[0])


def square_matrices(a: Any, operation: str, dtype: str | None = None) -> Variable:
    a = float_matrices(a, operation, dtype)
    *batch, rows, columns = prim.sizes(a)
    parts = (f"{operation} takes square matrices, but {describe(a)} has ", " rows and ", f" columns ({location(rows)})")
    size = agreed_size(rows, columns, LinAlgError, *parts)
    square = prim.broadcast(prim.with_pattern(a, [*a.broadcastable[:-2], False, False]), [*batch, size, size])
    square.name = a.name
    return square


def mirrored(a: Variable, lower: bool) -> Variable:
    """The symmetric matrices that one triangle of `a` stands for."""
    return ew.where(diagonal_offsets(a) <= 0, *((a, a.mT) if lower else (a.mT, a)))


def reported(result: Variable, arrays: list[Variable], on_error: str, problem: str) -> Variable:
    """A routine that fails gives NaN. That is an error unless it came from the input."""
    if on_error not in ("raise", "nan"):
        raise ValueError(f'on_error must be "raise" or "nan", not {on_error!r}')
    if on_error == "nan":
        return result
    has_failed = ew.isnan(result).any((-2, -1))
    for x in arrays:
        has_failed &= ew.isfinite(x).all((-2, -1))
    return prim.checked(result, has_failed, LinAlgError, f'{problem}; on_error="nan" gives NaN')

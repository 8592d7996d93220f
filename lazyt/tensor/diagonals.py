"""Diagonals and triangles of matrices."""

from typing import Any

from lazyt.core import library_calls
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe
from lazyt.core.library_calls import diagonal_offsets
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import as_size, as_tensor_variable
from lazyt.tensor.creation import zeros
from lazyt.tensor.indexing import set_subtensor
from lazyt.tensor.shaping import moveaxis


def _matrices(x: Any, operation: str) -> Variable:
    if (x := as_tensor_variable(x)).ndim < 2:
        raise ValueError(f"{operation} takes matrices, but {describe(x)} has {x.ndim} dimensions")
    return x


def _on_diagonal(x: Variable, offset: Any) -> Variable:
    """The elements of a diagonal of the last two axes, as a selection that can be written to."""
    offset, (rows, columns) = as_size(offset, "the offset of a diagonal"), prim.sizes(x)[-2:]
    row, column = ew.maximum(-offset, 0), ew.maximum(offset, 0)
    steps = prim.iota(ew.maximum(ew.minimum(rows - row, columns - column), 0))
    return x[..., row + steps, column + steps]


def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The elements at i along `axis1` and i + offset along `axis2`, as a last axis."""
    return prim.identity(_on_diagonal(moveaxis(_matrices(a, "diagonal"), (axis1, axis2), (-2, -1)), offset))


def trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The sum of a diagonal."""
    return diagonal(a, offset, axis1, axis2).sum(-1)


def diag(v: Any, k: Any = 0) -> Variable:
    """The matrix with the vector `v` on its kth diagonal, or the kth diagonal of the matrix `v`."""
    if (v := as_tensor_variable(v)).ndim != 1:
        return diagonal(v, k)
    side = prim.size(v, 0) + abs(as_size(k, "the offset of a diagonal"))
    return set_subtensor(_on_diagonal(zeros((side, side), v.dtype), k), v)


def fill_diagonal_offset(a: Any, val: Any, offset: Any) -> Variable:
    """A copy of the matrix `a` with the scalar `val` on one diagonal."""
    a = _matrices(a, "fill_diagonal_offset")
    return ew.where(ew.equal(diagonal_offsets(a), offset), ew.cast(val, a.dtype), a)


def fill_diagonal(a: Any, val: Any) -> Variable:
    """A copy of `a` with the scalar `val` wherever all the indices are equal."""
    a = _matrices(a, "fill_diagonal")
    first, *others = (prim.along(prim.iota(size), axis, a.ndim) for axis, size in enumerate(prim.sizes(a)))
    return ew.where(ew.mul(*(ew.equal(first, other) for other in others)), ew.cast(val, a.dtype), a)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """An N by M matrix with ones on and below its kth diagonal."""
    return ew.cast(diagonal_offsets(zeros((N, N if M is None else M))) <= k, dtype)


def tril(m: Any, k: Any = 0) -> Variable:
    """The matrices `m` with zeros above their kth diagonal."""
    m = _matrices(m, "tril")
    return ew.where(diagonal_offsets(m) <= k, m, prim.constant(0, m.dtype))


def triu(m: Any, k: Any = 0) -> Variable:
    """The matrices `m` with zeros below their kth diagonal."""
    m = _matrices(m, "triu")
    return ew.where(diagonal_offsets(m) >= k, m, prim.constant(0, m.dtype))


def identity_like(x: Any) -> Variable:
    """Identity matrices with the shape and dtype of `x`."""
    return library_calls.identity_like(_matrices(x, "identity_like"))

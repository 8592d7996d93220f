"""Linear systems and inverses, exact and by least squares."""

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import lazyt
from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.dtypes import computed_in
from lazyt.core.expr import Variable, describe
from lazyt.core.library_calls import call, diagonal_offsets, identity_like
from lazyt.core.scalar_ops import promoted
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tensor.linalg.factors import svd, svdvals
from lazyt.tensor.linalg.norms import norm_along
from lazyt.tensor.linalg.operands import float_matrices, reported, square_matrices
from lazyt.tensor.shaping import (
    expand_dims,
)


def _solved(routine: str, a: Variable, b: Variable, on_error: str, name: str) -> Variable:
    if not b.ndim:
        raise LinAlgError(f"the right-hand side {describe(b)} must be a vector or matrices, not a scalar")
    columns = expand_dims(b, 1) if b.ndim == 1 else b
    # The product has the solution's shape, and checks the sizes as it should. It is never computed.
    model = prim.matmul(prim.pad_left(a, max(a.ndim, columns.ndim)), prim.pad_left(columns, max(a.ndim, columns.ndim)))
    model.name = "solve" if routine == "solve" else "solve_triangular"  # for the error if they differ
    *batch, size, count = prim.sizes(model)
    arrays = [prim.broadcast(a, [*batch, size, size]), prim.broadcast(columns, [*batch, size, count])]
    x = reported(call(routine, *arrays)[0], arrays, on_error, f"the matrix {name} is singular")
    return prim.dimshuffle(x, range(x.ndim - 1)) if b.ndim == 1 else x


def _system(a: Any, b: Any, operation: str) -> tuple[Variable, Variable, str]:
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    dtype = dtypes.to_float(promoted([a, b]))[0]
    return square_matrices(a, operation, dtype), ew.cast(b, dtype), describe(a)


def solve(a: Any, b: Any, on_error: str = "raise") -> Variable:
    """x such that a @ x = b, for a vector or matrices `b`. With on_error="nan" a singular `a` gives NaN."""
    a, b, name = _system(a, b, "solve")
    return _solved("solve", a, b, on_error, name)


def solve_triangular(
    a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False, on_error: str = "raise"
) -> Variable:
    """`solve`, reading only the upper or the `lower` triangle of `a`. With `trans`, solve for its transpose."""
    a, b, name = _system(a, b, "solve_triangular")
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f'trans must be 0 or "N", or 1 or "T", not {trans!r}')
    if trans not in (0, "N"):
        a, lower = a.mT, not lower
    if unit_diagonal:
        a = ew.where(ew.equal(diagonal_offsets(a), 0), 1, a)
    return _solved("solve_lower" if lower else "solve_upper", a, b, on_error, name)


def inv(a: Any, on_error: str = "raise") -> Variable:
    """The inverse. With on_error="nan" a singular `a` gives NaN."""
    square = square_matrices(a, "inv")
    return _solved("solve", square, identity_like(square), on_error, describe(as_tensor_variable(a)))


def _is_negligible(values: Variable, a: Variable, rtol: Any) -> Variable:
    """Which singular `values` of `a` are at most `rtol` times the largest; by default, rounding errors."""
    if rtol is None:
        rtol = ew.maximum(*prim.sizes(a)[-2:]) * float(np.finfo(computed_in(a.dtype)).eps)
    return values <= expand_dims(rtol, -1) * norm_along(values, math.inf, (values.ndim - 1,))


def matrix_rank(a: Any, *, rtol: Any = None) -> Variable:
    """How many singular values exceed `rtol` times the largest; by default, rounding errors."""
    a = float_matrices(a, "matrix_rank")
    return (~_is_negligible(svdvals(a), a, rtol)).sum(-1)


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Variable, Variable, Variable, Variable]:
    """The shortest x that minimises |a @ x - b|, the squared residuals, and the rank and singular values of `a`.

    `a` is one matrix. As in NumPy, there are no residuals unless it has full rank and more rows than columns.
    """
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise LinAlgError(f"lstsq takes a matrix and a vector or matrix, not {a.ndim} and {b.ndim} dimensions")
    a = float_matrices(a, "lstsq", dtypes.to_float(promoted([a, b]))[0])
    x, rank, (rows, columns) = pinv(a, rcond) @ b, matrix_rank(a, rtol=rcond), prim.sizes(a)
    residuals = ew.square(a @ x - b).sum(0).flatten()
    has_residuals = ew.equal(rank, columns) & (rows > columns)
    return x, residuals[: ew.where(has_residuals, prim.size(residuals, 0), 0)], rank, svdvals(a)


def pinv(a: Any, rcond: Any = None, *, rtol: Any = None) -> Variable:
    """The pseudo-inverse. Singular values up to `rtol` times the largest, by default rounding errors, count as 0.

    `rcond` is the older name of `rtol`.
    """
    if rcond is not None and rtol is not None:
        raise ValueError("rcond and rtol are two names for one number: give only one")
    a = float_matrices(a, "pinv")
    u, values, vt = svd(a, full_matrices=False)
    scales = ew.where(_is_negligible(values, a, rtol if rcond is None else rcond), 0, 1 / values)

    def gradient(g: Variable, z: Variable, a: Variable) -> Variable:
        """Unlike that of the singular vectors, it is finite where singular values are equal."""
        left, right = g.mT @ z @ z.mT, z.mT @ z @ g.mT
        return left - a @ z @ left + right - right @ z @ a - z.mT @ g @ z.mT

    return lazyt.gradient.custom_gradient((vt.mT * expand_dims(scales, -2)) @ u.mT, a, gradient)

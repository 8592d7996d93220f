"""Linear algebra on the last two axes. Leading axes are batch axes, and broadcast."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

import lazyt
from lazyt.core import dtypes, loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import computed_in
from lazyt.core.expr import Variable, describe, location
from lazyt.core.library_calls import call, diagonal_offsets, identity_like
from lazyt.core.scalar_ops import promoted
from lazyt.tensor import diagonals
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import Axes, agreed_size, as_axes, as_size, as_tensor_variable
from lazyt.tensor.products import matmul, outer, tensordot, vecdot  # noqa: F401
from lazyt.tensor.shaping import (
    expand_dims,
    matrix_transpose,  # noqa: F401
    moveaxis,
    product,
    stack,
)

TAYLOR_TERMS = 14  # enough for float64 at a norm of 1/2


class SlogdetResult(NamedTuple):
    sign: Variable
    logabsdet: Variable


class EighResult(NamedTuple):
    eigenvalues: Variable
    eigenvectors: Variable


class SVDResult(NamedTuple):
    U: Variable
    S: Variable
    Vh: Variable


class QRResult(NamedTuple):
    Q: Variable
    R: Variable


def _matrices(a: Any, operation: str, dtype: str | None = None) -> Variable:
    a = as_tensor_variable(a)
    if a.ndim < 2:
        raise LinAlgError(f"{operation} takes matrices, but {describe(a)} has {a.ndim} dimensions")
    return ew.cast(a, dtype or dtypes.to_float(a.type.element)[0])


def _square(a: Any, operation: str, dtype: str | None = None) -> Variable:
    a = _matrices(a, operation, dtype)
    *batch, rows, columns = prim.sizes(a)
    parts = (f"{operation} takes square matrices, but {describe(a)} has ", " rows and ", f" columns ({location(rows)})")
    size = agreed_size(rows, columns, LinAlgError, *parts)
    square = prim.broadcast(prim.with_pattern(a, [*a.broadcastable[:-2], False, False]), [*batch, size, size])
    square.name = a.name
    return square


def _mirrored(a: Variable, lower: bool) -> Variable:
    """The symmetric matrices that one triangle of `a` stands for."""
    return ew.where(diagonal_offsets(a) <= 0, *((a, a.mT) if lower else (a.mT, a)))


def _reported(result: Variable, arrays: list[Variable], on_error: str, problem: str) -> Variable:
    """A routine that fails gives NaN. That is an error unless it came from the input."""
    if on_error not in ("raise", "nan"):
        raise ValueError(f'on_error must be "raise" or "nan", not {on_error!r}')
    if on_error == "nan":
        return result
    has_failed = ew.isnan(result).any((-2, -1))
    for x in arrays:
        has_failed &= ew.isfinite(x).all((-2, -1))
    return prim.checked(result, has_failed, LinAlgError, f'{problem}; on_error="nan" gives NaN')


def _solved(routine: str, a: Variable, b: Variable, on_error: str, name: str) -> Variable:
    if not b.ndim:
        raise LinAlgError(f"the right-hand side {describe(b)} must be a vector or matrices, not a scalar")
    columns = expand_dims(b, 1) if b.ndim == 1 else b
    # The product has the solution's shape, and checks the sizes as it should. It is never computed.
    model = prim.matmul(prim.pad_left(a, max(a.ndim, columns.ndim)), prim.pad_left(columns, max(a.ndim, columns.ndim)))
    model.name = "solve" if routine == "solve" else "solve_triangular"  # for the error if they differ
    *batch, size, count = prim.sizes(model)
    arrays = [prim.broadcast(a, [*batch, size, size]), prim.broadcast(columns, [*batch, size, count])]
    x = _reported(call(routine, *arrays)[0], arrays, on_error, f"the matrix {name} is singular")
    return prim.dimshuffle(x, range(x.ndim - 1)) if b.ndim == 1 else x


def _system(a: Any, b: Any, operation: str) -> tuple[Variable, Variable, str]:
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    dtype = dtypes.to_float(promoted([a, b]))[0]
    return _square(a, operation, dtype), ew.cast(b, dtype), describe(a)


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
    square = _square(a, "inv")
    return _solved("solve", square, identity_like(square), on_error, describe(as_tensor_variable(a)))


def cholesky(a: Any, lower: bool = True, upper: bool = False, on_error: str = "raise") -> Variable:
    """L such that L @ L.T = a, from the lower triangle; or with `upper` its transpose, from the upper one."""
    lower, problem = lower and not upper, f"the matrix {describe(as_tensor_variable(a))} is not positive definite"
    symmetric = _mirrored(_square(a, "cholesky"), lower)
    factor = _reported(call("cholesky", symmetric)[0], [symmetric], on_error, problem)
    return factor if lower else factor.mT


def det(a: Any) -> Variable:
    """The determinant."""
    return call("det", _square(a, "det"))[0]


def slogdet(a: Any) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its size."""
    return SlogdetResult(*call("slogdet", _square(a, "slogdet")))


def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """Ascending eigenvalues, and eigenvectors in columns, from the lower ("L") or upper ("U") triangle."""
    if UPLO not in ("L", "U"):
        raise ValueError(f'UPLO must be "L" or "U", not {UPLO!r}')
    return EighResult(*call("eigh", _mirrored(_square(a, "eigh"), UPLO == "L")))


def eigvalsh(a: Any, UPLO: str = "L") -> Variable:
    """The eigenvalues that `eigh` gives."""
    return eigh(a, UPLO)[0]


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """U, the descending singular values, and V transposed; without `compute_uv`, only the values."""
    if not compute_uv:
        return call("singular_values", _matrices(a, "svd"))[0]
    return SVDResult(*call("full_svd" if full_matrices else "svd", _matrices(a, "svd")))


def qr(a: Any, mode: str = "reduced") -> Any:
    """Q and R, "reduced" or "complete"; or with mode "r" only R."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f'mode must be "reduced", "complete" or "r", not {mode!r}')
    q, r = call("full_qr" if mode == "complete" else "qr", _matrices(a, "qr"))
    return r if mode == "r" else QRResult(q, r)


def svdvals(a: Any) -> Variable:
    """The singular values, descending."""
    return svd(a, compute_uv=False)


def _is_negligible(values: Variable, a: Variable, rtol: Any) -> Variable:
    """Which singular `values` of `a` are at most `rtol` times the largest; by default, rounding errors."""
    if rtol is None:
        rtol = ew.maximum(*prim.sizes(a)[-2:]) * float(np.finfo(computed_in(a.dtype)).eps)
    return values <= expand_dims(rtol, -1) * _vector_norm(values, math.inf, (values.ndim - 1,))


def matrix_rank(a: Any, *, rtol: Any = None) -> Variable:
    """How many singular values exceed `rtol` times the largest; by default, rounding errors."""
    a = _matrices(a, "matrix_rank")
    return (~_is_negligible(svdvals(a), a, rtol)).sum(-1)


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Variable, Variable, Variable, Variable]:
    """The shortest x that minimises |a @ x - b|, the squared residuals, and the rank and singular values of `a`.

    `a` is one matrix. As in NumPy, there are no residuals unless it has full rank and more rows than columns.
    """
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise LinAlgError(f"lstsq takes a matrix and a vector or matrix, not {a.ndim} and {b.ndim} dimensions")
    a = _matrices(a, "lstsq", dtypes.to_float(promoted([a, b]))[0])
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
    a = _matrices(a, "pinv")
    u, values, vt = svd(a, full_matrices=False)
    scales = ew.where(_is_negligible(values, a, rtol if rcond is None else rcond), 0, 1 / values)

    def gradient(g: Variable, z: Variable, a: Variable) -> Variable:
        """Unlike that of the singular vectors, it is finite where singular values are equal."""
        left, right = g.mT @ z @ z.mT, z.mT @ z @ g.mT
        return left - a @ z @ left + right - right @ z @ a - z.mT @ g @ z.mT

    return lazyt.gradient.custom_gradient((vt.mT * expand_dims(scales, -2)) @ u.mT, a, gradient)


def matrix_power(a: Any, n: int) -> Variable:
    """`a` multiplied by itself `n` times, by repeated squaring. A negative `n` inverts it."""
    if not isinstance(n, numbers.Integral):
        raise TypeError(f"the exponent of matrix_power must be an integer known when the graph is built, got {n!r}")
    a = inv(a) if n < 0 else _square(a, "matrix_power", as_tensor_variable(a).dtype)
    result = a if n else identity_like(a)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result


def expm(a: Any) -> Variable:
    """The matrix exponential: a Taylor series of `a` halved until it is small, then squared as often."""
    a = _square(a, "expm")
    wide = ew.cast(a, "float64")  # each squaring doubles the rounding error
    size = norm(prim.stop_gradient(wide), 1, (-2, -1), keepdims=True)
    halvings = ew.where(ew.isfinite(size), ew.ceil(ew.log2(ew.maximum(2 * size, 1))), 0)
    small = wide * ew.exp2(-halvings)
    series = identity = identity_like(wide)
    for order in range(TAYLOR_TERMS, 0, -1):
        series = identity + small @ series / order
    most = _vector_norm(halvings, math.inf, tuple(range(a.ndim))).sum()
    builder = loop.LoopBuilder(as_size(ew.cast(most, "int64"), "a count"))
    power = builder.carry(series)
    squared = ew.where(builder.step < halvings, power @ power, power)
    return ew.cast(loop.results(builder.close([squared], [])).finals[0], a.dtype)


def kron(a: Any, b: Any) -> Variable:
    """The Kronecker product, over all axes: a copy of `b` scaled by each element of `a`."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    rank = max(a.ndim, b.ndim)
    a, b = prim.pad_left(a, rank), prim.pad_left(b, rank)
    blocks = expand_dims(a, list(range(1, 2 * rank, 2))) * expand_dims(b, list(range(0, 2 * rank, 2)))
    return prim.reshape(blocks, [product(pair) for pair in zip(prim.sizes(a), prim.sizes(b))])


def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Variable:
    """NumPy's vector norms over one axis and matrix norms over two. Where a norm is zero, so is its gradient."""
    x = as_tensor_variable(x)
    x, axes = prim.cast(x, *dtypes.to_float(x.type.element)), as_axes(axis, x)
    if ord is None or (len(axes) == 2 and ord == "fro"):
        result = _vector_norm(x, 2, axes)
    elif len(axes) == 1 and not isinstance(ord, str):
        result = _vector_norm(x, ord, axes)
    elif len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        result = _vector_norm(_vector_norm(x, 1, (summed,)), ord * math.inf, (compared,))
    elif len(axes) == 2 and ord in (2, -2, "nuc"):
        values = svd(moveaxis(x, axes, (-2, -1)), compute_uv=False)
        total = _vector_norm(values, 1 if ord == "nuc" else ord * math.inf, (values.ndim - 1,))
        result = expand_dims(total[..., 0], list(axes))
    else:
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes of {describe(x)}")
    return result if keepdims else prim.dimshuffle(result, prim.other_axes(x, axes))


def vector_norm(x: Any, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Variable:
    """The norm of the elements along `axis`, by default all, as one vector."""
    if isinstance(ord, str):
        raise ValueError(f"there is no vector norm of order {ord!r}")
    return entrywise_norm(x, ord, axis, keepdims)


def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Variable:
    """`norm` over the last two axes."""
    return norm(x, ord, (-2, -1), keepdims)


def diagonal(x: Any, *, offset: Any = 0) -> Variable:
    """A diagonal of the last two axes."""
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: Any, *, offset: Any = 0, dtype: Any = None) -> Variable:
    """The sum of a diagonal of the last two axes."""
    return diagonal(x, offset=offset).sum(-1, dtype)


def cross(x1: Any, x2: Any, *, axis: int = -1) -> Variable:
    """The cross products of the vectors of length 3 along `axis`. Other axes broadcast."""

    def components(x: Any) -> list[Variable]:
        x = moveaxis(x, axis, -1)
        *batch, length = prim.sizes(x)
        length = agreed_size(length, prim.fixed_size(3), ValueError, "cross got vectors of length ", ", not ", "")
        return [prim.broadcast(x, [*batch, length])[..., k] for k in range(3)]

    a, b = components(x1), components(x2)
    return stack([a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)], axis=axis)


def entrywise_norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Variable:
    """`norm`, except that a numeric order always takes the elements along `axis` as one vector."""
    x = as_tensor_variable(x)
    if ord is None or isinstance(ord, str):
        return norm(x, ord, axis, keepdims)
    result = _vector_norm(prim.cast(x, *dtypes.to_float(x.type.element)), ord, axes := as_axes(axis, x))
    return result if keepdims else prim.dimshuffle(result, prim.other_axes(x, axes))


def _vector_norm(x: Variable, order: float, axes: tuple[int, ...]) -> Variable:
    if order == math.inf:  # unlike `max`, this gives zero over an empty axis
        return ew.maximum(prim.reduce(abs(x), prim.Reduction("max", tuple(sorted(axes)), x.dtype), *x.type.element), 0)
    if order == -math.inf:
        return abs(x).min(axes, keepdims=True)
    if order in (0, 1):
        return (abs(x) if order else ew.cast(ew.not_equal(x, 0), x.dtype)).sum(axes, keepdims=True)
    powers = x * x if order == 2 else abs(x) ** order
    total = (ew.where(ew.equal(x, 0), 0, powers) if 0 < order < 1 else powers).sum(axes, keepdims=True)
    root = ew.sqrt(total) if order == 2 else total ** (1 / order)
    return ew.where(ew.equal(total, 0), 0, root) if order > 0 else root

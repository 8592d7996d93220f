"""Factorisations and determinants."""

from typing import Any, NamedTuple

from lazyt.core.expr import Variable, describe
from lazyt.core.library_calls import call
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tensor.linalg.operands import float_matrices, mirrored, reported, square_matrices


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


def cholesky(a: Any, lower: bool = True, upper: bool = False, on_error: str = "raise") -> Variable:
    """L such that L @ L.T = a, from the lower triangle; or with `upper` its transpose, from the upper one."""
    lower, problem = lower and not upper, f"the matrix {describe(as_tensor_variable(a))} is not positive definite"
    symmetric = mirrored(square_matrices(a, "cholesky"), lower)
    factor = reported(call("cholesky", symmetric)[0], [symmetric], on_error, problem)
    return factor if lower else factor.mT


def det(a: Any) -> Variable:
    """The determinant."""
    return call("det", square_matrices(a, "det"))[0]


def slogdet(a: Any) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its size."""
    return SlogdetResult(*call("slogdet", square_matrices(a, "slogdet")))


def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """Ascending eigenvalues, and eigenvectors in columns, from the lower ("L") or upper ("U") triangle."""
    if UPLO not in ("L", "U"):
        raise ValueError(f'UPLO must be "L" or "U", not {UPLO!r}')
    return EighResult(*call("eigh", mirrored(square_matrices(a, "eigh"), UPLO == "L")))


def eigvalsh(a: Any, UPLO: str = "L") -> Variable:
    """The eigenvalues that `eigh` gives."""
    return eigh(a, UPLO)[0]


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """U, the descending singular values, and V transposed; without `compute_uv`, only the values."""
    if not compute_uv:
        return call("singular_values", float_matrices(a, "svd"))[0]
    return SVDResult(*call("full_svd" if full_matrices else "svd", float_matrices(a, "svd")))


def svdvals(a: Any) -> Variable:
    """The singular values, descending."""
    return svd(a, compute_uv=False)


def qr(a: Any, mode: str = "reduced") -> Any:
    """Q and R, "reduced" or "complete"; or with mode "r" only R."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f'mode must be "reduced", "complete" or "r", not {mode!r}')
    q, r = call("full_qr" if mode == "complete" else "qr", float_matrices(a, "qr"))
    return r if mode == "r" else QRResult(q, r)

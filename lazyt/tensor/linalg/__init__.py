"""Linear algebra on the last two axes. Leading axes are batch axes, and broadcast."""

# ruff: noqa: F401
from numpy.linalg import LinAlgError

from lazyt.tensor.linalg.arrangements import cross, diagonal, kron, trace
from lazyt.tensor.linalg.factors import cholesky, det, eigh, eigvalsh, qr, slogdet, svd, svdvals
from lazyt.tensor.linalg.norms import entrywise_norm, matrix_norm, norm, vector_norm
from lazyt.tensor.linalg.powers import expm, matrix_power
from lazyt.tensor.linalg.solving import inv, lstsq, matrix_rank, pinv, solve, solve_triangular
from lazyt.tensor.products import matmul, outer, tensordot, vecdot
from lazyt.tensor.shaping import matrix_transpose

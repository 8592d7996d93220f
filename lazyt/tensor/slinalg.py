"""Theano's names for the linear algebra that it took from SciPy."""
# ruff: noqa: F401

from typing import Any

from lazyt.core.expr import Variable
from lazyt.tensor.linalg import cholesky, expm, kron, solve, solve_triangular


class Cholesky:
    """`cholesky` in Theano's form: `Cholesky(lower=False)(a)`."""

    def __init__(self, lower: bool = True, on_error: str = "raise") -> None:
        self.lower, self.on_error = lower, on_error

    def __call__(self, a: Any) -> Variable:
        return cholesky(a, self.lower, on_error=self.on_error)


class Solve:
    """`Solve(A_structure)(a, b)` is x such that a @ x = b. Only the triangular structures change how it is found."""

    STRUCTURES = (
        "general",
        "symmetric",
        "lower_triangular",
        "upper_triangular",
        "hermitian",
        "banded",
        "diagonal",
        "toeplitz",
    )

    def __init__(self, A_structure: str = "general", lower: bool = False) -> None:
        if A_structure not in self.STRUCTURES:
            raise ValueError(f"A_structure must be one of {', '.join(self.STRUCTURES)}, not {A_structure!r}")
        self.A_structure = A_structure

    def __call__(self, a: Any, b: Any) -> Variable:
        if self.A_structure.endswith("triangular"):
            return solve_triangular(a, b, lower=self.A_structure == "lower_triangular")
        return solve(a, b)


solve_lower_triangular, solve_upper_triangular = Solve("lower_triangular"), Solve("upper_triangular")
solve_symmetric = Solve("symmetric")

"""Products with a logarithm that are zero where the factor is."""

from typing import Any

from lazyt.core.expr import Variable
from lazyt.tensor.elementwise import equal, greater, isfinite, log, multiply, where


def xlogy0(x: Any, y: Any) -> Variable:
    """x * log(y), or 0 where x is 0."""
    return multiply(x, log(where(equal(x, 0) & ~(greater(y, 0) & isfinite(y)), 1, y)))


def xlogx(x: Any) -> Variable:
    """x * log(x), or 0 where x is 0."""
    return xlogy0(x, x)

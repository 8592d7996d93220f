"""Powers of a matrix, and its exponential."""

import math
import numbers
from typing import Any

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable
from lazyt.core.library_calls import identity_like
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import as_size, as_tensor_variable
from lazyt.tensor.linalg.norms import norm, norm_along
from lazyt.tensor.linalg.operands import square_matrices
from lazyt.tensor.linalg.solving import inv

TAYLOR_TERMS = 14  # enough for float64 at a norm of 1/2


def matrix_power(a: Any, n: int) -> Variable:
    """`a` multiplied by itself `n` times, by repeated squaring. A negative `n` inverts it."""
    if not isinstance(n, numbers.Integral):
        raise TypeError(f"the exponent of matrix_power must be an integer known when the graph is built, got {n!r}")
    a = inv(a) if n < 0 else square_matrices(a, "matrix_power", as_tensor_variable(a).dtype)
    result = a if n else identity_like(a)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result


def expm(a: Any) -> Variable:
    """The matrix exponential: a Taylor series of `a` halved until it is small, then squared as often."""
    a = square_matrices(a, "expm")
    wide = ew.cast(a, "float64")  # each squaring doubles the rounding error
    size = norm(prim.stop_gradient(wide), 1, (-2, -1), keepdims=True)
    halvings = ew.where(ew.isfinite(size), ew.ceil(ew.log2(ew.maximum(2 * size, 1))), 0)
    small = wide * ew.exp2(-halvings)
    series = identity = identity_like(wide)
    for order in range(TAYLOR_TERMS, 0, -1):
        series = identity + small @ series / order
    most = norm_along(halvings, math.inf, tuple(range(a.ndim))).sum()
    builder = loop.LoopBuilder(as_size(ew.cast(most, "int64"), "a count"))
    power = builder.carry(series)
    squared = ew.where(builder.step < halvings, power @ power, power)
    return ew.cast(loop.results(builder.close([squared], [])).finals[0], a.dtype)

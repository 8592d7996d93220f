"""Matrix products."""

from typing import Any

from lazyt import primitives as prim
from lazyt.expr import Variable, describe
from lazyt.scalar_ops import convert, promoted
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tensor.shaping import expand_dims, flatten, moveaxis, product


def matmul(a: Any, b: Any) -> Variable:
    """`a @ b`, by NumPy's rules: vectors count as a row or a column, and leading axes broadcast."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    for x in (a, b):
        if not x.ndim:
            raise ValueError(f"@ takes vectors and matrices, but {describe(x)} is a scalar: use *")
    if a.ndim > 2 >= b.ndim:
        return dot(a, b)
    element = promoted([a, b])
    ndim = max(a.ndim, b.ndim, 2)
    left, right = (prim.pad_left(convert(x, element), ndim) for x in (a, b if b.ndim > 1 else expand_dims(b, 1)))
    added = [axis for axis, x in [(ndim - 2, a), (ndim - 1, b)] if x.ndim == 1]
    result = prim.matmul(left, right, element[1])
    return prim.dimshuffle(result, prim.other_axes(result, added))


def dot(a: Any, b: Any) -> Variable:
    """NumPy's dot: sums over the last axis of `a` and the second to last, or only, axis of `b`."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if not a.ndim or not b.ndim:
        return a * b
    if a.ndim <= 2 and b.ndim <= 2:
        return matmul(a, b)
    b = moveaxis(b, max(b.ndim - 2, 0), 0)
    *leading, inner = prim.sizes(a)
    rows = prim.reshape(a, [product(leading), inner])
    return prim.reshape(matmul(rows, flatten(b, min(b.ndim, 2))), leading + prim.sizes(b)[1:])


def outer(a: Any, b: Any) -> Variable:
    return expand_dims(flatten(a), 1) * flatten(b)

"""Diagonals and products that only pick and multiply elements."""

from typing import Any

from lazyt.core import primitives as prim
from lazyt.core.expr import Variable
from lazyt.tensor import diagonals
from lazyt.tensor.convert import agreed_size, as_tensor_variable
from lazyt.tensor.shaping import (
    expand_dims,
    moveaxis,
    product,
    stack,
)


def diagonal(x: Any, *, offset: Any = 0) -> Variable:
    """A diagonal of the last two axes."""
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: Any, *, offset: Any = 0, dtype: Any = None) -> Variable:
    """The sum of a diagonal of the last two axes."""
    return diagonal(x, offset=offset).sum(-1, dtype)


def kron(a: Any, b: Any) -> Variable:
    """The Kronecker product, over all axes: a copy of `b` scaled by each element of `a`."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    rank = max(a.ndim, b.ndim)
    a, b = prim.pad_left(a, rank), prim.pad_left(b, rank)
    blocks = expand_dims(a, list(range(1, 2 * rank, 2))) * expand_dims(b, list(range(0, 2 * rank, 2)))
    return prim.reshape(blocks, [product(pair) for pair in zip(prim.sizes(a), prim.sizes(b))])


def cross(x1: Any, x2: Any, *, axis: int = -1) -> Variable:
    """The cross products of the vectors of length 3 along `axis`. Other axes broadcast."""

    def components(x: Any) -> list[Variable]:
        x = moveaxis(x, axis, -1)
        *batch, length = prim.sizes(x)
        length = agreed_size(length, prim.fixed_size(3), ValueError, "cross got vectors of length ", ", not ", "")
        return [prim.broadcast(x, [*batch, length])[..., k] for k in range(3)]

    a, b = components(x1), components(x2)
    return stack([a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)], axis=axis)

"""Norms of vectors and matrices."""

import math
from typing import Any

from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import Axes, as_axes, as_tensor_variable
from lazyt.tensor.linalg.factors import svd
from lazyt.tensor.shaping import (
    expand_dims,
    moveaxis,
)


def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Variable:
    """NumPy's vector norms over one axis and matrix norms over two. Where a norm is zero, so is its gradient."""
    x = as_tensor_variable(x)
    x, axes = prim.cast(x, *dtypes.to_float(x.type.element)), as_axes(axis, x)
    if ord is None or (len(axes) == 2 and ord == "fro"):
        result = norm_along(x, 2, axes)
    elif len(axes) == 1 and not isinstance(ord, str):
        result = norm_along(x, ord, axes)
    elif len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        result = norm_along(norm_along(x, 1, (summed,)), ord * math.inf, (compared,))
    elif len(axes) == 2 and ord in (2, -2, "nuc"):
        values = svd(moveaxis(x, axes, (-2, -1)), compute_uv=False)
        total = norm_along(values, 1 if ord == "nuc" else ord * math.inf, (values.ndim - 1,))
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


def entrywise_norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Variable:
    """`norm`, except that a numeric order always takes the elements along `axis` as one vector."""
    x = as_tensor_variable(x)
    if ord is None or isinstance(ord, str):
        return norm(x, ord, axis, keepdims)
    result = norm_along(prim.cast(x, *dtypes.to_float(x.type.element)), ord, axes := as_axes(axis, x))
    return result if keepdims else prim.dimshuffle(result, prim.other_axes(x, axes))


def norm_along(x: Variable, order: float, axes: tuple[int, ...]) -> Variable:
    """Of the elements along `axes`, which stay with size 1."""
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

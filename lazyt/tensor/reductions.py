"""Reductions over any axes."""

from typing import Any

import numpy as np

from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS, Strength
from lazyt.core.expr import Variable, describe, location
from lazyt.rewrite.stability import shifted
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import Axes, as_axes, as_tensor_variable
from lazyt.tensor.shaping import concatenate, product


def _reduce(x: Variable, combine: str, axis: Axes, keepdims: bool, accumulator: str | None = None) -> Variable:
    axes = sorted(as_axes(axis, x))
    long_axes = tuple(k for k in axes if not x.broadcastable[k])
    if combine in ("max", "min") and long_axes:
        x = _not_empty(x, long_axes, combine)
    reduction = prim.Reduction(combine, long_axes, accumulator or x.dtype)
    result = prim.reduce(x, reduction, *x.type.element) if long_axes else x
    return result if keepdims else prim.dimshuffle(result, prim.other_axes(x, axes))


def _not_empty(x: Variable, axes: tuple[int, ...], combine: str) -> Variable:
    sizes = prim.sizes(x)
    for axis in axes:
        message = f"axis {axis} of {describe(x)} is empty, so it has no {combine} ({location(sizes[axis])})"
        sizes[axis] = prim.require(
            sizes[axis], prim.fixed_size(1), sizes[axis], prim.Failure(ValueError, (message,)), ()
        )
    return prim.broadcast(x, sizes)


def _accumulate(x: Any, combine: str, axis: Axes, dtype: Any, keepdims: bool, acc_dtype: Any) -> Variable:
    x = as_tensor_variable(x)
    if dtype is not None:
        x = ew.cast(x, dtype)
    elif x.dtype not in FLOATS:
        is_count = x.dtype == "bool" or x.type.strength is not Strength.STRONG
        wide = "uint64" if x.dtype.startswith("u") else "int64"
        x = prim.elementwise("cast", [x], wide, Strength.SIZE if is_count else Strength.STRONG)
    accumulator = "float64" if x.dtype in FLOATS else "int64"
    return _reduce(x, combine, axis, keepdims, accumulator if acc_dtype is None else dtypes.canonical(acc_dtype))


def sum(x: Any, axis: Axes = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None) -> Variable:
    """The sum. Integers give 64 bits; float32 is added up in float64 unless `acc_dtype` says otherwise."""
    return _accumulate(x, "sum", axis, dtype, keepdims, acc_dtype)


def prod(
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    keepdims: bool = False,
    acc_dtype: Any = None,
    no_zeros_in_input: bool = False,
) -> Variable:
    """The product, with the dtypes of `sum`. `no_zeros_in_input` is accepted for Theano's sake and has no effect."""
    return _accumulate(x, "prod", axis, dtype, keepdims, acc_dtype)


def _as_float(x: Any) -> Variable:
    x = as_tensor_variable(x)
    return prim.cast(x, *dtypes.to_float(x.type.element))


def _count(x: Variable, axis: Axes) -> Variable:
    return product(prim.size(x, k) for k in as_axes(axis, x))


def _divided(total: Variable, count: Variable) -> Variable:
    return total / prim.cast(count, *total.type.element)


def mean(x: Any, axis: Axes = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None) -> Variable:
    """The mean; NaN over an empty axis."""
    x = _as_float(x if dtype is None else ew.cast(x, dtype))
    result = _divided(sum(x, axis, None, keepdims, acc_dtype), _count(x, axis))
    return result if dtype is None else ew.cast(result, dtype)


def var(x: Any, axis: Axes = None, ddof: float = 0, keepdims: bool = False, *, correction: float = 0) -> Variable:
    """The sum of squared deviations from the mean, over the count less `ddof`, whose other name is `correction`."""
    if ddof and correction:
        raise ValueError("ddof and correction are two names for one number: give only one")
    ddof = ddof or correction
    x = _as_float(x)
    squares = sum(ew.square(x - mean(x, axis, keepdims=True)), axis, keepdims=keepdims)
    return _divided(squares, ew.maximum(_count(x, axis) - ddof, 0) if ddof else _count(x, axis))


def std(x: Any, axis: Axes = None, ddof: float = 0, keepdims: bool = False, *, correction: float = 0) -> Variable:
    """The square root of `var`."""
    return ew.sqrt(var(x, axis, ddof, keepdims, correction=correction))


def max(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The largest element, or NaN if there is one. Ties share the gradient evenly."""
    return _reduce(as_tensor_variable(x), "max", axis, keepdims)


def min(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The smallest element, or NaN if there is one. Ties share the gradient evenly."""
    return _reduce(as_tensor_variable(x), "min", axis, keepdims)


def ptp(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The largest element less the smallest."""
    return max(x, axis, keepdims) - min(x, axis, keepdims)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Variable:
    """Whether `isclose` holds everywhere."""
    return all(ew.isclose(a, b, rtol, atol, equal_nan))


def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Variable:
    """The covariances between the rows of `m` and of `y`, or without `rowvar` between their columns."""
    parts = [_as_float(x) for x in (m, y) if x is not None]
    for x in parts:
        if x.ndim not in (1, 2):
            raise ValueError(f"cov takes vectors or matrices, but {describe(x)} has {x.ndim} dimensions")
    rows = concatenate([x[None] if x.ndim == 1 else x if rowvar else x.T for x in parts])
    centred = rows - mean(rows, 1, keepdims=True)
    freedom = _count(rows, 1) - (int(not bias) if ddof is None else ddof)
    return _divided(centred @ centred.T, ew.maximum(freedom, 0)).squeeze()


def any(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Whether some element is not zero."""
    return _reduce(ew.cast(x, "bool"), "sum", axis, keepdims)


def all(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Whether no element is zero."""
    return _reduce(ew.cast(x, "bool"), "prod", axis, keepdims)


def count_nonzero(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """How many elements are not zero."""
    return sum(ew.cast(x, "bool"), axis, keepdims=keepdims)


def _first_extreme(x: Any, combine: str, axis: Axes, keepdims: bool) -> Variable:
    x = as_tensor_variable(x)
    flat: Any = prim.fixed_size(0)
    for k in sorted(as_axes(axis, x)):
        places = prim.along(prim.iota(prim.size(x, k)), k, x.ndim)
        flat = flat * prim.size(x, k) + places if flat.ndim else places
    nowhere = np.iinfo("int64").max
    if x.dtype == "bool":  # the extreme is known, so the search can end at the first that it meets
        is_extreme = x if combine == "max" else ~x
    else:
        is_extreme = ew.equal(x, _reduce(x, combine, axis, True)) | ew.isnan(x)
    first = _reduce(ew.cast(ew.where(is_extreme, flat, nowhere), "int64"), "min", axis, keepdims)
    return ew.where(ew.equal(first, nowhere), 0, first) if x.dtype == "bool" else first


def argmax(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Where the first NaN or else the first largest element is, counting over `axis` flattened."""
    return _first_extreme(x, "max", axis, keepdims)


def argmin(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Where the first NaN or else the first smallest element is, counting over `axis` flattened."""
    return _first_extreme(x, "min", axis, keepdims)


def max_and_argmax(x: Any, axis: Axes = None, keepdims: bool = False) -> list[Variable]:
    """`max` and `argmax`, as a list."""
    return [max(x, axis, keepdims), argmax(x, axis, keepdims)]


def _shifted(x: Any, axis: Axes) -> tuple[Variable, Variable]:
    x = _as_float(x)
    return shifted(x, sorted(k for k in as_axes(axis, x) if not x.broadcastable[k]))


def softmax(x: Any, axis: Axes = -1) -> Variable:
    """exp(x), scaled to sum to 1 along `axis`, without overflow."""
    weights = ew.exp(_shifted(x, axis)[0])
    return weights / sum(weights, axis, keepdims=True)


def log_softmax(x: Any, axis: Axes = -1) -> Variable:
    """The logarithm of `softmax`, which stays finite where that rounds to zero."""
    exponents, _ = _shifted(x, axis)
    return exponents - ew.log(sum(ew.exp(exponents), axis, keepdims=True))


def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """log(sum(exp(x))), without overflow."""
    exponents, top = _shifted(x, axis)
    return sum(top + ew.log(sum(ew.exp(exponents), axis, keepdims=True)), axis, keepdims=keepdims)


amax, amin = max, min

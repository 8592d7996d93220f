"""The NumPy functions that need more than a call of their namesake in `lazyt.tensor`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lazyt import tensor, trees
from lazyt.dtypes import FLOATS
from lazyt.expr import Variable
from lazyt.lazy.array import is_array
from lazyt.lazy.ufuncs import unsupported


def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if (x is None) != (y is None):
        raise ValueError("np.where takes both of x and y, or neither")
    if x is not None:
        return tensor.where(condition, x, y)
    if (nonzero := getattr(tensor, "nonzero", None)) is None:
        raise unsupported("numpy.where with one argument")
    return nonzero(condition)


def _dot(a: Any, b: Any) -> Variable:
    """A Python number counts with its full width here."""
    a, b = (tensor.cast(x, x.dtype) for x in map(tensor.as_tensor_variable, (a, b)))
    return tensor.dot(a, b)


def _concatenate(arrays: Any, axis: int | None = 0) -> Variable:
    return tensor.concatenate(arrays, axis)


def _reshape(a: Any, shape: Any = None) -> Variable:
    return tensor.reshape(a, shape)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Variable:
    return tensor.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _round(a: Variable, decimals: int = 0) -> Variable:
    if not decimals or (decimals > 0 and a.dtype not in FLOATS):
        return tensor.rint(a)
    scale = 10.0 ** abs(decimals)
    return tensor.cast(tensor.rint(a * scale) / scale if decimals > 0 else tensor.rint(a / scale) * scale, a.dtype)


def _einsum(*arguments: Any, optimize: Any = False) -> Variable:
    """`optimize` changes no result, and lazyt picks its own order."""
    return tensor.einsum(*arguments)


def _on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    def answer(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = trees.mapped(np.asarray, (args, kwargs), lambda x: is_array(x) or isinstance(x, Variable))
        return function(*args, **kwargs)

    return answer


def _result_type(*operands: Any) -> np.dtype:
    return np.result_type(*(x.dtype if is_array(x) or isinstance(x, Variable) else x for x in operands))


# Functions of symbolic variables, with the names of NumPy's parameters.
ADAPTERS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.where: _where,
    np.dot: _dot,
    np.concatenate: _concatenate,
    np.reshape: _reshape,
    np.clip: _clip,
    np.round: _round,
    np.around: _round,
    np.einsum: _einsum,
}

# Questions with a Python answer, which are not recorded.
ANSWERED: dict[Callable[..., Any], Callable[..., Any]] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.result_type: _result_type,
    np.iscomplexobj: lambda x: False,
    np.allclose: _on_values(np.allclose),
    np.array_equal: _on_values(np.array_equal),
}

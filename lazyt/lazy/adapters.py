"""The NumPy functions that need more than a call of their namesake in `lazyt.tensor`."""

import itertools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyt import tensor
from lazyt.core import primitives as prim
from lazyt.core import trees
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Variable
from lazyt.lazy.array import is_array
from lazyt.lazy.ufuncs import unsupported
from lazyt.tensor.convert import as_axis


def function_named(module: str, name: str) -> Callable[..., Any]:
    """The namesake in `lazyt.tensor` of a function of NumPy's."""
    found: Any = getattr({"numpy": tensor, "numpy.linalg": tensor.linalg}.get(module), name, None)
    # What linalg only imports, such as `outer`, need not take the arguments that NumPy's linalg does.
    if not callable(found) or (module == "numpy.linalg" and found.__module__ != tensor.linalg.__name__):
        raise unsupported(f"{module}.{name}")
    return found


def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if (x is None) != (y is None):
        raise ValueError("np.where takes both of x and y, or neither")
    return function_named("numpy", "nonzero")(condition) if x is None else tensor.where(condition, x, y)


def _unique(ar: Variable, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> Any:
    """NumPy's inverse has the shape of the array, where Theano's is flat."""
    found = function_named("numpy", "unique")(ar, return_index, return_inverse, return_counts)
    if return_inverse:
        found[1 + return_index] = found[1 + return_index].reshape(ar.shape)
    return found if isinstance(found, Variable) else tuple(found)


def _split(ary: Variable, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    """NumPy takes the places to cut at, or a count of equal pieces, where Theano takes sizes."""
    axis = as_axis(axis, ary)
    if isinstance(indices_or_sections, numbers.Integral):
        count, size = int(indices_or_sections), prim.size(ary, axis)
        if count < 1:
            raise ValueError(f"np.split needs at least one piece, not {count}")
        failure = prim.Failure(ValueError, ("np.split cannot cut an axis of size ", f" into {count} equal pieces"))
        length = prim.require(size // count, size % count, prim.fixed_size(0), failure, [size])
        indices_or_sections = [length * k for k in range(1, count)]
    cuts = [None, *indices_or_sections, None]
    return [ary[(slice(None),) * axis + (slice(start, stop),)] for start, stop in itertools.pairwise(cuts)]


def _on_arrays(product: Callable[..., Variable]) -> Callable[..., Variable]:
    """NumPy's products make arrays of Python numbers, which then count with their full width."""
    return lambda a, b: product(*(tensor.cast(x, x.dtype) for x in map(tensor.as_tensor_variable, (a, b))))


def _stack(arrays: Any, axis: int = 0) -> Variable:
    """Theano's `stack(x)` adds an axis to `x`, where NumPy's stacks its rows."""
    return tensor.moveaxis(arrays, 0, axis) if isinstance(arrays, Variable) else tensor.stack(arrays, axis=axis)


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
    np.dot: _on_arrays(tensor.dot),
    np.outer: _on_arrays(tensor.outer),
    np.stack: _stack,
    np.split: _split,
    np.unique: _unique,
    np.concatenate: _concatenate,
    np.reshape: _reshape,
    np.clip: _clip,
    np.round: _round,
    np.around: _round,
    np.einsum: _einsum,
}

# Questions with a Python answer, and what else is not recorded as one operation.
ANSWERED: dict[Callable[..., Any], Callable[..., Any]] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.unstack: lambda x, axis=0: tensor.unstack(x, axis),
    np.result_type: _result_type,
    np.iscomplexobj: lambda x: False,
    np.allclose: _on_values(np.allclose),
    np.array_equal: _on_values(np.array_equal),
}

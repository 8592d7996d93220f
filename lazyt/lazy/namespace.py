"""What a function of `lazyt.tensor` gives: a symbolic variable, a lazy array, or a formula, which is both."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lazyt.core import trees
from lazyt.core.expr import Variable
from lazyt.lazy.array import LazyArray, asarray
from lazyt.lazy.calls import Role, as_lazy, record, role_of
from lazyt.lazy.dispatch import call_ufunc
from lazyt.lazy.formulas import Formula
from lazyt.tensor import elementwise, indexing, shaping
from lazyt.tensor.inspection import check_device


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], creates: bool) -> Any:
    """`function` of these arguments. One that `creates` an array from numbers alone gives a formula."""
    role = role_of((args, kwargs))
    if role is Role.LAZY:
        args, kwargs = as_lazy((args, kwargs))
        ufunc = vars(np).get(function.__name__)
        if isinstance(ufunc, np.ufunc) and len(args) == ufunc.nin and not kwargs:
            return call_ufunc(ufunc, args)
        if function in _ON_LAZY_ARRAYS:
            return _ON_LAZY_ARRAYS[function](*args, **kwargs)
        return record(function, *args, **kwargs)
    result = function(*args, **kwargs)
    if role is Role.FORMULA or (role is Role.OTHER and creates):
        return trees.mapped(Formula, result, lambda x: isinstance(x, Variable))
    return result


def _astype(x: LazyArray, dtype: Any, *, copy: bool = True, device: Any = None) -> LazyArray:
    check_device(device)
    result = record(elementwise.cast, x, dtype)
    return x if result.dtype == x.dtype and not copy else result


def _reshape(x: Any, *args: Any, copy: bool | None = None, **kwargs: Any) -> LazyArray:
    result = record(shaping.reshape, x, *args, **kwargs)
    if copy is not False:
        return result
    if (view := asarray(x).reshape(result.shape)).base is None and view.size:
        raise ValueError(f"this array cannot take the shape {result.shape} without a copy, but copy is False")
    return view


def _unstack(x: LazyArray, axis: int = 0) -> tuple[LazyArray, ...]:
    return tuple(record(shaping.moveaxis, x, axis, 0))


# These need a lazy array's sizes, or may give the array itself or a view of it.
_ON_LAZY_ARRAYS: dict[Callable[..., Any], Callable[..., Any]] = {
    elementwise.astype: _astype,
    shaping.reshape: _reshape,
    shaping.unstack: _unstack,
    indexing.subtensor: lambda x, key: asarray(x)[key],
}

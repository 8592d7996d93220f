"""The Array API's ways to make an array from data."""

from typing import Any

import lazyt
from lazyt.core import dtypes, trees
from lazyt.core.expr import Handle
from lazyt.core.settings import config
from lazyt.tensor.convert import as_tensor_variable, is_python_number
from lazyt.tensor.elementwise import cast
from lazyt.tensor.inspection import check_device


def asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Any:
    """`lazyt.asarray`, except that Python floats give floatX and what is symbolic stays so.

    Only a lazy array of the right dtype can be taken without a copy.
    """
    check_device(device)
    calls, dtype = lazyt.lazy.calls, None if dtype is None else dtypes.canonical(dtype)
    if calls.role_of(obj) is calls.Role.SYMBOLIC:
        return as_tensor_variable(obj) if dtype is None else cast(obj, dtype)
    array = lazyt.asarray(calls.as_lazy(obj), dtype)
    if dtype is None and array.dtype == "float64" and _is_python_data(obj):
        array = lazyt.asarray(obj, config.floatX)
    if isinstance(obj, Handle) and array is obj.array and not copy:
        return obj
    if copy is False and array is not obj:
        raise ValueError("copy is False, but lazyt copies all data other than a lazy array of the right dtype")
    return array.copy() if copy or isinstance(obj, Handle) else array


def _is_python_data(obj: Any) -> bool:
    leaves: list[Any] = []
    trees.flatten(obj, lambda x: not isinstance(x, list | tuple), leaves)
    return all(map(is_python_number, leaves))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    """A lazy array with the values of any object that has `__dlpack__`."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack takes an object with __dlpack__, not a {type(x).__name__}")
    return asarray(x, device=device, copy=copy)

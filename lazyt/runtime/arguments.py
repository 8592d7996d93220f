"""Checks a value against the type of the variable that it is given for."""

from typing import Any

import numpy as np

from lazyt.core.dtypes import FLOATS, INTEGERS
from lazyt.core.expr import Handle, TensorType, Variable
from lazyt.core.naming import located
from lazyt.fusion.backends import Array, Backend
from lazyt.runtime import devices
from lazyt.tensor.convert import as_array, is_torch_tensor


class Expected:
    """What a function takes for one input. The commonest kinds of argument have short ways through."""

    def __init__(self, x: Variable, position: int, allow_downcast: bool, backend: Backend) -> None:
        import torch

        self.kind, self.what = x.type, f"argument {position} ({located(x)})"
        self.allow_downcast, self.backend = allow_downcast, backend
        self.dtype, self.ndim = np.dtype(x.dtype), -1 if any(x.broadcastable) else x.ndim
        self.tensor_type, self.tensor_dtype = torch.Tensor, getattr(torch, x.dtype)
        self.limits: dict[type, tuple[Any, Any]] = {}  # of the Python numbers that it takes as they are
        if not x.ndim and x.dtype in ("float32", "float64"):
            self.limits = dict.fromkeys([float, int, self.dtype.type], (-1e38, 1e38))
        elif not x.ndim and x.dtype in INTEGERS:
            self.limits = dict.fromkeys([int, self.dtype.type], (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max))

    def converted(self, value: Any) -> Array:
        kind = type(value)
        if kind in self.limits and self.limits[kind][0] <= value <= self.limits[kind][1]:
            value = np.array(value, self.dtype)
        elif kind is self.tensor_type and value.dtype is self.tensor_dtype and value.ndim == self.ndim:
            return devices.as_argument(value, self.backend)
        elif not (kind is np.ndarray and value.dtype is self.dtype and value.ndim == self.ndim and value.flags.carray):
            return devices.as_argument(checked(value, self.kind, self.what, self.allow_downcast), self.backend)
        return value if self.backend.uses_numpy else devices.to_backend(value, self.backend)


def checked(value: Any, kind: TensorType, what: str, allow_downcast: bool) -> Any:
    """`value` as an array or tensor of type `kind`, or a TypeError that starts with `what`."""
    if isinstance(value, Variable) and not isinstance(value, Handle):
        raise TypeError(f"{what} needs a value, not the symbolic {value!r}: use `givens` to substitute an expression")
    if not (is_torch_tensor(value) and str(value.dtype) == f"torch.{kind.dtype}"):
        try:
            array = as_array(value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{what}: {error}") from None
        value = _converted(array, kind.dtype, what, allow_downcast, is_typed=hasattr(value, "dtype"))
    if value.ndim != kind.ndim:
        raise TypeError(
            f"{what} must have {kind.ndim} dimensions, but has {value.ndim}: its shape is {tuple(value.shape)}"
        )
    for axis, unit in enumerate(kind.broadcastable):
        if unit and value.shape[axis] != 1:
            raise TypeError(f"{what} must have size 1 along axis {axis}, but its shape is {tuple(value.shape)}")
    return value


def _converted(array: np.ndarray, dtype: str, what: str, allow_downcast: bool, is_typed: bool) -> np.ndarray:
    if array.dtype.name == dtype:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if allow_downcast:
            return result
        if dtype in FLOATS and not is_typed:
            is_lossless, problem = np.array_equal(np.isinf(result), np.isinf(array)), "has values too large for that"
        elif is_typed and array.dtype.name in FLOATS:
            is_lossless, problem = np.can_cast(array.dtype, dtype), f"is {array.dtype.name}"
        else:
            is_lossless = np.array_equal(result, array) and np.array_equal(result.astype(array.dtype), array)
            problem = f"has values that {dtype} cannot hold exactly"
    if not is_lossless:
        raise TypeError(
            f"{what} must be {dtype}, but {problem}: convert it with np.asarray(..., {dtype!r}), "
            "declare the variable with another dtype, or allow the loss with allow_input_downcast=True"
        )
    return result

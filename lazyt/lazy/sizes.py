"""A formula's sizes: integers for the Array API, with the methods that Theano's symbolic sizes have."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lazyt.core.expr import Handle, Variable
from lazyt.tensor.convert import constant


def _symbolic_method(sizes: Any, name: str) -> Any:
    if name.startswith("_") or not callable(getattr(Variable, name, None)):
        raise AttributeError(f"the sizes of a formula have no attribute {name!r}: T.shape(x) gives symbolic ones")

    def method(*args: Any, **kwargs: Any) -> Any:
        # `np.prod(shape)` calls the method of that name, with `out`, and expects a number.
        convert: Callable[..., Any] = np.asarray if "out" in kwargs else constant
        return getattr(convert(sizes, dtype="int64"), name)(*args, **kwargs)

    return method


def _keeping_size(operation: Callable[[int, Any], Any]) -> Any:
    return lambda self, other: Size(result) if type(result := operation(self, other)) is int else result


class Size(int):
    """One size, which has methods such as `eval` and `astype`."""

    __getattr__ = _symbolic_method
    __add__, __sub__, __mul__, __floordiv__ = map(
        _keeping_size, (int.__add__, int.__sub__, int.__mul__, int.__floordiv__)
    )
    __radd__, __rsub__, __rmul__ = map(_keeping_size, (int.__radd__, int.__rsub__, int.__rmul__))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        """NumPy would take a subclass of int for an int64, which widens a float32 array."""
        return getattr(ufunc, method)(*(int(x) if isinstance(x, Size) else x for x in inputs), **kwargs)


def _elementwise(operation: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def method(self: Any, other: Any) -> Any:
        vector = constant(self, dtype="int64")
        return operation(other, vector) if is_reflected else operation(vector, other)

    return method


class Sizes(tuple[int, ...]):
    """A shape. Arithmetic is that of Theano's shape vector, except that `+` joins it to another tuple."""

    ndim = 1

    def __new__(cls, sizes: Iterable[int]) -> "Sizes":
        return super().__new__(cls, map(Size, sizes))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Variable) and not isinstance(key, Handle):
            return constant(self, dtype="int64")[key]
        return Sizes(super().__getitem__(key)) if isinstance(key, slice) else super().__getitem__(key)

    def __add__(self, other: Any) -> Any:
        return (*self, *other) if isinstance(other, tuple) else constant(self, dtype="int64") + other

    __getattr__ = _symbolic_method
    __sub__, __mul__, __floordiv__, __truediv__ = map(
        _elementwise, (operator.sub, operator.mul, operator.floordiv, operator.truediv)
    )
    __rsub__, __rmul__ = map(functools.partial(_elementwise, is_reflected=True), (operator.sub, operator.mul))

"""The operators and array methods of `Variable`, which are short ways into the layers that are built on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

import lazyt

if TYPE_CHECKING:
    from lazyt.core.expr import Variable


def _method(name: str) -> Callable[..., Variable]:
    """A method that calls `lazyt.tensor.<name>`, looked up late because that package is built on this module."""

    def method(*args: Any, **kwargs: Any) -> Variable:
        return getattr(lazyt.tensor, name)(*args, **kwargs)

    method.__doc__ = f"See `lazyt.tensor.{name}`."
    return method


def _operator(name: str) -> tuple[Callable[..., Variable], Callable[..., Variable]]:
    forward = _method(name)
    return forward, lambda right, left: forward(left, right)


def _spread(arguments: tuple[Any, ...]) -> Any:
    """Methods such as `transpose` take either several arguments or one list."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list | tuple | range) else arguments


class ArrayMethods:
    __slots__ = ()

    @property
    def shape(self) -> Variable:
        return lazyt.tensor.shape(self)

    @property
    def size(self) -> Variable:
        return lazyt.tensor.size(self)

    @property
    def T(self) -> Variable:
        return lazyt.tensor.transpose(self)

    @property
    def mT(self) -> Variable:
        return lazyt.tensor.swapaxes(self, -1, -2)

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide")
    __mod__, __rmod__ = _operator("remainder")
    __pow__, __rpow__ = _operator("power")
    __matmul__, __rmatmul__ = _operator("matmul")
    __and__, __rand__ = _operator("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("left_shift")
    __rshift__, __rrshift__ = _operator("right_shift")
    __lt__, __le__, __gt__, __ge__ = map(_method, ("less", "less_equal", "greater", "greater_equal"))
    __neg__, __pos__, __abs__, __invert__ = map(_method, ("negative", "positive", "absolute", "invert"))
    __getitem__ = _method("subtensor")

    sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin, any, all = map(_method, ("max", "min", "argmax", "argmin", "any", "all"))
    dot, clip, round, astype, take = map(_method, ("dot", "clip", "round", "astype", "take"))
    flatten, ravel, squeeze, swapaxes = map(_method, ("flatten", "ravel", "squeeze", "swapaxes"))
    cumsum, cumprod, sort, argsort = map(_method, ("cumsum", "cumprod", "sort", "argsort"))
    zeros_like, ones_like, copy = map(_method, ("zeros_like", "ones_like", "copy"))
    nonzero, nonzero_values, searchsorted = map(_method, ("nonzero", "nonzero_values", "searchsorted"))
    repeat, diagonal, trace, ptp, choose = map(_method, ("repeat", "diagonal", "trace", "ptp", "choose"))
    exp, exp2, expm1, sqrt = map(_method, ("exp", "exp2", "expm1", "sqrt"))
    log, log2, log10, log1p = map(_method, ("log", "log2", "log10", "log1p"))
    sin, cos, tan, sinh, cosh, tanh = map(_method, ("sin", "cos", "tan", "sinh", "cosh", "tanh"))
    arcsin, arccos, arctan = map(_method, ("arcsin", "arccos", "arctan"))
    arcsinh, arccosh, arctanh = map(_method, ("arcsinh", "arccosh", "arctanh"))
    floor, ceil, trunc, deg2rad, rad2deg = map(_method, ("floor", "ceil", "trunc", "deg2rad", "rad2deg"))
    fill, get_scalar_constant_value = map(_method, ("fill", "get_scalar_constant_value"))
    __floor__, __ceil__, __trunc__ = floor, ceil, trunc

    def norm(self, L: Any = None, axis: Any = None, keepdims: bool = False) -> Variable:
        """As in Theano, a numeric `L` gives the norm of the elements as a vector, even over several axes."""
        return lazyt.tensor.linalg.entrywise_norm(self, L, axis, keepdims)

    def compress(self, condition: Any, axis: int | None = None) -> Variable:
        return lazyt.tensor.compress(condition, self, axis)

    def reshape(self, *shape: Any, ndim: int | None = None) -> Variable:
        return lazyt.tensor.reshape(self, shape[0] if len(shape) == 1 else shape, ndim)

    def transpose(self, *axes: Any) -> Variable:
        return lazyt.tensor.transpose(self, None if not axes or axes[0] is None else _spread(axes))

    def dimshuffle(self, *pattern: Any) -> Variable:
        """Reorder axes; "x" inserts an axis of size 1, and axes known to have size 1 may be left out."""
        return lazyt.tensor.dimshuffle(self, _spread(pattern))

    def eval(self, inputs_to_values: Mapping[Variable, Any] | None = None) -> Any:
        """Compute this expression, given a value for each placeholder in it."""
        values = {} if inputs_to_values is None else inputs_to_values
        return lazyt.runtime.function.evaluate(cast("Variable", self), values)

    def __round__(self, digits: int | None = None) -> Variable:
        return self.round() if not digits else (self * 10.0**digits).round() / 10.0**digits

    def __divmod__(self, other: Any) -> tuple[Variable, Variable]:
        return self // other, self % other

    def __iter__(self) -> Iterator[Variable]:
        return iter(lazyt.tensor.shaping.entries(cast("Variable", self)))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """`lazyt.tensor`, so that code written for the Array API builds a graph."""
        return lazyt.tensor.inspection.namespace(api_version)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return lazyt.lazy.dispatch.array_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return lazyt.lazy.dispatch.call_function(function, args, kwargs)

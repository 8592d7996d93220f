"""The lazy array: a mutable handle on an immutable entry of the tape."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import lazyt
from lazyt.core import trees
from lazyt.core.expr import Handle, Variable
from lazyt.host.interchange import to_numpy
from lazyt.lazy import tape
from lazyt.lazy.kinds import FLOAT, INT
from lazyt.lazy.steps import operation_for, step_for
from lazyt.lazy.tape import Entry
from lazyt.lazy.ufuncs import symbolic_form
from lazyt.runtime import devices
from lazyt.tensor import inspection
from lazyt.tensor.convert import is_torch_tensor


def _recorder(ufunc: np.ufunc) -> Callable[..., LazyArray]:
    """Records a ufunc of entries by the shortest way, as this is most of the cost of a small expression."""
    arguments = trees.flatten(((...,) * ufunc.nin, {}), lambda x: x is ..., [])
    operation = operation_for(symbolic_form(ufunc), arguments)

    def recorded(*operands: Entry) -> LazyArray:
        form, kind = step_for(operation, *map(_kind, operands)).results[0]  # type: ignore[index]
        return LazyArray(tape.extend(form, kind, operands))

    return recorded


_kind = operator.attrgetter("kind")


def _unary(ufunc: np.ufunc) -> Callable[..., Any]:
    recorded = _recorder(ufunc)
    return lambda self: recorded(self.entry)


def _binary(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[..., Any]:
    recorded, takes_any_number = _recorder(ufunc), ufunc is not np.power

    def method(self: LazyArray, other: Any) -> Any:
        own = self.entry
        if isinstance(other, LazyArray):
            entry = other.entry
        elif type(other) is float and takes_any_number:
            entry = Entry(FLOAT, np.array(other))
        elif type(other) is int and takes_any_number and other in own.kind.integers:
            entry = Entry(INT, np.array(other, np.int64))
        elif is_data(other) or isinstance(other, Variable | list | tuple | range | complex):
            return lazyt.lazy.dispatch.call_ufunc(ufunc, (other, self) if is_reflected else (self, other))
        else:
            return NotImplemented
        return recorded(entry, own) if is_reflected else recorded(own, entry)

    return method


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    forward = _binary(ufunc)

    def in_place(self: LazyArray, other: Any) -> Any:
        result = forward(self, other)
        # A result with no axes stands for a NumPy scalar, which `+=` rebinds. So does a symbolic one.
        if not isinstance(result, LazyArray) or (not self.ndim and self.base is None):
            return result
        return self.receive(result, ufunc.__name__)

    return forward, _binary(ufunc, is_reflected=True), in_place


def _method(function: Any) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return lazyt.lazy.dispatch.call_function(function, args, kwargs)

    method.__doc__ = f"See `numpy.{function.__name__}`."
    return method


class LazyArray:
    """An array with NumPy's behaviour, whose operations run, fused, when a value is asked for. See `asarray`."""

    __slots__ = ("__weakref__", "entry")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        entry.handle = weakref.ref(self)

    def assign(self, entry: Entry) -> None:
        """Stand for another value of the same shape and dtype."""
        self.entry.handle = None
        self.entry, entry.handle = entry, weakref.ref(self)

    def receive(self, result: LazyArray, operation: str) -> LazyArray:
        """Take the fresh result of an operation in place, by NumPy's rules for `out`."""
        if result.entry.kind is self.entry.kind:
            self.assign(result.entry)
        elif np.can_cast(result.dtype, self.dtype, "same_kind"):
            if result.ndim > self.ndim:
                raise ValueError(f"the result of {operation} has shape {result.shape}, and cannot go in {self.shape}")
            self[...] = result
        else:
            raise TypeError(f"the result of {operation} is {result.dtype}, and cannot go in an array of {self.dtype}")
        return self

    @property
    def base(self) -> LazyArray | None:
        """The array that this is a view of."""
        return None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entry.kind.shape

    @property
    def dtype(self) -> np.dtype:
        return self.entry.kind.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def device(self) -> str:
        return inspection.current_device()

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        """This array, as `device` can only be the one that `lazyt.config.device` selects."""
        inspection.check_device(device)
        if stream is not None:
            raise ValueError("to_device takes no stream: lazyt runs on torch's current one")
        return self

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """`lazyt.tensor`, the Array API namespace."""
        return inspection.namespace(api_version)

    @property
    def T(self) -> LazyArray:
        return self.transpose()

    @property
    def mT(self) -> LazyArray:
        return self.swapaxes(-1, -2)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __lt__, __le__, __gt__, __ge__ = map(_binary, (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = map(_binary, (np.equal, np.not_equal))
    __neg__, __pos__, __abs__, __invert__ = map(_unary, (np.negative, np.positive, np.absolute, np.invert))

    sum, prod, mean, var, std = map(_method, (np.sum, np.prod, np.mean, np.var, np.std))
    max, min, argmax, argmin, any, all = map(_method, (np.max, np.min, np.argmax, np.argmin, np.any, np.all))
    dot, clip, round, take, copy = map(_method, (np.dot, np.clip, np.round, np.take, np.copy))
    ravel, squeeze, swapaxes, diagonal = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.diagonal))
    cumsum, cumprod, argsort, trace = map(_method, (np.cumsum, np.cumprod, np.argsort, np.trace))
    repeat, nonzero, searchsorted = map(_method, (np.repeat, np.nonzero, np.searchsorted))
    __copy__ = copy

    def reshape(self, *shape: Any, **kwargs: Any) -> LazyArray:
        """The same elements in another shape: a view, where NumPy gives one."""
        return _method(np.reshape)(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> LazyArray:
        """A view with the axes permuted; by default reversed."""
        return _method(np.transpose)(self, axes[0] if len(axes) == 1 and not np.isscalar(axes[0]) else axes or None)

    def flatten(self) -> LazyArray:
        """A copy with one axis."""
        return lazyt.lazy.record(lazyt.tensor.flatten, self)

    def astype(self, dtype: Any, *, copy: bool = True) -> LazyArray:
        """A copy as `dtype`; without `copy`, this array if it has that dtype."""
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype and not copy else lazyt.lazy.record(lazyt.tensor.cast, self, dtype.name)

    def sort(self, axis: int = -1, **kwargs: Any) -> None:
        """Sort in place."""
        self[...] = _method(np.sort)(self, operator.index(axis), **kwargs)

    def fill(self, value: Any) -> None:
        """Set every element."""
        self[...] = value

    def __getitem__(self, key: Any) -> Any:
        return lazyt.lazy.views.get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        lazyt.lazy.views.set_item(self, key, value)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[LazyArray]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and len(inputs) == 1 and not kwargs and ufunc in _UNARY_UFUNCS:
            return _UNARY_UFUNCS[ufunc](self.entry)
        return lazyt.lazy.dispatch.array_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return lazyt.lazy.dispatch.call_function(function, args, kwargs)

    def computed(self) -> Any:
        """The value as the device holds it, which must not be changed."""
        entry = self.entry
        if entry.value is None:
            tape.compute([entry])
        return entry.value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Read-only unless it is a copy, since recorded operations may still read this memory."""
        view = to_numpy(self.computed()).view()
        view.setflags(write=False)
        return np.array(view, dtype, copy=copy)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if copy is False:
            raise BufferError("a lazy array is exported as a copy, since recorded operations may still read it")
        return devices.copy_of(self.computed()).__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.computed().__dlpack_device__()

    def item(self, *index: Any) -> Any:
        """Compute the array, and give one element as a Python number."""
        return self.__array__().item(*index)

    def tolist(self) -> Any:
        """Compute the array, and give it as nested lists."""
        return self.__array__().tolist()

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __float__(self) -> float:
        return float(self.__array__())

    def __complex__(self) -> complex:
        return complex(self.__array__())

    def __int__(self) -> int:
        return int(self.__array__())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"only an integer scalar is an index, not {self.dtype} of shape {self.shape}")
        return int(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item()) if digits is None else self.round(digits)

    def __format__(self, spec: str) -> str:
        return format(self.__array__(), spec)

    def __str__(self) -> str:
        return str(self.__array__())

    def __repr__(self) -> str:
        prefix = "LazyArray("
        return f"{prefix}{np.array2string(self.__array__(), separator=', ', prefix=prefix)}, dtype={self.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        return asarray, (self.__array__(),)


_UNARY_UFUNCS = {
    ufunc: _recorder(ufunc)
    for ufunc in vars(np).values()
    if isinstance(ufunc, np.ufunc) and ufunc.nin == 1 and hasattr(lazyt.tensor, ufunc.__name__)
}


def is_array(x: Any) -> bool:
    """Whether `x` is concrete and has a dtype of its own."""
    return isinstance(x, np.ndarray | LazyArray | np.number | np.bool_) or is_torch_tensor(x)


def is_data(x: Any) -> bool:
    return isinstance(x, int | float) or is_array(x)


def entry_of(data: Any) -> Entry:
    """The present value of a lazy array, or a copy of any other data."""
    if isinstance(data, LazyArray):
        return data.entry
    if isinstance(data, Variable):
        return data.array.entry if isinstance(data, Handle) else tape.copied(data.eval())
    if isinstance(data, list | tuple) and any(isinstance(item, LazyArray | Handle) for item in data):
        return lazyt.lazy.record(lazyt.tensor.stack, [asarray(item) for item in data]).entry
    if hasattr(data, "__dlpack__") and not is_array(data):
        import torch

        data = torch.from_dlpack(data)
    return tape.copied(data)


def asarray(data: Any, dtype: Any = None) -> LazyArray:
    """A lazy array with a copy of `data`: an array, a torch tensor, a DLPack object, a number or nested lists.

    A lazy array of the right dtype is returned as it is. A symbolic variable with no placeholders is evaluated.
    """
    if isinstance(data, LazyArray):
        return data if dtype is None else data.astype(dtype, copy=False)
    if dtype is not None and isinstance(data, int | float | range | list | tuple | np.ndarray):
        data = np.asanyarray(data, dtype)
    array = LazyArray(entry_of(data))
    array = array if dtype is None else array.astype(dtype, copy=False)
    return array if array.ndim else array[...]  # a view, which `+=` changes in place as it does NumPy's 0-d array


def eval(*arrays: Any) -> Any:
    """Compute lazy arrays, or containers of them, in one program, and return them. The values stay on the device."""
    leaves: list[Any] = []
    structure = trees.flatten(arrays, lambda x: is_array(x) or isinstance(x, Variable), leaves)
    leaves = [asarray(x) if isinstance(x, Variable) else x for x in leaves]
    tape.compute([x.entry for x in leaves if isinstance(x, LazyArray)])
    results = trees.unflatten(structure, iter(leaves))
    return results[0] if len(results) == 1 else results

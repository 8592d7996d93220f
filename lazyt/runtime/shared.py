"""Shared variables: state that lives in a torch tensor on the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazyt.core.expr import Handle, Op, TensorType, Variable, describe
from lazyt.host.interchange import to_numpy
from lazyt.runtime import devices
from lazyt.runtime.arguments import checked
from lazyt.runtime.turns import Turn
from lazyt.tensor.convert import as_array, is_torch_tensor

_OF_THIS_PROCESS = ("backend", "is_lent", "is_live", "tensor", "turn")


class SharedVariable(Variable):
    """A variable with a value of its own, which functions read at each call and change through `updates`.

    `data` is `tensor` in the form that `backend` takes. The memory `is_lent` if something else may refer to it, and
    `is_live` once it has been handed out as the tensor that follows the value.
    """

    __slots__ = ("allow_downcast", "backend", "data", "is_lent", "is_live", "tensor", "turn")

    def __init__(self, value: Any, kind: TensorType, name: str | None, allow_downcast: bool, borrow: bool) -> None:
        super().__init__(Op.SHARED, (), None, kind, name)
        self.allow_downcast = allow_downcast
        self._start(value, borrow)

    def _start(self, value: Any, borrow: bool) -> None:
        self.backend, self.turn = devices.current_backend(), Turn()
        self.set_value(value, borrow)

    def hold(self, data: Any, backend: devices.Backend, is_lent: bool) -> None:
        self.tensor = devices.as_tensor(data, backend.device)
        self.data = devices.to_backend(self.tensor, backend)
        self.backend, self.is_lent, self.is_live = backend, is_lent, False

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        """A NumPy copy of the value. `borrow` avoids the copy if it can; `return_internal_type` gives a tensor.

        With both, the result is the live tensor, which updates write into for as long as its shape stays the same.
        """
        with self.turn.taken():
            self.is_lent |= borrow
            self.is_live |= borrow and return_internal_type
            needs_no_copy = borrow or (self.tensor.is_cuda and not return_internal_type)
            tensor = self.tensor if needs_no_copy else self.tensor.clone()
            return tensor if return_internal_type else to_numpy(tensor)

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        """Replace the value with one of the same dtype and rank. With `borrow`, use its memory if that is possible."""
        value = checked(new_value, self.type, f"the value of {describe(self)}", self.allow_downcast)
        tensor = devices.as_tensor(value, self.backend.device)
        with self.turn.taken():
            may_overwrite = hasattr(self, "tensor") and (self.is_live or not self.is_lent)
            if may_overwrite and not borrow and self.tensor.shape == tensor.shape:
                self.tensor.copy_(tensor)
            else:
                self.hold(tensor if borrow else tensor.clone(), self.backend, borrow)

    def __repr__(self) -> str:
        tensor, name = getattr(self, "original", self).tensor, "" if self.name is None else f" {self.name!r}"
        return f"<shared{name}: {self.dtype}{list(tensor.shape)} on {tensor.device}>"

    def __getstate__(self) -> dict[str, Any]:
        """With the value as a NumPy array, which loads on any device."""
        state = {name: value for name, value in super().__getstate__().items() if name not in _OF_THIS_PROCESS}
        return state | {"data": self.get_value()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._start(self.data, borrow=False)


class Alias(SharedVariable):
    """Another variable for the value of `original`, which can have a `default_update` of its own."""

    __slots__ = ("original",)

    def __init__(self, original: SharedVariable) -> None:
        Variable.__init__(self, Op.SHARED, (), None, original.type, original.name)
        self.original: SharedVariable = original.original if isinstance(original, Alias) else original

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        return self.original.get_value(borrow, return_internal_type)

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        self.original.set_value(new_value, borrow)

    __getstate__, __setstate__ = Variable.__getstate__, Variable.__setstate__


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Sequence[bool] | None = None,
) -> SharedVariable:
    """A shared variable with the dtype and rank of `value`, which is an array, a torch tensor or a number.

    The value is copied unless `borrow` is set. No axis broadcasts unless `broadcastable` says so.
    `allow_downcast` lets `set_value` lose precision; `strict` is accepted for Theano's sake and has no effect.
    """
    if isinstance(value, Variable) and not isinstance(value, Handle):
        raise TypeError(f"a shared variable needs a value, not the symbolic {value!r}")
    value = value if is_torch_tensor(value) else as_array(value)
    dtype = str(value.dtype).removeprefix("torch.")
    kind = TensorType(dtype, [False] * value.ndim if broadcastable is None else broadcastable)
    return SharedVariable(value, kind, name, bool(allow_downcast), borrow)

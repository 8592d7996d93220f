"""`In` and `Out`: options for single inputs and outputs of `lazyt.function`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lazyt.core.expr import Variable, describe
from lazyt.fusion.backends import Array, Backend
from lazyt.runtime.arguments import Expected, checked
from lazyt.runtime.assemble import check_inputs
from lazyt.runtime.shared import SharedVariable


@dataclass(eq=False)
class In:
    """An input that is called `name`, and is `value` unless a call gives it. `value` may be a shared variable.

    Each call replaces that default by `update`. A `strict` input takes only arrays of exactly its dtype, and
    `allow_downcast` overrides the function's `allow_input_downcast`. Arguments are never written to, so `mutable`,
    `implicit` and `borrow` have no effect.
    """

    variable: Variable
    name: str | None = None
    value: Any = None
    update: Any = None
    mutable: bool | None = None
    strict: bool = False
    allow_downcast: bool | None = None
    autoname: bool = True
    implicit: bool | None = None
    borrow: bool | None = None


def Param(
    variable: Variable,
    default: Any = None,
    name: str | None = None,
    mutable: bool = False,
    strict: bool = False,
    allow_downcast: bool | None = None,
    implicit: bool | None = None,
    borrow: bool | None = None,
) -> In:
    """The older form of `In`."""
    return In(variable, name, default, None, mutable, strict, allow_downcast, True, implicit, borrow)


@dataclass(eq=False)
class Out:
    """An output. Results are always the caller's to keep, so `borrow` has no effect."""

    variable: Any
    borrow: bool = False


class _Exact(Expected):
    def converted(self, value: Any) -> Array:
        given = str(getattr(value, "dtype", f"a Python {type(value).__name__}")).removeprefix("torch.")
        if given != self.kind.dtype:
            raise TypeError(f"{self.what} is strict, so it must be an array of {self.kind.dtype}, not {given}")
        return super().converted(value)


class Signature:
    """A function's inputs with their options. Each default is held in a shared variable, by its input's position."""

    def __init__(self, inputs: Sequence[Variable | In], allow_downcast: bool) -> None:
        if not isinstance(inputs, list | tuple):
            raise TypeError("the inputs of a function go in a list, even if there is one: lazyt.function([x], ...)")
        self._inputs = [x if isinstance(x, In) else In(x) for x in inputs]
        self.variables = [x.variable for x in self._inputs]
        check_inputs(self.variables)
        self.names = [x.name or (x.variable.name if x.autoname else None) for x in self._inputs]
        self._downcasts = [allow_downcast if x.allow_downcast is None else x.allow_downcast for x in self._inputs]
        self._held = {k: self._hold(k, x) for k, x in enumerate(self._inputs) if not (x.value is x.update is None)}
        self.updates = [(held, new) for k, held in self._held.items() if (new := self._inputs[k].update) is not None]

    def _hold(self, position: int, x: In) -> SharedVariable:
        what, downcast = f"the default of {describe(x.variable)}", self._downcasts[position]
        if isinstance(x.value, SharedVariable):
            return x.value
        if x.value is None:
            raise TypeError(f"{describe(x.variable)} has an update, so it needs a value to start from")
        value = checked(x.value, x.variable.type, what, downcast)
        return SharedVariable(value, x.variable.type, self.names[position], downcast, borrow=False)

    def converters(self, backend: Backend) -> list[Callable[[Any], Array]]:
        return [
            (_Exact if x.strict else Expected)(x.variable, k, self._downcasts[k], backend).converted
            for k, x in enumerate(self._inputs)
        ]

    def with_defaults(self, given: dict[int, Any]) -> dict[int, Any]:
        """The values are copies, since the call may update the variables that hold them."""
        return given | {k: held.get_value() for k, held in self._held.items() if k not in given}

    def default(self, key: Variable | str | int) -> SharedVariable:
        """What holds the default of an input, which `key` gives as itself, by name or by position."""
        for k, held in self._held.items():
            if key is self.variables[k] or (not isinstance(key, Variable) and key in (k, self.names[k])):
                return held
        raise KeyError(f"{key!r} is not an input with a default: give it one with In(variable, value=...)")

"""The `updates` that `function` and `scan` take: new values for shared variables."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, describe
from lazyt.core.naming import counted, located, source_of_dtype
from lazyt.tensor.convert import as_tensor_variable

UNPACK = "scan returns a pair, so write `outputs, updates = lazyt.scan(...)` and use the outputs"


class _NotAnArray:
    """Explains itself when it is mistaken for the outputs of `scan`."""

    def __getattr__(self, name: str) -> Any:
        advice = f": {UNPACK}" if hasattr(Variable, name) else ""
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{advice}")

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"expected an array, but got what holds updates: {UNPACK}")

    __array__ = __neg__ = __sub__ = __mul__ = __rmul__ = __truediv__ = __pow__ = _refuse


class ScanResult(_NotAnArray, tuple[Any, "Updates"]):  # type: ignore[misc]
    """The pair (outputs, updates)."""


class Updates(_NotAnArray, dict[Variable, Variable]):
    """What `scan` returns: a dict that, like a list of pairs, can be joined to more updates with `+`."""

    def __missing__(self, key: Any) -> Variable:
        raise KeyError(f"{key} is not among the updates: {UNPACK}" if isinstance(key, int | slice) else key)

    def __add__(self, other: Any) -> "Updates":
        return checked_updates([*self.items(), *pairs(other, "updates")])

    def __radd__(self, other: Any) -> "Updates":
        return checked_updates([*pairs(other, "updates"), *self.items()])


def pairs(given: Any, what: str) -> list[tuple[Variable, Any]]:
    """A dict, a list of pairs or None, as a list of pairs."""
    listed = [] if given is None else list(given.items() if isinstance(given, Mapping) else given)
    for pair in listed:
        if not (isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], Variable)):
            raise TypeError(
                f"{what} must be a dict or a list of (variable, expression) pairs, but it holds {pair!r:.80}"
            )
    return [(target, value) for target, value in listed]


def conformed(value: Any, target: Variable, role: str) -> Variable:
    """`value` with the type of `target`, which it is to stand for."""
    given, value = value, as_tensor_variable(value)
    if value.ndim != target.ndim:
        advice = ": it is a list, which counts as one more" if isinstance(given, list) and value.operands else ""
        raise TypeError(
            f"the {role} for {describe(target)} has {counted(value.ndim, 'dimension')}, not {target.ndim}{advice}. "
            f"It is {located(value)}"
        )
    if value.dtype != target.dtype and not dtypes.yields_to(value.type.element, target.dtype):
        raise TypeError(
            f"the {role} for {describe(target)} is {value.dtype}, not {target.dtype}: "
            f"wrap {located(value)} in T.cast(..., {target.dtype!r}){source_of_dtype(value)}"
        )
    return prim.with_pattern(prim.cast(value, target.dtype), target.broadcastable)


def checked_updates(given: Any) -> Updates:
    updates = Updates()
    for target, value in pairs(given, "updates"):
        if target.op is not Op.SHARED:
            raise TypeError(
                f"only shared variables can be updated, and {located(target)} is not one: "
                "make it with lazyt.shared(value)"
            )
        if target in updates:
            raise ValueError(f"{located(target)} is updated twice: combine the two into one expression")
        updates[target] = conformed(value, target, "update")
    return updates


def default_update(x: Variable) -> Any:
    return x.__dict__.get("default_update") if x.op is Op.SHARED else None


def default_updates(nodes: Iterable[Variable], settled: Collection[Variable]) -> dict[Variable, Any]:
    """The `default_update` of each of `nodes` that has one and is not in the set or dict `settled`."""
    return {x: value for x in nodes if (value := default_update(x)) is not None and x not in settled}

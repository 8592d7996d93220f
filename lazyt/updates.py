"""The `updates` that `function` and `scan` take: new values for shared variables."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from lazyt import dtypes
from lazyt import primitives as prim
from lazyt.expr import Op, Variable, describe
from lazyt.tensor.convert import as_tensor_variable


class Updates(dict[Variable, Variable]):
    """What `scan` returns: a dict that, like a list of pairs, can be joined to more updates with `+`."""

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
    value = as_tensor_variable(value)
    if value.ndim != target.ndim:
        raise TypeError(f"the {role} for {describe(target)} has {value.ndim} dimensions, not {target.ndim}")
    if value.dtype != target.dtype and not dtypes.yields_to(value.type.element, target.dtype):
        raise TypeError(
            f"the {role} for {describe(target)} is {value.dtype}, not {target.dtype}: "
            f"wrap it in T.cast(..., {target.dtype!r})"
        )
    return prim.with_pattern(prim.cast(value, target.dtype), target.broadcastable)


def checked_updates(given: Any) -> Updates:
    updates = Updates()
    for target, value in pairs(given, "updates"):
        if target.op is not Op.SHARED:
            raise TypeError(f"only shared variables can be updated, and {describe(target)} is not one")
        if target in updates:
            raise ValueError(f"{describe(target)} is updated twice")
        updates[target] = conformed(value, target, "update")
    return updates


def default_update(x: Variable) -> Any:
    return x.__dict__.get("default_update") if x.op is Op.SHARED else None


def default_updates(nodes: Iterable[Variable], settled: Collection[Variable]) -> dict[Variable, Any]:
    """The `default_update` of each of `nodes` that has one and is not in the set or dict `settled`."""
    return {x: value for x in nodes if (value := default_update(x)) is not None and x not in settled}

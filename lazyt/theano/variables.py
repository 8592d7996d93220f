"""Where Theano's variables behave differently from lazyt's."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyt.core.expr import Variable
from lazyt.theano.missing import explanation


def adapt() -> None:
    for name, if_same in (("__eq__", True), ("__ne__", False)):
        setattr(Variable, name, _by_identity(getattr(Variable, name), if_same))
    Variable.__array__ = _as_object(Variable.__array__)  # type: ignore[assignment,method-assign]
    Variable.owner = property(_owner)  # type: ignore[attr-defined]


def _is_called_by_lazyt() -> bool:
    """lazyt's own code keeps the behaviour that it was written for."""
    return sys._getframe(2).f_globals.get("__name__", "").startswith("lazyt.")


def _by_identity(elementwise: Callable[[Variable, object], Any], if_same: bool) -> Callable[[Variable, object], Any]:
    def compare(self: Variable, other: object) -> Any:
        if _is_called_by_lazyt():
            return elementwise(self, other)
        if isinstance(other, Variable | np.ndarray | np.generic):
            return (self is other) == if_same
        return NotImplemented

    return compare


def _as_object(refuse: Callable[[Variable], Any]) -> Callable[..., np.ndarray]:
    """To NumPy, Theano's variables are plain objects, so `np.prod([rows, columns])` multiplies them."""

    def convert(self: Variable, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if _is_called_by_lazyt() or not (dtype is None or np.dtype(dtype).hasobject):
            return refuse(self)
        holder = np.empty((), object)
        holder[()] = self
        return holder

    return convert


def _owner(variable: Variable) -> None:
    """None for a placeholder, a shared variable or a constant, which is how programs tell them from expressions."""
    if variable.operands:
        raise AttributeError(explanation("theano.Variable.owner"))

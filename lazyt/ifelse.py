"""`ifelse`, a choice that computes only the side it takes."""

import sys
from types import ModuleType
from typing import Any

from lazyt.core import primitives as prim
from lazyt.core.expr import TensorType, Variable, describe
from lazyt.core.naming import counted
from lazyt.core.scalar_ops import convert, promoted
from lazyt.tensor.convert import as_tensor_variable


def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """`then_branch` if the scalar `condition` holds, and otherwise `else_branch`. Each is a variable or a list of them.

    The two need the same rank but not the same shape. What only the other side needs is not computed, in the
    gradient either, and so cannot fail.
    """
    condition = as_tensor_variable(condition)
    if condition.ndim:
        raise TypeError(
            f"ifelse needs a scalar condition, but {describe(condition)} has {counted(condition.ndim, 'dimension')}: "
            "use T.switch to choose element by element"
        )
    is_listed = isinstance(then_branch, list | tuple)
    if is_listed != isinstance(else_branch, list | tuple) or (is_listed and len(then_branch) != len(else_branch)):
        raise ValueError("the two sides of ifelse must have equally many values")
    holds = prim.cast(condition, "bool")
    chosen = [
        _choice(holds, *pair, name)
        for pair in (zip(then_branch, else_branch) if is_listed else [(then_branch, else_branch)])
    ]
    return tuple(chosen) if isinstance(then_branch, tuple) else chosen if is_listed else chosen[0]


def _choice(condition: Variable, first: Any, second: Any, name: str | None) -> Variable:
    x, y = sides = [as_tensor_variable(side) for side in (first, second)]
    if x.ndim != y.ndim:
        raise TypeError(
            f"the sides of ifelse need one rank, but {describe(x)} has {counted(x.ndim, 'dimension')} "
            f"and {describe(y)} has {y.ndim}"
        )
    element, pattern = promoted(sides), prim.joint_pattern(sides)
    choice = prim.ifelse(condition, *(prim.with_pattern(convert(side, element), pattern) for side in sides))
    return Variable(choice.op, choice.operands, None, TensorType(element[0], pattern, element[1]), name)


class _Callable(ModuleType):
    """`lazyt.ifelse(...)` works, and so does Theano's `from lazyt.ifelse import ifelse`."""

    __call__ = staticmethod(ifelse)


sys.modules[__name__].__class__ = _Callable

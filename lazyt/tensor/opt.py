"""Assertions inside graphs, under Theano's import path."""

from typing import Any

from lazyt.core import primitives as prim
from lazyt.core.expr import Variable
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tensor.elementwise import logical_not


class Assert:
    """`Assert(msg)(value, *conditions)` is `value`, in a call that raises AssertionError unless all of them hold."""

    def __init__(self, msg: str = "an assertion in the graph failed") -> None:
        self.msg = msg

    def __call__(self, value: Any, *conditions: Any) -> Variable:
        value = as_tensor_variable(value)
        for condition in conditions:
            value = prim.checked(value, logical_not(condition), AssertionError, self.msg)
        return value


assert_op = assert_ = Assert()

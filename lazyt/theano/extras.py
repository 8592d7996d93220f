"""The few classes and functions that only Theano's programs need."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from lazyt.core import expr
from lazyt.core.expr import Op, Variable
from lazyt.tensor import nnet


class Mode:
    """Theano's choice of optimiser and linker. lazyt compiles in one way, so all modes are alike."""

    def __init__(self, linker: Any = None, optimizer: Any = "default") -> None:
        self.linker, self.optimizer = linker, optimizer

    def including(self, *tags: str) -> Self:
        return self

    excluding = requiring = including


def get_mode(orig_string: Any = None) -> Mode:
    return orig_string if isinstance(orig_string, Mode) else Mode()


class _OfConstants(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Variable) and instance.op is Op.CONSTANT


class Constant(metaclass=_OfConstants):
    """For `isinstance`. `T.constant` makes one."""


class _OfTensorTypes(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, expr.TensorType)

    def __call__(cls, dtype: Any, broadcastable: Iterable[bool], name: Any = None, sparse_grad: bool = False) -> Any:
        return expr.TensorType(dtype, broadcastable)


class TensorType(metaclass=_OfTensorTypes):
    """lazyt's `TensorType`, made from Theano's arguments. `name` and `sparse_grad` have no effect."""


def relu(x: Any, alpha: Any = 0) -> Any:
    """Theano's is plain arithmetic, so it gives an array for an array."""
    result = nnet.relu(x, alpha)
    return result.eval() if isinstance(x, np.ndarray) and not isinstance(alpha, Variable) else result


def upcast(dtype: Any, *dtypes: Any) -> str:
    """The name of the dtype that holds values of all of these."""
    return np.result_type(dtype, *dtypes).name

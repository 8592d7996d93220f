"""`Print`, which shows a value as a call computes it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lazyt.core import primitives as prim
from lazyt.core.expr import TensorType, Variable
from lazyt.tensor.convert import as_array, as_tensor_variable


def _print_attributes(op: "Print", value: np.ndarray) -> None:
    for name in op.attrs:
        attribute = getattr(value, name)
        print(op.message, name, "=", attribute() if callable(attribute) else attribute)


class Print(prim.PythonRoutine):
    """`Print(message)(x)` is `x`, and prints the `attrs` of its value whenever a call computes it.

    `global_fn(op, value)` replaces the printing.
    """

    def __init__(
        self,
        message: str = "",
        attrs: Iterable[str] = ("__str__",),
        global_fn: Callable[["Print", np.ndarray], object] = _print_attributes,
    ) -> None:
        self.message, self.attrs, self.global_fn = message, tuple(attrs), global_fn

    def __call__(self, x: Any) -> Variable:
        x = as_tensor_variable(x)
        # As a check that always passes, it stays with `x` through rewrites and derivatives and changes neither.
        has_failed = prim.python_call("Print", self, [x], [], TensorType("bool", ()))
        return prim.checked(x, has_failed, RuntimeError, "Print failed")

    def run(self, shape: tuple[int, ...], tensors: Sequence[Any]) -> np.ndarray:
        self.global_fn(self, as_array(tensors[0]).copy())
        return np.array(False)

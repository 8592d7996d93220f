"""A traced graph, with its compiled code and its backward passes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lazyt.autodiff.products import Lop
from lazyt.core.expr import Op, Variable, replace, walk
from lazyt.runtime.function import Function, function
from lazyt.runtime.shared import SharedVariable

MOST_BACKWARD_PASSES = 32


class Program:
    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], name: str) -> None:
        self.inputs, self.outputs, self.name = list(inputs), list(outputs), name
        self.shared: list[SharedVariable] = [x for x in walk(outputs) if x.op is Op.SHARED]  # type: ignore[misc]
        self.run: Function = function(self.inputs, self.outputs, name=name, on_unused_input="ignore")
        self.backward = functools.lru_cache(MOST_BACKWARD_PASSES)(self._backward)

    def _backward(self, wanted: tuple[int, ...], seeded: tuple[int, ...]) -> Program:
        """The gradients of the inputs `wanted`, given those of the outputs `seeded`.

        It takes the inputs, then the values that the shared variables had, then those gradients.
        """
        state = [x.type(x.name) for x in self.shared]
        outputs = replace([self.outputs[k] for k in seeded], dict(zip(self.shared, state)))
        cotangents = [output.type.strong()() for output in outputs]
        gradients = Lop(outputs, [self.inputs[k] for k in wanted], cotangents, disconnected_inputs="ignore")
        return Program([*self.inputs, *state, *cotangents], gradients, f"{self.name}_backward")

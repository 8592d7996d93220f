"""`OpFromGraph`: a graph that is used like a function, optionally with another gradient."""

import functools
from collections.abc import Sequence
from typing import Any

from lazyt.autodiff.custom import custom_gradient
from lazyt.autodiff.products import DisconnectedType, Lop, as_variables, derivative_dtype
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.errors import MissingInputError
from lazyt.core.expr import Op, Variable, describe
from lazyt.graph_tools import ancestors, clone


class OpFromGraph:
    """Called on variables, gives `outputs` with those in place of `inputs`. The copy fuses with what surrounds it.

    `grad_overrides(inputs, output_gradients)` or `lop_overrides(inputs, outputs, output_gradients)` gives the
    gradients of the inputs. Either may also be an OpFromGraph of those variables, or a list with a function, None
    or "default" for each input. A `grad` method or attribute counts as `grad_overrides`. With several outputs the
    override is applied to each in turn, and the results are added. `inline` and `on_unused_input` have no effect.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        inline: bool = False,
        lop_overrides: Any = "default",
        grad_overrides: Any = "default",
        *,
        name: str | None = None,
        on_unused_input: str | None = None,
    ) -> None:
        self.inputs, self.outputs = as_variables(inputs, "inputs"), as_variables(outputs, "outputs")
        if lop_overrides != "default" and grad_overrides != "default":
            raise ValueError("give OpFromGraph either lop_overrides or grad_overrides, not both")
        self.lop_overrides, self.grad_overrides, self.name = lop_overrides, grad_overrides, name
        declared = set(self.inputs)
        for node in ancestors(self.outputs, declared):
            if node.op is Op.INPUT and node not in declared:
                raise MissingInputError(f"the outputs of OpFromGraph need {describe(node)}, which is not an input")

    def __call__(self, *arguments: Any, return_list: bool = False) -> Any:
        if len(arguments) != len(self.inputs):
            raise TypeError(f"{self.name or 'OpFromGraph'} takes {len(self.inputs)} inputs, but got {len(arguments)}")
        given = clone(self.inputs, list(zip(self.inputs, arguments)))
        results = self._applied(given)
        if self._override() != "default":
            results = [
                custom_gradient(x, given, functools.partial(self._gradients, k)) if x.dtype in FLOATS else x
                for k, x in enumerate(results)
            ]
        return results if return_list or len(results) != 1 else results[0]

    def _applied(self, given: Sequence[Variable]) -> list[Variable]:
        return clone(self.outputs, list(zip(self.inputs, given)))

    def _override(self) -> Any:
        return self.lop_overrides if self.lop_overrides != "default" else getattr(self, "grad", self.grad_overrides)

    def _gradients(self, number: int, g: Variable, value: Variable, *given: Variable) -> list[Variable | None]:
        """For each input, given the gradient `g` of the output with this number."""
        inputs, outputs, override = list(given), self._applied(given), self._override()
        seeds = [g if k == number else prim.filled_like(x, 0, derivative_dtype(x)) for k, x in enumerate(outputs)]
        known = [value if k == number else x for k, x in enumerate(outputs)]
        groups = [inputs, seeds] if self.lop_overrides == "default" else [inputs, known, seeds]

        def one(rule: Any, x: Variable) -> Any:
            if isinstance(rule, str):
                return Lop(outputs[number], x, g, disconnected_inputs="ignore")
            return rule(*groups) if callable(rule) else None

        if isinstance(override, OpFromGraph):
            gradients = override(*(x for group in groups for x in group), return_list=True)
        elif callable(override):
            gradients = override(*groups)
        elif len(override) == len(inputs):
            gradients = list(map(one, override, inputs))
        else:
            raise ValueError(f"OpFromGraph has {len(inputs)} inputs, but {len(override)} gradient overrides")
        return [None if isinstance(x, DisconnectedType) else x for x in gradients]

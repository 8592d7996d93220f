"""The NaN check: the device tests what a call gives and stores, and a second run finds the cause of a failure."""

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyt.core import primitives as prim
from lazyt.core.collectives import communicates
from lazyt.core.dtypes import FLOATS, computed_in
from lazyt.core.expr import Op, Variable, operation, walk
from lazyt.core.origins import is_of_gradient
from lazyt.fusion.backends import Backend, Call, Runner
from lazyt.fusion.planner import Graph
from lazyt.inspection import wording
from lazyt.inspection.blame import Blame, Culprit
from lazyt.inspection.profile import Profile
from lazyt.runtime.plans import Plan, Plans

BIG = 1e10


class NanGuardError(FloatingPointError, AssertionError):
    """A call would have given or stored a NaN. It is an AssertionError too, as that is what Theano raises."""


@dataclass(frozen=True)
class NanGuardMode:
    """As the `mode` of a function, it makes a call raise if an output or update has a NaN, an inf or a big number.

    A number is big beyond 1e10. The error names the operation, the line and the loop step that made it.
    """

    nan_is_error: bool = True
    inf_is_error: bool = True
    big_is_error: bool = True

    def is_bad(self, x: Variable) -> Variable:
        """For each element."""
        x = prim.cast(x, computed_in(x.dtype))
        tests = [x != x] * self.nan_is_error + [abs(x) == math.inf] * self.inf_is_error
        return functools.reduce(operator.or_, tests + [abs(x) > BIG] * self.big_is_error, prim.constant(False, "bool"))

    @property
    def sought(self) -> str:
        kinds = {"a NaN": self.nan_is_error, "an inf": self.inf_is_error, "a big number": self.big_is_error}
        return " or ".join(kind for kind, is_error in kinds.items() if is_error)


class GuardedPlans(Plans):
    """Its checks fail as index checks do, which is before any shared variable changes."""

    def __init__(self, graph: Graph, backend: Backend, profile: Profile | None, mode: NanGuardMode) -> None:
        self._unguarded, self._mode = graph, mode
        names = [f"output {k}" for k in range(len(graph.outputs) - len(graph.updated))]
        names += ["an update" if x.name is None else f"the update of {x.name!r}" for x in graph.updated]
        checked = [
            prim.checked(x, mode.is_bad(x), NanGuardError, f"{name} has {mode.sought}") if x.dtype in FLOATS else x
            for name, x in zip(names, graph.outputs)
        ]
        super().__init__(Graph(graph.leaves, graph.updated, checked), backend, profile)

    def _runner(self, found: Plan, call: Call) -> Runner:
        run = super()._runner(found, call)

        def guarded(*arrays: Any) -> Any:
            try:
                return run(*arrays)
            except NanGuardError as error:
                raise NanGuardError(f"{error}. {self._cause(list(arrays))}") from None

        return guarded

    @functools.cached_property
    def _search(self) -> tuple[Blame, Plans]:
        # In the optimised graph, since its stable forms make fewer NaNs than the graph as written would.
        blame = Blame(self._unguarded.optimised, self._mode.is_bad)
        return blame, Plans(Graph(self.graph.leaves, [], blame.codes), self.backend)

    def _cause(self, arrays: list[Any]) -> str:
        if communicates(walk(self._unguarded.optimised)):
            return "Finding its cause takes a second run, which the other ranks would not join."
        blame, plans = self._search
        if self.backend.uses_numpy:  # whose runners take Python numbers too
            arrays = [np.asarray(array, x.dtype) for array, x in zip(arrays, self.graph.leaves)]
        if code := max(int(found.item()) for found in plans.for_call(arrays).run(*arrays)):
            return _told(blame.culprit(code))
        return "A second run, to find its cause, did not make it again."


def _told(culprit: Culprit) -> str:
    node = culprit.node
    name = "" if node.name is None else f" {node.name!r}"
    if not node.operands:
        kind = {Op.INPUT: "argument", Op.SHARED: "shared variable", Op.CONSTANT: "constant"}[node.op]
        return f"It was already in the {kind}{name}" + ("" if name else f" from {_place(node)}")
    within = "in the gradient of" if is_of_gradient(node.origin) else "at"
    told = [f"The first was made by {wording.routine_name(operation(node))}{name} {within} {_place(node)}"]
    for loop, step in reversed(culprit.steps):
        which = "the loop" if loop.name is None else f"the loop {loop.name!r}"
        when = f"step {step}, counted from the last, of the gradient" if is_of_gradient(loop.origin) else f"step {step}"
        told.append(f"in {when} of {which} at {_place(loop)}")
    return "\n".join(told)


def _place(node: Variable) -> str:
    line = wording.Line.of(node)
    return f"{wording.printable(line.file)}:{line.number}" + (line.code and f"\n    {line.code}")

"""The NaN check: the device tests what a call gives and stores, and a second run finds the cause of a failure."""

import functools
from typing import Any

import numpy as np

from lazyt.core import primitives as prim
from lazyt.core.collectives import communicates
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import walk
from lazyt.fusion.backends import Backend, Call, Runner
from lazyt.fusion.planner import Graph
from lazyt.inspection.blame import Blame
from lazyt.inspection.nans import NanGuardError, NanGuardMode, told
from lazyt.inspection.profile import Profile
from lazyt.runtime.plans import Plan, Plans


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
            return told(blame.culprit(code))
        return "A second run, to find its cause, did not make it again."

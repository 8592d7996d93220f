"""A function's plans: one for each class of sizes that it has been called with."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from lazyt.expr import Variable
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ONE, Index, Symbol
from lazyt.fusion.planner import Graph, plan
from lazyt.fusion.schedule import Program, Target
from lazyt.runtime.devices import Backend, Executable, Runner

MOST_REMEMBERED_CALLS = 4096


class Bound(NamedTuple):
    """A plan at one call's sizes. Its last results are the new values of the `resized` shared variables."""

    run: Runner
    resized: list[Any]


class Plan(NamedTuple):
    target: Target
    program: Program
    executable: Executable
    resized: list[Variable]


class Plans:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self.graph, self.backend = graph, backend
        self.shapes = {x: tuple(ONE if unit else Symbol("n").index for unit in x.broadcastable) for x in graph.leaves}
        self.scalars: dict[int, Symbol] = {}  # the arguments whose values some size depends on
        self.plans: list[Plan] = []
        self.bound: dict[Hashable, Bound] = {}

    def for_call(self, arrays: Sequence[Any]) -> Bound:
        target = self.backend.target()
        key = (id(target), *[array.shape for array in arrays], *[int(arrays[k].item()) for k in self.scalars])
        if (bound := self.bound.get(key)) is None:
            values = self._values(arrays)
            found = next((p for p in self.plans if p.target is target and p.program.hints.guards.hold(values)), None)
            if found is None:
                program, resized = self.plan(arrays, target)
                self.plans.append(found := Plan(target, program, self.backend.compile(program), resized))
            if len(self.bound) >= MOST_REMEMBERED_CALLS:
                self.bound.clear()
            # If planning found another scalar to depend on, later keys are longer and never match this one.
            bound = self.bound[key] = Bound(found.executable.bind(self._values(arrays)), found.resized)
        return bound

    def _values(self, arrays: Sequence[Any]) -> dict[Symbol, int]:
        values = {symbol: int(arrays[k].item()) for k, symbol in self.scalars.items()}
        for shape, array in zip(self.shapes.values(), arrays):
            values.update((symbol, size) for index, size in zip(shape, array.shape) for symbol in index.symbols)
        return values

    def plan(self, arrays: Sequence[Any], target: Target) -> tuple[Program, list[Variable]]:
        hints, positions = Hints(self._values(arrays)), {x: k for k, x in enumerate(self.graph.leaves)}

        def value_of(leaf: Variable) -> Index:
            symbol = self.scalars.setdefault(positions[leaf], Symbol("k"))
            hints.values[symbol] = int(arrays[positions[leaf]].item())
            return symbol.index

        return plan(self.graph, self.shapes, hints, value_of, target)

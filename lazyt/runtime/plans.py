"""A function's plans: a few for each class of sizes that it has been called with, kept in memory and on disk."""

import functools
import io
import itertools
import pickle
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from lazyt.core.expr import Op, Variable
from lazyt.fusion.backends import Backend, Call, Executable, Runner
from lazyt.fusion.hints import Guards, Hints
from lazyt.fusion.index import ONE, Index, Symbol
from lazyt.fusion.planner import Graph, plan
from lazyt.fusion.schedule import Program, Target
from lazyt.host import cache
from lazyt.host.interchange import permuted, strides_of
from lazyt.inspection.profile import Profile
from lazyt.runtime.fingerprint import Fingerprint

MOST_REMEMBERED_CALLS = 4096


class Sketch(NamedTuple):
    """As much of an argument as planning reads."""

    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    number: int

    def item(self) -> int:
        return self.number


def _strides_of(array: Any) -> tuple[int, ...] | None:
    return array.strides if type(array) is Sketch else strides_of(array)


def _transposing(run: Runner, orders: Sequence[tuple[int, ...] | None]) -> Runner:
    undoing = [[order.index(axis) for axis in range(len(order))] if order else None for order in orders]

    def transposed(*arrays: Any) -> Any:
        if (results := run(*arrays)) is None:
            return None
        return [permuted(result, axes) if axes else result for result, axes in zip(results, undoing)]

    return transposed


class Bound(NamedTuple):
    """A plan at one call's sizes. Its last results are the new values of the `resized` shared variables."""

    run: Runner
    resized: list[Any]


class Plan(NamedTuple):
    """It depends on the values of the arguments in `scalars`."""

    guards: Guards
    scalars: list[int]
    executable: Executable
    resized: list[Variable]
    orders: list[tuple[int, ...] | None]
    profiled: Program | None = None


class Plans:
    def __init__(self, graph: Graph, backend: Backend, profile: Profile | None = None) -> None:
        self.graph, self.backend, self.profile = graph, backend, profile
        self._latest_key: tuple[Any, ...] | None = None
        self.shapes = {x: tuple(ONE if unit else Symbol("n").index for unit in x.broadcastable) for x in graph.leaves}
        self.scalars: dict[int, Symbol] = {}  # the arguments whose values some size depends on
        self.plans: dict[Hashable, list[Plan]] = {}
        self.bound: dict[Hashable, Bound] = {}
        self._strides = {x: tuple(Symbol("s").index for _ in range(x.ndim)) for x in graph.leaves if x.op is Op.INPUT}
        self._positions = {x: k for k, x in enumerate(graph.leaves)}
        self._scalar_symbols = {k: Symbol("k") for x, k in self._positions.items() if not x.ndim}

    def for_call(self, arrays: Sequence[Any]) -> Bound:
        target = self.backend.target()
        key = self._key(arrays, target)
        if (bound := self.bound.get(key)) is None:
            found = self._plan_for(arrays, target)
            if len(self.bound) >= MOST_REMEMBERED_CALLS:
                self.bound.clear()
            call = Call(
                self._values(arrays), arrays, list(self.scalars), [self._positions[x] for x in self.graph.updated]
            )
            key = self._key(arrays, target)  # planning may have found another scalar to depend on
            bound = self.bound[key] = Bound(self._runner(found, call), found.resized)
        self._latest_key = key
        return bound

    def _key(self, arrays: Sequence[Any], target: Target) -> tuple[Any, ...]:
        shapes, numbers = tuple([array.shape for array in arrays]), tuple([int(arrays[k].item()) for k in self.scalars])
        return id(target), shapes, tuple(map(_strides_of, arrays[: len(self._strides)])), numbers

    def _runner(self, found: Plan, call: Call) -> Runner:
        run = found.executable.bind(call)
        if any(found.orders):
            run = _transposing(run, found.orders)
        if self.profile and found.profiled:
            return self.profile.watching(run, found.profiled, call.values, self.backend.target(), self.graph)
        return run

    @property
    def latest(self) -> Sequence[Any] | None:
        """Stand-ins for the arrays of the latest call, which are not kept alive."""
        if self._latest_key is None:
            return None
        _, shapes, strides, numbers = self._latest_key
        scalars = dict(zip(self.scalars, numbers))
        return [Sketch(*pair, scalars.get(k, 0)) for k, pair in enumerate(itertools.zip_longest(shapes, strides))]

    def _values(self, arrays: Sequence[Any]) -> dict[Symbol, int]:
        values = {symbol: int(arrays[k].item()) for k, symbol in self.scalars.items()}
        for shape, array in zip(self.shapes.values(), arrays):
            values.update((symbol, size) for index, size in zip(shape, array.shape) for symbol in index.symbols)
        for symbols, array in zip(self._strides.values(), arrays):
            values.update((index.symbols[0], stride) for index, stride in zip(symbols, _strides_of(array) or ()))
        return values

    def _plan_for(self, arrays: Sequence[Any], target: Target) -> Plan:
        _, shapes, strides, _ = self._key(arrays, target)
        plans, values = self.plans.setdefault((target, *map(bool, strides)), []), self._values(arrays)
        earlier = [known for known in plans if known.guards.hold(values)]
        if found := next((known for known in earlier if known.executable.serves(values)), None):
            return found
        key = self._fingerprint.digest, self.backend.version(), target, shapes, strides, len(plans)
        # A profile needs the kernels' bodies, which a stored plan lacks, and its timers must not reach other functions.
        if self.profile or (found := self._stored(key, arrays)) is None:
            found = self._compiled(arrays, target, earlier)
            if not self.profile:
                self._store(key, found)
        plans.append(found)
        return found

    def _compiled(self, arrays: Sequence[Any], target: Target, earlier: Sequence[Plan]) -> Plan:
        program, resized = self.plan(arrays, target)
        if self.profile:
            self.profile.instrument(program)
        executable = self.backend.compile(program, [known.executable for known in earlier])
        orders, profiled = [result.order for result in program.results], program if self.profile else None
        return Plan(program.hints.guards, list(self.scalars), executable, resized, orders, profiled)

    def plan(self, arrays: Sequence[Any], target: Target) -> tuple[Program, list[Variable]]:
        hints = Hints(self._values(arrays))

        def value_of(leaf: Variable) -> Index:
            k = self._positions[leaf]
            symbol = self.scalars[k] = self._scalar_symbols[k]
            hints.values[symbol] = int(arrays[k].item())
            return symbol.index

        strided = {x: symbols for (x, symbols), array in zip(self._strides.items(), arrays) if _strides_of(array)}
        return plan(self.graph, self.shapes, strided, hints, value_of, target)

    @functools.cached_property
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint([self.graph.leaves, self.graph.updated, self.graph.outputs])

    def _own_parts(self) -> list[Any]:
        """What a stored plan refers to by number, since each process has its own."""
        sizes = [size.atom for shape in [*self.shapes.values(), *self._strides.values()] for size in shape if size.atom]
        return [self.backend, *self.graph.leaves, *self._fingerprint.arrays, *sizes, *self._scalar_symbols.values()]

    def _store(self, key: object, new: Plan) -> None:
        if self._fingerprint.digest:
            numbers = {id(part): k for k, part in enumerate(self._own_parts())}

            class Pickler(pickle.Pickler):
                def persistent_id(self, part: Any) -> int | None:
                    return numbers.get(id(part))

            Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(new)
            cache.write(key, file.getvalue())

    def _stored(self, key: object, arrays: Sequence[Any]) -> Plan | None:
        if not self._fingerprint.digest or (data := cache.read(key)) is None:
            return None
        parts = self._own_parts()

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return parts[number]

        found: Plan = Unpickler(io.BytesIO(data)).load()
        self.scalars |= {k: self._scalar_symbols[k] for k in found.scalars}
        values = self._values(arrays)
        return found if found.guards.hold(values) and found.executable.serves(values) else None

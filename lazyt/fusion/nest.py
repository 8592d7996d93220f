"""Orders a kernel into loops: each value as far out as its axes allow, and independent reductions in one pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from lazyt.core.graph import toposort
from lazyt.fusion.index import Axis
from lazyt.fusion.kernel import Kernel, Store, Value


@dataclass(eq=False)
class Pass:
    """One loop over `axis`. After `body`, each of `reductions` takes in its operand.

    `kept` values are wanted again by a later pass over the same axis, which lists them as `recalled`.
    """

    axis: Axis
    reductions: list[Value] = field(default_factory=list)
    body: list[Statement] = field(default_factory=list)
    kept: list[Value] = field(default_factory=list)
    recalled: list[Value] = field(default_factory=list)

    @property
    def passes(self) -> list[Pass]:
        return [statement for statement in self.body if isinstance(statement, Pass)]

    @property
    def running(self) -> list[Value]:
        return [statement for statement in self.body if isinstance(statement, Value) and statement.op == "running"]


Statement = Value | Store | Pass
Pending = tuple[Store, tuple[Axis, ...]]  # a store, and the loops still to be opened for it
MayKeep = Callable[[Axis, Value], bool]


def within(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Pass):
            yield from within(statement.body)


def nest(kernel: Kernel, may_keep: MayKeep) -> list[Statement]:
    """The grid's axes become the outermost passes, one inside the other."""
    stores = [(store, kernel.grid + store.axes) for store in kernel.stores]
    return _Nester(kernel.grid, may_keep).level([], stores, frozenset(), set())[0]


@dataclass
class _Nester:
    grid: tuple[Axis, ...]
    may_keep: MayKeep

    def level(
        self, values: Sequence[Value], stores: Sequence[Pending], bound: frozenset[Axis], known: set[Value]
    ) -> tuple[list[Statement], list[Value]]:
        """The statements inside the loops `bound`, and all the values that they use."""
        roots = [*values, *(value for store, _ in stores for value in store.inputs)]
        used = toposort(roots, lambda value: () if value in known else value.inputs)
        wave: dict[Value, int] = defaultdict(int)  # how many passes must come before a value can
        plain: dict[int, list[Value]] = defaultdict(list)
        passes: dict[int, dict[Axis, tuple[Pass, list[Pending]]]] = defaultdict(dict)

        def pass_at(number: int, axis: Axis) -> tuple[Pass, list[Pending]]:
            return passes[number].setdefault(axis, (Pass(axis), []))

        for value in (value for value in used if value not in known):
            wave[value] = max((wave[x] for x in value.inputs), default=0)
            if value.axes <= bound and value.op == "reduce":
                wave[value] += 1
                pass_at(wave[value], value.attr[1])[0].reductions.append(value)
            elif value.axes <= bound:
                plain[wave[value]].append(value)
        last = max(wave.values(), default=0) + 1
        for store, loops in stores:
            if loops:
                number = last if loops[0] in self.grid else max(wave[x] for x in store.inputs) + 1
                pass_at(number, loops[0])[1].append((store, loops[1:]))

        known, statements, deeper = set(known), list[Statement](), list[Value]()
        earlier: dict[Axis, dict[Value, Pass]] = defaultdict(dict)
        for number in range(last + 1):
            for loop, inner_stores in passes[number].values():
                deeper += self._fill(loop, inner_stores, bound, known, earlier[loop.axis])
                statements.append(loop)
                known.update(loop.reductions)
            statements += plain[number]
            known.update(plain[number])
        return statements + [store for store, loops in stores if not loops], list(dict.fromkeys(used + deeper))

    def _fill(
        self,
        loop: Pass,
        stores: Sequence[Pending],
        bound: frozenset[Axis],
        known: set[Value],
        earlier: dict[Value, Pass],
    ) -> list[Value]:
        if loop.axis in bound:
            known = {value for value in known if loop.axis not in value.axes}
        operands = [reduction.operands[0] for reduction in loop.reductions]
        loop.body, used = self.level(operands, stores, bound | {loop.axis}, known | set(earlier))
        loop.recalled = [value for value in used if value in earlier]
        for value in loop.recalled:
            if value not in earlier[value].kept:
                earlier[value].kept.append(value)
        for statement in loop.body:
            for made in statement.reductions if isinstance(statement, Pass) else [statement]:
                if isinstance(made, Value) and self.may_keep(loop.axis, made):
                    earlier[made] = loop
        return used

"""The sizes of the call being planned. Each question asked of them becomes a guard on the plan.

A plan serves exactly the calls that would have got the same answers, so results never depend on earlier calls.
"""

import math
from collections.abc import Mapping

from lazyt.fusion.index import Atom, Axis, Index, Symbol, call

TINY = 4  # the longest axis that is unrolled
SMALL = 4096  # elements for which a launch costs more than the work
LONGEST_RUN = 8192  # elements that one kernel instance reduces, where there would otherwise be too few instances
CACHED = 2**16  # elements that stay in cache whatever the order of access


class Guards(dict[Index, tuple[float, float]]):
    """Inclusive bounds on expressions of the call's sizes."""

    def hold(self, values: Mapping[Symbol, int]) -> bool:
        return all(low <= index.evaluate(values) <= high for index, (low, high) in self.items())


class Hints:
    def __init__(self, values: dict[Symbol, int]) -> None:
        self.values = values
        self.guards = Guards()

    def knows(self, index: Index) -> bool:
        """Whether `index` can be evaluated before the call runs."""
        return all(symbol.probes is None for symbol in index.symbols)

    def peek(self, index: Index) -> int:
        """The value, unguarded: for error messages, and to choose what to guard."""
        return index.evaluate(self.values)

    def _guard(self, index: Index, low: float, high: float) -> None:
        if index.number is None:
            old_low, old_high = self.guards.get(index, (low, high))
            self.guards[index] = max(low, old_low), min(high, old_high)

    def estimate(self, index: Index) -> Index:
        """`index` if it is known, and otherwise a guess that is."""
        if self.knows(index):
            return index
        guesses: list[dict[Atom, Index]] = [{s: s.probes[k] for s in index.symbols if s.probes} for k in (0, 1)]
        return call("max", *map(index.substitute, guesses))

    def at_most(self, index: Index, bound: int) -> bool:
        """Only a guess for a size that is not known."""
        index = self.estimate(index)
        holds = self.peek(index) <= bound
        self._guard(index, *((-math.inf, bound) if holds else (bound + 1, math.inf)))
        return holds

    def surely_at_most(self, index: Index, bound: int) -> bool:
        return self.knows(index) and self.at_most(index, bound)

    def surely_equal(self, a: Index, b: Index) -> bool:
        return a == b or (self.surely_at_most(a - b, 0) and self.surely_at_most(b - a, 0))

    def exactly(self, index: Index) -> int:
        """The value, which the plan then serves alone."""
        self._guard(index, value := self.peek(index), value)
        return value

    def known_if_tiny(self, size: Index) -> Index:
        return Index.of(self.exactly(size)) if self.at_most(size, TINY) else size

    def rounded(self, index: Index, cap: int, base: int = 2) -> int:
        """The least power of `base` that reaches `index`, or `cap` if that is less."""
        power = 1
        while power < cap and not self.at_most(index, power):
            power *= base
        return min(power, cap)

    def choose(self, function: str, a: Index, b: Index) -> Index:
        """min or max."""
        if not self.knows(a - b):
            return call(function, a, b)
        return a if self.at_most(a - b if function == "min" else b - a, 0) else b

    def axis(self, extent: Index, bound: Index | None = None, ordered: bool = False) -> Axis:
        """A new loop axis."""
        if ordered or extent.axes or not self.surely_at_most(extent, TINY):
            return Axis(extent, bound, ordered=ordered)
        return Axis(extent, tiny=max(self.exactly(extent), 0))

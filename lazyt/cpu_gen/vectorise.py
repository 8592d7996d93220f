"""Chooses which loops of a kernel run in vector lanes, from strides and sizes."""

from collections.abc import Sequence

from lazyt.core.dtypes import FLOATS, ITEMSIZE, computed_in
from lazyt.core.scalar_ops import OPS
from lazyt.cpu_gen import jit
from lazyt.fusion.hints import TINY, Hints
from lazyt.fusion.index import Axis, Index
from lazyt.fusion.kernel import Kernel, Store, Value
from lazyt.fusion.nest import Pass, Statement, within

LONG = 256  # longer loops all count as this long
MOST_DOUBLED_COST = 150  # a body cheaper than this takes two registers at a time, to hide latency


def cost_of(statement: Value | Store) -> int:
    if isinstance(statement, Store):
        return 1
    return (
        OPS[statement.op].cost if statement.op in OPS else {"const": 0, "quotient": 20, "rem": 20}.get(statement.op, 1)
    )


def short_stride(offset: Index, axis: Axis | None) -> int | None:
    """A stride so short that loading everything between the lanes beats gathering them."""
    stride = offset.stride(axis) if axis else None
    return stride.number if stride is not None and stride.number in range(2, TINY + 1) else None


def body_cost(loop: Pass) -> int:
    return sum(cost_of(s) for s in within(loop.body) if not isinstance(s, Pass))


def _registers(group: Sequence[Pass]) -> int:
    """How many a long loop takes at a time. A light body takes several, to hide latency: most of all in a sum."""
    heaviest = max(map(body_cost, group))
    sums = max(sum(len(s.reductions) for s in within(loop.body) if isinstance(s, Pass)) for loop in group)
    return 1 if heaviest >= MOST_DOUBLED_COST else 4 if 0 < sums <= jit.vector_unit().registers // 16 else 2


class Vectoriser:
    """`lanes` has the vector passes: at most one on any path through the nest."""

    def __init__(self, kernel: Kernel, statements: Sequence[Statement], hints: Hints) -> None:
        self.hints = hints
        floats = [ITEMSIZE[computed_in(value.dtype)] for value in kernel.values if value.dtype in FLOATS]
        sizes = floats or [ITEMSIZE[buffer.dtype] for buffer in kernel.buffers]
        self.width = jit.vector_unit().bytes // max(2, min(sizes))
        self.lanes: dict[Pass, int] = self._best(statements)[1]

    def _trips(self, axis: Axis) -> int:
        return axis.tiny if axis.tiny is not None else self.hints.rounded(axis.bound, LONG, 4)

    def _best(self, statements: Sequence[Statement]) -> tuple[float, dict[Pass, int]]:
        """The cost of statements outside any vector loop, and the best vector passes among them."""
        total, chosen = float(sum(cost_of(s) for s in statements if not isinstance(s, Pass))), dict[Pass, int]()
        passes = [statement for statement in statements if isinstance(statement, Pass)]
        for axis in dict.fromkeys(loop.axis for loop in passes):
            # Passes over one axis share kept values, and so their layout.
            group, trips = [loop for loop in passes if loop.axis is axis], self._trips(axis)
            inner = [self._best(loop.body) for loop in group]
            cost = trips * sum(cost + 1 + 3 * len(loop.reductions) for (cost, _), loop in zip(inner, group))
            choice = {loop: lanes for _, found in inner for loop, lanes in found.items()}
            if trips > 1 and self._may_vectorise(group):
                width = min(self.width, trips + trips % 2)
                steps = trips / width if trips >= LONG else 0.6 * trips / width + 0.5  # most end in a part-filled step
                body = [self._vector_cost(loop.body, axis, width) + 1 + len(loop.reductions) for loop in group]
                vector_cost = max(steps, 1) * sum(body) + 8 * sum(len(loop.reductions) for loop in group)
                if vector_cost < cost * (1 if trips >= LONG else 0.6):
                    cost = vector_cost / (1 if trips >= LONG else 0.6)
                    choice = dict.fromkeys(group, width * (_registers(group) if trips >= LONG else 1))
            total += cost
            chosen |= choice
        return total, chosen

    def _may_vectorise(self, group: Sequence[Pass]) -> bool:
        axis = group[0].axis
        inner = [s.axis for loop in group for s in within(loop.body) if isinstance(s, Pass)]
        return not axis.ordered and not any(axis in other.axes for other in inner)

    def _vector_cost(self, statements: Sequence[Statement], axis: Axis, width: int) -> float:
        total = 0.0
        for statement in statements:
            if isinstance(statement, Pass):
                body = self._vector_cost(statement.body, axis, width) + 1 + len(statement.reductions)
                total += self._trips(statement.axis) * body
                continue
            offset = statement.offset if isinstance(statement, Store) else statement.polynomial
            stride = offset.stride(axis) if offset else 0
            is_access = isinstance(statement, Store) or statement.op == "load"
            is_scattered = stride is None or (is_access and stride not in (0, 1, -1))
            is_plain_load = isinstance(statement, Value) and statement.op == "load" and not statement.operands
            if offset and is_plain_load and (step := short_stride(offset, axis)):
                total += 2 * step
            else:
                total += 1.5 * width if is_scattered else cost_of(statement)
        return total

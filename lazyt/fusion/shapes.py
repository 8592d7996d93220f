"""Shape inference: a polynomial for each size, and a check wherever two must agree.

What the call's own sizes settle is checked here and now. Sizes that the device computes split the block into
phases, each opened by the host steps that read, derive and check them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.collectives import is_collective
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable, describe, location
from lazyt.core.graph import evaluate, toposort
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ONE, ZERO, Index, Symbol, call, product, total
from lazyt.fusion.schedule import Check, Let, Step
from lazyt.fusion.size_checks import check_sizes

Shape = tuple[Index, ...]
LARGE = Index.of(2**20)  # the guess for a size that only the device knows
_COMPARISONS = frozenset({"less", "less_equal", "equal"})
_ARITHMETIC = _COMPARISONS | {"add", "subtract", "multiply", "negative", "absolute", "floor_divide", "remainder"}
_ARITHMETIC |= {"minimum", "maximum", "where", "cast", "invert"}


@dataclass(frozen=True)
class Tiling:
    """A resident loop's `lanes`, along these `axes` of its nodes, in tiles of `size`. The last two may overlap.

    It `unrolls` tiny axes unless a lane's state would overflow one GPU thread's registers. Each tile works on a
    copy of the `private` carries.
    """

    axes: dict[Variable, int]
    lanes: Index
    size: Index
    unrolls: bool = True
    private: frozenset[Variable] = frozenset()

    @property
    def count(self) -> Index:
        return (self.lanes + self.size - 1) // self.size

    def resized(self, node: Variable, shape: Shape, size: Index) -> Shape:
        return tuple(size if self.axes.get(node) == axis else old for axis, old in enumerate(shape))


@dataclass
class Inference:
    """What the blocks of one function share.

    `value_of` gives the symbol for the value of a scalar argument. A `validating` pass runs over the graph as the
    user wrote it, to report mismatches in their terms and to collect `equalities`; it ignores index errors.
    A `surveying` pass checks nothing. Inside the loops that have `tilings`, shapes are those of one tile.
    """

    hints: Hints
    value_of: Callable[[Variable], Index]
    validating: bool = False
    surveying: bool = False
    tilings: dict[loop.Body, Tiling] = field(default_factory=dict)
    equalities: list[Index] = field(default_factory=list)


class Shapes:
    """The shapes in one block: the function's top level, or one loop's body."""

    def __init__(self, inference: Inference, leaves: dict[Variable, Shape], parent: Shapes | None = None) -> None:
        self.inference, self.hints, self.parent = inference, inference.hints, parent
        self.shapes = dict(leaves)
        self.phase: dict[Variable, int] = defaultdict(int)
        self.host_steps: dict[int, list[Step]] = defaultdict(list)
        self.reads: dict[Variable, Symbol] = {}
        self.tiling: Tiling | None = parent.tiling if parent else None
        self.repeats = ONE  # at most, for each run of the parent
        self.on_host: set[Variable] = set()  # scalars that follow from sizes and step numbers alone
        self.outer: dict[Variable, Variable] = {}
        self.loop: Variable | None = None  # of which this is the body
        self.loops: dict[Variable, LoopShapes] = {}
        self._scalars: dict[Variable, Index] = {}
        self._symbol_phase: dict[Symbol, int] = {}
        self._named: dict[Index, Index] = {}
        self._current = 0  # the phase of the node being inferred

    def __getitem__(self, node: Variable) -> Shape:
        return self.shapes[node]

    def tiled(self, node: Variable, shape: Shape) -> Shape:
        return self.tiling.resized(node, shape, self.tiling.size) if self.tiling else shape

    def count(self, node: Variable) -> Index:
        return product(self.shapes[node])

    def infer(self, outputs: Iterable[Variable]) -> None:
        for node in toposort(outputs, lambda node: () if node in self.shapes else node.operands):
            if node not in self.shapes:
                self._current = max((self.phase[operand] for operand in node.operands), default=0)
                self._current += is_collective(node)  # so that the checks on its operands come first
                if self._follows_from_sizes(node):
                    self.on_host.add(node)
                self.shapes[node] = self.tiled(node, self._shape(node))
                if not self.inference.surveying:
                    check_sizes(self, node)
                self.phase[node] = self._current

    def scalar(self, node: Variable) -> Index:
        """The value of an integer scalar, brought to the host if need be."""
        return self._using(evaluate(node, self._scalar, self._scalars))

    def _using(self, index: Index) -> Index:
        self._current = max([self._current, *(self._symbol_phase.get(symbol, 0) for symbol in index.symbols)])
        return index

    def define(self, name: str, phase: int, low: Index, high: Index) -> Symbol:
        """A symbol that this block finds while the call runs."""
        symbol = Symbol(name, (self.hints.estimate(low), self.hints.estimate(high)))
        self._symbol_phase[symbol] = phase
        return symbol

    def defines(self, index: Index) -> bool:
        return any(symbol in self._symbol_phase for symbol in index.symbols)

    def _follows_from_sizes(self, node: Variable) -> bool:
        if node.ndim or node.dtype not in ("int64", "bool"):
            return False
        if node.op is Op.POSITION or _is_arithmetic(node):
            return all(operand in self.on_host for operand in node.operands)
        return node.op in (Op.CONSTANT, Op.SIZE, Op.REQUIRE) or (node.op is Op.RESULT and node.attr == 0)

    def _scalar(self, node: Variable) -> Generator[Variable, Index, Index]:
        if node.op is Op.CONSTANT:
            return Index.of(int(node.attr))
        if node.op is Op.SIZE:
            return self.shapes[node.operands[0]][node.attr]
        if node.op is Op.RESULT and node.attr == 0:
            return self.loops[node.operands[0]].steps
        if self.parent and node in self.outer:
            return self.parent.scalar(self.outer[node])
        if node.op in (Op.INPUT, Op.SHARED) and not self.parent:
            return self.inference.value_of(node)
        if node.op in (Op.REQUIRE, Op.PATTERN, Op.CUSTOM):
            return (yield node.operands[0])
        if node.op is Op.POSITION and node in self.on_host:
            index, extent = (yield node.operands[0]), (yield node.operands[1])
            return index + extent * self._is_positive(-index)
        if node.op is Op.IFELSE:
            x, y = (yield node.operands[0]), (yield node.operands[1])
            return x if self.hints.surely_equal(x, y) else y + (x - y) * (yield node.operands[2])
        if _is_arithmetic(node):
            return (yield from self._arithmetic(node))
        self.reads[node] = self.define("read", self.phase[node] + 1, ZERO, ONE if node.dtype == "bool" else LARGE)
        return self.reads[node].index

    def _is_positive(self, index: Index) -> Index:
        if self.hints.knows(index):
            return ZERO if self.hints.at_most(index, 0) else ONE
        return call("max", call("min", index, 1), 0)

    def _arithmetic(self, node: Variable) -> Generator[Variable, Index, Index]:
        x = yield node.operands[0]
        if node.attr == "where":
            if x.number is not None:
                return (yield node.operands[1 if x.number else 2])
            return x * (yield node.operands[1]) + (1 - x) * (yield node.operands[2])
        y = yield node.operands[-1]
        rules: dict[str, Callable[[], Index]] = {
            "cast": lambda: x,
            "invert": lambda: 1 - x,
            "add": lambda: x + y,
            "subtract": lambda: x - y,
            "multiply": lambda: x * y,
            "negative": lambda: -x,
            "absolute": lambda: self.hints.choose("max", x, -x),
            "floor_divide": lambda: x // y * self._is_nonzero(y),
            "remainder": lambda: x % y * self._is_nonzero(y),
            "minimum": lambda: self.hints.choose("min", x, y),
            "maximum": lambda: self.hints.choose("max", x, y),
            "less": lambda: self._is_positive(y - x),
            "less_equal": lambda: self._is_positive(y - x + 1),
            "equal": lambda: 1 - self._is_nonzero(x - y),
        }
        return rules[node.attr]()

    def _is_nonzero(self, index: Index) -> Index:
        return self._is_positive(index) + self._is_positive(-index)

    def _dimension(self, size: Index) -> Index:
        """`size`, as a single symbol if the host must work it out during the call."""
        if self.hints.knows(size) or isinstance(size.atom, Symbol):
            return size
        if self.parent and not self.defines(size):
            return self.parent._dimension(size)
        if size not in self._named:
            phase = max(self._symbol_phase.get(symbol, 0) for symbol in size.symbols)
            symbol = self.define("size", phase, size, size)
            self.host_steps[phase].append(Let(symbol, size))
            self._named[size] = symbol.index
        return self._using(self._named[size])

    def _shape(self, node: Variable) -> Shape:
        if node.op is Op.CONSTANT:
            return tuple(map(Index.of, node.attr.shape))
        if node.op is Op.LOOP:
            self.loops[node] = LoopShapes(self, node)
            return ()
        if node.op is Op.RESULT:
            shape = self.loops[node.operands[0]].results[node.attr]
            self._using(self.loops[node.operands[0]].steps + total(shape))
            return shape
        return tuple(
            ONE if unit else self._dimension(self._extent(node, k)) for k, unit in enumerate(node.broadcastable)
        )

    def _extent(self, node: Variable, axis: int) -> Index:
        terms = prim.extent(node, axis)
        if terms is None:
            return (self.shapes[node.operands[0]][axis] + node.attr.chunk - 1) // node.attr.chunk
        return total(self.shapes[term[0]][term[1]] if isinstance(term, tuple) else self.scalar(term) for term in terms)

    def require(self, slack: Index, failure: prim.Failure, shown: Sequence[Index]) -> None:
        """Fail unless slack >= 0. In a loop's body that waits for a step to run."""
        if self.inference.validating and (self.parent or failure.kind is IndexError):
            return
        if self.hints.surely_at_most(-slack, 0):
            return
        if not self.parent and all(map(self.hints.knows, [slack, *shown])):
            raise failure.exception(map(self.hints.peek, shown))
        self.host_steps[self._current].append(Check(slack, failure, tuple(shown)))

    def agree(self, a: Index, b: Index, parts: Callable[[], tuple[str, str, str]], phase: int | None = None) -> None:
        """Fail unless a == b, with a message that has the two sizes between its `parts`."""
        if a == b or self.inference.surveying:
            return
        if self.hints.surely_equal(a, b):
            self.inference.equalities.append(a - b)
            return
        failure = prim.Failure(ValueError, parts())
        if self.hints.knows(a) and self.hints.knows(b) and not self._may_be_skipped():
            raise failure.exception([self.hints.peek(a), self.hints.peek(b)])
        check = Check(call("min", a - b, b - a), failure, (a, b))
        self.host_steps[self._current if phase is None else phase].append(check)

    def _may_be_skipped(self) -> bool:
        """Whether this block is a loop's body that may never run, as on the other side of an `ifelse`."""
        if self.parent is None:
            return False
        return not self.hints.surely_at_most(1 - self.repeats, 0) or self.parent._may_be_skipped()


def _is_arithmetic(node: Variable) -> bool:
    """Whether polynomials give this scalar exactly, short of overflow."""
    if node.op is not Op.ELEMENTWISE or node.attr not in _ARITHMETIC or any(x.dtype in FLOATS for x in node.operands):
        return False
    if node.attr in _COMPARISONS or node.attr == "invert":
        return node.dtype == "bool"
    return node.dtype in ("int32", "int64") and not (node.attr == "cast" and node.operands[0].dtype == "uint64")


class LoopShapes:
    """The shapes inside one loop and of its results. `irregular` are the sizes of rows that its first step finds."""

    def __init__(self, outside: Shapes, node: Variable) -> None:
        body, outer = node.attr, loop.outer_values(node)
        self.length = outside.scalar(node.operands[0])
        self.inside = inside = Shapes(outside.inference, {}, outside)
        self.tiling = outside.inference.tilings.get(body)
        inside.tiling = self.tiling or outside.tiling
        inside.shapes |= {x: inside.tiled(x, outside[outer[x]][outer[x].ndim - x.ndim :]) for x in body.placeholders}
        self.counter = inside.define("step", 0, ZERO, call("min", self.length, LARGE))
        inside.repeats, inside.loop = self.length, node
        inside._scalars[body.step] = self.counter.index
        inside.outer = {x: outer[x] for x in body.constants}
        inside.on_host = {body.step} | {x for x in body.constants if outer[x] in outside.on_host}
        for x in inside.on_host:
            inside.scalar(x)
        inside.infer(body.computed)
        where = f"the scan at {location(node)}"
        for old, new in zip(body.carries, body.next_carries):
            for axis, (before, after) in enumerate(zip(inside[old], inside[new])):
                parts = (
                    f"axis {axis} of the state {describe(outer[old])} has size ",
                    f", but a step of {where} gives it size ",
                    ". A state keeps its shape: start from the full size, and fill it with T.set_subtensor",
                )
                inside.agree(before, after, lambda parts=parts: parts, inside.phase[new])  # type: ignore[misc]

        after_loop = outside._current + 1
        guess = call("min", self.length, LARGE)
        self.steps_taken = outside.define("steps", after_loop, guess, guess)
        self.steps = self.length if body.stop is None else self.steps_taken.index
        self.rows = body.outputs
        self.irregular: list[Symbol] = []
        self.results: list[Shape] = [(), *map(self._in_all_lanes, body.carries)]
        recurrent = dict(zip(body.next_carries, body.carries))
        for k, output in enumerate(body.outputs):
            row = []
            for size in self._in_all_lanes(recurrent.get(output, output)):
                if inside.defines(size):
                    self.irregular.append(first := outside.define("size", after_loop, size, size))
                    is_first_step = 1 - call("min", self.counter.index, 1)
                    inside.host_steps[inside.phase[output]].append(Let(first, first.index + is_first_step * size))
                    parts = (f"an output of {where} has an axis of size ", " at its first step and of size ", " later")
                    inside.agree(first.index, size, lambda parts=parts: parts, inside.phase[output])  # type: ignore[misc]
                    size = first.index
                row.append(size)
            self.results.append((ONE if k in body.last_only else self.steps + len(body.preceded.get(k, ())), *row))

    def _in_all_lanes(self, node: Variable) -> Shape:
        return self.tiling.resized(node, self.inside[node], self.tiling.lanes) if self.tiling else self.inside[node]

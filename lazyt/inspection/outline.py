"""A planned program as a tree of entries, which the text, the page, the picture and the profile all show."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from lazyt.core.expr import Op, Variable, dependents, is_operation
from lazyt.core.graph import toposort
from lazyt.core.origins import remark_on
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import Symbol
from lazyt.fusion.kernel import Buffer
from lazyt.fusion.schedule import (
    UNKNOWN,
    Bundle,
    Copy,
    Launch,
    Library,
    Loop,
    Matmul,
    Program,
    Provenance,
    Read,
    Resident,
    Step,
    Target,
)
from lazyt.inspection import wording
from lazyt.inspection.traffic import Traffic
from lazyt.inspection.wording import Line


@dataclass(eq=False)
class Entry:
    """`kind` is kernel, stage (of a kernel), call, loop or note.

    `runs`, `launches` and `bytes_moved` are for the whole call. The last is a guess unless it `is_exact`.
    """

    kind: str
    name: str
    detail: str = ""
    step: Step | None = None
    provenance: Provenance = UNKNOWN
    operations: tuple[str, ...] = ()
    lines: list[Line] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    children: list[Entry] = field(default_factory=list)
    runs: int = 0
    launches: int = 0
    bytes_moved: int = 0
    bytes_each: int = 0
    is_exact: bool = True

    @property
    def title(self) -> str:
        return f"{self.name} {self.detail}".strip()

    @property
    def cost(self) -> str:
        if self.kind in ("note", "stage"):
            return ""
        return f"{self.runs:,} x " * (self.runs != 1) + "~" * (not self.is_exact) + wording.size(self.bytes_each)


def flattened(entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        yield from flattened(entry.children)


def nodes_and_bodies(outputs: Iterable[Variable]) -> list[Variable]:
    return toposort(outputs, lambda node: (*node.operands, *(node.attr.computed if node.op is Op.LOOP else ())))


def is_work(node: Variable) -> bool:
    """As opposed to a leaf, a view or a size."""
    return node.op in _WORK and not is_operation(node, "cast")


_WORK = {
    Op.ELEMENTWISE,
    Op.REDUCE,
    Op.RUNNING,
    Op.GATHER,
    Op.CONCAT,
    Op.PLACE,
    Op.SCATTER,
    Op.MATMUL,
    Op.LIBRARY,
    Op.IFELSE,
    Op.LOOP,
}


class Outline:
    """Of a call with these `values`. `written` is the graph as the user wrote it."""

    def __init__(
        self, program: Program, values: Mapping[Symbol, int], target: Target, written: Sequence[Variable]
    ) -> None:
        self._traffic, self._is_gpu = Traffic(Hints(dict(values)), program.steps), target.resident_work > 0
        # Other origins are those of nodes that a pass made, and name only the line that set off the compiler.
        self._written = {node.origin for node in nodes_and_bodies(written)}
        self._originals: dict[int, dict[Variable, Variable]] = {}  # for each block
        self._on_chip: set[Buffer] | None = None  # while inside a resident loop
        self.entries = self._entries(program.steps, 1, "kernel")
        self.kernels = [entry for entry in flattened(self.entries) if entry.kind == "kernel"]
        for k, entry in enumerate(self.kernels):
            entry.name = f"kernel {k}"
        self.launches = sum(entry.launches for entry in self.entries)
        self.bytes_moved = sum(entry.bytes_moved for entry in self.entries)
        self.entries += self._vanished_loops()

    def _entries(self, steps: Sequence[Step], runs: int, kind: str) -> list[Entry]:
        """Launches become entries of this `kind`."""
        entries = []
        for step in steps:
            guesses = self._traffic.guesses
            if isinstance(step, Loop):
                entry = self._loop(step, runs, kind)
            elif isinstance(step, Resident):
                entry = self._resident(step, runs)
            elif isinstance(step, Bundle):
                entry = _around(Entry("kernel", "", "of independent stages"), self._entries(step.body, runs, "stage"))
                entry.launches = runs
            elif isinstance(step, Launch | Matmul | Library | Copy):
                entry = self._work(step, runs, kind)
            elif isinstance(step, Read):
                entry = Entry("note", "read a size from the device")
            else:
                continue
            entry.step, entry.runs = step, runs
            entry.bytes_each = entry.bytes_each or entry.bytes_moved // max(runs, 1)
            entry.is_exact &= guesses == self._traffic.guesses
            entries.append(entry)
        return entries

    def _lines(self, provenance: Provenance) -> list[Line]:
        if id(stand_ins := provenance.stand_ins) not in self._originals:
            self._originals[id(stand_ins)] = _originals(stand_ins)
        nodes = (self._originals[id(stand_ins)].get(node, node) for node in provenance.nodes if is_work(node))
        return sorted({Line.of(node) for node in nodes if node.origin in self._written})

    def _work(self, step: Launch | Matmul | Library | Copy, runs: int, kind: str) -> Entry:
        shape = self._traffic.shape
        if isinstance(step, Launch):
            entry = Entry(kind, kind, f"over {shape([axis.extent for axis in step.kernel.grid])}")
            entry.operations = step.kernel.operations or ("copy",)
        elif isinstance(step, Matmul):
            *batch, rows, columns = step.shape
            entry = Entry("call", "matmul", f"({shape([*batch, rows, step.depth])}) @ ({shape([step.depth, columns])})")
            entry.detail += " + a row" * bool(step.bias)
        elif isinstance(step, Library):
            operands = ", ".join(map(shape, step.shapes[1:]))
            entry = Entry("call", wording.routine_name(step.call.name), operands and f"of {operands}")
        else:
            entry = Entry("call", "copy")
        entry.provenance = UNKNOWN if isinstance(step, Copy) else step.provenance
        entry.lines = self._lines(entry.provenance)
        entry.bytes_each = self._traffic.of(step, self._on_chip or ())
        entry.launches, entry.bytes_moved = runs, runs * entry.bytes_each
        return entry

    def _loop(self, step: Loop, runs: int, kind: str) -> Entry:
        (node,), length, clock = step.provenance.nodes, self._traffic.number(step.length), step.clock
        inner = self._entries(step.body, runs * length, kind)
        inner += self._entries([clock.advance], runs * -(-length // clock.chunk), kind) if clock else []
        entry = _around(Entry("loop", "loop", provenance=step.provenance), self._without_copies(inner), inner)
        entry.lines, entry.is_exact = self._lines(step.provenance), entry.is_exact and not step.stop
        if _is_branch(node):
            entry.name, entry.detail = "branch", "of an ifelse, if it is taken"
            return entry
        entry.name += "" if node.name is None else f" {node.name!r}"
        entry.detail = f"of {'up to ' * bool(step.stop)}{self._traffic.shape([step.length])} steps"
        if self._on_chip is None:
            entry.detail += f", replayed {clock.chunk} at a time" if clock else ", host-driven"
        replay = "its steps read nothing back, so their launches are recorded once" if clock else ""
        entry.reasons = list(filter(None, [step.reason, replay, remark_on(node.origin)]))
        return entry

    def _without_copies(self, entries: list[Entry]) -> list[Entry]:
        """A resident loop's copies only move its state into place."""
        if self._on_chip is None:
            return entries
        return [entry for entry in entries if entry.name != "copy" and entry.operations != ("copy",)]

    def _resident(self, step: Resident, runs: int) -> Entry:
        is_gpu_loop = self._is_gpu and any(isinstance(inner, Loop) for inner in step.body)
        weights, weight_bytes = self._traffic.weights(step) if is_gpu_loop else (set(), 0)
        tiles, self._on_chip = self._traffic.number(step.tiles), {*step.private, *weights}
        inner = self._entries(step.body, runs * tiles, "stage" if self._is_gpu else "kernel")
        self._on_chip = None
        loop = next((entry for entry in inner if entry.kind == "loop"), None)
        if loop is None:
            return _around(Entry("loop", "rows", f"in {wording.count(tiles, 'tile')}", runs=runs), inner)
        _around(loop, loop.children, inner)
        loop.detail += f", resident in {wording.count(tiles, 'program' if self._is_gpu else 'tile')}"
        loop.bytes_each = 0
        loop.bytes_moved += runs * tiles * weight_bytes
        if self._is_gpu:
            loop.kind, loop.detail, loop.launches = "kernel", f"runs the {loop.title}", runs
        return loop

    def _vanished_loops(self) -> list[Entry]:
        """Those that the planner has turned into plain kernels."""
        entries = list(flattened(self.entries))
        nodes = [node for entry in entries for node in entry.provenance.nodes if remark_on(node.origin)]
        looping = {Line.of(node) for node in nodes if node.op is Op.LOOP}
        remarks = {Line.of(node): remark_on(node.origin) for node in nodes if Line.of(node) not in looping}
        return [Entry("note", "no loop is left", lines=[line], reasons=[text]) for line, text in remarks.items()]


def _originals(stand_ins: Mapping[Variable, Variable]) -> dict[Variable, Variable]:
    """For each node of a stand-in, the node that it helps to stand for."""
    found: dict[Variable, Variable] = {}
    for node, other in stand_ins.items():
        new = dependents([other], node.operands)
        found |= dict.fromkeys((x for x in new if x.serial > node.serial), found.get(node, node))
    return found


def _around(entry: Entry, shown: list[Entry], counted: list[Entry] | None = None) -> Entry:
    counted = shown if counted is None else counted
    entry.children, entry.is_exact = shown, all(child.is_exact for child in counted)
    entry.launches = sum(child.launches for child in counted)
    entry.bytes_moved = sum(child.bytes_moved for child in counted)
    return entry


def _is_branch(loop: Variable) -> bool:
    """One side of an `ifelse` is a loop of one step or none."""
    length = loop.operands[0]
    return not loop.attr.carries and is_operation(length, "cast") and length.operands[0].dtype == "bool"


def operations_within(entry: Entry) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for inner in flattened([entry]) for name in inner.operations))


def lines_within(entry: Entry) -> list[Line]:
    return sorted({line for inner in flattened([entry]) for line in inner.lines})

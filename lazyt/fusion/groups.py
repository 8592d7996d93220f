"""Which roots share a kernel, and in what order the kernels and other tasks run."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable
from lazyt.fusion.expand import Element
from lazyt.fusion.hints import CACHED, LONGEST_RUN, SMALL, TINY
from lazyt.fusion.index import Axis, Index, product
from lazyt.fusion.roots import MOST_FUSED_NODES, Root, Roots
from lazyt.fusion.split import WIDEST_SUMS, is_first_stage

# One parallel axis of a kernel: the axis of each member that runs along it.
Lane = dict[Root, Axis]
NEIGHBOURS = 8  # earlier candidates that a group tries to join, which keeps grouping linear


@dataclass(eq=False)
class Task:
    """A group of roots that becomes one kernel, or one opaque node. `before` has a bit for each earlier task."""

    number: int
    phase: int
    opaque: Variable | None = None
    members: list[Root] = field(default_factory=list)
    grid: list[Lane] = field(default_factory=list)
    needs: set[Task] = field(default_factory=set)
    needed_by: set[Task] = field(default_factory=set)
    before: int = 0


class Grouping:
    def __init__(self, roots: Roots) -> None:
        self.roots, self.hints = roots, roots.hints
        self.root_of = {root.node: root for root in roots.roots if not root.checks}
        self.task_of: dict[Root | Variable, Task] = {}
        place = {node: k for k, node in enumerate(roots.order)}
        place |= {piece.value: place[node] for node, pieces in roots.assembled.items() for piece in pieces}
        self.units: list[Root | Variable] = sorted([*roots.roots, *roots.opaque], key=lambda unit: place[_node(unit)])
        for number, unit in enumerate(self.units):
            task = self.task_of[unit] = Task(number, roots.shapes.phase[_node(unit)])
            if isinstance(unit, Root):
                parallel = unit.axes[:-1] if unit.node.op is Op.RUNNING else unit.axes
                task.members, task.grid = [unit], [{unit: axis} for axis in parallel if axis is not None]
            else:
                task.opaque = unit
            for source in [read.node for read in unit.reads] if isinstance(unit, Root) else roots.needs(unit):
                if producer := self.producer(source):
                    task.needs.add(producer)
                    producer.needed_by.add(task)
                    task.before |= producer.before | 1 << producer.number
        members = [unit for unit in self.units if isinstance(unit, Root)]
        if not roots.target.unrolls:
            return  # stages of one program pass their arrays on in registers anyway, and need fewer of them apart
        self._join_users_of_one_array(members, lambda root: root.shares)
        self._join_users_of_one_array([root for root in members if is_first_stage(root.node)], lambda root: root.reads)
        self._join_producers(members)
        self._join_users_of_one_array(members, lambda root: root.reads)
        self._join_small_twins(members)

    def producer(self, node: Variable) -> Task | None:
        if node in self.root_of:
            return self.task_of[self.root_of[node]]
        return self.task_of.get(node.operands[0] if node.op is Op.RESULT else node)

    def _join_producers(self, members: Sequence[Root]) -> None:
        for root in members:
            sources = dict.fromkeys(self.root_of[read.node] for read in root.reads if read.node in self.root_of)
            for source in sorted(sources, key=lambda source: -self.task_of[source].number):
                self._try_to_join(self.task_of[source], self.task_of[root], [])

    def _join_users_of_one_array(self, members: Sequence[Root], used: Callable[[Root], list[Element]]) -> None:
        readers: dict[Variable, list[tuple[Root, Element]]] = defaultdict(list)
        for root in members:
            for read in used(root):
                if read.axes >= set(root.loops) or root.checks or any(r.checks for r, _ in readers[read.node][-1:]):
                    for other, its_read in readers[read.node][-NEIGHBOURS:]:
                        pairs = _in_step(its_read, read)
                        self._try_to_join(self.task_of[other], self.task_of[root], [(other, root, pairs)])
                    readers[read.node].append((root, read))

    def _join_small_twins(self, members: Sequence[Root]) -> None:
        """Unrelated small kernels over the same grid share a launch."""
        by_grid: dict[tuple[Index, ...], list[Root]] = defaultdict(list)
        for root in members:
            task = self.task_of[root]
            if task.members[0] is root and all(self.hints.at_most(member.work, CACHED) for member in task.members):
                twins = by_grid[tuple(lane[root].extent for lane in task.grid)]
                for other in twins[-NEIGHBOURS:]:
                    first, second = self.task_of[other], self.task_of[root]
                    pairs = [(a[other], b[root]) for a, b in zip(first.grid, second.grid)]
                    self._try_to_join(first, second, [(other, root, pairs)])
                twins.append(root)

    def _edges(self, producers: Iterable[Root], consumers: Iterable[Root]) -> list[tuple[Root, Root, Element]]:
        nodes = {root.node: root for root in producers if not root.checks}
        return [(nodes[read.node], root, read) for root in consumers for read in root.reads if read.node in nodes]

    def _try_to_join(self, first: Task, second: Task, matches: list[tuple[Root, Root, list]]) -> None:
        """`matches` pairs the axes of a root of `first` with those of a root of `second` that should run along them."""
        if first is second or first.phase != second.phase:
            return
        if first.before >> second.number & 1:
            first, second = second, first
            matches = [(b, a, [pair[::-1] for pair in pairs]) for a, b, pairs in matches]
        members = first.members + second.members
        if any(root.node.op is Op.RUNNING for root in members):
            return  # its elements can only be made in order
        if any(task.before >> first.number & 1 for task in second.needs):
            return  # something else has to run between the two
        if sum(len(root.fused) for root in members) > MOST_FUSED_NODES:
            return
        edges = self._edges(first.members, second.members)
        matches = [(a, b, list(zip(a.axes, (index.atom for index in read.indices)))) for a, b, read in edges] or matches
        grid = [
            lane | other
            for lane in first.grid
            for other in second.grid
            if all((lane[a], other[b]) in pairs and lane[a].extent == other[b].extent for a, b, pairs in matches)
        ]
        if len({lane[root] for lane in grid for root in members}) < len(grid) * len(members):
            return  # a diagonal access pairs one axis with two
        if not self._computes_each_once(members, grid) or not self._keeps_runs(members, grid):
            return
        if self._pays(members, grid, first, second):
            self._join(first, second, grid)

    def _keeps_runs(self, members: Sequence[Root], grid: Sequence[Lane]) -> bool:
        """Whether the runs lie along one lane, there are enough of them, and an instance can hold their sums."""
        summing = {root: root.runs for root in members if root.runs}
        if not summing:
            return True
        if not any(all(lane[root] is runs.axis for root, runs in summing.items()) for lane in grid):
            return False
        instances, lengths = product(lane[members[0]].extent for lane in grid), {r.length for r in summing.values()}
        held = [product(a.extent for a in _serial_axes(root, grid) if a.tiny is None) for root in summing]
        return (
            len(lengths) == 1
            and all(self.hints.surely_at_most(count, WIDEST_SUMS) for count in held)
            and not self.hints.at_most(instances, self.roots.target.least_parallel * max(lengths) - 1)
        )

    def _computes_each_once(self, members: Sequence[Root], grid: Sequence[Lane]) -> bool:
        """Whether members read each other only in step with their own loops, along the axes that leave the grid."""
        for producer, consumer, read in self._edges(members, members):
            if not (serial := _serial_axes(producer, grid)):
                continue
            if self._rounds_by_order(producer):
                return False  # each loop that read it would add it up again, and might get other bits
            along = {own: index.atom for own, index in zip(producer.axes, read.indices)}
            if not all(isinstance(axis := along[own], Axis) and axis.extent == own.extent for own in serial):
                return False
            if any(own.tiny is None for own in serial) and not read.axes >= set(consumer.loops):
                return False
        return True

    def _rounds_by_order(self, root: Root) -> bool:
        """Tiny sums do not, since they are always taken from first to last."""
        node, shapes = root.node, self.roots.shapes
        if node.op is not Op.REDUCE or node.attr.combine in ("max", "min") or node.dtype not in FLOATS:
            return False
        return not self.hints.surely_at_most(product(shapes[node.operands[0]][k] for k in node.attr.axes), TINY)

    def _pays(self, members: Sequence[Root], grid: Sequence[Lane], *tasks: Task) -> bool:
        """Whether enough parallelism and locality is left."""
        at_most = self.hints.at_most
        instances = product(next(iter(lane.values())).extent for lane in grid)
        for task in tasks:
            root = task.members[0]
            if all(lane[root].tiny is not None or any(lane[root] is kept[root] for kept in grid) for lane in task.grid):
                continue
            for root in task.members:
                parallel = [lane[root] for lane in grid]
                is_serial = [axis not in parallel for axis in root.loops]
                if is_serial != sorted(is_serial) and not at_most(root.work, CACHED):
                    return False
                each = product(axis.bound for axis in root.loops if axis not in parallel)
                if at_most(instances, self.roots.target.least_parallel - 1) and not at_most(
                    each, 2 * LONGEST_RUN if grid else SMALL
                ):
                    return False
        return True

    def _join(self, first: Task, second: Task, grid: list[Lane]) -> None:
        first.members += second.members
        first.grid = grid
        for root in second.members:
            self.task_of[root] = first
        for neighbour in second.needs | second.needed_by:
            for links in (neighbour.needs, neighbour.needed_by):
                if second in links:
                    links.remove(second)
                    links.add(first)
        first.needs = (first.needs | second.needs) - {first}
        first.needed_by = (first.needed_by | second.needed_by) - {first}
        first.before = (first.before | second.before) & ~(1 << first.number)
        pending = [first]
        while pending:
            task = pending.pop()
            inherited = task.before | 1 << task.number
            for later in task.needed_by:
                if inherited & ~later.before:
                    later.before |= inherited
                    pending.append(later)

    def ordered(self, runs_late: Callable[[Task], bool]) -> list[Task]:
        """The tasks by phase and dependency. Those that could overwrite an operand wait for its other readers."""
        tasks = list(dict.fromkeys(self.task_of.values()))
        waiting = {task: len(task.needs) for task in tasks}

        def entry(task: Task) -> tuple[int, bool, int, Task]:
            return task.phase, runs_late(task), task.number, task

        ready, order = sorted(entry(task) for task in tasks if not task.needs), []
        while ready:
            order.append(task := heapq.heappop(ready)[-1])
            for later in task.needed_by:
                waiting[later] -= 1
                if not waiting[later]:
                    heapq.heappush(ready, entry(later))
        assert len(order) == len(tasks), "fusion made a cycle"
        return order


def _node(unit: Root | Variable) -> Variable:
    return unit.node if isinstance(unit, Root) else unit


def _in_step(first: Element, second: Element) -> list[tuple[Axis, Axis]]:
    """The pairs of axes along which two reads of one array move alike."""
    return [
        (a, b)
        for mine, theirs in zip(first.indices, second.indices)
        for a in mine.axes
        for b in theirs.axes
        if mine.coefficient(a) == theirs.coefficient(b) != 0
    ]


def _serial_axes(root: Root, grid: Sequence[Lane]) -> list[Axis]:
    parallel = [lane[root] for lane in grid]
    return [axis for axis in root.axes if axis is not None and axis not in parallel]

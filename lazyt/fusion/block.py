"""Plans one block, the function's top level or a loop's body, into steps."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from lazyt.core import primitives as prim
from lazyt.core.collectives import is_collective
from lazyt.core.expr import Op, Variable, operation
from lazyt.core.graph import answer_with, evaluate
from lazyt.fusion import buffers
from lazyt.fusion.blocking import in_runs
from lazyt.fusion.expand import Element, Expander, Expansion, as_int64, element
from lazyt.fusion.groups import Grouping, Task
from lazyt.fusion.histories import stored_by_tile
from lazyt.fusion.index import ZERO, Axis, Index
from lazyt.fusion.kernel import Buffer, Kernel, Store, Value, View, index_value, load
from lazyt.fusion.loops import LoopPlan, launches
from lazyt.fusion.roots import Root, Roots, takes_strides
from lazyt.fusion.schedule import (
    Copy,
    Launch,
    Library,
    Matmul,
    Program,
    Provenance,
    Read,
    Step,
    Target,
    Verify,
    all_steps,
)
from lazyt.fusion.shapes import Shapes
from lazyt.fusion.stand_ins import pieces_of


class Block:
    """`views` say where the leaves are.

    Each of `results` is left in a buffer that nothing else changes. Each of `copied` goes into its buffer once
    nothing needs that buffer's old contents, and each of `written` goes straight into its view.
    """

    def __init__(
        self,
        program: Program,
        target: Target,
        shapes: Shapes,
        views: Mapping[Variable, View],
        results: Sequence[Variable] = (),
        copied: Sequence[tuple[Variable, Buffer]] = (),
        written: Sequence[tuple[Variable, View]] = (),
    ) -> None:
        self.program, self.target, self.shapes, self.hints = program, target, shapes, shapes.hints
        self.views = dict(views)
        self.given = {view.buffer for view in views.values()} | {buffer for _, buffer in copied}
        copied = [(node, buffer) for node, buffer in copied if node not in views or views[node].buffer is not buffer]
        self.written: dict[Variable, View] = {}
        for node, view in written:
            parts = [(x, view.moved(axis, start)) for x, axis, start in pieces_of(node, shapes) or ()]
            self.written |= {prim.identity(x): part for x, part in parts or [(node, view)]}
        outputs = [*results, *(node for node, _ in copied)]
        shapes.infer([*outputs, *self.written])
        shapes.phase |= {x: max(shapes.phase[node] for node, _ in written) for x in self.written}
        self.roots = Roots(shapes, target, outputs, list(self.written), views)
        for node, pieces in self.roots.assembled.items():
            self.written |= {x: self.view(node).moved(axis, start) for x, axis, start in pieces}
        self.by_tile = stored_by_tile(self.roots.order, {*self.roots.outputs, *self.written}, shapes)
        self.tile_strides: dict[Buffer, Index] = {}  # of those histories, whose views are of the first tile
        self.grouping = Grouping(self.roots)
        self.overwriting = set(self.roots.outputs[len(results) :])
        steps = self._ordered_steps()
        sources = [self.view(node).buffer for node in self.roots.outputs]
        self.result_buffers = sources[: len(results)]
        steps += [Copy(buffer, source, source.count) for source, (_, buffer) in zip(sources[len(results) :], copied)]
        self.steps = buffers.remove_copies(steps, program, self.given, self.result_buffers)

    def view(self, node: Variable) -> View:
        """Where a node that is not a view is stored."""
        if node not in self.views:
            buffer = Buffer(node.dtype, self.shapes.count(node), node.name)
            self.views[node] = View.whole(buffer, self.shapes[node])
            if node.op is Op.CONSTANT:
                self.program.constants[buffer] = node.attr
        return self.views[node]

    def strided(self, node: Variable, forwards: bool = False) -> View:
        axes, source = self.roots.locate(node, forwards)
        view = self.view(source.node)
        address = view.address(source.indices)
        return View(view.buffer, address.substitute(dict.fromkeys(axes, ZERO)), tuple(map(address.coefficient, axes)))

    def _ordered_steps(self) -> list[Step]:
        def runs_late(task: Task) -> bool:
            nodes = [root.node for root in task.members if not root.checks] if task.opaque is None else [task.opaque]
            return any(
                node in self.overwriting or (node is task.opaque and node.op in (Op.PLACE, Op.SCATTER))
                for node in nodes
            )

        work: dict[int, list[Step]] = defaultdict(list)
        for task in self.grouping.ordered(runs_late):  # first, as planning a loop's body may add host steps here
            work[task.phase] += self._ascribed(self._task_steps(task), task)
        steps: list[Step] = []
        for phase in range(max([0, *self.shapes.phase.values(), *self.shapes.host_steps]) + 1):
            for node, symbol in self.shapes.reads.items():
                if self.shapes.phase[node] + 1 == phase:
                    steps += [Verify(), Read(symbol, self.view(self.roots.storage_of(node)).buffer)]
            steps += self.shapes.host_steps[phase] + work[phase]
        checking = [
            k for k, step in enumerate(steps) if any(getattr(s, "checks_indices", False) for s in all_steps([step]))
        ]
        if checking and not self.shapes.parent:
            steps.insert(checking[-1] + 1, Verify())
        return steps

    def _ascribed(self, steps: list[Step], task: Task) -> list[Step]:
        if (node := task.opaque) is not None and node.op is Op.LOOP:
            return steps
        roots = [self.roots.writers[node]] if node in self.roots.writers else task.members
        nodes = [*(x for root in roots for x in reversed(root.fused)), *([] if node is None else [node])]
        for step in steps:
            if isinstance(step, Launch | Matmul | Library):
                step.provenance = Provenance(nodes, self.roots.stand_ins)
        return steps

    def _task_steps(self, task: Task) -> list[Step]:
        node = task.opaque
        if node is None:
            return launches(
                self._fused_kernel(task), self.hints, self.target, any(root.checks for root in task.members)
            )
        if node.op is Op.LOOP:
            return LoopPlan(self, node).steps()
        if node in self.roots.assembled:
            return []
        if node.op is Op.MATMUL:
            a, b = (self.strided(x, forwards=True) for x in node.operands)
            return [Matmul(self.view(node), a, b, self.shapes[node], self.shapes[node.operands[0]][-1])]
        if node.op is Op.LIBRARY:
            arrays = [node, *prim.data_operands(node)]
            views = [self.view(node), *(self._lent(x, takes_strides(node)) for x in arrays[1:])]
            call = Library(node.attr, views, [self.shapes[x] for x in arrays])
            return [Verify(), call] if is_collective(node) else [call]  # a rank that has failed sends nothing
        return [
            self.copy(self.view(node).buffer, node.operands[0]),
            *launches(self._writing_kernel(node), self.hints, self.target),
        ]

    def _lent(self, node: Variable, may_be_strided: bool) -> View:
        if may_be_strided:
            return self.strided(node, forwards=True)
        return View.whole(self.view(self.roots.storage_of(node)).buffer, self.shapes[node])

    def copy(self, destination: Buffer, node: Variable) -> Copy:
        return Copy(destination, self.view(self.roots.storage_of(node)).buffer, self.shapes.count(node))

    def _evaluator(self, expander: Expander, members: Sequence[Root]) -> Callable[[Element], Value]:
        """Gives the values of elements in a kernel that computes `members`, and loads all other roots."""
        inside = {root.node for root in members if not root.checks} | self.shapes.on_host

        def expand(wanted: Element) -> Expansion:
            node = wanted.node
            if self.roots.is_provided(node) or (node in self.grouping.root_of and node not in inside):
                return load(self.view(node).buffer, self.view(node).address(wanted.indices), wanted.mask)
            return (yield from expander(wanted))

        return functools.partial(evaluate, rule=expand, memo={})

    def _fused_kernel(self, task: Task) -> Kernel:
        value_of = self._evaluator(expander := Expander(self.shapes, self.roots.stand_ins), task.members)
        grid = [self.hints.axis(lane[task.members[0]].extent) for lane in task.grid]
        read_outside = {read.node for later in task.needed_by for root in later.members for read in root.reads}
        stores = []
        for root in task.members:
            indices, serial = self._indices(root, {lane[root]: axis for lane, axis in zip(task.grid, grid)}, expander)
            if root.checks:
                index = value_of(element(root.node.operands[0], indices))
                stores += self._index_check(root.node, as_int64(index), serial)
            elif root.node in self.written or root.node in self.roots.stored or root.node in read_outside:
                view = self.written.get(root.node) or self.view(root.node)
                value = value_of(element(root.node, indices))
                folds = root.runs and root.runs.combine
                stores.append(Store(view.buffer, view.address(indices), value, serial, folds=folds))
        kernel = Kernel(tuple(grid), tuple(stores), _operations(task.members))
        for root in task.members:
            if root.runs:
                rows = next(axis for lane, axis in zip(task.grid, grid) if lane[root] is root.runs.axis)
                return in_runs(kernel, rows, root.runs.length, self.hints, self.target)
        return kernel

    def _indices(
        self, root: Root, parallel: dict[Axis, Axis], expander: Expander
    ) -> tuple[list[Index], tuple[Axis, ...]]:
        serial: dict[Axis, Axis] = {}
        for own in root.axes:
            if own is not None and own not in parallel:
                is_running = root.node.op is Op.RUNNING
                serial[own] = Axis(own.extent) if is_running else expander.serial_axis(own.extent, serial.values())
        return [ZERO if own is None else (parallel | serial)[own].index for own in root.axes], tuple(serial.values())

    def _index_check(self, node: Variable, index: Value, serial: tuple[Axis, ...]) -> list[Store]:
        extent = self.shapes.scalar(node.operands[1])
        is_bad = (index < index_value(-extent)) | (index >= index_value(extent))
        return self.program.reporting(node.attr, is_bad, [index.as_index(), extent], serial)

    def _writing_kernel(self, node: Variable) -> Kernel:
        """A PLACE or SCATTER, as a kernel over its update."""
        update, positions = node.operands[1], node.operands[2:] if node.op is Op.SCATTER else ()
        combine = {"add": "add", "max": "maximum"}.get(node.attr.combine)
        rank = max((position.ndim for position in positions), default=0)
        is_safe = node.attr.combine in ("put", "max") or node.dtype in self.target.atomic_add_dtypes
        is_parallel = not rank or (self.target.scatters_in_parallel and is_safe)
        axes = [self.hints.axis(n, ordered=k < rank and not is_parallel) for k, n in enumerate(self.shapes[update])]
        indices = [axis.index for axis in axes]
        expander = Expander(self.shapes, self.roots.stand_ins)

        writers = [self.roots.writers[node]] if node in self.roots.writers else []
        read = self._evaluator(expander, ()) if writers else self._loaded
        if positions:
            where = answer_with(read, expander.indexed(node, node.attr.axes, positions, indices, ()))
        else:
            where = element(node, expander.viewed(node, indices))
        first_parallel = 0 if is_parallel else rank if self.target.scatters_in_parallel else len(axes)
        view, atomic = self.view(node), bool(rank and is_parallel and combine)
        value = read(element(update, indices))
        if node.dtype == "bool" and combine:
            combine = "bitwise_or"
        store = Store(
            view.buffer, view.address(where.indices), value, tuple(axes[:first_parallel]), where.mask, combine, atomic
        )
        return Kernel(tuple(axes[first_parallel:]), (store,), (*_operations(writers), operation(node)))

    def _loaded(self, wanted: Element) -> Value:
        view = self.strided(wanted.node)
        return load(view.buffer, view.address(wanted.indices))

    def nested(
        self,
        shapes: Shapes,
        target: Target,
        views: Mapping[Variable, View],
        copied: Sequence[tuple[Variable, Buffer]],
        written: Sequence[tuple[Variable, View]],
    ) -> list[Step]:
        return Block(self.program, target, shapes, views, (), copied, written).steps


_NAMED_OPS = frozenset({Op.ELEMENTWISE, Op.REDUCE, Op.RUNNING, Op.GATHER, Op.CONCAT, Op.PLACE, Op.IOTA, Op.MATMUL})


def _operations(roots: Sequence[Root]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(operation(x) for root in roots for x in reversed(root.fused) if x.op in _NAMED_OPS))

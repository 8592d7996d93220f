"""Which nodes are computed once, as roots, and which are inlined into whatever reads them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, walk
from lazyt.core.graph import answer_with, toposort
from lazyt.core.scalar_ops import OPS
from lazyt.fusion import kernel
from lazyt.fusion.expand import COMBINERS, Element, Expander, element
from lazyt.fusion.hints import CACHED, TINY
from lazyt.fusion.index import ZERO, Axis, Index, product, total
from lazyt.fusion.schedule import Target
from lazyt.fusion.shapes import Shape, Shapes
from lazyt.fusion.split import is_first_stage
from lazyt.fusion.stand_ins import MOST_SELECTED_PIECES, Piece, is_written_in_place, pieces_of, stand_in
from lazyt.rewrite.transposes import is_transpose

MOST_FUSED_NODES = 400  # keeps compile time linear in the size of the graph
MOST_COPIES = 4  # of an inlined node, however cheap
CHEAP = 4  # additions, which cost less than storing a small array and reading it back
COSTLY_PIECES = 20  # additions
VIEWS = frozenset({Op.DIMSHUFFLE, Op.PATTERN, Op.BROADCAST, Op.RESHAPE, Op.SLICE})


class Runs(NamedTuple):
    axis: Axis
    length: int
    combine: str


@dataclass(eq=False)
class Root:
    """A node that gets a loop nest of its own, over `axes` (None where the size is known to be 1).

    `loops` are its axes and those it reduces, tiny ones aside. `reads` are the elements that it needs from other
    roots and from memory, and `shares` those that other roots compute too. A root that `checks` tests a POSITION's
    operand instead of computing a value. Of one that has `runs`, only the reduction of each is stored.
    """

    node: Variable
    axes: tuple[Axis | None, ...]
    expander: Expander
    checks: bool
    loops: list[Axis] = field(default_factory=list)
    reads: list[Element] = field(default_factory=list)
    shares: list[Element] = field(default_factory=list)
    fused: list[Variable] = field(default_factory=list)
    runs: Runs | None = None

    @property
    def indices(self) -> list[Index]:
        return [ZERO if axis is None else axis.index for axis in self.axes]

    @property
    def work(self) -> Index:
        return product(axis.bound for axis in self.loops)


class Cone(NamedTuple):
    """What inlining a node repeats: its cost in additions, and the large arrays that it reads."""

    cost: int
    streams: frozenset[Variable]


class Roots:
    """One backward sweep over a block, which passes each reader's demands on to the operands.

    `in_memory` are the block's leaves. Each of `outputs` gets a buffer of its own, while `written` nodes go into
    views that exist already. `opaque` nodes are made by something other than a fused kernel. Those in
    `assembled` are made by the roots that store their pieces, and those in `writers` compute their own updates.
    """

    def __init__(
        self,
        shapes: Shapes,
        target: Target,
        outputs: Sequence[Variable],
        written: Sequence[Variable],
        in_memory: Mapping[Variable, kernel.View],
    ) -> None:
        self.shapes, self.hints, self.target = shapes, shapes.hints, target
        self.in_memory = in_memory
        self._copies: dict[Variable, Variable] = {}  # of leaves that are strided
        self.stand_ins: dict[Variable, Variable] = {}
        self.roots: list[Root] = []
        self.opaque: list[Variable] = []
        self.assembled: dict[Variable, list[Piece]] = {}
        self.writers: dict[Variable, Root] = {}
        self._ends = [*outputs, *written]
        self.order = toposort(self._ends, self._edges)
        self.stored: set[Variable] = set()
        self.outputs = [self._own_storage(node) for node in outputs]
        self.stored.update(map(self.storage_of, shapes.reads))
        self._viewer = Expander(shapes, self.stand_ins)
        self._demands: dict[Variable, dict[tuple[Root, Element], None]] = defaultdict(dict)
        self._cones: dict[Variable, Cone] = {}
        self._choose(set(written))

    @cached_property
    def _readers(self) -> Counter[Variable]:
        return Counter([*self._ends, *(x for node in walk(self._ends) for x in prim.data_operands(node))])

    def _edges(self, node: Variable) -> Sequence[Variable]:
        if (other := stand_in(node, self.shapes, self.target, lambda x: self._readers[x])) is None:
            return node.operands
        self.shapes.infer([other])
        self.stand_ins[node] = other
        return [other]

    def _own_storage(self, node: Variable) -> Variable:
        storage = self.storage_of(node)
        if storage in self.stored or storage in self.in_memory or storage.op is Op.CONSTANT:
            self.order.append(storage := prim.identity(storage))
            self.shapes.infer([storage])
        self.stored.add(storage)
        return storage

    def storage_of(self, node: Variable) -> Variable:
        """A node with the elements of `node` in the same order, that has or can get a whole buffer."""
        source = node
        while source in self.stand_ins or _keeps_order(source):
            source = self.stand_ins[source] if source in self.stand_ins else source.operands[0]
        if source not in self.in_memory or self.in_memory[source].is_whole(self.shapes[source]):
            return source
        if source not in self._copies:
            self._copies[source] = prim.identity(source)
            self.shapes.infer([self._copies[source]])
        return self._copies[source]

    def locate(self, node: Variable, forwards: bool = False) -> tuple[list[Axis], Element]:
        """Axes over `node`, and at those the element of the deepest node that it is a strided view of.

        With `forwards`, no stride may be negative.
        """
        axes = [Axis(extent) for extent in self.shapes[node]]
        best = current = element(node, [axis.index for axis in axes])
        while self._is_view(current.node):
            current = next(self._viewer(current))
            if self._is_strided(current, axes, forwards):
                best = current
        if best.node in self.in_memory and not self._is_strided(best, axes, forwards):
            best = best._replace(node=self.storage_of(best.node))
        return axes, best

    def _is_strided(self, source: Element, axes: Sequence[Axis], forwards: bool) -> bool:
        view = self.in_memory.get(source.node)
        steps = view.strides if view else kernel.row_major(self.shapes[source.node])
        strides = [total(i * step for i, step in zip(source.indices, steps)).stride(axis) for axis in axes]
        return all(s is not None and not s.axes and (not forwards or self._is_forwards(s)) for s in strides)

    def _is_forwards(self, stride: Index) -> bool:
        if self.hints.knows(stride):
            return self.hints.at_most(-stride, 0)
        return min(stride.terms.values()) > 0 and all(getattr(atom, "name", "read") != "read" for atom in stride.atoms)

    def _is_view(self, node: Variable) -> bool:
        if node in self.stand_ins:
            return True
        is_row = node.op is Op.GATHER and all(position in self.shapes.on_host for position in node.operands[1:])
        return is_row or node.op in VIEWS

    def is_opaque(self, node: Variable) -> bool:
        if node.op is Op.PLACE and pieces_of(node, self.shapes):
            return False
        return node not in self.stand_ins and (
            node.op in (Op.MATMUL, Op.LIBRARY, Op.LOOP) or is_written_in_place(node, self.shapes)
        )

    def is_provided(self, node: Variable) -> bool:
        """Whether `node` is in memory without a root having to put it there."""
        if node.op is Op.CONSTANT or node in self.assembled:
            return node in self.assembled or node.attr.size != 1
        return (
            node in self.in_memory or (node.op is Op.RESULT and node not in self.shapes.on_host) or self.is_opaque(node)
        )

    def needs(self, node: Variable) -> list[Variable]:
        """The nodes that an opaque node reads from memory."""
        if node in self.assembled:
            return [piece.value for piece in self.assembled[node]]
        if node in self.writers:
            return [self.storage_of(node.operands[0]), *(read.node for read in self.writers[node].reads)]
        if takes_strides(node):
            return [self.locate(x, forwards=True)[1].node for x in prim.data_operands(node)]
        if node.op is Op.LIBRARY:
            return [self.storage_of(x) for x in prim.data_operands(node)]
        if node.op is not Op.LOOP:
            indices = [x for x in node.operands[2:] if node.op is Op.SCATTER and x not in self.shapes.on_host]
            return [self.storage_of(node.operands[0]), *(self.locate(x)[1].node for x in [node.operands[1], *indices])]
        sizes = self.shapes.loops[node]
        carries = set(node.attr.carries).difference(sizes.tiling.private if sizes.tiling else ())
        on_host = sizes.inside.on_host
        bound = [(x, operand) for x, operand in zip(node.attr.placeholders, node.operands) if x not in on_host]
        return [self.storage_of(operand) if x in carries else self.locate(operand)[1].node for x, operand in bound]

    def _choose(self, written: set[Variable]) -> None:
        needs = {node: self.needs(node) for node in self.order if self.is_opaque(node)}
        self.order = [*self._copies, *self._copies.values(), *(node for node in self.order if node not in self._copies)]
        for node in self.order:
            self._cones[node] = self._cone(node)
        for node in reversed(self.order):
            demands = self._demands.pop(node, {})
            if node.op is Op.POSITION and node not in self.shapes.on_host:
                self._add_root(node, checks=True)
            if not (demands or node in self.stored or node in written or node.op is Op.LOOP):
                continue
            if node in needs:
                self.opaque.append(node)
                if node.op in (Op.PLACE, Op.SCATTER) and self._computes_its_update(node):
                    self._add_writer(node)
                self.stored.update(self.needs(node) if node in self.writers else needs[node])
            is_root = not self.is_provided(node) and node.op is not Op.CONSTANT
            is_root = is_root and (node in self.stored or node in written or self._is_worth_a_root(node, list(demands)))
            if is_root and node not in written and (pieces := pieces_of(node, self.shapes)):
                self._assemble(node, pieces)
            elif is_root and self._is_best_in_runs(node):
                self._reduce_in_runs(node)
            elif is_root:
                self._add_root(node)
            is_shared = len({root for root, _ in demands}) > 1 and self._cones[node].cost > CHEAP
            for root, wanted in demands:
                if (is_root and node not in self.shapes.on_host) or self.is_provided(node):
                    root.reads.append(wanted)
                else:
                    self._inline(root, wanted)
                    root.shares += [wanted] * (is_shared and self._is_large(node))
        self.stored.update(read.node for writer in self.writers.values() for read in writer.reads)

    def _computes_its_update(self, write: Variable) -> bool:
        """Not if it reads the array that it would change in place, or would do costly work one element at a time."""
        base, update, *positions = prim.data_operands(write)

        def inlined_operands(x: Variable) -> Sequence[Variable]:
            return [self.stand_ins[x]] if x in self.stand_ins else () if self.is_provided(x) else prim.data_operands(x)

        is_serial = not self.target.scatters_in_parallel and any(x.ndim == update.ndim for x in positions)
        if is_serial and sum(self._cones[x].cost for x in (update, *positions)) > 2 * CHEAP:
            return False
        return self.storage_of(base) not in set(toposort([update, *positions], inlined_operands))

    def _add_writer(self, write: Variable) -> None:
        _, update, *positions = prim.data_operands(write)
        root = self.writers[write] = self._root(update)
        root.loops = [axis for axis in root.axes if axis is not None and axis.tiny is None]
        for x in (update, *positions):
            self._demands[x][root, element(x, root.indices)] = None

    def _is_best_in_runs(self, node: Variable) -> bool:
        """The first stage of a column reduction is, and so is that of a long row if an array like it gets stored."""
        if not is_first_stage(node) or node.attr.combine not in COMBINERS or node.dtype == "bool":
            return False
        if not all(node.broadcastable[node.attr.axes[-1] + 1 :]):
            return True
        shape = self.shapes[node.operands[0]]
        if len(node.attr.axes) > 1 or shape in self._softmax_shapes:
            return False
        return any(self.shapes[x] == shape for x in self.stored if x.op is Op.ELEMENTWISE)

    @cached_property
    def _softmax_shapes(self) -> set[Shape]:
        """Of the rows that are walked by stages which need each run's maximum at once."""
        return {self.shapes[x.operands[0]] for x in self.order if is_first_stage(x) and x.attr.combine == "sum_exp"}

    def _reduce_in_runs(self, node: Variable) -> None:
        """The terms get the root, so that it can join those that walk the same rows."""
        (x,), (combine, (axis, *others), accumulator, chunk) = node.operands, node.attr
        terms = prim.reduce(x, prim.Reduction(combine, tuple(others), accumulator), node.dtype) if others else x
        self.shapes.infer([terms := prim.cast(terms, node.dtype)])
        self._assemble(node, [Piece(terms, axis, ZERO)])
        root = self.roots[-1]
        root.runs = Runs(root.axes[axis], chunk, COMBINERS[combine])
        for new in toposort([root.node], lambda y: () if y is x else y.operands)[-2:0:-1]:
            for _, wanted in self._demands.pop(new):
                self._inline(root, wanted)

    def _assemble(self, node: Variable, pieces: Sequence[Piece]) -> None:
        self.assembled[node] = [piece._replace(value=prim.identity(piece.value)) for piece in pieces]
        self.opaque.append(node)
        self.shapes.infer(self.needs(node))
        for piece in self.needs(node):
            self.shapes.phase[piece] = self.shapes.phase[node]
            self._add_root(piece)

    def _root(self, node: Variable, checks: bool = False) -> Root:
        axes = tuple(None if unit else self.hints.axis(n) for unit, n in zip(node.broadcastable, self.shapes[node]))
        return Root(node, axes, Expander(self.shapes, self.stand_ins), checks)

    def _add_root(self, node: Variable, checks: bool = False) -> None:
        self.roots.append(root := self._root(node, checks))
        self._inline(root, element(node, root.indices))
        reduced = (axis for group in root.expander.serial_axes.values() for axis in group)
        root.loops = [axis for axis in (*root.axes, *reduced) if axis is not None and axis.tiny is None]

    def _inline(self, root: Root, wanted: Element) -> None:
        """Expand with stand-in values, just to learn which elements are asked for."""
        root.fused.append(wanted.node)

        def record(asked: Element) -> kernel.Value:
            self._demands[asked.node][root, asked] = None
            return kernel.make(
                "pending", asked.node.dtype, tuple(map(kernel.index_value, asked.indices)), id(asked.node)
            )

        answer_with(record, root.expander(wanted))

    def _is_large(self, node: Variable) -> bool:
        return node.ndim > 0 and not self.hints.at_most(self.shapes.count(node), CACHED)

    def _repeats(self, node: Variable) -> int | None:
        """How many operand elements go into each element; None for totals too long to inline."""
        if node.op is not Op.REDUCE or node in self.stand_ins:
            return None if node.op is Op.RUNNING else 1
        extent = product(self.shapes[node.operands[0]][axis] for axis in node.attr.axes)
        return (
            self.hints.rounded(extent, TINY)
            if self.target.unrolls and self.hints.surely_at_most(extent, TINY) and not node.attr.chunk
            else None
        )

    def _cone(self, node: Variable) -> Cone:
        if node in self.shapes.on_host or (node.op is Op.CONSTANT and node.attr.size == 1):
            return Cone(0, frozenset())
        repeats = None if self.is_provided(node) else self._repeats(node)
        if repeats is None:
            return Cone(0, frozenset([node] if self._is_large(node) else []))
        operands = [self.stand_ins[node]] if node in self.stand_ins else prim.data_operands(node)
        # Scalars are hoisted out of the loops, so they cost nothing for each element.
        cones = [self._cones[x] for x in dict.fromkeys(operands) if not all(x.broadcastable) or all(node.broadcastable)]
        own = OPS[node.attr].cost if node.op is Op.ELEMENTWISE else 0 if self._is_view(node) else 1
        streams = frozenset().union(*(cone.streams for cone in cones))
        return Cone(min(1000, repeats * (own + sum(cone.cost for cone in cones))), frozenset(list(streams)[:3]))

    def _is_worth_a_root(self, node: Variable, demands: Sequence[tuple[Root, Element]]) -> bool:
        if self._repeats(node) is None:
            return True
        # Selecting among pieces at every element does the work of all of them.
        if len(pieces_of(node, self.shapes) or ()) > (
            MOST_SELECTED_PIECES if self._cones[node].cost < COSTLY_PIECES else 1
        ):
            return True
        cost, streams = self._cones[node]
        if not cost or self._is_view(node):
            return False
        # An array that is large only through broadcasting, as all pairs of points are, is cheaper to compute again.
        is_virtual = self._is_large(node) and not streams
        copies = len({root for root, _ in demands}) / 2 if is_virtual else len(demands)
        if (
            copies > MOST_COPIES
            or len(demands) > MOST_COPIES**2
            or any(len(root.fused) > MOST_FUSED_NODES for root, _ in demands)
        ):
            return True
        if cost > 2 and any(_is_recomputed(root, wanted) for root, wanted in demands):
            return True
        if len(demands) == 1 or is_virtual:
            return False
        return len(streams) > 2 or cost > (3 * CHEAP if self._is_large(node) else CHEAP)


def takes_strides(node: Variable) -> bool:
    """Products and the libraries' routines read views where they lie. Other routines are promised whole arrays."""
    return node.op is Op.MATMUL or (node.op is Op.LIBRARY and not node.attr.python)


def _is_recomputed(root: Root, wanted: Element) -> bool:
    """Whether the element stays the same along an outer loop of the root, so that hoisting cannot save it."""
    varies = [axis in wanted.axes for axis in root.loops]
    return varies != sorted(varies, reverse=True)


def _keeps_order(node: Variable) -> bool:
    return node.op in (Op.RESHAPE, Op.PATTERN, Op.DIMSHUFFLE) and not is_transpose(node)

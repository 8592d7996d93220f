"""Finds the axes along which a loop's state falls into slices that never meet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, walk
from lazyt.fusion.shapes import Shapes

Place = tuple[Variable, int]  # an axis of a node


def nodes_within(body: loop.Body, shapes: Shapes) -> Iterator[tuple[Variable, Shapes]]:
    """The nodes of a body and of the loops in it, with their shapes."""
    for node in walk([*body.placeholders, *body.computed]):
        yield node, shapes
        if node.op is Op.LOOP:
            yield from nodes_within(node.attr, shapes.loops[node].inside)


def lane_axes(body: loop.Body, shapes: Shapes) -> list[dict[Variable, int]]:
    """Each way to slice the loop, as the axis that it cuts in every node that has one."""
    links = _Links()
    links.carries(body)
    for node, its_shapes in nodes_within(body, shapes):
        links.node(node, its_shapes)
    classes: dict[Place, list[Place]] = defaultdict(list)
    for place in links.parents:
        classes[links.leader(place)].append(place)
    mixed = set(map(links.leader, links.mixed))
    found = [
        dict(places) for leader, places in classes.items() if leader not in mixed and len(dict(places)) == len(places)
    ]
    return [axes for axes in found if any(x in axes for x in [*body.next_carries, *body.outputs])]


class _Links:
    """Joins axes that run in step. Along the `mixed` ones, elements meet or their positions matter."""

    def __init__(self) -> None:
        self.parents: dict[Place, Place] = {}
        self.mixed: list[Place] = []

    def leader(self, place: Place) -> Place:
        parent = self.parents.setdefault(place, place)
        while parent is not self.parents[parent]:
            parent = self.parents[place] = self.parents[parent]
        return parent

    def join(self, a: Variable, a_axes: Iterable[int], b: Variable, b_axes: Iterable[int]) -> None:
        for first, second in zip(a_axes, b_axes):
            if not a.broadcastable[first] and not b.broadcastable[second]:
                self.parents[self.leader((a, first))] = self.leader((b, second))

    def align(self, node: Variable, others: Iterable[Variable], axes: Iterable[int] | None = None) -> None:
        axes = list(range(node.ndim) if axes is None else axes)
        for other in others:
            self.join(node, axes if other.ndim else (), other, axes)

    def mix(self, nodes: Iterable[Variable], axes: Iterable[int]) -> None:
        axes = list(axes)
        self.mixed += [(node, axis) for node in nodes for axis in axes]

    def carries(self, body: loop.Body) -> None:
        for carry, new in zip(body.carries, body.next_carries):
            self.align(carry, [new])

    def node(self, node: Variable, shapes: Shapes) -> None:
        data, every = prim.data_operands(node), range(node.ndim)
        match node.op:
            case Op.ELEMENTWISE | Op.POSITION | Op.BROADCAST | Op.IFELSE | Op.INPUT:
                self.align(node, data)
            case Op.PATTERN:
                self.align(node, data)
                self.mix([node, *data], (k for k in every if node.broadcastable[k] != data[0].broadcastable[k]))
            case Op.DIMSHUFFLE:
                kept = [k for k in every if node.attr[k] is not None]
                self.join(node, kept, data[0], (node.attr[k] for k in kept))
            case Op.SLICE | Op.PLACE | Op.CONCAT | Op.REDUCE:
                cut = [node.attr] if node.op is Op.CONCAT else node.attr if node.op is Op.SLICE else node.attr.axes
                self.align(node, data, prim.other_axes(node, cut))
                self.mix([node, *data], cut)
            case Op.RUNNING:
                self.align(node, data, every[:-1])
                self.mix([node, *data], every[-1:])
            case Op.RESHAPE:
                shared = next(
                    (k for k, (a, b) in enumerate(zip(shapes[node], shapes[data[0]])) if a != b),
                    min(node.ndim, data[0].ndim),
                )
                self.align(node, data, range(shared))
                for x in (node, data[0]):
                    self.mix([x], range(shared, x.ndim))
            case Op.MATMUL:
                self.align(node, data[:1], range(node.ndim - 1))
                self.align(node, data[1:], prim.other_axes(node, [node.ndim - 2]))
                self.mixed += [(data[0], node.ndim - 1), (data[1], node.ndim - 2)]
            case Op.GATHER | Op.SCATTER:
                self._indexed(node)
            case Op.SIZE:
                self.mix(node.operands, [node.attr])
            case Op.LOOP:
                self.carries(node.attr)
                for inner, outer in loop.outer_values(node).items():
                    self.join(inner, range(inner.ndim), outer, range(outer.ndim - inner.ndim, outer.ndim))
                    self.mix([outer], range(outer.ndim - inner.ndim))
            case Op.RESULT if node.attr:
                inner = node.operands[0].attr.computed[node.attr - 1]
                self.join(inner, range(inner.ndim), node, range(node.ndim - inner.ndim, node.ndim))
                self.mix([node], range(node.ndim - inner.ndim))
            case _:
                for x in (node, *data):
                    self.mix([x], range(x.ndim))

    def _indexed(self, node: Variable) -> None:
        if node.op is Op.GATHER:
            whole, part, positions, axes = node.operands[0], node, node.operands[1:], node.attr
        else:
            whole, part, positions, axes = node.operands[0], node.operands[1], node.operands[2:], node.attr.axes
        rank = max(position.ndim for position in positions)
        self.align(part, positions, range(rank))
        self.join(part, range(rank, part.ndim), whole, prim.other_axes(whole, axes))
        self.mix([whole], axes)
        if node.op is Op.SCATTER:
            self.align(node, [whole])
            self.mix([part], range(rank))

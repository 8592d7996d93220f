"""A large sequence that is cheaply made from arrays in memory is made in the step, and so never stored."""

from collections.abc import Sequence

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, walk
from lazyt.core.graph import toposort
from lazyt.core.scalar_ops import OPS
from lazyt.fusion.hints import CACHED
from lazyt.fusion.shapes import Shapes

MOST_COST = 8  # additions
MOST_SOURCES = 2
_IN_MEMORY = frozenset({Op.INPUT, Op.SHARED, Op.RESULT, Op.MATMUL})


def with_sequences_made_inside(node: Variable, shapes: Shapes) -> Variable:
    """The loop `node`, or another with the same results."""
    body, outer = node.attr, loop.outer_values(node)
    unfusable = {x for reader in walk(body.computed) if reader.op is not Op.ELEMENTWISE for x in reader.operands}
    sunk = [x for x in body.items if x not in unfusable and _is_cheaply_made(outer[x], shapes)]
    if not sunk:
        return node
    builder = loop.LoopBuilder(node.operands[0])
    opened = builder.adopt(body, node.operands)
    for x in sunk:
        del builder.sequences[opened[x]]
        opened[x] = prim.with_pattern(_row(outer[x], [], builder, {}), x.broadcastable)
    return builder.close(body.next_carries, body.outputs, body.stop, body.truncate, node.name, node.origin, opened)


def _varying(node: Variable) -> list[Variable]:
    return [x for x in prim.data_operands(node) if x.ndim and not x.broadcastable[0]]


def _is_in_memory(node: Variable) -> bool:
    while node.op in (Op.SLICE, Op.DIMSHUFFLE):
        node = node.operands[0]
    return node.op in _IN_MEMORY


def _is_cheaply_made(sequence: Variable, shapes: Shapes) -> bool:
    hints = shapes.hints
    if _is_in_memory(sequence) or sequence.broadcastable[0] or hints.at_most(shapes.count(sequence), CACHED):
        return False

    def is_made(node: Variable) -> bool:
        return not _is_in_memory(node) and (node.op is Op.ELEMENTWISE or (node.op is Op.SLICE and node.attr == (0,)))

    parts = toposort([sequence], lambda node: _varying(node) if is_made(node) else ())
    sources, operations = [x for x in parts if not is_made(x)], [x for x in parts if x.op is Op.ELEMENTWISE]
    return (
        len(sources) <= MOST_SOURCES
        and len(parts) <= 2 * MOST_COST
        and all(map(_is_in_memory, sources))
        and sum(OPS[x.attr].cost for x in operations) <= MOST_COST
        and all(hints.surely_equal(shapes[x][0], shapes[y][0]) for x in operations for y in _varying(x))
    )


def _row(
    node: Variable, slices: Sequence[Variable], builder: loop.LoopBuilder, items: dict[tuple, Variable]
) -> Variable:
    """The step's row of `node`, once that has gone through `slices`."""
    if not node.ndim or node.broadcastable[0]:
        return prim.dimshuffle(node, range(1, node.ndim))
    if not _is_in_memory(node) and node.op is Op.SLICE:
        return _row(node.operands[0], [node, *slices], builder, items)
    if not _is_in_memory(node):
        return prim.elementwise(node.attr, [_row(x, slices, builder, items) for x in node.operands], node.dtype)
    if (key := (node, *slices)) not in items:
        for taken in slices:
            node = prim.take_spans(node, prim.spans_of(taken))
        items[key] = builder.item(node)
    return items[key]

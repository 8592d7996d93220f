"""Cheap work on all of a loop's rows moves into its step, which saves passes over memory.

That is work which makes a sequence, and sums over what a history feeds.
"""

from collections.abc import Sequence

from lazyt.core import branches, loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable, is_operation, replace, walk
from lazyt.core.graph import toposort
from lazyt.core.origins import AscribedTo
from lazyt.core.scalar_ops import OPS
from lazyt.fusion.hints import CACHED, LONGEST_RUN
from lazyt.fusion.shapes import Shapes

SHORTEST_ROW = 16  # elements: a vector
MOST_COST = 8  # additions
MOST_SOURCES = 2
_IN_MEMORY = frozenset({Op.INPUT, Op.SHARED, Op.RESULT, Op.MATMUL})


def with_sequences_made_inside(node: Variable, shapes: Shapes) -> Variable:
    """The loop `node`, or another with the same results."""
    body, outer = node.attr, loop.outer_values(node)
    unfusable = {x for reader in walk(body.computed) if reader.op is not Op.ELEMENTWISE for x in reader.operands}
    candidates = (x for x in body.items if x not in unfusable and not _is_in_memory(outer[x]))
    sunk = [x for x in candidates if _cheap_sources(outer[x], shapes)]
    if not sunk:
        return node
    builder = loop.LoopBuilder(node.operands[0])
    opened = builder.adopt(body, node.operands)
    for x in sunk:
        del builder.sequences[opened[x]]
        opened[x] = prim.with_pattern(_row(outer[x], [], builder, {}), x.broadcastable)
    return builder.close(body.next_carries, body.outputs, body.stop, body.truncate, node.name, node.origin, opened)


def with_sums_taken_inside(outputs: Sequence[Variable], shapes: Shapes) -> Sequence[Variable]:
    order = walk(outputs)
    sums = [x for x in order if is_operation(x, "sum") and x.attr.axes[0] == 0 and x.ndim > 1]
    if not sums or not any(node.op is Op.LOOP for node in order):
        return outputs
    lazy = branches.guards(outputs, order, lambda node: node.operands)
    takers = {x: _loop_to_take(x, shapes) for x in sums if x not in lazy}
    for total, node in takers.items():
        if node is not None:
            own = [x for x, taker in takers.items() if taker is node]
            with AscribedTo(total.origin):
                changes = _with_sums(node, own, [x for x in order if x.op is Op.RESULT and x.operands[0] is node])
            return with_sums_taken_inside(replace(outputs, changes), shapes)
    return outputs


def _loop_to_take(total: Variable, shapes: Shapes) -> Variable | None:
    """Whose histories give the terms of this sum over steps, with nothing else that waits for the loop."""
    (terms,), hints = total.operands, shapes.hints
    if terms.dtype not in FLOATS:
        return None
    shapes.infer([total])
    if not hints.knows(shapes.count(terms)):
        return None
    sources, steps = _cheap_sources(terms, shapes), shapes[terms][0]
    node = next((x.operands[0] for x in sources if loop.stacked_value(x) is not None), None)
    if node is None or node.attr.stop is not None or hints.at_most(shapes.count(terms) - SHORTEST_ROW * steps, -1):
        return None
    if total.attr.accumulator == terms.dtype and not hints.surely_at_most(steps, 2 * LONGEST_RUN):
        return None  # which would be less accurate than a sum in blocks

    def is_own(x: Variable) -> bool:
        return loop.stacked_value(x) is not None and x.operands[0] is node

    def is_made(x: Variable) -> bool:
        return x.op is Op.ELEMENTWISE and bool(_varying(x))

    rest = [x for x in toposort([terms], lambda x: x.operands * is_made(x)) if not is_made(x) and not is_own(x)]
    return None if any(x is node for x in walk(rest)) else node


def _with_sums(node: Variable, sums: Sequence[Variable], results: Sequence[Variable]) -> dict[Variable, Variable]:
    """What replaces `sums`, and the `results` of the loop `node`."""
    body, builder = node.attr, loop.LoopBuilder(node.operands[0])
    opened = builder.adopt(body, node.operands)
    rows = {(x,): row for x in results if (row := loop.stacked_value(x)) is not None}
    next_carries = list(body.next_carries)
    for total in sums:
        term = prim.cast(_row(total.operands[0], [], builder, rows), total.attr.accumulator)
        start = prim.filled_like(builder.at_first_step(replace([term], opened)[0]), 0)
        next_carries.append(builder.carry(prim.with_pattern(start, term.broadcastable)) + term)
    steps, finals, histories = loop.results(
        builder.close(next_carries, body.outputs, None, body.truncate, node.name, node.origin, opened)
    )
    old = [steps, *finals[: len(body.carries)], *histories]
    changes = {x: old[x.attr] for x in results}
    for total, final in zip(sums, finals[len(body.carries) :]):
        changes[total] = prim.reduce(prim.pad_left(final, total.ndim), total.attr, total.dtype)
    return changes


def _varying(node: Variable) -> list[Variable]:
    return [x for x in prim.data_operands(node) if x.ndim and not x.broadcastable[0]]


def _is_in_memory(node: Variable) -> bool:
    while node.op in (Op.SLICE, Op.DIMSHUFFLE):
        node = node.operands[0]
    return node.op in _IN_MEMORY


def _cheap_sources(sequence: Variable, shapes: Shapes) -> list[Variable]:
    """The few arrays in memory whose rows cheaply make those of a large `sequence`, or else none."""
    hints = shapes.hints
    if sequence.broadcastable[0] or hints.at_most(shapes.count(sequence), CACHED):
        return []

    def is_made(node: Variable) -> bool:
        return not _is_in_memory(node) and (node.op is Op.ELEMENTWISE or (node.op is Op.SLICE and node.attr == (0,)))

    parts = toposort([sequence], lambda node: _varying(node) if is_made(node) else ())
    sources, operations = [x for x in parts if not is_made(x)], [x for x in parts if x.op is Op.ELEMENTWISE]
    is_cheap = (
        len(sources) <= MOST_SOURCES
        and len(parts) <= 2 * MOST_COST
        and all(map(_is_in_memory, sources))
        and sum(OPS[x.attr].cost for x in operations) <= MOST_COST
        and all(hints.surely_equal(shapes[x][0], shapes[y][0]) for x in operations for y in _varying(x))
    )
    return sources if is_cheap else []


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

"""Nodes that, at this call's sizes, are better computed as other nodes."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable, is_operation
from lazyt.fusion.hints import CACHED, TINY
from lazyt.fusion.index import ZERO, Index
from lazyt.fusion.schedule import Target
from lazyt.fusion.shapes import Shapes
from lazyt.fusion.split import in_two_stages
from lazyt.rewrite.transposes import is_transpose

SMALL_PRODUCT = 512  # multiplications, too few for a tiled routine
LEAST_PACKED = 2**14  # elements of weights, beyond which reading them in order matters
SHORTEST_HALF_SIDE = 128
MOST_SELECTED_PIECES = 4
MOST_SELECTED_ELEMENTS = 64


def stand_in(node: Variable, shapes: Shapes, target: Target, readers: Callable[[Variable], int]) -> Variable | None:
    match node.op:
        case Op.MATMUL:
            return _as_reduction(node, shapes, target)
        case Op.REDUCE if not node.attr.chunk and target.least_parallel > 1:
            return in_two_stages(node, shapes, target)
        case Op.ELEMENTWISE if node.attr == "cast" and node.dtype in target.half_products and not shapes.parent:
            return _half_product(node, shapes, readers)
        case Op.IFELSE:
            return _selected(node, shapes)
        case Op.SCATTER if node.attr.combine in ("set", "add") and _is_at_one_fixed_place(node, shapes):
            return _as_slices(node)
        case Op.SCATTER if target.scatters_in_parallel and node.attr.combine == "set":
            return _without_overwrites(node)
    return None


def is_written_in_place(node: Variable, shapes: Shapes) -> bool:
    """Whether a write gets a kernel over its update alone, instead of selecting at each element of the result."""
    if node.op is not Op.PLACE:
        return node.op is Op.SCATTER
    if not all(shapes.scalar(span.step).number for span in prim.spans_of(node)):
        return True
    whole, part = shapes.count(node), shapes.count(node.operands[1])
    return not (shapes.hints.at_most(whole, MOST_SELECTED_ELEMENTS) or shapes.hints.at_most(whole - 8 * part, 0))


class Piece(NamedTuple):
    value: Variable
    axis: int
    start: Index


def pieces_of(node: Variable, shapes: Shapes) -> list[Piece] | None:
    """If `node` is other arrays laid end to end, so that each can be stored straight into its part."""
    hints = shapes.hints
    if node.op not in (Op.CONCAT, Op.PLACE) or hints.at_most(shapes.count(node), MOST_SELECTED_ELEMENTS):
        return None
    if node.op is Op.CONCAT:
        starts = itertools.accumulate((shapes[x][node.attr] for x in node.operands), initial=ZERO)
        return [Piece(x, node.attr, start) for x, start in zip(node.operands, starts)]
    pieces, base = [], node
    while base.op is Op.PLACE and len(node.attr.axes) == 1 and base.attr.axes == node.attr.axes:
        axis, start, count, step = prim.spans_of(base)[0]
        if shapes.scalar(step) != 1 or not hints.knows(shapes.scalar(start)) or not hints.knows(shapes.scalar(count)):
            return None
        pieces.append(Piece(base.operands[1], axis, shapes.scalar(start)))
        base = base.operands[0]
    if not pieces or prim.known_value(base) != 0:
        return None
    pieces.sort(key=lambda piece: hints.peek(piece.start))
    ends = [ZERO, *(piece.start + shapes[piece.value][piece.axis] for piece in pieces)]
    starts_and_end = [*(piece.start for piece in pieces), shapes[node][pieces[0].axis]]
    return pieces if all(map(hints.surely_equal, ends, starts_and_end)) else None


def _as_reduction(node: Variable, shapes: Shapes, target: Target) -> Variable | None:
    """Thin and small products gain more from fusing with their neighbours than from a tiled routine."""
    (a, b), last, at_most = node.operands, node.ndim - 1, shapes.hints.at_most
    rows, depth, columns = *shapes[a][-2:], shapes[b][-1]
    is_thin = (
        at_most(rows, 1)
        or at_most(columns, 1)
        or at_most(depth, TINY)
        or (at_most(rows, TINY) and at_most(columns, TINY))
        or at_most(rows * depth * columns, SMALL_PRODUCT)
    )
    # A loop's weights are packed once, and then even a single row is quickest in the tiled routine.
    weights = b.operands[0] if b.op is Op.DIMSHUFFLE else b
    if target.panel_bytes and node.ndim == 2 and weights in shapes.outer and not at_most(columns, TINY):
        is_thin = is_thin and (at_most(depth, TINY) or at_most(depth * columns, LEAST_PACKED))
    if node.dtype in FLOATS and not target.is_one_program and not is_thin:
        return None
    # The axes of the terms, where 0, 1 and 2 are the rows, the columns and the depth.
    order = [0, 1, 2]
    if at_most(rows, 1) and not is_transpose(b) and not at_most(shapes.count(b), CACHED):
        order = [0, 2, 1]
    elif at_most(columns, 1) and is_transpose(a) and not at_most(shapes.count(a), CACHED):
        order = [2, 0, 1]
    batch, summed = range(last - 1), last - 1 + order.index(2)
    places = [last - 1, None, last], [None, last, last - 1]
    factors = [prim.dimshuffle(x, [*batch, *(own[k] for k in order)]) for x, own in zip((a, b), places)]
    terms = prim.elementwise("multiply", factors, node.dtype)
    accumulator = node.dtype if node.dtype in (*FLOATS, "bool") else "int64"
    sums = prim.reduce(terms, prim.Reduction("sum", (summed,), accumulator), node.dtype)
    return prim.dimshuffle(sums, prim.other_axes(sums, [summed]))


def _half_product(rounded: Variable, shapes: Shapes, readers: Callable[[Variable], int]) -> Variable | None:
    """A large product that is both read and stored in half precision goes to the library's routine for that."""
    (node,) = rounded.operands
    if node.op is not Op.MATMUL or node.ndim != 2 or node.dtype != "float32" or readers(node) > 1:
        return None
    a, b = (_before_widening(x, rounded.dtype) for x in node.operands)
    if a is None or b is None:
        return None
    if any(shapes.hints.at_most(size, SHORTEST_HALF_SIDE - 1) for size in (*shapes[node.operands[0]], shapes[node][1])):
        return None
    product = prim.library("matmul", [a, b], 2, [prim.size(a, 0), prim.size(b, 1)], rounded.dtype)
    return prim.with_pattern(product, rounded.broadcastable)


def _before_widening(x: Variable, dtype: str) -> Variable | None:
    if x.op is Op.DIMSHUFFLE and (source := _before_widening(x.operands[0], dtype)) is not None:
        return prim.dimshuffle(source, x.attr)
    return x.operands[0] if is_operation(x, "cast") and x.operands[0].dtype == dtype else None


def _selected(node: Variable, shapes: Shapes) -> Variable:
    """By now each side is at hand. If their shapes differ, all of one is joined to none of the other."""
    x, y, condition = node.operands
    if shapes[x] == shapes[y] or all(map(shapes.hints.surely_equal, shapes[x], shapes[y])):
        return prim.elementwise("where", [condition, x, y], node.dtype)
    pieces = []
    for side, is_taken in ((x, condition), (y, ~condition)):
        flat = side.flatten()
        pieces.append(prim.take_spans(flat, [prim.run(0, prim.fixed_size(0), prim.size(flat, 0) * is_taken)]))
    sizes = [prim.ifelse(condition, *pair) for pair in zip(prim.sizes(x), prim.sizes(y))]
    return prim.with_pattern(prim.reshape(prim.concat(pieces, 0), sizes), node.broadcastable)


def _is_at_one_fixed_place(node: Variable, shapes: Shapes) -> bool:
    return all(x in shapes.on_host and shapes.scalar(x).number is not None for x in node.operands[2:])


def _as_slices(node: Variable) -> Variable:
    """A write to slices can fuse with its neighbours, as the gradients of `state[0]` and `state[1]` should."""
    base, update, *positions = node.operands
    others, one = prim.other_axes(base, node.attr.axes), prim.fixed_size(1)
    update = prim.dimshuffle(update, (others.index(axis) if axis in others else None for axis in range(base.ndim)))
    spans = [prim.run(axis, position, one) for axis, position in zip(node.attr.axes, positions)]
    return prim.place(base, update, spans, node.attr.combine)


def _without_overwrites(node: Variable) -> Variable | None:
    """Send the writes that a later one would replace out of range, so that the rest can run in any order."""
    base, update, first, *others = node.operands
    rank = max(position.ndim for position in node.operands[2:])
    if not rank:
        return None
    is_last = prim.dimshuffle(prim.last_writes(node), range(rank))
    first = prim.elementwise("where", [is_last, first, prim.constant(-1, "int64")], "int64")
    return prim.scatter(base, update, node.attr.axes, [first, *others], "put")

"""The batching rule of each primitive that computes an array, loops aside."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lazyt import primitives as prim
from lazyt.autodiff.lanes import Lanes, moved
from lazyt.dtypes import FLOATS
from lazyt.expr import Op, Variable, location, operation
from lazyt.scalar_ops import apply

Operands = Sequence[Lanes]
Mask = Variable | None


def restated(node: Variable, operands: Operands) -> Variable | None:
    """An operation whose bounds differ between lanes, as gathers and scatters, whose indices may."""
    has_own_bounds = any(x.is_batched for x in operands[len(prim.data_operands(node)) :])
    if node.op in (Op.SLICE, Op.PLACE) and has_own_bounds:
        spans = prim.spans_of(node)
        axes = [span.axis for span in spans]
        positions = [prim.along(s.start + prim.iota(s.count) * s.step, k, len(spans)) for k, s in enumerate(spans)]
        order = [*axes, *prim.other_axes(node, axes)]
        if node.op is Op.PLACE:
            update = prim.dimshuffle(node.operands[1], order)
            return prim.scatter(node.operands[0], update, axes, positions, node.attr.combine)
        rows = prim.gather(node.operands[0], axes, positions)
        return prim.with_pattern(prim.dimshuffle(rows, map(order.index, range(node.ndim))), node.broadcastable)
    if node.op is Op.CONCAT and any(node.attr in x.lengths for x in operands):
        return prim.concat_by_writes(node)
    if node.op is Op.RESHAPE and (has_own_bounds or operands[0].lengths):
        x, flat, positions = node.operands[0], prim.flat_positions(node.operands[1:]), []
        for size in reversed(prim.sizes(x)):
            positions.append(flat % size)
            flat //= size
        picked = prim.gather(x, range(x.ndim), positions[::-1]) if x.ndim else prim.broadcast(x, node.operands[1:])
        return prim.with_pattern(picked, node.broadcastable)
    return None


def matched_sizes(node: Variable, operands: Operands) -> Iterator[tuple[Variable, Variable]]:
    """The pairs of sizes that must be equal in each lane, where padding would hide that they are not."""
    if not any(x.lengths for x in operands) and node.op is not Op.BROADCAST:
        return

    def size(k: int, axis: int) -> Variable:
        x = operands[k]
        return x.lengths[axis] if axis in x.lengths else prim.size(x.value, axis + x.is_batched)

    def long_along(axis: int) -> list[int]:
        return [k for k, x in enumerate(prim.data_operands(node)) if x.ndim and not x.broadcastable[axis]]

    groups = []
    if node.op is Op.BROADCAST:
        groups = [[size(0, axis), operands[1 + axis].value] for axis in range(node.ndim) if long_along(axis)]
    elif node.op in (Op.ELEMENTWISE, Op.CONCAT, Op.MATMUL):
        skipped = [node.attr] if node.op is Op.CONCAT else [node.ndim - 2, node.ndim - 1] * (node.op is Op.MATMUL)
        groups = [[size(k, axis) for k in long_along(axis)] for axis in prim.other_axes(node, skipped)]
        groups += [[size(0, node.ndim - 1), size(1, node.ndim - 2)]] if node.op is Op.MATMUL else []
    for group in groups:
        yield from ((a, b) for a, b in itertools.pairwise(group) if a is not b and (a.ndim or b.ndim))


def _with_lanes(node: Variable, operands: Sequence[Variable], attr: object) -> Variable:
    kind = node.type.with_pattern([False, *node.broadcastable])
    return Variable(node.op, operands, attr, kind, node.name, node.origin)


def _later(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def _elementwise(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    return _with_lanes(node, [x.aligned(node.ndim) for x in operands], node.attr)


def _position(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    index, extent = operands
    value = Lanes(index.spread(count), True, index.lengths).filled(index.lengths, 0, live)
    longest = extent.longest()
    if extent.is_batched:  # what is out of range in its own lane is moved out of range in all
        size, value = extent.aligned(node.ndim), prim.cast(value, "int64")
        is_bad = Lanes((value < -size) | (value >= size), True, index.lengths).filled(index.lengths, False, live)
        value = apply("where", is_bad, apply("maximum", value, longest), apply("where", value < 0, value + size, value))
        longest = apply("maximum", longest, 0 if live is None else ~live.any())
    return _with_lanes(node, [value, longest], node.attr)


def _iota(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    return Lanes(prim.iota(operands[0].longest())).spread(count)


def _dimshuffle(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    return prim.dimshuffle(operands[0].value, [0, *(None if axis is None else axis + 1 for axis in node.attr)])


def _pattern(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    return _with_lanes(node, [x.value for x in operands], None)


def _resized(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    return _with_lanes(node, [operands[0].spread(count), count, *(size.longest() for size in operands[1:])], None)


def _slice(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    return _with_lanes(node, [x.value for x in operands], _later(node.attr))


def _place(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    values = [*(x.spread(count) for x in operands[:2]), *(x.value for x in operands[2:])]
    return _with_lanes(node, values, node.attr._replace(axes=_later(node.attr.axes)))


def _concat(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    return _with_lanes(node, [x.spread(count) for x in operands], node.attr + 1)


def _lane_positions(positions: Operands, count: Variable) -> list[Variable]:
    """The lane's own number, then its positions. Padding is out of range, so that it reads and writes nothing."""
    rank = max(x.ndim for x in positions)
    filled = [x._replace(value=x.filled(x.lengths, -1)).aligned(rank) for x in positions]
    return [prim.along(prim.with_pattern(prim.iota(count), [False]), 0, rank + 1), *filled]


def _gather(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    x, *positions = operands
    if not any(position.is_batched for position in positions):
        rows = prim.gather(x.value, _later(node.attr), [position.value for position in positions])
        return moved(rows, max(position.ndim for position in positions), 0)
    own, *others = _lane_positions(positions, count)
    if x.is_batched:
        return prim.gather(x.value, [0, *_later(node.attr)], [own, *others])
    return prim.gather(x.value, node.attr, others)


def _scatter(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    base, update = (x.spread(count) for x in operands[:2])
    positions, axes = operands[2:], _later(node.attr.axes)
    if any(position.is_batched for position in positions):
        return prim.scatter(base, update, [0, *axes], _lane_positions(positions, count), node.attr.combine)
    update = moved(update, 0, max(position.ndim for position in positions))
    return prim.scatter(base, update, axes, [position.value for position in positions], node.attr.combine)


def _reduce(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    dtype, (combine, axes, *_) = node.operands[0].dtype, node.attr
    neutral: float = combine in ("prod", "min")
    if combine in ("max", "min") and dtype != "bool":
        low, high = (-math.inf, math.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        neutral = low if combine == "max" else high
    return _with_lanes(node, [operands[0].filled(axes, neutral)], node.attr._replace(axes=_later(axes)))


def _matmul(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    a, b = (x._replace(value=x.filled([node.ndim - 1 - k], 0)) for k, x in enumerate(operands))
    if node.ndim > 2 or (a.is_batched and b.is_batched):
        return prim.matmul(a.aligned(node.ndim), b.aligned(node.ndim), node.type.strength)
    # Against one matrix, the lanes are so many more rows of a single product.
    tall, other = (a.value, b.value) if a.is_batched else (prim.swap_last(b.value), prim.swap_last(a.value))
    if tall.broadcastable[1]:
        product = prim.dimshuffle(prim.matmul(prim.dimshuffle(tall, [0, 2]), other, node.type.strength), [0, None, 1])
    else:
        _, rows, depth = prim.sizes(tall)
        flat = prim.matmul(prim.reshape(tall, [count * rows, depth]), other, node.type.strength)
        product = prim.reshape(flat, [count, rows, prim.size(other, 1)])
    return product if a.is_batched else prim.swap_last(product)


def _library(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    arrays, sizes = operands[: node.attr.arrays], operands[node.attr.arrays :]
    if any(size.is_batched for size in sizes) or any(x.ndim - 1 in x.lengths for x in arrays):
        raise NotImplementedError(
            f"vmap cannot batch the {operation(node)} at {location(node)}: its size may differ between lanes"
        )
    return _with_lanes(node, [*(x.spread(count) for x in arrays), *(size.value for size in sizes)], node.attr)


def _ifelse(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    x, y, condition = operands
    if condition.is_batched:
        return apply("where", *(part.aligned(node.ndim) for part in (condition, x, y)))
    return prim.ifelse(condition.value, x.spread(count), y.spread(count))


RULES: dict[Op, Callable[[Variable, Operands, Variable, Mask], Variable]] = {
    Op.ELEMENTWISE: _elementwise,
    Op.POSITION: _position,
    Op.IOTA: _iota,
    Op.DIMSHUFFLE: _dimshuffle,
    Op.PATTERN: _pattern,
    Op.BROADCAST: _resized,
    Op.RESHAPE: _resized,
    Op.SLICE: _slice,
    Op.PLACE: _place,
    Op.CONCAT: _concat,
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.REDUCE: _reduce,
    Op.MATMUL: _matmul,
    Op.LIBRARY: _library,
    Op.IFELSE: _ifelse,
}

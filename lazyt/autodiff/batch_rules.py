"""The batching rule of each primitive that computes an array, loops aside."""

import math
from collections.abc import Callable, Sequence

from lazyt.autodiff.batch_calls import batch_convolution, lane_by_lane
from lazyt.autodiff.lanes import Lanes, moved
from lazyt.core import primitives as prim
from lazyt.core.collectives import is_collective
from lazyt.core.dtypes import FLOATS, extremes
from lazyt.core.expr import Op, Variable, location
from lazyt.core.library_calls import CONVOLUTIONS, SORTS, identity_like
from lazyt.core.scalar_ops import apply

Operands = Sequence[Lanes]
Mask = Variable | None

# On a matrix that is padded with the identity, these give their result padded.
_BLOCKWISE = frozenset({"solve", "solve_lower", "solve_upper", "cholesky", "det", "slogdet"})


def restated(node: Variable, operands: Operands) -> Variable | None:
    """An operation whose bounds differ between lanes, as gathers and scatters, whose indices may."""
    has_own_bounds = any(x.is_batched for x in operands[len(prim.data_operands(node)) :])
    spans = prim.spans_of(node) if node.op in (Op.SLICE, Op.PLACE) else []
    axes = [span.axis for span in spans]
    if spans and (has_own_bounds or any(axis in x.lengths for x in operands for axis in axes)):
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
        message = f"in a lane of vmap: the reshape at {location(node)} changes the number of elements"
        is_bad = apply("not_equal", x.size, math.prod(node.operands[1:]))
        return prim.checked(prim.with_pattern(picked, node.broadcastable), is_bad, ValueError, message)
    return None


def conformed(node: Variable, operands: Operands, live: Mask) -> list[Lanes]:
    """`operands`, padded alike along the axes that `node` needs to be equally long."""
    operands, where = list(operands), location(node)
    if node.op in (Op.BROADCAST, Op.PATTERN):
        for axis, unit in enumerate(node.broadcastable):
            if not node.operands[0].broadcastable[axis] and (node.op is Op.BROADCAST or unit):
                size = operands[1 + axis] if node.op is Op.BROADCAST else Lanes(prim.fixed_size(1))
                operands[0] = operands[0].fitted(axis, size, size.longest(), live, where)
    for group in _matched_axes(node) if any(x.lengths for x in operands) else ():
        long = [(k, axis) for k, axis in group if operands[k].ndim and not node.operands[k].broadcastable[axis]]
        models = sorted(((operands[k], axis) for k, axis in long), key=lambda pair: pair[1] in pair[0].lengths)
        for k, axis in long:
            model, its_axis = models[0]
            operands[k] = operands[k].fitted(axis, model.size(its_axis), model.padded_size(its_axis), live, where)
    return operands


def _matched_axes(node: Variable) -> list[list[tuple[int, int]]]:
    """Groups of (operand, axis) that have one size, unless they broadcast."""
    every, last = range(len(prim.data_operands(node))), node.operands[0].ndim - 1

    def across(operands: Sequence[int], axes: Sequence[int]) -> list[list[tuple[int, int]]]:
        return [[(k, axis) for k in operands] for axis in axes]

    match node.op:
        case Op.ELEMENTWISE:
            return across(every, range(node.ndim))
        case Op.CONCAT | Op.PLACE:
            return across(every, prim.other_axes(node, [node.attr] if node.op is Op.CONCAT else node.attr.axes))
        case Op.MATMUL:
            return [*across(every, range(last - 1)), [(0, last), (1, last - 1)]]
        case Op.LIBRARY if node.attr.name in _BLOCKWISE:
            return [*across(every, range(last - 1)), [(0, last), *((k, last - 1) for k in every)]]
        case Op.GATHER:
            return across(every[1:], range(max(x.ndim for x in node.operands[1:])))
        case Op.SCATTER:
            rank, whole = max(x.ndim for x in node.operands[2:]), prim.other_axes(node, node.attr.axes)
            return [*across(every[1:], range(rank)), *([(0, axis), (1, k)] for k, axis in enumerate(whole, rank))]
    return []


def _with_lanes(node: Variable, operands: Sequence[Variable], attr: object) -> Variable:
    kind = node.type.with_pattern([False, *node.broadcastable])
    return Variable(node.op, operands, attr, kind, node.name, node.origin)


def _later(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def _elementwise(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    return _with_lanes(node, [x.aligned(node.ndim) for x in operands], node.attr)


def _position(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    index, extent = operands[0].batched(count), operands[1]
    if live is None and not index.lengths and not extent.is_batched:
        return _with_lanes(node, [index.value, extent.value], node.attr)
    # What is out of range in its own lane is moved out of range in all, and what is not in use is moved to 0.
    value, size = prim.cast(index.value, "int64"), extent.aligned(node.ndim)
    longest = apply("maximum", extent.longest(), 1)
    below = apply("where", value < -size, apply("minimum", value, -longest - 1), value + size)
    above = apply("where", value >= size, apply("maximum", value, longest), value)
    value = index._replace(value=apply("where", value < 0, below, above)).filled(index.lengths, 0, live)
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
    x, (combine, axes, *_) = operands[0], node.attr
    lowest, highest = extremes(x.value.dtype)
    neutral = {"sum": 0, "prod": 1, "max": lowest, "min": highest}[combine]
    return _with_lanes(node, [x.filled(x.lengths, neutral, live)], node.attr._replace(axes=_later(axes)))


def _matmul(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    a, b = (x._replace(value=x.filled(x.lengths, 0, live)) if x.is_batched else x for x in operands)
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


def _collective(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    """One for all lanes, each of which meets the lane with its number on the other ranks."""
    if live is not None or operands[0].lengths:
        raise NotImplementedError(
            f"vmap cannot batch the all_reduce at {location(node)}: its lanes differ in shape, or in whether they run"
        )
    x = operands[0].spread(count)
    return _with_lanes(node, [x, *prim.sizes(x)], node.attr)


def _library(node: Variable, operands: Operands, count: Variable, live: Mask) -> Variable:
    if is_collective(node):
        return _collective(node, operands, count, live)
    if prim.runs_python(node):
        return lane_by_lane(node, operands, count, live)
    if node.attr.name in CONVOLUTIONS:
        return batch_convolution(node, operands, count, live)
    name, arrays = node.attr.name, [x.batched(count).blanked(live) for x in operands[: node.attr.arrays]]
    a, last = arrays[0], node.operands[0].ndim - 1
    if name in SORTS:
        a = a._replace(value=a.filled([last], math.nan if a.value.dtype in FLOATS else extremes(a.value.dtype)[1]))
    elif name in _BLOCKWISE and last in a.lengths:
        corner = a._replace(value=identity_like(a.value))
        a = a._replace(value=a.value + (corner.value - corner.filled([last], 0)))
    elif name not in _BLOCKWISE:
        a = a.evened([last - 1, last], live, node)
    values, sizes = [a.value, *(x.value for x in arrays[1:])], operands[node.attr.arrays :]
    is_like_input = (name in SORTS or name in _BLOCKWISE) and node.ndim == last + 1
    core = prim.sizes(values[-1])[-len(sizes) :] if is_like_input else [size.longest(live) for size in sizes]
    return _with_lanes(node, [*values, *core], node.attr)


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
}

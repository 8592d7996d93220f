"""Batching the routines that take no leading axes: convolutions, and the user's own code."""

from collections.abc import Sequence

from lazyt.autodiff.lanes import Lanes, moved
from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable
from lazyt.core.library_calls import FILTERS, convolution, other_convolutions


def batch_convolution(node: Variable, operands: Sequence[Lanes], count: Variable, live: Variable | None) -> Variable:
    """Lanes that share their filters are more images, and other lanes are more groups."""
    name, arrays = node.attr.name, dict(zip(other_convolutions(node.attr.name), operands))
    shares_filters = FILTERS in arrays and not arrays[FILTERS].is_batched

    def lane_axis(role: str) -> int:
        return 0 if shares_filters or role == FILTERS else 1

    def merged(role: str, shape: Sequence[Variable]) -> list[Variable]:
        return [count * size if axis == lane_axis(role) else size for axis, size in enumerate(shape)]

    given = {}
    for role, x in arrays.items():
        if role == FILTERS and shares_filters:
            given[role] = x.value
            continue
        # Zeros after an image, or after a batch of them, change nothing in it.
        x = x.batched(count).blanked(live).evened(range(x.ndim) if role == FILTERS else [1], live, node)
        for axis in x.lengths:
            x = x.repadded(axis, x.size(axis).longest(live))
        given[role] = prim.reshape(moved(x.value, 0, lane_axis(role)), merged(role, prim.sizes(x.value)[1:]))
    shape, axis = [size.longest(live) for size in operands[2:]], lane_axis(name)
    result = convolution(name, given, node.attr.options[0], merged(name, shape), [False] * node.ndim)
    return moved(prim.reshape(result, [*shape[:axis], count, *shape[axis:]]), axis, 0)


def lane_by_lane(node: Variable, operands: Sequence[Lanes], count: Variable, live: Variable | None) -> Variable:
    """A loop with a step for each lane, which sees no padding and skips the lanes that are not `live`."""
    shape = [size.longest(live) for size in operands[node.attr.arrays :]]
    blank = prim.with_pattern(prim.broadcast(prim.constant(0, node.dtype), shape), node.broadcastable)
    builder, zero = loop.LoopBuilder(count), prim.fixed_size(0)

    def own(x: Lanes) -> Variable:
        if not x.is_batched:
            return x.value
        spans = [prim.run(axis, zero, builder.item(length)) for axis, length in sorted(x.lengths.items())]
        return prim.take_spans(builder.item(x.value), spans)

    row = node.rebuilt([own(x) for x in operands])
    for axis, size in enumerate(operands[node.attr.arrays :]):
        if size.is_batched:
            row = prim.embedded(row, axis, zero, shape[axis])
    if live is not None:
        row = prim.ifelse(builder.item(live), row, blank)
    return loop.results(builder.close([], [row], origin=node.origin)).histories[0]

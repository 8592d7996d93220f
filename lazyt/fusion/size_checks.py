"""What each primitive demands of its operands' sizes, and the words for a call that breaks that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.errors import PLAIN_NAMES
from lazyt.core.expr import Op, Variable, describe, location, operation
from lazyt.core.naming import written_axis
from lazyt.fusion.index import Index, call, product

if TYPE_CHECKING:
    from lazyt.fusion.shapes import Shapes

_BROADCAST_ADVICE = (
    ". An axis broadcasts only if it is known to have size 1 when the graph is built: "
    "declare that with T.addbroadcast(x, axis), T.row or T.col"
)
_ALIGNMENT_ADVICE = ". Axes are matched from the last one: to match others, use x[:, None] or keepdims=True"


def check_sizes(shapes: Shapes, node: Variable) -> None:
    operands, shape = node.operands, shapes[node]
    match node.op:
        case Op.ELEMENTWISE:
            _broadcast_together(shapes, node, operands, node.ndim)
        case Op.MATMUL:
            _broadcast_together(shapes, node, operands, node.ndim - 2)
            _same_size(shapes, node, (operands[0], node.ndim - 1), (operands[1], node.ndim - 2))
        case Op.GATHER | Op.SCATTER:
            positions = operands[1 if node.op is Op.GATHER else 2 :]
            _broadcast_together(shapes, node, positions, max(position.ndim for position in positions))
        case Op.CONCAT:
            for piece in operands[1:]:
                for axis in prim.other_axes(node, [node.attr]):
                    _same_size(shapes, node, (operands[0], axis), (piece, axis))
        case Op.PATTERN | Op.BROADCAST:
            for axis in prim.other_axes(node, [k for k, unit in enumerate(operands[0].broadcastable) if unit]):
                advice = _BROADCAST_ADVICE if node.op is Op.BROADCAST else ""
                _has_size(shapes, node, operands[0], axis, shape[axis], advice)
        case Op.RESHAPE:
            parts = (f"cannot reshape {describe(operands[0])}, which has ", " elements, to a shape that has ")
            shapes.agree(shapes.count(operands[0]), product(shape), lambda: (*parts, f" ({location(node)})"))
        case Op.REQUIRE:
            _, low, high, *shown = map(shapes.scalar, operands)
            shapes.require(high - low, _with_line(node), shown)
        case Op.POSITION:
            extent = shapes.scalar(operands[1])
            if node in shapes.on_host:
                index = shapes.scalar(operands[0])
                shapes.require(call("min", extent - 1 - index, extent + index), node.attr, [index, extent])
    if node.op in (Op.BROADCAST, Op.RESHAPE, Op.IOTA):
        for size, operand in zip(shape, prim.size_operands(node)):
            if operand.op is not Op.SIZE:
                shapes.require(size, prim.Failure(ValueError, ("negative size ", f" at {location(node)}")), [size])
    if node.op in (Op.SLICE, Op.PLACE):
        for bound in prim.size_operands(node):
            shapes.scalar(bound)


def _axis_name(shapes: Shapes, x: Variable, axis: int) -> str:
    """An axis as the user's own variable numbers it, which for a step's argument is outside the loop."""
    x, axis = written_axis(x, axis)
    if shapes.parent and shapes.loop is not None and (outer := loop.outer_values(shapes.loop).get(x)) is not None:
        name = _axis_name(shapes.parent, outer, axis + outer.ndim - x.ndim)
        return f"{name} (an initial state)" if x in set(shapes.loop.attr.carries) else name
    return f"axis {axis} of {describe(x)}"


def _same_size(
    shapes: Shapes,
    node: Variable,
    first: tuple[Variable, int],
    second: tuple[Variable, int],
    may_broadcast: bool = False,
) -> None:
    a, b = (shapes[x][axis] for x, axis in (first, second))

    def parts() -> tuple[str, str, str]:
        is_unit = any(shapes.hints.knows(size) and shapes.hints.peek(size) == 1 for size in (a, b))
        is_padded = any(x.op is Op.DIMSHUFFLE and x.attr[0] is None for x, _ in (first, second))
        advice = "" if not may_broadcast else _BROADCAST_ADVICE if is_unit else _ALIGNMENT_ADVICE * is_padded
        left, right = (f"{_axis_name(shapes, x, axis)} has size " for x, axis in (first, second))
        what = PLAIN_NAMES.get(operation(node), operation(node)) if node.name is None else repr(node.name)
        return f"shapes do not match in {what} at {location(node)}: {left}", f", but {right}", advice

    shapes.agree(a, b, parts)


def _broadcast_together(shapes: Shapes, node: Variable, operands: Sequence[Variable], rank: int) -> None:
    for axis in range(rank):
        long = [x for x in operands if x.ndim and not x.broadcastable[axis]]
        for x in long[1:]:
            _same_size(shapes, node, (long[0], axis), (x, axis), may_broadcast=True)


def _has_size(shapes: Shapes, node: Variable, x: Variable, axis: int, size: Index, advice: str = "") -> None:
    def parts() -> tuple[str, str, str]:
        return f"{_axis_name(shapes, x, axis)} has size ", ", but must have size ", f" at {location(node)}{advice}"

    shapes.agree(shapes[x][axis], size, parts)


def _with_line(check: Variable) -> prim.Failure:
    """The failure of a check, which says where it was built."""
    *parts, last = check.attr.parts
    if any(check.origin[0] in part for part in check.attr.parts):
        return check.attr
    return prim.Failure(check.attr.kind, (*parts, f"{last} ({location(check)})"))

"""Rules that fold constants, answer size queries from the inputs, and remove needless work."""

import functools
import operator

import numpy as np

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable, is_operation, replace
from lazyt.core.scalar_ops import OPS, apply
from lazyt.rewrite.driver import Rule

MOST_MULTIPLIED_POWER = 4  # beyond this, repeated products stray further than pow's 4 ulp allow


def _fold_constants(node: Variable) -> Variable | None:
    if any(x.op is not Op.CONSTANT or x.ndim for x in node.operands) or (
        node.attr == "power" and node.dtype not in FLOATS
    ):
        return None
    with np.errstate(all="ignore"):
        return prim.constant(
            np.asarray(OPS[node.attr].numpy(*(x.attr for x in node.operands))).astype(node.dtype), node.dtype
        )


def _drop_neutral_operand(node: Variable) -> Variable | None:
    operands = node.operands
    if node.attr == "cast" and operands[0].dtype == node.dtype:
        return operands[0]
    if node.attr == "where" and (condition := prim.known_value(operands[0])) is not None:
        return _without_others(node, operands[1 if condition else 2])
    if node.attr in ("multiply", "divide", "power") and prim.known_value(operands[1]) == 1:
        return _without_others(node, operands[0])
    if node.attr == "multiply" and prim.known_value(operands[0]) == 1:
        return _without_others(node, operands[1])
    return None


def _without_others(node: Variable, kept: Variable) -> Variable | None:
    return kept if kept.broadcastable == node.broadcastable else None


def _small_power(node: Variable) -> Variable | None:
    if node.attr != "power" or node.operands[1].ndim or (exponent := prim.known_value(node.operands[1])) is None:
        return None
    x = node.operands[0]
    if exponent in range(2, MOST_MULTIPLIED_POWER + 1):
        half = x if exponent < 4 else x * x
        return half * half * x if exponent == 3 else half * half
    if node.dtype in FLOATS and exponent in (0.5, -1):
        return apply("sqrt", x) if exponent == 0.5 else 1 / x
    return None


def _broadcast_last(node: Variable) -> Variable | None:
    """Compute on the small arrays, and only then repeat the result."""
    narrow = [_unbroadcast(x) for x in node.operands]
    if all(new is old for new, old in zip(narrow, node.operands)):
        return None
    return prim.like(prim.elementwise(node.attr, narrow, node.dtype), node)


def _unbroadcast(x: Variable) -> Variable:
    if x.op is not Op.BROADCAST or x.operands[0].broadcastable == x.broadcastable:
        return x
    source = x.operands[0]
    if any(unit and not was for unit, was in zip(x.broadcastable, source.broadcastable)):
        return x
    return prim.dimshuffle(source, ()) if all(source.broadcastable) else source


def _adds_to_zeros(node: Variable) -> bool:
    while node.op in (Op.PLACE, Op.SCATTER) and node.attr.combine == "add":
        node = node.operands[0]
    return prim.known_value(node) == 0


def _accumulate_directly(node: Variable) -> Variable | None:
    """a + (zeros with b added at some places) is a with b added there: how the gradients of indexing meet."""
    if node.attr != "add":
        return None
    for a, sparse in (node.operands, node.operands[::-1]):
        same_shape = a.broadcastable == sparse.broadcastable == node.broadcastable
        if same_shape and sparse.op in (Op.PLACE, Op.SCATTER) and _adds_to_zeros(sparse):
            base, *rest = sparse.operands
            return sparse.rebuilt([a if prim.known_value(base) == 0 else a + base, *rest])
    return None


def _join_dimshuffles(node: Variable) -> Variable | None:
    (x,) = node.operands
    if x.op is Op.CONSTANT and x.attr.size == 1:
        return prim.constant(x.attr.reshape([1] * node.ndim), x.dtype)
    if x.op is Op.DIMSHUFFLE:
        return prim.dimshuffle(x.operands[0], [None if k is None else x.attr[k] for k in node.attr])
    return None


def _drop_identity(node: Variable) -> Variable | None:
    return _without_others(node, node.operands[0]) if len(node.operands) == 1 else None


def _settled_choice(node: Variable) -> Variable | None:
    x, y, condition = node.operands
    return x if x is y else None if (holds := prim.known_value(condition)) is None else x if holds else y


def _cancel_signs(node: Variable) -> Variable | None:
    if node.attr not in ("negative", "absolute", "add", "subtract", "multiply"):
        return None
    x, y = node.operands[0], node.operands[-1]
    if not is_operation(y, "negative") or (node.attr == "multiply" and not is_operation(x, "negative")):
        return None
    (y,) = y.operands
    if node.attr == "negative":
        return y
    if node.attr == "absolute":
        return None if node.dtype.startswith("uint") else abs(y)  # negating wraps, and leaves no sign to drop
    return x.operands[0] * y if node.attr == "multiply" else x - y if node.attr == "add" else x + y


def _read_back(node: Variable) -> Variable | None:
    """The part of an array that has just been written."""
    x = node.operands[0]
    if (
        x.op is not Op.PLACE
        or x.attr.axes != node.attr
        or any(a is not b for a, b in zip(x.operands[2:], node.operands[1:]))
    ):
        return None
    is_unmixed = x.attr.combine == "set" or prim.known_value(x.operands[0]) == 0
    return prim.with_pattern(x.operands[1], node.broadcastable) if is_unmixed else None


def _position_of_iota(node: Variable) -> Variable | None:
    """`arange(n)` as an index needs one check on the host, not one for each element."""
    index, extent = node.operands
    if index.op is not Op.IOTA:
        return None
    (count,) = index.operands
    checked = prim.iota(prim.require(count, count, extent, node.attr, [extent, extent]))
    return prim.with_pattern(checked, node.broadcastable)


def _size_from_operands(node: Variable) -> Variable | None:
    """So that nothing is computed or stored for the sake of its shape."""
    (x,), axis = node.operands, node.attr
    if x.op is Op.CONSTANT:
        return prim.fixed_size(x.attr.shape[axis])
    if x.op is Op.RESULT:
        return _size_of_result(x, axis)
    terms = prim.extent(x, axis)
    sizes = [prim.size(*term) if isinstance(term, tuple) else term for term in terms or ()]
    return functools.reduce(operator.add, sizes) if sizes else None


def _size_of_result(x: Variable, axis: int) -> Variable | None:
    node = x.operands[0]
    body, outer = node.attr, loop.outer_values(node)
    if x.attr <= len(body.carries):
        return prim.size(outer[body.carries[x.attr - 1]], axis)
    if axis == 0:
        return loop.results(node).steps_taken
    row = body.outputs[x.attr - 1 - len(body.carries)]
    row = dict(zip(body.next_carries, body.carries)).get(row, row)
    if row in loop.stepwise_shapes(body, [row]):
        return None
    first_step = outer | {body.step: prim.fixed_size(0)} | {item: loop.first_row(outer[item]) for item in body.items}
    return prim.size(replace([row], first_step)[0], axis - 1)


RULES: dict[Op, list[Rule]] = {
    Op.ELEMENTWISE: [
        _fold_constants,
        _broadcast_last,
        _drop_neutral_operand,
        _cancel_signs,
        _small_power,
        _accumulate_directly,
    ],
    Op.DIMSHUFFLE: [_join_dimshuffles],
    Op.PATTERN: [_drop_identity],
    Op.SLICE: [_read_back],
    Op.POSITION: [_position_of_iota],
    Op.SIZE: [_size_from_operands],
    Op.GATHER: [loop.final_state],
    Op.CUSTOM: [lambda node: node.operands[0]],
    Op.IFELSE: [_settled_choice],
}

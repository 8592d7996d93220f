"""float16 and bfloat16 are for storage. They are rounded to only where they are stored, or on an explicit cast."""

import dataclasses
from collections.abc import Sequence

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import HALVES, Strength, computed_in
from lazyt.core.expr import Op, TensorType, Variable, is_operation, walk


def in_float32(outputs: Sequence[Variable]) -> list[Variable]:
    return [_narrowed(new, old.dtype) for new, old in zip(_widened(outputs, {}), outputs)]


def _narrowed(node: Variable, dtype: str) -> Variable:
    """Elements that have only been moved need no conversion either way."""
    if is_operation(node, "cast") and node.operands[0].dtype == dtype != node.dtype:
        return node.operands[0]
    if node.op is Op.CONCAT and node.dtype != dtype and all(is_operation(x, "cast") for x in node.operands):
        return prim.concat([_narrowed(x, dtype) for x in node.operands], node.attr)
    if node.dtype != dtype and _is_history(node):
        if node.op is Op.RESULT:
            row = prim.cast(loop.stacked_value(node), dtype)  # type: ignore[arg-type]
            return loop.results(loop.with_outputs(node.operands[0], [row])).histories[0]
        return Variable(node.op, [_narrowed(node.operands[0], dtype)], node.attr, TensorType(dtype, node.broadcastable))
    return prim.cast(node, dtype)


def _is_history(node: Variable, depth: int = 3) -> bool:
    """Or a view of one. Its step can round each row as it stores it."""
    if depth and node.op in (Op.DIMSHUFFLE, Op.PATTERN) and len(node.operands) == 1:
        return _is_history(node.operands[0], depth - 1)
    return loop.stacked_value(node) is not None


def _wide_type(node: Variable) -> TensorType:
    return TensorType("float32", node.broadcastable) if node.dtype in HALVES else node.type


def _widened(outputs: Sequence[Variable], new: dict[Variable, Variable]) -> list[Variable]:
    for node in walk(outputs):
        if node not in new:
            new[node] = _widened_node(node, new)
    return [new[x] for x in outputs]


def _widened_node(node: Variable, new: dict[Variable, Variable]) -> Variable:
    attr, operands = node.attr, [new[x] for x in node.operands]
    if node.op is Op.LIBRARY and attr.python:  # the user's code gets the dtypes that it declared
        node = node.rebuilt([prim.cast(wide, old.dtype) for wide, old in zip(operands, node.operands)])
        return prim.cast(node, computed_in(node.dtype))
    if node.op in (Op.INPUT, Op.SHARED):
        return prim.cast(node, computed_in(node.dtype))
    if node.op is Op.LOOP:
        for x in attr.placeholders:  # which a loop's twins share
            new.setdefault(x, _wide_type(x)(x.name) if x.dtype in HALVES else x)
        renamed = {name: tuple(new[x] for x in getattr(attr, name)) for name in ("constants", "carries", "items")}
        body = dataclasses.replace(attr.transformed(lambda computed: _widened(computed, new)), **renamed)
        if any(a is not b for a, b in zip(body.placeholders + body.computed, attr.placeholders + attr.computed)):
            return Variable(Op.LOOP, operands, body, node.type, node.name, node.origin)
    if node.op is Op.REDUCE and (attr.accumulator in HALVES or node.dtype in HALVES):
        attr = attr._replace(accumulator="float32")
    if node.dtype not in HALVES and attr is node.attr:
        return node.rebuilt(operands)
    if node.op is Op.CONSTANT:
        return prim.constant(attr, "float32")
    if is_operation(node, "cast"):
        is_exact = node.operands[0].type.strength is not Strength.STRONG or node.operands[0].dtype == "bool"
        return prim.cast(operands[0] if is_exact else prim.cast(operands[0], node.dtype), "float32")
    return Variable(node.op, operands, attr, _wide_type(node), node.name, node.origin)

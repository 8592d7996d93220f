"""What a loop need not read from memory: arrays, and rows of sequences, that follow from a few scalars."""

from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable
from lazyt.core.scalar_ops import OPS

DEEPEST = 8


def computed_row(sequence: Variable, number: Variable, depth: int = DEEPEST) -> Variable | None:
    """Row `number` of a range or of a repeated array, or None if the sequence has to be read."""
    if sequence.broadcastable[0]:
        return prim.dimshuffle(sequence, range(1, sequence.ndim))
    if sequence.op is Op.IOTA:
        return number
    if not depth or not sequence.operands:
        return None
    source = sequence.operands[0]
    if sequence.op is Op.SLICE and sequence.attr == (0,):
        _, start, _, step = prim.spans_of(sequence)[0]
        return computed_row(source, start + number * step, depth - 1)
    if sequence.op is Op.BROADCAST and (row := computed_row(source, number, depth - 1)) is not None:
        return prim.with_pattern(prim.broadcast(row, sequence.operands[2:]), sequence.broadcastable[1:])
    if sequence.op is Op.ELEMENTWISE and sequence.ndim == 1:
        rows = [computed_row(x, number, depth - 1) if x.ndim else x for x in sequence.operands]
        known = [row for row in rows if row is not None]
        return prim.elementwise(sequence.attr, known, sequence.dtype) if len(known) == len(rows) else None
    return None


def is_free(node: Variable, depth: int = DEEPEST) -> bool:
    """Whether this is an array of zeros, a range, a mask on ranges or the like, which kernels compute for nothing."""
    if node.op is Op.CONSTANT:
        return node.attr.size == 1
    is_cheap = node.op in (Op.IOTA, Op.DIMSHUFFLE, Op.BROADCAST) or (
        node.op is Op.ELEMENTWISE and OPS[node.attr].cost <= 2
    )
    if not (node.ndim and depth and (is_cheap or (node.op is Op.PATTERN and len(node.operands) == 1))):
        return False
    return all(not x.ndim or is_free(x, depth - 1) for x in node.operands)

"""Sequences whose rows follow from the step number, and so need no memory."""

from lazyt import primitives as prim
from lazyt.expr import Op, Variable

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

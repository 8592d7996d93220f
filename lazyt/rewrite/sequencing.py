"""Chains a function's collectives, so that every rank runs the same ones in the same order.

Ranks differ in their sizes and constants, and so in what later passes make of a graph. Here each collective gets a
token from the one before as an operand, loops carry the token, and the call checks the last. A pass that respects
operands can then neither reorder, hoist, merge nor drop one.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from lazyt.core import branches, loop
from lazyt.core import primitives as prim
from lazyt.core.collectives import DeviceRoutine, communicates, is_collective, run_by
from lazyt.core.expr import Op, TensorType, Variable, location, walk
from lazyt.rewrite import algebra, loops
from lazyt.rewrite.driver import Rewriter

if TYPE_CHECKING:
    from torch import Tensor

_TOKEN = TensorType("bool", ())
# These read no constant's value, so they find the same collectives to be needless on every rank.
_STRUCTURAL_RULES = {op: algebra.RULES[op] for op in (Op.SIZE, Op.GATHER, Op.CUSTOM)}


@dataclasses.dataclass(frozen=True)
class _Token(DeviceRoutine):
    """False, once its operand has been computed."""

    def fill(self, out: Tensor, arrays: Sequence[Tensor]) -> None:
        out.zero_()


def sequenced(outputs: Sequence[Variable]) -> Sequence[Variable]:
    """This comes before any pass that reads sizes or constants."""
    if not communicates(walk(outputs)):
        return outputs
    needed = loops.prune(Rewriter(_STRUCTURAL_RULES)(loops.merge_twins(outputs)), trim=False)
    (first, *others), token = _chained(needed, prim.constant(False, "bool"), itertools.count())
    return [prim.checked(first, token, RuntimeError, "a collective did not finish"), *others]


def _chained(outputs: Sequence[Variable], token: Variable, positions: Iterator[int]) -> tuple[list[Variable], Variable]:
    """`outputs` with their collectives after `token`, and the token that follows them all."""
    order, new = walk(outputs), dict[Variable, Variable]()
    _refuse_guarded_adjoints(outputs, order)
    for node in order:
        operands = [new[x] for x in node.operands]
        if is_collective(node):
            new[node], token = _link(node, operands, token, next(positions))
        elif communicates([node]):
            operands.insert(len(operands) - len(node.attr.items), token)
            body = _carrying_a_token(node.attr, positions)
            new[node] = Variable(Op.LOOP, operands, body, node.type, node.name, node.origin)
            # An empty collective marks the end, so that a rank with steps left cannot take the next call for them.
            empty = [prim.constant([], "int64"), prim.fixed_size(0)]
            _, token = _link(next(run_by([node])), empty, loop.result(new[node], len(body.carries)), next(positions))
        elif loop.stacked_value(node) is not None:
            added = len(operands[0].attr.carries) - len(node.operands[0].attr.carries)
            new[node] = loop.result(operands[0], node.attr + added)
        else:
            new[node] = node.rebuilt(operands)
    return [new[x] for x in outputs], token


def _link(model: Variable, operands: Sequence[Variable], token: Variable, position: int) -> tuple[Variable, Variable]:
    """The collective `model` on `operands` and after `token`, and the next token."""
    x, *shape = operands
    call = model.attr._replace(arrays=2, python=dataclasses.replace(model.attr.python, position=position))
    node = Variable(Op.LIBRARY, [x, token, *shape], call, x.type, model.name, model.origin)
    return node, Variable(Op.LIBRARY, [node], prim.Call("token", 1, (), _Token()), _TOKEN, origin=model.origin)


def _carrying_a_token(body: loop.Body, positions: Iterator[int]) -> loop.Body:
    computed, last = _chained(body.computed, first := _TOKEN("token"), positions)
    body = body.transformed(lambda _: computed)
    return dataclasses.replace(body, carries=(*body.carries, first), next_carries=(*body.next_carries, last))


def _refuse_guarded_adjoints(outputs: Sequence[Variable], order: Sequence[Variable]) -> None:
    """A rank that does not take the side would send a cotangent as if it did, and discard those of the others."""
    for node in run_by(branches.guards(outputs, order, lambda node: node.operands)):
        if node.attr.python.is_adjoint:
            raise NotImplementedError(
                f"the gradient of the all_reduce at {location(node)} is on one side of an ifelse, "
                "which some ranks may not take: choose with T.where instead"
            )

"""The one rewrite driver: bottom-up, merging equal nodes, and reaching into loop bodies."""

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence

import numpy as np

from lazyt.core import branches, loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import Strength
from lazyt.core.expr import Op, Variable, replace
from lazyt.core.graph import evaluate
from lazyt.core.origins import AscribedTo
from lazyt.rewrite.rows import computed_row, is_free

Rule = Callable[[Variable], Variable | None]
Steps = Generator[Variable, Variable, Variable]

MOST_COMPARED_ELEMENTS = 1024  # larger constants merge only if they are the same array


class Rewriter:
    """Applies `rules` until none matches. A rule gives a node of the same dtype and pattern, or None.

    Results have strong types, as promotion is over by now.
    """

    def __init__(self, rules: Mapping[Op, Sequence[Rule]]) -> None:
        self.rules = rules
        self.rewritten: dict[Variable, Variable] = {}
        self.merged: dict[Hashable, Variable] = {}

    def __call__(self, outputs: Sequence[Variable]) -> list[Variable]:
        return [evaluate(output, self._rewrite, self.rewritten) for output in outputs]

    def _rewrite(self, node: Variable) -> Steps:
        if node.op in (Op.INPUT, Op.SHARED):
            return node
        if (exact := _computed_in_float64(node)) is not None:
            return (yield exact)
        operands = []
        for operand in node.operands:
            operands.append((yield operand))
        key = _key(node, operands)
        if key not in self.merged:
            attr = _rounded(node) if node.op is Op.CONSTANT else node.attr
            new = Variable(node.op, operands, attr, node.type.strong(), node.name, node.origin)
            if node.op is Op.LOOP:
                new = yield from self._rewrite_loop(new)
            self.merged[key] = self.rewritten[new] = new  # a rule's result may ask for this node's sizes
            for rule in self.rules.get(node.op, ()):
                with AscribedTo(node.origin):
                    better = rule(new)
                if better is not None:
                    assert (better.dtype, better.broadcastable) == (node.dtype, node.broadcastable), rule
                    self.merged[key] = self.rewritten[new] = yield better
                    break
        return self.merged[key]

    def _rewrite_loop(self, node: Variable) -> Steps:
        """Open the body, so that rules see the outer operands, then close it, which hoists what they made constant."""
        body, outer = node.attr, loop.outer_values(node)
        builder = loop.LoopBuilder(node.operands[0], is_free)
        opened = {x: outer[x] for x in body.constants} | {body.step: builder.step}
        opened |= {x: builder.carry(outer[x], x.name) for x in body.carries}
        for x in body.items:
            row = computed_row(outer[x], builder.step)
            opened[x] = builder.item(outer[x], x.name) if row is None else row
        for inner, value in {**builder.initials, **builder.sequences}.items():
            for size, outer_size in zip(prim.sizes(inner), prim.sizes(value)[value.ndim - inner.ndim :]):
                self.merged[_key(size, size.operands)] = yield outer_size
        computed = []
        for value in replace(body.computed, opened):
            computed.append((yield value))
        next_carries, outputs, stop = body.split(branches.renewed(computed, node.operands))
        return builder.close(next_carries, outputs, stop, None, node.name, node.origin)


def _key(node: Variable, operands: Sequence[Variable]) -> Hashable:
    attr = node.attr
    if node.op is Op.CONSTANT:
        attr = (attr.shape, _rounded(node).tobytes()) if attr.size <= MOST_COMPARED_ELEMENTS else id(attr)
    return node.op, *map(id, operands), attr, node.dtype, node.broadcastable


def _rounded(constant: Variable) -> np.ndarray:
    with np.errstate(over="ignore"):
        return constant.attr.astype(constant.dtype, copy=False)


def _computed_in_float64(node: Variable) -> Variable | None:
    """A weak float32 expression that meets a float64 is computed in float64 instead, so that 0.1 stays 0.1."""
    weak = ("float32", Strength.WEAK)
    if node.op is not Op.ELEMENTWISE or node.attr != "cast" or node.dtype != "float64":
        return None
    (x,) = node.operands
    if x.type.element != weak or x.op in (Op.INPUT, Op.RESULT):
        return None
    if x.op is Op.CONSTANT:
        return prim.constant(x.attr, "float64")
    operands = [prim.cast(operand, "float64") if operand.dtype == "float32" else operand for operand in x.operands]
    return Variable(x.op, operands, x.attr, node.type, x.name, x.origin)

"""Batching: a graph that computes, for many lanes at once, what another computes for one."""

import dataclasses
from collections.abc import Generator, Mapping, Sequence

from lazyt import branches, loop
from lazyt import primitives as prim
from lazyt.autodiff import batch_rules
from lazyt.autodiff.batch_loops import batch_loop
from lazyt.autodiff.lanes import Lanes, both
from lazyt.expr import Op, Variable, dependents, location
from lazyt.graph import evaluate, toposort
from lazyt.scalar_ops import apply

Steps = Generator[Variable, Lanes, Lanes]


def batch(
    outputs: Sequence[Variable], given: Mapping[Variable, Lanes], count: Variable, live: Variable | None = None
) -> list[Lanes]:
    """`outputs` in `count` lanes, with the placeholders as `given`. No check fails in a lane that is not `live`."""
    joined = loop.join_twins(dependents(outputs, given))
    outputs = [joined.get(x, x) for x in outputs]
    batcher = _Batcher(outputs, min((x.serial for x in given), default=0), count, live)
    memo = dict(given)
    return [evaluate(output, batcher.lanes_of, memo) for output in outputs]


class _Batcher:
    def __init__(self, outputs: Sequence[Variable], oldest: int, count: Variable, live: Variable | None) -> None:
        self.oldest, self.count, self.live = oldest, count, live
        self.guards = branches.guards(outputs, toposort(outputs, self._edges), self._edges)
        self.loops: dict[Variable, list[Lanes]] = {}

    def _edges(self, node: Variable) -> Sequence[Variable]:
        return node.operands if node.serial > self.oldest else ()

    def lanes_of(self, node: Variable) -> Steps:
        operands = []
        for operand in self._edges(node):
            operands.append((yield operand))
        if node.op is Op.RESULT and node.operands[0] in self.loops:
            return self.loops[node.operands[0]][node.attr]
        if not any(x.is_batched for x in operands):
            return Lanes(node.rebuilt([x.value for x in operands]))
        if (other := loop.final_state(node)) is not None or (other := batch_rules.restated(node, operands)) is not None:
            return (yield other)
        live = self.live
        for condition, holds in self.guards.get(node, ()):
            if (side := (yield condition)).is_batched:
                live = both(live, side.value if holds else ~side.value)
        match node.op:
            case Op.LOOP:
                self.loops[node] = batch_loop(node, operands, self.count, live, batch)
                return Lanes(node)
            case Op.SIZE:
                lengths = operands[0].lengths
                return (
                    Lanes(lengths[node.attr], True)
                    if node.attr in lengths
                    else Lanes(prim.size(operands[0].value, node.attr + 1))
                )
            case Op.REQUIRE:
                size, low, high = operands[:3]
                message = "in a lane of vmap: " + "...".join(node.attr.parts)
                return size._replace(value=_checked(size.value, high.value < low.value, live, node.attr.kind, message))
            case Op.PATTERN if not operands[0].is_batched:
                return Lanes(node.rebuilt([x.value for x in operands]))
        if node.op is Op.CUSTOM:
            value = self._custom(node, operands)
        else:
            value = batch_rules.RULES[node.op](node, operands, self.count, live)
        for a, b in batch_rules.matched_sizes(node, operands):
            value = _checked(
                value,
                apply("not_equal", a, b),
                live,
                ValueError,
                f"shapes differ in a lane of vmap at {location(node)}",
            )
        value = prim.with_pattern(value, [False, *node.broadcastable])
        return Lanes(value, True, (yield from self._lengths(node, operands)))

    def _lengths(self, node: Variable, operands: Sequence[Lanes]) -> Generator[Variable, Lanes, dict[int, Variable]]:
        lengths: dict[int, Variable] = {}
        sizing = operands[len(prim.data_operands(node)) :] if node.op is not Op.IFELSE else ()
        if any(x.lengths for x in operands) or any(x.is_batched for x in sizing):
            for axis, unit in enumerate(node.broadcastable):
                terms = [] if unit else prim.extent(node, axis) or []
                if (
                    len(terms) == 1
                    and (size := (yield prim.size(*terms[0]) if isinstance(terms[0], tuple) else terms[0])).is_batched
                ):
                    lengths[axis] = size.value
        return lengths

    def _custom(self, node: Variable, operands: Sequence[Lanes]) -> Variable:
        rule: prim.GradientRule = node.attr
        inputs = 1 + len(rule.gradients)
        operands = [Lanes(x.spread(self.count), True, x.lengths) if k < inputs else x for k, x in enumerate(operands)]
        if rule.parameters:
            models = [operands[0], *operands]
            lengths = {size: size.type() for x in models for size in x.lengths.values()}
            given = {
                old: Lanes(x.value.type(), x.is_batched, {axis: lengths[size] for axis, size in x.lengths.items()})
                for old, x in zip(rule.parameters, models)
            }
            parameters = (*(x.value for x in given.values()), *lengths.values())
            count = prim.size(parameters[0], 0)
            found = iter(batch([g for g in rule.gradients if isinstance(g, Variable)], given, count))
            gradients = tuple(next(found).spread(count) if isinstance(g, Variable) else g for g in rule.gradients)
            rule = dataclasses.replace(rule, parameters=parameters, gradients=gradients)
            operands = [*operands, *map(Lanes, lengths)]
        return prim.custom(operands[0].value, rule, [x.value for x in operands[1:]])


def _checked(x: Variable, is_bad: Variable, live: Variable | None, kind: type[Exception], message: str) -> Variable:
    return prim.checked(x, is_bad if live is None else is_bad & live, kind, message)

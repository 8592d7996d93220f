"""Batching: a graph that computes, for many lanes at once, what another computes for one."""

import dataclasses
from collections.abc import Generator, Mapping, Sequence

from lazyt.autodiff import batch_rules
from lazyt.autodiff.batch_loops import batch_loop
from lazyt.autodiff.lanes import Lanes, both, checked, is_same_size, size_source
from lazyt.core import branches, loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, dependents, location
from lazyt.core.graph import evaluate, toposort
from lazyt.core.scalar_ops import apply

Steps = Generator[Variable, Lanes, Lanes]

# A side of an `ifelse` with only these costs less to compute than to skip.
_CHEAP = frozenset({Op.INPUT, Op.SHARED, Op.CONSTANT, Op.ELEMENTWISE, Op.DIMSHUFFLE, Op.SIZE, Op.IFELSE})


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
        self.newest = max((x.serial for x in outputs), default=0)
        self.skippable = {side for node, guard in self.guards.items() if node.op not in _CHEAP for side in guard}
        self.is_taken: dict[branches.Side, Variable] = {}
        self.loops: dict[Variable, list[Lanes]] = {}

    def _edges(self, node: Variable) -> Sequence[Variable]:
        return node.operands if node.serial > self.oldest else ()

    def lanes_of(self, node: Variable) -> Steps:
        operands = []
        for operand in self._edges(node):
            operands.append((yield operand))
        if node.op is Op.RESULT and node.operands[0] in self.loops:
            return self.loops[node.operands[0]][node.attr]
        # A custom gradient applies to each lane's share, even of a value that all lanes have in common.
        has_rule = node.op is Op.CUSTOM and operands and node.attr.parameters
        if not has_rule and not any(x.is_batched for x in operands):
            return Lanes(node.rebuilt([x.value for x in operands]))
        guard = self.guards.get(node, ())
        if (other := loop.final_state(node)) is not None or (other := batch_rules.restated(node, operands)) is not None:
            for part in toposort([other], lambda x: x.operands if x.serial > self.newest else ()):
                if part.serial > self.newest:
                    self.guards.setdefault(part, guard)
            return (yield other)
        live = self.live
        for condition, holds in guard:
            if (side := (yield condition)).is_batched:
                live = both(live, side.value if holds else ~side.value)
        return (yield from self._batched(node, operands, live))

    def _batched(self, node: Variable, operands: Sequence[Lanes], live: Variable | None) -> Steps:
        match node.op:
            case Op.LOOP:
                self.loops[node] = batch_loop(node, operands, self.count, live, batch)
                return Lanes(node)
            case Op.SIZE:
                return operands[0].size(node.attr)
            case Op.REQUIRE:
                size, low, high = operands[:3]
                message = "in a lane of vmap: " + "...".join(node.attr.parts)
                return size._replace(value=checked(size.value, high.value < low.value, live, node.attr.kind, message))
            case Op.PATTERN if not operands[0].is_batched:
                return Lanes(node.rebuilt([x.value for x in operands]))
            case Op.IFELSE:
                return (yield from self._ifelse(node, operands))
            case Op.CUSTOM:
                value = self._custom(node, operands, live)
            case _:
                value = batch_rules.RULES[node.op](node, batch_rules.conformed(node, operands, live), self.count, live)
        value = prim.with_pattern(value, [False, *node.broadcastable])
        has_own_sizes = any(x.is_batched for x in operands[len(prim.data_operands(node)) :])
        is_ragged = has_own_sizes or any(x.lengths for x in operands)
        return Lanes(value, True, (yield from self._lengths(node, range(node.ndim) if is_ragged else ())))

    def _lengths(self, node: Variable, axes: Sequence[int]) -> Generator[Variable, Lanes, dict[int, Variable]]:
        """The sizes of `node` along those of `axes` where lanes may differ."""
        lengths: dict[int, Variable] = {}
        for axis in axes:
            terms = [] if node.broadcastable[axis] else prim.extent(node, axis) or []
            if len(terms) == 1:
                size = yield prim.size(*terms[0]) if isinstance(terms[0], tuple) else terms[0]
                lengths |= {axis: size.value} if size.is_batched else {}
        return lengths

    def _ifelse(self, node: Variable, operands: Sequence[Lanes]) -> Steps:
        *sides, condition = operands
        axes = [
            axis
            for axis in range(node.ndim)
            if any(axis in x.lengths for x in sides)
            or (condition.is_batched and not is_same_size(*(x.padded_size(axis) for x in sides)))
        ]
        lengths = yield from self._lengths(node, axes)
        if not condition.is_batched:
            return Lanes(prim.ifelse(condition.value, *(x.spread(self.count) for x in sides)), True, lengths)
        for k, side in enumerate([(node.operands[2], True), (node.operands[2], False)]):
            if side in self.skippable:
                sides[k] = self._if_any_lane_takes(side, condition.value, sides[k], axes)
        for axis in axes:
            size = apply("maximum", *(x.padded_size(axis) for x in sides))
            sides = [x.repadded(axis, size) for x in sides]
        return Lanes(apply("where", *(x.aligned(node.ndim) for x in [condition, *sides])), True, lengths)

    def _if_any_lane_takes(self, side: branches.Side, condition: Variable, x: Lanes, uneven: Sequence[int]) -> Lanes:
        """`x`, or else zeros. A check that is the same in all lanes has no mask, so only skipping it is safe."""
        if side not in self.is_taken:
            self.is_taken[side] = Lanes(condition if side[1] else ~condition, True).filled((), False, self.live).any()
        shape = [prim.fixed_size(0) if axis in uneven else size_source(x.padded_size(axis)) for axis in range(x.ndim)]
        blank = prim.broadcast(prim.constant(0, *x.value.type.element), [*[self.count] * x.is_batched, *shape])
        blank = prim.with_pattern(blank, x.value.broadcastable)
        return Lanes(prim.ifelse(self.is_taken[side], x.value, blank), x.is_batched)

    def _custom(self, node: Variable, operands: Sequence[Lanes], live: Variable | None) -> Variable:
        rule: prim.GradientRule = node.attr
        inputs = 1 + len(rule.gradients)
        operands = [x.batched(self.count).blanked(live) if k < inputs else x for k, x in enumerate(operands)]
        if rule.parameters:
            rule, captured = _batched_rule(rule, operands, live, location(node))
            operands = [*operands, *map(Lanes, captured)]
        return prim.custom(operands[0].value, rule, [x.value for x in operands[1:]])


def _batched_rule(
    rule: prim.GradientRule, operands: Sequence[Lanes], live: Variable | None, where: str
) -> tuple[prim.GradientRule, list[Variable]]:
    """A custom gradient for all lanes, and the lengths and mask that it takes as further operands."""
    models = [operands[0], *operands]  # the cotangent is laid out as the value is
    captured = {size: size.type() for x in models for size in x.lengths.values()}
    if live is not None:
        captured[live] = live.type()
        live = captured[live]
    given = {
        old: Lanes(x.value.type(), x.is_batched, {axis: captured[size] for axis, size in x.lengths.items()})
        for old, x in zip(rule.parameters, models)
    }
    parameters = (*(x.value for x in given.values()), *captured.values())
    count = prim.size(parameters[0], 0)
    gradients = dict(zip(rule.parameters[2:], rule.gradients))
    traced = {x: g for x, g in gradients.items() if isinstance(g, Variable)}
    for x, lanes in zip(traced, batch(list(traced.values()), given, count, live)):
        gradients[x] = lanes.batched(count).fitted_to(given[x], live, where).value
    return dataclasses.replace(rule, parameters=parameters, gradients=tuple(gradients.values())), list(captured)

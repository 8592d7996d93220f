"""Forward mode: from tangents of some nodes to tangents of what is made from them."""

import functools
import operator
from collections.abc import Mapping, Sequence

from lazyt.autodiff.routes import Routes
from lazyt.autodiff.rules import MOVES, RULES, differentiable_operands, fit
from lazyt.autodiff.sweep import backpropagate
from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable, dependents
from lazyt.core.graph import toposort
from lazyt.core.scalar_ops import OPS, apply

Tangent = Variable | None  # None is zero
Dual = tuple[Variable, Tangent]


def push_forward(outputs: Sequence[Variable], seeds: Mapping[Variable, Variable]) -> list[Dual]:
    """Each output and its tangent. Loops compute both at once, so the outputs come back rebuilt on those loops."""
    joined = loop.join_twins(dependents(outputs, seeds))
    outputs = [joined.get(x, x) for x in outputs]
    seeds = {joined.get(x, x): seed for x, seed in seeds.items()}
    routes = Routes(outputs, seeds)
    values: dict[Variable, Variable] = {}
    tangents: dict[Variable, Tangent] = {}
    loops: dict[Variable, list[Dual]] = {}

    def edges(node: Variable) -> Sequence[Variable]:
        if node in routes.shortcuts and node in routes.active:
            return [routes.shortcuts[node]]
        return node.operands if node.serial > routes.oldest else ()

    for node in toposort(outputs, edges):
        is_active, tangent = any(tangents.get(x) is not None for x in edges(node)), None
        if node in routes.shortcuts and node in routes.active:
            value, tangent = values[routes.shortcuts[node]], tangents[routes.shortcuts[node]]
        elif node.op is Op.RESULT and node.operands[0] in loops:
            value, tangent = loops[node.operands[0]][node.attr]
        else:
            value = node.rebuilt([values.get(x, x) for x in node.operands])
            if is_active and node.op is Op.LOOP:
                loops[node] = _loop(value, [tangents.get(x) for x in node.operands])
            elif is_active and node.op is not Op.RESULT:
                tangent = _tangent(value, [tangents.get(x) for x in differentiable_operands(node)])
        values[node], tangents[node] = value, _total([tangent, seeds.get(node)])
    return [(values[x], tangents[x]) for x in outputs]


def _total(terms: Sequence[Tangent]) -> Tangent:
    nonzero = [term for term in terms if term is not None]
    return functools.reduce(operator.add, nonzero) if nonzero else None


def _or_zeros(tangent: Tangent, value: Variable) -> Variable:
    return prim.filled_like(value, 0) if tangent is None else tangent


def _tangent(node: Variable, tangents: Sequence[Tangent]) -> Tangent:
    if all(tangent is None for tangent in tangents):
        return None
    if node.op in MOVES or node.op is Op.IFELSE or (node.op is Op.REDUCE and node.attr.combine == "sum"):
        return node.rebuilt([*map(_or_zeros, tangents, node.operands), *node.operands[len(tangents) :]])
    if node.op is Op.ELEMENTWISE and (derivative := OPS[node.attr].derivative):
        total = _total([None if t is None else derivative(t, node, *node.operands)[k] for k, t in enumerate(tangents)])
    elif not prim.runs_python(node) or (total := node.attr.python.push_forward(node, tangents)) is None:
        total = _transposed(node, tangents)
    return None if total is None else prim.like(prim.cast(total, node.dtype), node)


def _transposed(node: Variable, tangents: Sequence[Tangent]) -> Tangent:
    """The reverse rule is linear in its cotangent, so the reverse of that rule is the forward one."""
    cotangent = prim.filled_like(node, 0) if node.ndim else prim.constant(0, node.dtype)
    pulled = zip(RULES[node.op](node, cotangent), differentiable_operands(node), tangents)
    seeds = [(fit(part, x), tangent) for part, x, tangent in pulled if part is not None and tangent is not None]
    return backpropagate(seeds, [cotangent]).get(cotangent)


def _loop(node: Variable, tangents: Sequence[Tangent]) -> list[Dual]:
    """One loop that carries the tangents beside the values. Gives both, for each result of `node`."""
    body, outer = node.attr, loop.outer_values(node)
    given = dict(zip(body.placeholders, tangents))
    sources = sum(1 << k for k, tangent in enumerate(tangents) if tangent is not None)
    reach = loop.reach(body, differentiable_operands)
    carried = [k for k, x in enumerate(body.carries) if reach[1 + k] & sources and x.dtype in FLOATS]

    builder = loop.LoopBuilder(node.operands[0])
    opened = builder.adopt(body, node.operands)
    seeds = {x: tangent for x in body.constants if (tangent := given[x]) is not None}
    seeds |= {x: builder.item(tangent) for x in body.items if (tangent := given[x]) is not None}
    seeds |= {x: builder.carry(_or_zeros(given[x], outer[x])) for x in (body.carries[k] for k in carried)}
    states, rows, stop = body.split(push_forward(body.computed, seeds))
    stacked = [k for k, (_, tangent) in enumerate(rows) if tangent is not None]
    duals = [*(states[k] for k in carried), *(rows[k] for k in stacked)]
    made = {value: _or_zeros(tangent, value) for value, tangent in duals}
    if body.truncate is not None:  # the adjoint of a gradient that runs through the last steps only
        is_late = builder.step >= loop.results(node).steps_taken - body.truncate
        made = {value: apply("where", is_late, tangent, 0) for value, tangent in made.items()}
    extra = [made[value] for value, _ in duals]
    next_carries = [*(value for value, _ in states), *extra[: len(carried)]]
    outputs = [*(value for value, _ in rows), *extra[len(carried) :]]
    closed = builder.close(
        next_carries, outputs, stop[0] if stop else None, body.truncate, origin=node.origin, opened=opened
    )
    taken, finals, histories = loop.results(closed)
    by_carry, by_row = dict(zip(carried, finals[len(states) :])), dict(zip(stacked, histories[len(rows) :]))
    return [
        (taken, None),
        *((final, by_carry.get(k)) for k, final in enumerate(finals[: len(states)])),
        *((history, by_row.get(k)) for k, history in enumerate(histories[: len(rows)])),
    ]

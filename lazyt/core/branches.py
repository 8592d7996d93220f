"""Which nodes matter only on one side of an `ifelse`."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, walk
from lazyt.core.graph import toposort

Side = tuple[Variable, bool]  # a condition, and the value that it has
Guard = tuple[Side, ...]  # outermost first

ALWAYS: tuple[Guard, ...] = ((),)
# Each alternative has its own copy of a node. If they differ in more sides, it is computed ahead of those choices.
MOST_UNSHARED_SIDES = 6
MOST_RECOPIED = 2  # likewise for copies of copies, which would otherwise grow exponentially along a chain


def passed_on(node: Variable, position: int, guard: Guard) -> Guard:
    """The guard under which a node needs its operand at `position`."""
    if node.op is not Op.IFELSE or position == 2:
        return guard
    side = (node.operands[2], position == 0)
    return guard if side in set(guard) else (*guard, side)


def alternatives(
    outputs: Sequence[Variable], order: Sequence[Variable], edges: Callable[[Variable], Sequence[Variable]]
) -> dict[Variable, tuple[Guard, ...]]:
    """For each node that `outputs` may not need, guards of which one holds if they do. `order` has operands first."""
    if not any(node.op is Op.IFELSE for node in order):
        return {}
    uses: dict[Variable, dict[Guard, int]] = defaultdict(dict, {x: {(): 0} for x in outputs})
    found: dict[Variable, tuple[Guard, ...]] = {}
    for node in reversed(order):
        found[node], recopied = _settled(uses[node])
        for position, operand in enumerate(edges(node)):
            for guard in (passed_on(node, position, option) for option in found[node]):
                uses[operand][guard] = max(recopied, uses[operand].get(guard, 0))
    for node in order:
        if node.op is Op.RESULT and node.operands[0] in set(edges(node)):  # a loop is never parted from its results
            found[node] = found[node.operands[0]] if edges(node.operands[0]) else ALWAYS
    return {node: options for node, options in found.items() if options != ALWAYS}


def guards(
    outputs: Sequence[Variable], order: Sequence[Variable], edges: Callable[[Variable], Sequence[Variable]]
) -> dict[Variable, Guard]:
    """For each node that `outputs` may not need, the sides that every path to it takes, if any."""
    return {node: _common(options) for node, options in alternatives(outputs, order, edges).items()}


def _common(options: Sequence[Guard]) -> Guard:
    sides = set(options[0]).intersection(*options)
    return tuple(side for side in options[0] if side in sides)


def _settled(uses: Mapping[Guard, int]) -> tuple[tuple[Guard, ...], int]:
    """A node's alternatives, and how often it is copied again because a use lies within some other choice."""
    options = functools.reduce(_with_alternative, uses, tuple[Guard, ...]())
    homes = {guard: implied(options, guard) for guard in uses}
    recopied = max(uses[guard] + (guard[: len(home)] != home) for guard, home in homes.items())
    return (ALWAYS, 0) if options == ALWAYS or recopied > MOST_RECOPIED else (options, recopied)


def _with_alternative(options: tuple[Guard, ...], guard: Guard) -> tuple[Guard, ...]:
    sides = set(guard)
    if any(sides.issuperset(other) for other in options):
        return options
    for other in options:
        own = sides.difference(other)
        if len(own) == 1 and set(other) - sides == {(condition, not holds) for condition, holds in own}:
            return _with_alternative(options, tuple(side for side in guard if side not in own))
    options = (*(other for other in options if not sides.issubset(other)), guard)
    common = _common(options)
    return options if sum(len(other) - len(common) for other in options) <= MOST_UNSHARED_SIDES else (common,)


def implied(options: Sequence[Guard], guard: Guard) -> Guard:
    """The one of a node's alternatives that serves a use under `guard`."""
    return next(filter(set(guard).issuperset, options))


def unshared(outputs: Sequence[Variable]) -> list[Variable]:
    """`outputs` with a copy of a node for each of its alternatives."""
    order, new = walk(outputs), dict[tuple[Variable, Guard], Variable]()
    guarded = alternatives(outputs, order, lambda node: node.operands)
    for node in order:
        for k, guard in enumerate(guarded.get(node, ALWAYS)):
            operands = [
                new[x, implied(guarded.get(x, ALWAYS), passed_on(node, position, guard))]
                for position, x in enumerate(node.operands)
            ]
            new[node, guard] = _copy(node, operands) if k and operands else node.rebuilt(operands)
    return [new[x, ()] for x in outputs]


def _copy(node: Variable, operands: Sequence[Variable]) -> Variable:
    return Variable(node.op, operands, node.attr, node.type, node.name, node.origin)


def only_under(guard: Guard, value: Variable, otherwise: Variable) -> Variable:
    for condition, holds in reversed(guard):
        value = prim.ifelse(condition, *((value, otherwise) if holds else (otherwise, value)))
    return value


def renewed(outputs: Sequence[Variable], outer: Collection[Variable] = ()) -> list[Variable]:
    """`outputs` over new copies of their guarded nodes short of `outer`, which an open loop will then keep inside."""
    ready, new = set(outer), dict[Variable, Variable]()

    def edges(node: Variable) -> Sequence[Variable]:
        return () if node in ready else node.operands

    order = toposort(outputs, edges)
    guarded = guards(outputs, order, edges)
    for node in filter(edges, order if guarded else ()):
        operands = [new.get(x, x) for x in node.operands]
        new[node] = _copy(node, operands) if node in guarded else node.rebuilt(operands)
    return [new.get(x, x) for x in outputs]

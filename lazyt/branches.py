"""Which nodes matter only on one side of an `ifelse`."""

from collections.abc import Callable, Sequence

from lazyt import primitives as prim
from lazyt.expr import Op, Variable, walk

Side = tuple[Variable, bool]  # a condition, and the value that it has
Guard = tuple[Side, ...]  # outermost first


def passed_on(node: Variable, position: int, guard: Guard) -> Guard:
    """The guard under which a node needs its operand at `position`."""
    if node.op is not Op.IFELSE or position == 2:
        return guard
    side = (node.operands[2], position == 0)
    return guard if side in set(guard) else (*guard, side)


def guards(
    outputs: Sequence[Variable], order: Sequence[Variable], edges: Callable[[Variable], Sequence[Variable]]
) -> dict[Variable, Guard]:
    """For each node that has any, the sides that every path to it from `outputs` takes. `order` has operands first."""
    if not any(node.op is Op.IFELSE for node in order):
        return {}
    found: dict[Variable, Guard] = dict.fromkeys(outputs, ())
    for node in reversed(order):
        for position, operand in enumerate(edges(node)):
            guard = passed_on(node, position, found[node])
            sides = set(guard)
            found[operand] = tuple(side for side in found.get(operand, guard) if side in sides)
    return {node: guard for node, guard in found.items() if guard}


def only_under(guard: Guard, value: Variable, otherwise: Variable) -> Variable:
    for condition, holds in reversed(guard):
        value = prim.ifelse(condition, *((value, otherwise) if holds else (otherwise, value)))
    return value


def renewed(outputs: Sequence[Variable]) -> list[Variable]:
    """`outputs` over new copies of their guarded nodes, which a loop that is open now will then keep inside."""
    order, new = walk(outputs), dict[Variable, Variable]()
    guarded = guards(outputs, order, lambda node: node.operands)
    for node in order if guarded else ():
        operands = [new[x] for x in node.operands]
        is_copied = node in guarded and operands
        new[node] = (
            Variable(node.op, operands, node.attr, node.type, node.name, node.origin)
            if is_copied
            else node.rebuilt(operands)
        )
    return [new.get(x, x) for x in outputs]

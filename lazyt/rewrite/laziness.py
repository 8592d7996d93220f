"""Makes `ifelse` lazy: what only one side needs goes into a loop of one step or none."""

from collections import defaultdict
from collections.abc import Sequence

from lazyt.core import branches, loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Op, TensorType, Variable, replace, walk
from lazyt.core.graph import toposort

MOST_EAGER_SCALARS = 32  # a side with so few operations, none of which can fail, costs less than a branch


def defer_branches(outputs: Sequence[Variable]) -> list[Variable]:
    """This comes last, as other passes would hoist everything out of such a loop."""
    return _deferred(branches.unshared(outputs))  # only once, or the copies of nested sides would multiply


def _deferred(outputs: Sequence[Variable]) -> list[Variable]:
    order = walk(outputs)
    guards = {node for node, guard in branches.guards(outputs, order, lambda node: node.operands).items() if guard}
    depth: dict[Variable, int] = {}
    # Choices on one condition, with equally many others upstream, are independent and can share their loops.
    choices: dict[tuple[Variable, int], list[Variable]] = defaultdict(list)
    for node in order:
        is_outermost = node.op is Op.IFELSE and node not in guards
        depth[node] = max((depth[x] for x in node.operands), default=0) + is_outermost
        if is_outermost:
            choices[node.operands[2], depth[node]].append(node)

    new: dict[Variable, Variable] = {}
    for node in sorted(order, key=lambda node: (depth[node], node.op is not Op.IFELSE or node in guards)):
        if node in new or (node in guards and node.operands):
            continue
        if node.op is Op.IFELSE:
            group, condition = choices[node.operands[2], depth[node]], new[node.operands[2]]
            sides = [_side([x.operands[k] for x in group], ~condition if k else condition, new) for k in (0, 1)]
            new |= {choice: choice.rebuilt([x, y, condition]) for choice, x, y in zip(group, *sides)}
        elif node.op is Op.LOOP:
            operands, body = [new[x] for x in node.operands], node.attr.transformed(defer_branches)
            new[node] = Variable(Op.LOOP, operands, body, node.type, node.name, node.origin)
        else:
            new[node] = node.rebuilt([new[x] for x in node.operands])
    return [new[output] for output in outputs]


def _is_trivial(node: Variable) -> bool:
    if node.op is Op.BROADCAST:
        return all(node.operands[0].broadcastable) and all(x.op is Op.SIZE for x in node.operands[1:])
    return node.op in (Op.SIZE, Op.DIMSHUFFLE) or (node.op in (Op.ELEMENTWISE, Op.IFELSE) and not node.ndim)


def _side(values: Sequence[Variable], is_taken: Variable, eager: dict[Variable, Variable]) -> list[Variable]:
    """`values` if this side is taken, and otherwise arrays whose contents mean nothing."""
    order = toposort(values, lambda node: () if node in eager else node.operands)
    own = [node for node in order if node not in eager]
    outside = {node: eager[node] for node in order if node in eager and node.op is not Op.CONSTANT}
    if len(own) <= MOST_EAGER_SCALARS and all(map(_is_trivial, own)):
        return replace(values, outside)
    constants = {node: node.type(node.name) for node in outside}
    rows = tuple(_deferred(replace(values, constants)))
    every = frozenset(range(len(rows)))
    body = loop.Body(prim.SIZE_TYPE("step"), tuple(constants.values()), (), (), (), rows, None, None, every)
    operands = [prim.cast(is_taken, "int64"), *outside.values()]
    node = Variable(Op.LOOP, operands, body, TensorType("bool", ()), origin=values[0].origin)
    return [loop.first_row(history) for history in loop.results(node).histories]

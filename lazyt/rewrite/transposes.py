"""Elementwise work, reductions and gathers on a transposed array are done in the order in which it lies in memory."""

from collections.abc import Mapping, Sequence

from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, walk

Order = tuple[int, ...]  # a node's axes, from the outermost in memory to the innermost


def in_memory_order(outputs: Sequence[Variable], orders: Mapping[Variable, Order]) -> list[Variable]:
    """The outputs, with transposes moved towards them. `orders` are those of some leaves."""
    turned: dict[Variable, tuple[Variable, Order]] = {}

    def arranged(node: Variable, order: Order) -> Variable:
        new, own = turned[node]
        return prim.dimshuffle(new, map(own.index, order)) if node.ndim else new

    for node in walk(outputs):
        order = orders.get(node) or _order(node, [turned[x][1] for x in node.operands])
        if node.op is Op.DIMSHUFFLE and (order, turned[node.operands[0]][1]) != (
            _plain(node),
            _plain(node.operands[0]),
        ):
            new, own = turned[node.operands[0]]
            new = prim.dimshuffle(new, (None if node.attr[k] is None else own.index(node.attr[k]) for k in order))
        elif order == _plain(node):
            new = node.rebuilt([arranged(x, _plain(x)) for x in node.operands])
        elif node in orders or node.op is Op.GATHER:
            new = node.rebuilt([arranged(x, _plain(x)) for x in node.operands])
            new = prim.identity(prim.dimshuffle(new, order))  # so that no later pass takes it for a transpose
        else:
            attr, operands = node.attr, [arranged(x, order) for x in node.operands]
            if node.op is Op.REDUCE:
                attr = attr._replace(axes=tuple(sorted(map(order.index, attr.axes))))
            elif node.op is Op.CONCAT:
                attr = order.index(attr)
            elif node.op is Op.BROADCAST:
                operands[1:] = [operands[1 + k] for k in order]
            kind = node.type.with_pattern(node.broadcastable[k] for k in order)
            new = Variable(node.op, operands, attr, kind, node.name, node.origin)
        turned[node] = new, order
    return [arranged(node, _plain(node)) for node in outputs]


def is_turned(order: Sequence[int]) -> bool:
    return list(order) != sorted(order)


def is_transpose(node: Variable) -> bool:
    """Whether `node` is a view that changes the order of its operand's elements."""
    return node.op is Op.DIMSHUFFLE and is_turned(_long(node.operands[0], [k for k in node.attr if k is not None]))


def as_stored(node: Variable) -> tuple[Variable, Order]:
    """`node` without a last transpose, and the order that its axes then have."""
    if is_transpose(node) and None not in node.attr and node.ndim == node.operands[0].ndim:
        return node.operands[0], tuple(map(node.attr.index, _plain(node)))
    return node, _plain(node)


def _plain(node: Variable) -> Order:
    return tuple(range(node.ndim))


def _long(node: Variable, order: Sequence[int]) -> list[int]:
    return [axis for axis in order if not node.broadcastable[axis]]


def _order(node: Variable, theirs: Sequence[Order]) -> Order:
    if node.op is Op.DIMSHUFFLE:
        long = iter(node.attr.index(axis) for axis in _long(node.operands[0], theirs[0]))
        return tuple(k if unit else next(long) for k, unit in enumerate(node.broadcastable))
    if node.op in (Op.REDUCE, Op.BROADCAST):
        return theirs[0]
    if node.op is Op.GATHER and len(node.attr) == 1 == node.operands[1].ndim and is_turned(theirs[0]):
        return tuple(map([*node.attr, *prim.other_axes(node, node.attr)].index, theirs[0]))
    if node.op not in (Op.ELEMENTWISE, Op.CONCAT):
        return _plain(node)
    pairs = list(zip(node.operands, theirs))
    _, order = max(pairs, key=lambda pair: (len(_long(*pair)), pair[0].ndim))
    return order if all(_long(x, order) == _long(x, own) for x, own in pairs if x.ndim) else _plain(node)

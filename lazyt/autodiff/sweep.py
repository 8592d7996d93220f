"""The reverse sweep: from cotangents of some nodes to cotangents of everything they are made from."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from lazyt import loop
from lazyt import primitives as prim
from lazyt.autodiff import loops
from lazyt.autodiff.rules import MOVES, RULES, fit
from lazyt.dtypes import FLOATS
from lazyt.expr import Op, Variable
from lazyt.graph import toposort
from lazyt.scalar_ops import OPS, apply

_FACTOR_FREE = frozenset({"add", "subtract", "negative", "cast", "where", "maximum", "minimum"})


class Cotangent(NamedTuple):
    """`value` is zero outside `mask`, which marks where a `where` downstream takes this node.

    Keeping the mask lets those zeros stay zeros when a derivative upstream is inf or NaN.
    """

    value: Variable
    mask: Variable | None = None


def differentiable_operands(node: Variable) -> Sequence[Variable]:
    if node.dtype not in FLOATS or (node.op is Op.ELEMENTWISE and OPS[node.attr].derivative is None):
        return ()
    if node.op is Op.RESULT:
        return loop.operands_reached(node, differentiable_operands)
    if node.op in (Op.GATHER, Op.SCATTER):
        return node.operands[: 1 if node.op is Op.GATHER else 2]
    return prim.data_operands(node)


def backpropagate(
    seeds: Iterable[tuple[Variable, Variable]], wrt: Collection[Variable], blocked: Collection[Variable] = ()
) -> dict[Variable, Variable]:
    """The cotangent of each of `wrt` that gets one from the (node, cotangent) `seeds`. None passes `blocked` nodes."""
    seeds, wrt, blocked = list(seeds), set(wrt), set(blocked)
    oldest = min((node.serial for node in wrt), default=0)
    # `history[-1]` passes its cotangent to the final state, so that no array of zeros is made for the other steps.
    shortcuts: dict[Variable, Variable] = {}

    def edges(node: Variable) -> Sequence[Variable]:
        if node in blocked or node.serial <= oldest:
            return ()
        if node.op in (Op.LOOP, Op.RESULT):
            return node.operands
        if node.op is Op.GATHER and not (node.operands[0] in wrt or node.operands[0] in blocked):
            if node not in shortcuts and (final := loop.final_state(node)) is not None:
                shortcuts[node] = final
            if node in shortcuts:
                return [shortcuts[node]]
        return differentiable_operands(node)

    order = toposort([node for node, _ in seeds], edges)
    active = set(wrt)
    for node in order:
        if any(operand in active for operand in edges(node)):
            active.add(node)

    cotangents: dict[Variable, Cotangent] = {}
    by_result: dict[Variable, dict[int, Variable]] = defaultdict(dict)

    def receive(node: Variable, new: Cotangent) -> None:
        value = prim.cast(new.value, node.dtype) if node.dtype in FLOATS else new.value
        new = Cotangent(fit(value, node), None if new.mask is None else _fit_mask(new.mask, node))
        cotangents[node] = _added(cotangents[node], new) if node in cotangents else new

    for node, seed in seeds:
        receive(node, Cotangent(seed))
    for node in reversed(order):
        if node not in active or not edges(node):
            continue
        passed: Iterable[tuple[Variable, Cotangent | None]] = ()
        if node in by_result:
            wanted = [operand in active for operand in node.operands]
            pulled = loops.pull_back(node, by_result[node], wanted, backpropagate, differentiable_operands)
            passed = [(node.operands[k], Cotangent(value)) for k, value in pulled.items()]
        elif node not in cotangents:
            continue
        elif node in shortcuts:
            passed = [(shortcuts[node], cotangents[node])]
        elif node.op is Op.RESULT:
            _accumulate(by_result[node.operands[0]], node.attr, cotangents[node].value)
        else:
            passed = zip(edges(node), _pull_back(node, cotangents[node]))
        for operand, cotangent in passed:
            if cotangent is not None and operand in active:
                receive(operand, cotangent)
    return {node: cotangents[node].value for node in wrt if node in cotangents}


def _accumulate(totals: dict[int, Variable], key: int, value: Variable) -> None:
    totals[key] = totals[key] + value if key in totals else value


def _added(a: Cotangent, b: Cotangent) -> Cotangent:
    if a.mask is None or b.mask is None:
        return Cotangent(a.value + b.value)
    return Cotangent(a.value + b.value, a.mask if a.mask is b.mask else a.mask | b.mask)


def _fit_mask(mask: Variable, node: Variable) -> Variable:
    """A mask has its node's rank or none, and may be shorter than the node along axes that broadcast."""
    if not mask.ndim:
        return mask
    kept = [] if not node.ndim else [a or b for a, b in zip(mask.broadcastable, node.broadcastable)]
    return fit(mask, mask.type.with_pattern(kept)())


def _pull_back(node: Variable, incoming: Cotangent) -> list[Cotangent | None]:
    rule, mask = RULES[node.op], incoming.mask
    values = rule(node, incoming.value)
    masks: Sequence[Variable | None] = [None] * len(values)
    if node.op is Op.ELEMENTWISE:
        masks = [mask] * len(values)
        if node.attr == "where":
            taken = node.operands[0]
            masks = [None, *(side if mask is None else side & mask for side in (taken, ~taken))]
        elif mask is not None and node.attr not in _FACTOR_FREE:
            values = [None if value is None else apply("where", mask, value, 0) for value in values]
    elif mask is not None and node.op in MOVES:
        masks = rule(node, prim.broadcast(mask, prim.sizes(node)))
    return [None if value is None else Cotangent(value, mask) for value, mask in zip(values, masks)]


def connected(outputs: Sequence[Variable], blocked: Collection[Variable]) -> set[Variable]:
    """The nodes whose elements affect `outputs`, even if only through comparisons or indices."""
    return set(toposort(outputs, lambda node: () if node in blocked else _influences(node)))


def _influences(node: Variable) -> Sequence[Variable]:
    return loop.operands_reached(node, _influences, True) if node.op is Op.RESULT else prim.data_operands(node)

"""The reverse sweep: from cotangents of some nodes to cotangents of everything they are made from."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar

from lazyt.autodiff import loops
from lazyt.autodiff.routes import Routes
from lazyt.autodiff.rules import MOVES, RULES, fit
from lazyt.core import branches
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable
from lazyt.core.origins import AscribedTo, derived
from lazyt.core.scalar_ops import apply

Key = TypeVar("Key")
Place = tuple[Variable, branches.Guard]

_FACTOR_FREE = frozenset({"add", "subtract", "negative", "cast", "where", "maximum", "minimum"})


class Cotangent(NamedTuple):
    """`value` is zero outside `mask`, which marks where a `where` downstream takes this node.

    Keeping the mask lets those zeros stay zeros when a derivative upstream is inf or NaN.
    """

    value: Variable
    mask: Variable | None = None


def backpropagate(
    seeds: Iterable[tuple[Variable, Variable]],
    wrt: Collection[Variable],
    blocked: Collection[Variable] = (),
    settled: Collection[Variable] = (),
) -> dict[Variable, Variable]:
    """The cotangent of each of `wrt` that gets one from the (node, cotangent) `seeds`.

    None passes `blocked` nodes, and `settled` nodes get their seed and nothing more.
    """
    seeds = list(seeds)
    sweep = _Sweep([node for node, _ in seeds], wrt, blocked, set(settled))
    for node, seed in seeds:
        sweep.receive(node, Cotangent(seed))
    for node, guard in sweep.places(reversed(sweep.routes.order)):
        sweep.pass_on(node, guard)
    totals: dict[Variable, Variable] = {}
    for x, guard in sweep.places(dict.fromkeys(wrt)):
        if (x, guard) in sweep.cotangents:
            _accumulate(totals, x, _leaving(guard, (), x, sweep.cotangents[x, guard]).value)
    return totals


class _Sweep:
    """A node has a cotangent under each of its guards, so one from a side of an `ifelse` is evaluated only there."""

    def __init__(
        self, outputs: list[Variable], wrt: Collection[Variable], blocked: Collection[Variable], settled: set[Variable]
    ) -> None:
        self.routes, self.settled = Routes(outputs, wrt, blocked, settled), settled
        self.guards = branches.alternatives(outputs, self.routes.order, self.routes.edges)
        self.cotangents: dict[Place, Cotangent] = {}
        self.by_result: dict[Place, dict[int, Variable]] = defaultdict(dict)  # for loops

    def places(self, nodes: Iterable[Variable]) -> list[Place]:
        return [(node, guard) for node in nodes for guard in self.guards.get(node, branches.ALWAYS)]

    def receive(self, node: Variable, new: Cotangent, guard: branches.Guard = ()) -> None:
        value = prim.cast(new.value, node.dtype) if node.dtype in FLOATS else new.value
        new = Cotangent(fit(value, node), None if new.mask is None else _fit_mask(new.mask, node))
        home = branches.implied(self.guards.get(node, branches.ALWAYS), guard)
        new, old = _leaving(guard, home, node, new), self.cotangents.get((node, home))
        self.cotangents[node, home] = new if old is None else _added(old, new)

    def pass_on(self, node: Variable, guard: branches.Guard) -> None:
        operands, active = self.routes.edges(node), self.routes.active
        if not any(operand in active for operand in operands):
            return
        with AscribedTo(derived(node.origin, is_gradient=True)):
            for position, (operand, cotangent) in enumerate(zip(operands, self._for_operands(node, guard))):
                if cotangent is not None and operand in active and operand not in self.settled:
                    self.receive(operand, cotangent, branches.passed_on(node, position, guard))

    def _for_operands(self, node: Variable, guard: branches.Guard) -> Sequence[Cotangent | None]:
        operands = self.routes.edges(node)
        if (node, guard) in self.by_result:
            wanted = [x in self.routes.active for x in operands]
            pulled = loops.pull_back(node, self.by_result[node, guard], wanted, backpropagate)
            return [Cotangent(pulled[k]) if k in pulled else None for k in range(len(operands))]
        if (incoming := self.cotangents.get((node, guard))) is None:
            return ()
        if node in self.routes.shortcuts:
            return [incoming]
        if node.op is Op.RESULT:  # its loop comes later in the sweep, and takes all its results at once
            _accumulate(self.by_result[operands[0], guard], node.attr, incoming.value)
            return ()
        return _pull_back(node, incoming)


def _leaving(guard: branches.Guard, staying: branches.Guard, node: Variable, cotangent: Cotangent) -> Cotangent:
    """A cotangent made under `guard`, as one that is zero where the sides that it now leaves are not taken."""
    kept = set(staying)
    if not (left := tuple(side for side in guard if side not in kept)):
        return cotangent
    value, mask = cotangent.value, prim.constant(True, "bool") if cotangent.mask is None else cotangent.mask
    never = prim.filled_like(node, False, "bool") if mask.ndim else prim.constant(False, "bool")
    return Cotangent(
        branches.only_under(left, value, prim.filled_like(node, 0, value.dtype)),
        branches.only_under(left, prim.like(mask, never), never),
    )


def _accumulate(totals: dict[Key, Variable], key: Key, value: Variable) -> None:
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
    elif node.op in (Op.IFELSE, Op.CUSTOM):
        inputs = node.operands[:2] if node.op is Op.IFELSE else node.operands[1:]
        masks = [mask if node.op is Op.IFELSE or x is node.operands[0] else None for x in inputs]
    elif mask is not None and node.op in MOVES:
        masks = rule(node, prim.broadcast(mask, prim.sizes(node)))
    return [None if value is None else Cotangent(value, mask) for value, mask in zip(values, masks)]

"""The graph as a derivative sweep sees it: only the paths from `sources`, with stable forms in place of others."""

from collections.abc import Collection, Sequence

from lazyt import loop
from lazyt.autodiff.rules import differentiable_operands
from lazyt.expr import Op, Variable
from lazyt.graph import toposort
from lazyt.rewrite.stability import stable_form, without_shift_gradient


class Routes:
    """The derivative of a key of `shortcuts` is that of its value. `active` nodes depend on a source.

    No shortcut skips a source, a `blocked` node or a `watched` one.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        sources: Collection[Variable],
        blocked: Collection[Variable] = (),
        watched: Collection[Variable] = (),
    ) -> None:
        self.blocked, self._marked = set(blocked), {*sources, *blocked, *watched}
        self.oldest = min((node.serial for node in sources), default=0)
        self._newest = max((node.serial for node in outputs), default=0)
        self._edges: dict[Variable, Sequence[Variable]] = {}
        self.shortcuts: dict[Variable, Variable] = {}
        self.order = toposort(outputs, self.edges)
        self.active = set(sources)
        for node in self.order:
            if any(operand in self.active for operand in self.edges(node)):
                self.active.add(node)

    def edges(self, node: Variable) -> Sequence[Variable]:
        if node not in self._edges:
            self._edges[node] = self._find_edges(node)
        return self._edges[node]

    def _find_edges(self, node: Variable) -> Sequence[Variable]:
        if node in self.blocked or node.serial <= self.oldest:
            return ()
        if node.op in (Op.LOOP, Op.RESULT):
            return node.operands
        if (shortcut := self._shortcut(node)) is not None:
            self.shortcuts[node] = shortcut
            return [shortcut]
        return differentiable_operands(node)

    def _shortcut(self, node: Variable) -> Variable | None:
        if node.op is Op.GATHER:  # `history[-1]` is the final state, which spares a cotangent for every other row
            return None if node.operands[0] in self._marked else loop.final_state(node)
        for form in (stable_form, without_shift_gradient):
            if (better := form(node)) is not None and not self._skips_a_mark(node, better):
                return better
        return None

    def _skips_a_mark(self, node: Variable, better: Variable) -> bool:
        known = max(self._newest, node.serial)
        kept = set(toposort([better], lambda x: differentiable_operands(x) if x.serial > known else ()))
        inside = toposort([node], lambda x: () if x in kept or x.op is Op.RESULT else differentiable_operands(x))
        return any(x in self._marked and x not in kept for x in inside[:-1])

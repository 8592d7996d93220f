"""The graph as a derivative sweep sees it: only the paths from `sources`, with stable forms in place of others."""

from collections.abc import Collection, Sequence

from lazyt.autodiff.rules import differentiable_operands
from lazyt.core import loop
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable, walk
from lazyt.core.graph import toposort
from lazyt.core.origins import AscribedTo
from lazyt.rewrite.stability import stable_form, without_shift_gradient
from lazyt.scan_module.checkpoints import stands_for_part_of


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
        self._stable_loops: dict[Variable, Variable | None] = {}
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
        with AscribedTo(node.origin):
            shortcut = self._shortcut(node)
        if shortcut is not None:
            self.shortcuts[node] = shortcut
            return [shortcut]
        return node.operands if node.op in (Op.LOOP, Op.RESULT) else differentiable_operands(node)

    def _shortcut(self, node: Variable) -> Variable | None:
        if node.op is Op.GATHER:  # `history[-1]` is the final state, which spares a cotangent for every other row
            return None if node.operands[0] in self._marked else loop.final_state(node)
        if node.op is Op.RESULT:
            if (source := node.operands[0]) not in self._stable_loops:
                self._stable_loops[source] = self._stable_loop(source)
            stable = self._stable_loops[source]
            return None if stable is None or node.dtype not in FLOATS else loop.result(stable, node.attr)
        if (history := stands_for_part_of(node)) is not None:
            return None if history in self._marked else node.operands[0]
        for form in (stable_form, without_shift_gradient):
            if (better := form(node)) is not None and not self._skipped(node, better) & self._marked:
                return better
        return None

    def _stable_loop(self, node: Variable) -> Variable | None:
        """The loop with stable forms for patterns that begin outside it, as in log(probabilities[i]), if it has any."""
        body, builder = node.attr, loop.LoopBuilder(node.operands[0])
        new = builder.adopt(body, node.operands)
        hoisted, is_changed = {new[x] for x in body.constants}, False
        for x in walk(body.computed):
            if x not in new:
                new[x] = better = x.rebuilt([new[operand] for operand in x.operands])
                if x.op is Op.LOOP and (inner := self._stable_loop(better)) is not None:
                    new[x], is_changed = inner, True
                    continue
                while (form := stable_form(better)) is not None:
                    better = form
                skipped = set() if better is new[x] else self._skipped(new[x], better)
                if skipped & hoisted and not skipped & self._marked:
                    new[x], is_changed = better, True
        if not is_changed:
            return None
        next_carries, outputs, stop = body.split([new[x] for x in body.computed])
        return builder.close(next_carries, outputs, stop, body.truncate, node.name, node.origin)

    def _skipped(self, node: Variable, better: Variable) -> set[Variable]:
        known = max(self._newest, node.serial)
        kept = set(toposort([better], lambda x: differentiable_operands(x) if x.serial > known else ()))
        inside = toposort([node], lambda x: () if x in kept or x.op is Op.RESULT else differentiable_operands(x))
        return set(inside[:-1]) - kept

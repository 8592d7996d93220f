"""Moves work out of a loop: what only its sequences feed runs before it, and what it only adds up runs after it."""

from collections import Counter
from collections.abc import Sequence

from lazyt.autodiff.batching import batch
from lazyt.autodiff.lanes import Lanes
from lazyt.core import branches, loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable, dependents, is_operation, replace, walk
from lazyt.core.origins import AscribedTo, derived
from lazyt.core.scalar_ops import OPS, apply
from lazyt.fusion.index import Index, total
from lazyt.fusion.schedule import Target
from lazyt.fusion.shapes import Shapes
from lazyt.fusion.stand_ins import SMALL_PRODUCT
from lazyt.scan_module.checkpoints import checkpointed

MOST_EXTRA_ELEMENTS = 2**20  # that a loop which keeps no history may stack over its steps
MOST_PER_KEPT = 4  # elements that it may stack for each one that it keeps anyway
SHORTEST_CHUNK = 8  # steps
COSTLY = 10  # additions
DEEPEST_SUM = 12
BATCHED = frozenset(Op) - {Op.LOOP, Op.RESULT, Op.IFELSE, Op.REQUIRE, Op.SIZE, Op.LIBRARY, Op.RUNNING}


def with_work_moved_out(
    node: Variable, histories: Sequence[Variable], shapes: Shapes, target: Target
) -> loop.Results | None:
    """The results of the loop `node`, or None if it is best as it is. It keeps the whole of `histories`."""
    motion = _Motion(node, histories, shapes, target, may_stack=True)
    read = [x for x in node.attr.items if is_history(motion.outer[x])]
    extra, hints = motion.extra_elements(), shapes.hints
    is_affordable = hints.at_most(extra - MOST_PER_KEPT * total(map(motion.inside.count, [*histories, *read])), 0)
    # A resident loop does small products well enough itself, in one launch whatever its length.
    if not is_affordable and node.attr.stop is None and (motion.has_large_product or not target.resident_work):
        is_affordable = hints.at_most(extra * shapes.loops[node].length, MOST_EXTRA_ELEMENTS)
        if (
            not is_affordable
            and (interval := MOST_EXTRA_ELEMENTS // hints.rounded(extra, MOST_EXTRA_ELEMENTS)) >= SHORTEST_CHUNK
        ):
            remark = f"in chunks: work is batched over {interval:,} steps at a time, which bounds the memory it takes"
            chunks = Variable(
                Op.LOOP, node.operands, node.attr, node.type, node.name, derived(node.origin, remark=remark)
            )
            return loop.Results(node.operands[0], *checkpointed(chunks, interval, motion.results))
    if not is_affordable:
        motion = _Motion(node, histories, shapes, target, may_stack=False)
    return motion.results(node.operands, prim.fixed_size(0)) if motion.before or motion.sums else None


def is_history(sequence: Variable) -> bool:
    while sequence.op in (Op.SLICE, Op.DIMSHUFFLE, Op.PATTERN):
        sequence = sequence.operands[0]
    return sequence.op is Op.RESULT


def accumulators(body: loop.Body) -> dict[Variable, Variable]:
    """The carries that nothing reads but their own running sum, and what each step adds to them."""
    uses = Counter([*body.computed, *(operand for node in walk(body.computed) for operand in node.operands)])
    return {
        carry: new.operands[new.operands[0] is carry]
        for carry, new in zip(body.carries, body.next_carries)
        if is_operation(new, "add") and any(x is carry for x in new.operands) and uses[carry] == uses[new] == 1
    }


class _Motion:
    """`before` are the nodes to compute for all steps at once. The sum over the steps of each of `added` has a
    placeholder, and so has the stack of each of `stacked`; `sums` are made from those.
    """

    def __init__(
        self, node: Variable, histories: Sequence[Variable], shapes: Shapes, target: Target, may_stack: bool
    ) -> None:
        self.histories = set(histories)
        self.always_runs = shapes.hints.surely_at_most(1 - shapes.loops[node].length, 0)
        self.node, self.body, self.outer = node, node.attr, loop.outer_values(node)
        self.inside, self.hints, self.target, self.may_stack = (
            shapes.loops[node].inside,
            shapes.hints,
            target,
            may_stack,
        )
        body, self.has_large_product = self.body, False
        # A check counts as changing, since it must not run if no step does.
        checks = [x for x in walk(body.computed) if x.op is Op.POSITION]
        self.changing = set(dependents(body.computed, [body.step, *body.carries, *body.items, *checks]))
        self.added: dict[Variable, Variable] = {}
        self.stacked: dict[Variable, Variable] = {}
        sums = {x: self._sum(term, DEEPEST_SUM) for x, term in accumulators(body).items() if x.dtype in FLOATS}
        self.sums = {x: found for x, found in sums.items() if found is not None}
        self.next_carries = {x: new for x, new in zip(body.carries, body.next_carries) if x not in self.sums}
        self.before = self._hoisted() if may_stack and body.stop is None else []

    def extra_elements(self) -> Index:
        return total(self.inside.count(x) for x in {*self.before, *self.stacked}.difference(self.histories))

    def _is_large_product(self, node: Variable) -> bool:
        if node.op is not Op.MATMUL:
            return False
        depth = self.inside[node.operands[0]][-1]
        self.has_large_product |= not self.hints.at_most(depth * self.inside[node][-1], self.target.resident_work)
        return not self.hints.at_most(self.inside.count(node) * depth, SMALL_PRODUCT)

    def _is_worth_hoisting(self, node: Variable) -> bool:
        """Whether it runs much better on all steps at once than on one."""
        if node.op is Op.MATMUL:
            is_thin = self.hints.at_most(self.inside[node][-2], 3) or self.hints.at_most(self.inside[node][-1], 3)
            return self._is_large_product(node) and (is_thin or self.target.resident_work > 0)
        is_costly = node.op is Op.ELEMENTWISE and OPS[node.attr].cost >= COSTLY
        return is_costly and not self.target.resident_work and self.hints.at_most(self.inside.count(node), 4)

    def _hoisted(self) -> list[Variable]:
        body = self.body
        needed = [*self.next_carries.values(), *body.outputs, *self.added, *self.stacked]
        order = walk(needed)
        lazy = branches.guards(needed, order, lambda node: node.operands)
        ready = {body.step, *body.items}
        for node in order:
            is_possible = node.op in BATCHED and node not in lazy and self.changing.isdisjoint(prim.size_operands(node))
            varying = self.changing.intersection(node.operands)
            if is_possible and varying and varying <= ready:
                ready.add(node)
        chosen, reached = [], set(needed)
        for node in reversed(order):
            if (
                node in reached
                and node in ready
                and node.operands
                and (node in self.histories or self._is_worth_hoisting(node))
            ):
                chosen.append(node)
            elif node in reached:
                reached.update(node.operands)
        inner = (x for x in dependents(chosen, [body.step, *body.items]) if x.op in (Op.MATMUL, Op.REDUCE))
        return list(dict.fromkeys([*chosen, *inner]))

    def _sum(self, term: Variable, depth: int) -> Variable | None:
        """The sum of `term` over the steps, if some reduction or product can wait until they are over."""
        if not depth or term not in self.changing or not term.operands or not self.hints.knows(self.inside.count(term)):
            return None
        varying = [x for x in term.operands if x in self.changing]
        if term.op is Op.MATMUL and len(varying) == 2:
            if not (
                self.may_stack
                and term.ndim == 2
                and self._is_large_product(term)
                and all(self.hints.knows(self.inside.count(x)) for x in varying)
            ):
                return None
            a, b = (self._rows(x) for x in (prim.swap_last(term.operands[0]), term.operands[1]))
            with AscribedTo(term.origin):
                return prim.matmul(prim.swap_last(a), b)
        is_moved = (is_operation(term, "sum") or term.op is Op.MATMUL) and self._is_like_a_state(varying[0])
        is_scaled = len(varying) == 1 and (
            is_operation(term, "multiply") or (is_operation(term, "divide") and term.operands[0] is varying[0])
        )
        is_added = term.op is Op.ELEMENTWISE and term.attr in ("add", "subtract", "negative")
        if not (is_moved or is_scaled or is_added or term.op is Op.DIMSHUFFLE):
            return None
        sums = {x: self._sum(x, depth - 1) for x in (term.operands if is_added else varying)}
        if not is_moved and all(found is None for found in sums.values()):
            return None
        totals = {x: self.added.setdefault(x, x.type()) if found is None else found for x, found in sums.items()}
        return term.rebuilt([totals.get(x, x) for x in term.operands])

    def _is_like_a_state(self, node: Variable) -> bool:
        """Whether a running sum of this size is no great burden beside the carries."""
        count = self.inside.count(node)
        return self.hints.knows(count) and self.hints.at_most(
            count - 4 * total(map(self.inside.count, self.body.carries)), 0
        )

    def _rows(self, matrix: Variable) -> Variable:
        """The rows of `matrix` at every step, as one matrix."""
        order: Sequence[int | None] = range(matrix.ndim)
        while matrix.op is Op.DIMSHUFFLE:
            order, matrix = [None if axis is None else matrix.attr[axis] for axis in order], matrix.operands[0]
        stack = self.stacked.setdefault(matrix, matrix.type.with_pattern([False, *matrix.broadcastable])())
        stack = prim.dimshuffle(stack, [0, *(None if axis is None else axis + 1 for axis in order)])
        steps, rows, columns = prim.sizes(stack)
        return prim.reshape(stack, [steps * rows, columns])

    def results(self, operands: Sequence[Variable], start: Variable) -> loop.Results:
        """Of the loop on `operands`, with its steps numbered from `start`."""
        body, outer, length = self.body, dict(zip(self.body.placeholders, operands)), operands[0]
        constants, visited = {x: outer[x] for x in body.constants}, [prim.run(0, prim.fixed_size(0), length)]
        known = {x: prim.take_spans(outer[x], visited) for x in body.items if body.stop is None}
        given = {x: Lanes(value) for x, value in constants.items()} | {
            x: Lanes(rows, True) for x, rows in known.items()
        }
        given[body.step] = Lanes(prim.with_pattern(start + prim.iota(length), [False]), True)
        known |= {x: lanes.spread(length) for x, lanes in zip(self.before, batch(self.before, given, length))}

        builder = loop.LoopBuilder(length)
        opened = builder.adopt(body, operands) | {x: builder.item(known[x]) for x in self.before}
        opened[body.step] = start + builder.step
        rows = list(dict.fromkeys(x for x in [*body.outputs, *self.stacked] if x not in known))
        carried = [x for x in self.added if x not in known and x not in self.stacked]
        next_carries = [self.next_carries.get(x, x) for x in body.carries]
        for x in carried:
            next_carries.append(builder.carry(prim.filled_like(builder.at_first_step(replace([x], opened)[0]), 0)) + x)
        moved = {"what needs no state runs before it": self.before, "sums over its steps finish after it": self.sums}
        origin = derived(self.node.origin, remark=", and ".join(text for text, nodes in moved.items() if nodes))
        steps, finals, histories = loop.results(
            builder.close(next_carries, rows, body.stop, None, self.node.name, origin, opened)
        )

        known |= dict(zip(rows, histories))
        totals = dict(zip(carried, finals[len(body.carries) :]))
        for x in self.added.keys() - totals.keys():
            summed = prim.reduce(known[x], prim.Reduction("sum", (0,), x.dtype), x.dtype)
            totals[x] = prim.dimshuffle(summed, range(1, summed.ndim))
        values = (
            constants
            | {self.added[x]: totals[x] for x in self.added}
            | {self.stacked[x]: known[x] for x in self.stacked}
        )
        sums = dict(zip(self.sums, replace(list(self.sums.values()), values)))
        for k, x in enumerate(body.carries):
            if x in sums:
                added = sums[x] if self.always_runs else apply("where", steps > 0, sums[x], 0)
                finals[k] = prim.like(added, outer[x]) if prim.known_value(outer[x]) == 0 else outer[x] + added
        return loop.Results(steps, finals[: len(body.carries)], [known[x] for x in body.outputs])

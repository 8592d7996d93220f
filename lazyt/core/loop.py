"""The loop primitive: constants, carries, sequences, a length and an optional stop test.

A LOOP node's operands are (length, *constants, *initial carries, *sequences), and its `attr` is a closed `Body`.
RESULT nodes read it: result 0 is the number of steps taken, then come the final carries, then the stacked outputs.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple, TypeVar

from lazyt.core import branches
from lazyt.core import primitives as prim
from lazyt.core.expr import Op, TensorType, Variable, replace
from lazyt.core.graph import toposort

Part = TypeVar("Part")
Edges = Callable[[Variable], Sequence[Variable]]


@dataclass(frozen=True, eq=False)
class Body:
    """One step, over placeholders alone.

    `truncate` limits the gradient to that many final steps. The outputs at the positions `last_only` keep one row.
    The history of an output in `preceded` starts with the initial values of those carries.
    """

    step: Variable
    constants: tuple[Variable, ...]
    carries: tuple[Variable, ...]
    items: tuple[Variable, ...]
    next_carries: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    stop: Variable | None
    truncate: int | None
    last_only: frozenset[int] = frozenset()
    preceded: Mapping[int, tuple[Variable, ...]] = field(default_factory=dict)
    _reach: dict[Edges, list[int]] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_reach": {}}

    @property
    def placeholders(self) -> tuple[Variable, ...]:
        """One for each operand of the loop; the step number stands for the length."""
        return self.step, *self.constants, *self.carries, *self.items

    @property
    def computed(self) -> tuple[Variable, ...]:
        return *self.next_carries, *self.outputs, *(() if self.stop is None else (self.stop,))

    def split(self, computed: Sequence[Part]) -> tuple[list[Part], list[Part], Part | None]:
        """A list that matches `computed`, as next carries, outputs and the stop test."""
        carried, rest = list(computed[: len(self.carries)]), list(computed[len(self.carries) :])
        return carried, rest[: len(self.outputs)], None if self.stop is None else rest[-1]

    def transformed(self, transform: Callable[[Sequence[Variable]], Sequence[Variable]]) -> Body:
        next_carries, outputs, stop = self.split(transform(self.computed))
        return dataclasses.replace(self, next_carries=tuple(next_carries), outputs=tuple(outputs), stop=stop)


class Results(NamedTuple):
    steps_taken: Variable
    finals: list[Variable]
    histories: list[Variable]


def result(loop: Variable, index: int) -> Variable:
    body: Body = loop.attr
    if index == 0:
        kind = prim.SIZE_TYPE
    elif index <= len(body.carries):
        kind = body.carries[index - 1].type.strong()
    else:
        row = body.outputs[index - 1 - len(body.carries)].type
        kind = row.with_pattern([False, *row.broadcastable])
    return Variable(Op.RESULT, (loop,), index, kind, origin=loop.origin)


def results(loop: Variable) -> Results:
    body: Body = loop.attr
    every = [result(loop, index) for index in range(1 + len(body.carries) + len(body.outputs))]
    steps_taken = loop.operands[0] if body.stop is None else every[0]
    return Results(steps_taken, every[1 : 1 + len(body.carries)], every[1 + len(body.carries) :])


def outer_values(loop: Variable) -> dict[Variable, Variable]:
    """The operand that each placeholder of the body stands for."""
    return dict(zip(loop.attr.placeholders, loop.operands))


def with_outputs(loop: Variable, outputs: Sequence[Variable]) -> Variable:
    """The same recurrence, stacking other values of its body. Compilation runs such twins as one loop."""
    body = dataclasses.replace(loop.attr, outputs=tuple(outputs))
    return Variable(Op.LOOP, loop.operands, body, loop.type, loop.name, loop.origin)


def first_row(sequence: Variable) -> Variable:
    """Unchecked, so only for its sizes."""
    return prim.gather(sequence, [0], [prim.fixed_size(0)])


class LoopBuilder:
    """An open loop: its step may use any outer node, and `close` turns those it uses into constants.

    The outer nodes that `is_free` accepts become part of the body instead.
    """

    def __init__(self, length: Variable, is_free: Callable[[Variable], bool] = lambda node: False) -> None:
        self.length, self.is_free = length, is_free
        self.step = prim.SIZE_TYPE("step")
        self.initials: dict[Variable, Variable] = {}
        self.sequences: dict[Variable, Variable] = {}

    def carry(self, initial: Variable, name: str | None = None) -> Variable:
        placeholder = initial.type(name)
        self.initials[placeholder] = initial
        return placeholder

    def item(self, sequence: Variable, name: str | None = None) -> Variable:
        """The row of `sequence`, which has at least `length` of them, for the current step."""
        placeholder = sequence.type.with_pattern(sequence.broadcastable[1:])(name)
        self.sequences[placeholder] = sequence
        return placeholder

    def adopt(self, body: Body, operands: Sequence[Variable]) -> dict[Variable, Variable]:
        """Take on the carries and sequences of a closed loop. Gives what each of its placeholders is here."""
        outer = dict(zip(body.placeholders, operands))
        opened = {x: outer[x] for x in body.constants} | {body.step: self.step}
        opened |= {x: self.carry(outer[x], x.name) for x in body.carries}
        return opened | {x: self.item(outer[x], x.name) for x in body.items}

    def made_within(self, computed: Sequence[Variable]) -> list[Variable]:
        """The nodes of `computed` that were made since the loop was opened."""
        order = toposort(computed, lambda node: node.operands if node.serial > self.step.serial else ())
        return [node for node in order if node.serial > self.step.serial]

    def at_first_step(self, node: Variable) -> Variable:
        rows = {item: first_row(sequence) for item, sequence in self.sequences.items()}
        return replace([node], {self.step: prim.fixed_size(0), **self.initials, **rows})[0]

    def close(
        self,
        next_carries: Sequence[Variable],
        outputs: Sequence[Variable],
        stop: Variable | None = None,
        truncate: int | None = None,
        name: str | None = None,
        origin: tuple[str, int] | None = None,
        opened: Mapping[Variable, Variable] | None = None,
    ) -> Variable:
        """The loop. `opened` says what the placeholders of another loop's body stand for in this one."""
        computed = replace([*next_carries, *outputs, *([] if stop is None else [stop])], opened or {})
        step = self.step.type("step")  # fresh, because it identifies the recurrence
        outside = outer_nodes(computed, [self.step, *self.initials, *self.sequences], self.is_free)
        constants = {outer: outer.type(outer.name) for outer in outside}
        computed = replace(computed, {**constants, self.step: step})
        count = len(next_carries)
        body = Body(
            step,
            tuple(constants.values()),
            tuple(self.initials),
            tuple(self.sequences),
            tuple(computed[:count]),
            tuple(computed[count : count + len(outputs)]),
            None if stop is None else computed[-1],
            truncate,
        )
        operands = [self.length, *constants, *self.initials.values(), *self.sequences.values()]
        return Variable(Op.LOOP, operands, body, TensorType("bool", ()), name, origin)


def outer_nodes(
    computed: Sequence[Variable],
    parameters: Sequence[Variable],
    is_free: Callable[[Variable], bool] = lambda node: False,
) -> list[Variable]:
    """The largest subgraphs that do not depend on `parameters`, and may be computed once and ahead of the rest."""
    inside, opened = set(parameters), min(x.serial for x in parameters)

    def edges(node: Variable) -> Sequence[Variable]:
        return node.operands if node.serial > opened or is_free(node) else ()

    order = toposort(computed, edges)
    guarded = branches.guards(computed, order, edges)
    for node in order:
        # A check or the user's code must not run if no step does, and a custom gradient applies to each step's share.
        stays = edges(node) and (node.op in (Op.POSITION, Op.CUSTOM) or prim.runs_python(node) or node in guarded)
        if stays or any(operand in inside for operand in node.operands):
            inside.add(node)

    def is_kept(node: Variable) -> bool:
        return node in inside or is_free(node) or (node.op is Op.CONSTANT and node.ndim == 0)

    return [
        node for node in toposort(computed, lambda node: node.operands if is_kept(node) else ()) if not is_kept(node)
    ]


def stacked_value(node: Variable) -> Variable | None:
    """If `node` is a history, the value of the loop's body that it stacks."""
    if node.op is not Op.RESULT or node.attr <= len((body := node.operands[0].attr).carries):
        return None
    return body.outputs[node.attr - 1 - len(body.carries)]


def join_twins(
    order: Sequence[Variable], finish: Callable[[Body], Body] = lambda body: body
) -> dict[Variable, Variable]:
    """Rebuild the nodes in `order` so that loops which differ only in what they stack are one loop."""

    def recurrence(node: Variable) -> tuple[int, ...]:
        return tuple(map(id, (node.attr.step, *node.operands)))

    stacked: dict[tuple[int, ...], dict[Variable, int]] = defaultdict(dict)
    for node in order:
        if (row := stacked_value(node)) is not None:
            rows = stacked[recurrence(node.operands[0])]
            rows.setdefault(row, len(rows))
    joined: dict[tuple[int, ...], Variable] = {}
    new: dict[Variable, Variable] = {}
    for node in order:
        operands = [new.get(operand, operand) for operand in node.operands]
        if node.op is Op.LOOP:
            if (key := recurrence(node)) not in joined:
                body = finish(dataclasses.replace(node.attr, outputs=tuple(stacked[key])))
                joined[key] = Variable(Op.LOOP, operands, body, node.type, node.name, node.origin)
            new[node] = joined[key]
        elif (row := stacked_value(node)) is not None and node.operands[0] in new:
            index = 1 + len(operands[0].attr.carries) + stacked[recurrence(node.operands[0])][row]
            new[node] = result(operands[0], index)
        else:
            new[node] = node.rebuilt(operands)
    return new


def operands_reached(node: Variable, edges: Edges, with_control: bool = False) -> list[Variable]:
    """The operands of a loop from which `edges` lead to its result `node`, or `with_control` to its step count."""
    loop = node.operands[0]
    masks = reach(loop.attr, edges)
    return selected(loop.operands, masks[node.attr] | (masks[0] | 1 if with_control else 0))


def selected(nodes: Sequence[Variable], mask: int) -> list[Variable]:
    return [node for k, node in enumerate(nodes) if mask >> k & 1]


def reach(body: Body, edges: Edges) -> list[int]:
    """For each result of a loop, a bit for each operand that it depends on. The stop test counts for result 0 only."""
    if edges not in body._reach:
        bits = {placeholder: 1 << k for k, placeholder in enumerate(body.placeholders)}
        direct = dict(bits)
        for node in toposort(body.computed, edges):
            direct[node] = reduce(or_, (direct[x] for x in edges(node)), bits.get(node, 0))

        def through_carries(mask: int) -> int:
            while True:
                feeds = (direct[new] for old, new in zip(body.carries, body.next_carries) if mask & bits[old])
                if (wider := reduce(or_, feeds, mask)) == mask:
                    return mask
                mask = wider

        starts = [0 if body.stop is None else direct[body.stop]]
        starts += [bits[carry] for carry in body.carries] + [direct[output] for output in body.outputs]
        body._reach[edges] = [through_carries(mask) for mask in starts]
    return body._reach[edges]


def last_row_source(node: Variable) -> tuple[Variable, Variable] | None:
    """If `node` is `history[-1]`: the loop, and the value of its body that the history stacks."""
    if node.op is not Op.GATHER or node.attr != (0,):
        return None
    history, index = node.operands
    if (row := stacked_value(history)) is None or index.op is not Op.POSITION or index.ndim:
        return None
    return (history.operands[0], row) if prim.known_value(index.operands[0]) == -1 else None


def final_state(node: Variable) -> Variable | None:
    """If `node` is `history[-1]` of a recurrent output, the final carry that equals it."""
    if source := last_row_source(node):
        loop, row = source
        for k, next_carry in enumerate(loop.attr.next_carries):
            if next_carry is row:
                return result(loop, 1 + k)
    return None


def stepwise_shapes(body: Body, nodes: Sequence[Variable]) -> set[Variable]:
    """Those of `nodes`, and of their operands, whose shape may differ from one step to the next."""
    changing_value = {body.step, *body.carries, *body.items}
    changing_shape: set[Variable] = set()
    for node in toposort(nodes, lambda node: node.operands):
        sizing = prim.size_operands(node)
        if node.op is Op.LOOP:
            sizing = node.operands if node.attr.stop is not None or _sized_by_values(node.attr) else node.operands[:1]
        if any(x in changing_shape for x in node.operands):
            changing_shape.add(node)
        elif node.op is Op.SIZE:
            continue
        elif any(x in changing_value for x in sizing):
            changing_shape.add(node)
        if node in changing_shape or any(x in changing_value for x in node.operands):
            changing_value.add(node)
        if all(node.broadcastable) and node.op is not Op.LOOP:
            changing_shape.discard(node)
    return changing_shape


def _sized_by_values(body: Body) -> set[Variable]:
    as_if_changing = dataclasses.replace(body, items=body.items + body.constants)
    return stepwise_shapes(as_if_changing, body.outputs) & set(body.outputs)

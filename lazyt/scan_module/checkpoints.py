"""A loop as two nested ones, so that its gradient stores one state for each run of steps and recomputes the rest."""

from collections.abc import Callable, Sequence
from typing import Any

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable
from lazyt.core.scalar_ops import apply
from lazyt.tensor.indexing import Subtensor, subtensor


class Checkpointed(Variable):
    """A history that knows `ends`, the last row of each run, so that `[-1]` needs no other row."""

    __slots__ = ("ends",)

    def __init__(self, history: Variable, ends: Variable) -> None:
        super().__init__(history.op, history.operands, history.attr, history.type)
        self.ends = ends

    def __getitem__(self, key: Any) -> Variable:
        first = key[0] if isinstance(key, tuple) and key else key
        picked = subtensor(self, key)
        if type(first) is not int or first != -1:
            return picked
        assert isinstance(picked, Subtensor)
        parameters = tuple(x.type() for x in (picked, picked, picked, self))
        last = prim.custom(self.ends[key], _LastRow(parameters, parameters[:1]), [picked, self])
        return Subtensor(last, picked.selection)


class _LastRow(prim.GradientRule):
    """Of a value that is read from the ends of the runs, and stands for a part of the history."""


def stands_for_part_of(node: Variable) -> Variable | None:
    """If `node` is `history[-1]`, that history. Its first operand is the value without it, its second that with it."""
    return node.operands[2] if isinstance(node.attr, _LastRow) else None


def checkpointed(
    node: Variable, interval: int, run: Callable[[Sequence[Variable], Variable], loop.Results] | None = None
) -> tuple[list[Variable], list[Variable]]:
    """The final carries and the histories of the loop `node`, computed in runs of `interval` steps.

    `run(operands, first step)` may give the results of one run in another way.
    """
    body, outer, length = node.attr, loop.outer_values(node), node.operands[0]
    runs = loop.LoopBuilder((length + interval - 1) // interval)
    states = [runs.carry(outer[x], x.name) for x in body.carries]
    done, start = runs.carry(prim.fixed_size(0)), runs.step * interval

    count = apply("minimum", length - start, interval)
    windows = [prim.take_spans(outer[x], [prim.run(0, start, count)]) for x in body.items]
    operands = [count, *(outer[x] for x in body.constants), *states, *windows]
    taken, finals, histories = run(operands, start) if run else _one_run(node, operands, start)
    stops = body.stop is not None

    recurrent = dict(zip(body.next_carries, finals))
    ends = [recurrent[row] if row in recurrent else history[-1] for row, history in zip(body.outputs, histories)]
    padded = []
    for history in histories:
        blank = prim.broadcast(prim.constant(0, history.dtype), [prim.fixed_size(interval), *prim.sizes(history)[1:]])
        blank = prim.with_pattern(blank, history.broadcastable)
        padded.append(prim.place(blank, history, [prim.run(0, prim.fixed_size(0), taken)], "set"))
    next_carries = [*finals[: len(states)], done + taken]
    whole = runs.close(
        next_carries, [*ends, *padded], finals[-1] if stops else None, name=node.name, origin=node.origin
    )
    count, (*finals, total), stacked = loop.results(whole)

    made: list[Variable] = []
    for last_rows, blocks in zip(stacked, stacked[len(ends) :]):
        rows = prim.reshape(blocks, [count * interval, *prim.sizes(blocks)[2:]])
        span = prim.run(0, prim.fixed_size(0), total if stops else length)
        made.append(Checkpointed(prim.take_spans(rows, [span]), last_rows))
    return finals, made


def _one_run(node: Variable, operands: Sequence[Variable], start: Variable) -> loop.Results:
    """With `until`, an extra last carry says whether it has held."""
    body, steps = node.attr, loop.LoopBuilder(operands[0])
    opened = steps.adopt(body, operands) | {body.step: start + steps.step}
    stops = [] if body.stop is None else [body.stop]
    if stops:
        steps.carry(prim.constant(False, "bool"))
    return loop.results(
        steps.close([*body.next_carries, *stops], body.outputs, body.stop, origin=node.origin, opened=opened)
    )

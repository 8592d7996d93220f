"""Passes over whole loops: run each recurrence once, and keep only what is read."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from lazyt import loop
from lazyt import primitives as prim
from lazyt.expr import Op, Variable, location, walk
from lazyt.graph import toposort


def merge_twins(outputs: Sequence[Variable]) -> list[Variable]:
    """Make one loop of those that differ only in what they stack, as a loop and its gradient's forward pass do."""
    new = loop.join_twins(walk(outputs), lambda body: body.transformed(merge_twins))
    return [new[output] for output in outputs]


def _needed(node: Variable) -> Sequence[Variable]:
    return loop.operands_reached(node, _needed, True) if node.op is Op.RESULT else node.operands


class _Pruned:
    """A loop cut down to some of its results. `whole` are the histories of which more than the last row is read."""

    def __init__(self, node: Variable, read: Sequence[Variable], whole: set[Variable]) -> None:
        body: loop.Body = node.attr
        masks = loop.reach(body, _needed)
        self.mask = masks[0] | 1
        for result in read:
            self.mask |= masks[result.attr]
        kept = set(loop.selected(body.placeholders, self.mask))
        carries = [k for k, carry in enumerate(body.carries) if carry in kept]
        histories = sorted({result.attr for result in read if result.attr > len(body.carries)})
        self.renumbered = {old: new for new, old in enumerate([0, *(1 + k for k in carries), *histories])}
        in_full = {result.attr for result in read if result in whole}
        smaller = dataclasses.replace(
            body,
            constants=tuple(x for x in body.constants if x in kept),
            carries=tuple(body.carries[k] for k in carries),
            items=tuple(x for x in body.items if x in kept),
            next_carries=tuple(body.next_carries[k] for k in carries),
            outputs=tuple(body.outputs[k - 1 - len(body.carries)] for k in histories),
            last_only=frozenset(k for k, old in enumerate(histories) if old not in in_full),
        )
        self.body = smaller.transformed(prune)


def prune(outputs: Sequence[Variable]) -> list[Variable]:
    """Drop the carries, operands and histories that nothing needs, and all rows but the last if only that is read."""
    read: dict[Variable, list[Variable]] = defaultdict(list)
    whole = set(outputs)
    for node in toposort(outputs, _needed):
        if node.op is Op.RESULT:
            read[node.operands[0]].append(node)
        if loop.last_row_source(node) is None:
            whole.update(_needed(node))
    loops = {node: _Pruned(node, results, whole) for node, results in read.items()}

    def edges(node: Variable) -> Sequence[Variable]:
        return loop.selected(node.operands, loops[node].mask) if node.op is Op.LOOP else node.operands

    new: dict[Variable, Variable] = {}
    for node in toposort(outputs, edges):
        operands = [new[operand] for operand in edges(node)]
        if node.op is Op.LOOP:
            new[node] = Variable(Op.LOOP, operands, loops[node].body, node.type, node.name, node.origin)
        elif node.op is Op.RESULT:
            new[node] = loop.result(operands[0], loops[node.operands[0]].renumbered[node.attr])
        elif loop.last_row_source(node) and not _is_whole(operands[0]):
            failure = prim.Failure(IndexError, (f"the scan took no steps, so it has no last row ({location(node)})",))
            steps = loop.results(operands[0].operands[0]).steps_taken
            new[node] = node.rebuilt(
                [operands[0], prim.require(prim.fixed_size(0), prim.fixed_size(1), steps, failure, ())]
            )
        else:
            new[node] = node.rebuilt(operands)
    return [new[output] for output in outputs]


def _is_whole(history: Variable) -> bool:
    body = history.operands[0].attr
    return history.attr - 1 - len(body.carries) not in body.last_only

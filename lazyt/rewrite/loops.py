"""Passes over whole loops: run each recurrence once, and keep only what is read."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Sequence

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, location, walk
from lazyt.core.graph import toposort


def merge_twins(outputs: Sequence[Variable]) -> list[Variable]:
    """Make one loop of those that differ only in what they stack, as a loop and its gradient's forward pass do."""
    new = loop.join_twins(walk(outputs), lambda body: body.transformed(merge_twins))
    return [new[output] for output in outputs]


def _needed(node: Variable) -> Sequence[Variable]:
    return loop.operands_reached(node, _needed, True) if node.op is Op.RESULT else node.operands


class _Pruned:
    """A loop cut down to some of its results. `whole` are the histories of which more than the last row is read."""

    def __init__(self, node: Variable, read: Sequence[Variable], whole: set[Variable], trim: bool) -> None:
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
            last_only=frozenset(k for k, old in enumerate(histories) if trim and old not in in_full),
        )
        self.body = smaller.transformed(functools.partial(prune, trim=trim))


def read_in_full(outputs: Sequence[Variable]) -> set[Variable]:
    """The nodes of which more is needed than a history's last row."""
    readers = (node for node in toposort(outputs, _needed) if loop.last_row_source(node) is None)
    return {*outputs, *(operand for node in readers for operand in _needed(node))}


def prune(outputs: Sequence[Variable], trim: bool) -> list[Variable]:
    """Drop the carries, operands and histories that nothing needs; with `trim`, also rows before a last one."""
    read: dict[Variable, list[Variable]] = defaultdict(list)
    for node in toposort(outputs, _needed):
        if node.op is Op.RESULT:
            read[node.operands[0]].append(node)
    whole = read_in_full(outputs) if read and trim else set()
    loops = {node: _Pruned(node, results, whole, trim) for node, results in read.items()}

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


def share_histories(outputs: Sequence[Variable]) -> list[Variable]:
    """Store one history where several are the same, or the same but for a delay, as those of a state's taps are."""
    new: dict[Variable, Variable] = {}
    places: dict[Variable, list[tuple[int, int]]] = {}
    for node in walk(outputs):
        operands = [new[operand] for operand in node.operands]
        if node.op is Op.LOOP:
            body, places[node] = _with_shared_rows(node.attr.transformed(share_histories))
            new[node] = Variable(Op.LOOP, operands, body, node.type, node.name, node.origin)
        elif loop.stacked_value(node) is not None:
            body = operands[0].attr
            output, first = places[node.operands[0]][node.attr - 1 - len(body.carries)]
            new[node] = loop.result(operands[0], 1 + len(body.carries) + output)
            if output in body.preceded:
                new[node] = prim.take_spans(new[node], [prim.run(0, prim.fixed_size(first), operands[0].operands[0])])
        else:
            new[node] = node.rebuilt(operands)
    return [new[output] for output in outputs]


def _with_shared_rows(body: loop.Body) -> tuple[loop.Body, list[tuple[int, int]]]:
    """The body, and for each old output the new one that has its rows and the first of them."""
    following = {} if body.stop is not None else dict(zip(body.carries, body.next_carries))

    def chain(value: Variable) -> list[Variable]:
        """A value, and those that it is one, two, ... steps behind."""
        found = [value]
        while (later := following.get(found[-1])) is not None and later not in set(found):
            found.append(later)
        return found

    whole = {row: chain(row) for k, row in enumerate(body.outputs) if k not in body.last_only}
    chains: list[list[Variable]] = []
    home: dict[tuple[Variable, bool], tuple[int, int]] = {}
    for row in sorted(whole, key=lambda row: -len(whole[row])):
        if (row, False) not in home:
            members = [k for k, value in enumerate(whole[row]) if value in whole and (value, False) not in home]
            home |= {(whole[row][k], False): (len(chains), k) for k in members}
            chains.append(whole[row][: members[-1] + 1])
    first_trimmed = len(chains)
    for row in dict.fromkeys(body.outputs[k] for k in sorted(body.last_only)):
        home[row, True] = len(chains), 0
        chains.append([row])
    shared = dataclasses.replace(
        body,
        outputs=tuple(values[-1] for values in chains),
        last_only=frozenset(range(first_trimmed, len(chains))),
        preceded={k: tuple(values[:-1]) for k, values in enumerate(chains) if len(values) > 1},
    )
    return shared, [home[row, k in body.last_only] for k, row in enumerate(body.outputs)]

"""From the arguments of `lazyt.function` to the graph that is planned."""

import warnings
from collections.abc import Sequence
from typing import Any

from lazyt.core.errors import MissingInputError, UnusedInputError
from lazyt.core.expr import Op, Variable, describe, replace, walk
from lazyt.core.graph import toposort
from lazyt.core.naming import located, why_missing
from lazyt.fusion.planner import Graph
from lazyt.runtime.shared import Alias
from lazyt.scan_module.checkpoints import stands_for_part_of
from lazyt.updates import checked_updates, conformed, default_updates, pairs


def assemble(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    updates: Any,
    givens: Any,
    no_default_updates: bool | Sequence[Variable],
    on_unused_input: str,
) -> Graph:
    """The graph's leaves are a placeholder for each input, then the shared variables."""
    if on_unused_input not in ("raise", "warn", "ignore"):
        raise ValueError(f'on_unused_input must be "raise", "warn" or "ignore", not {on_unused_input!r}')
    new_values = checked_updates(updates)
    substitutions = _substitutions(givens, inputs)
    placeholders = {x: x if x.op is Op.INPUT else x.type(x.name) for x in inputs}

    def substituted(nodes: Sequence[Variable]) -> list[Variable]:
        return replace(replace(nodes, substitutions), placeholders)

    declared = set(placeholders.values())
    for node in walk([*outputs, *new_values.values()]):
        if (history := stands_for_part_of(node)) in substitutions or history in placeholders:
            substitutions.setdefault(node, replace([node.operands[1]], substitutions)[0])
        if node.op is Op.BROADCAST and "unchecked" in node.__dict__ and _missing(walk(substituted([node])), declared):
            substitutions[node] = replace([node.__dict__["unchecked"]], substitutions)[0]

    explicit = len(new_values)
    while True:
        used = walk(written := substituted([*outputs, *new_values.values()]))
        if no_default_updates is True:
            break
        if not (defaults := default_updates([*used, *new_values], {*new_values, *(no_default_updates or ())})):
            break
        new_values += defaults

    if missing := _missing(used, declared):
        raise MissingInputError(why_missing(missing[0]))
    # The inputs that compile a cost also compile its gradient, even one that does not need them all.
    costs = [node.__dict__["seed_of"] for node in used if node.op is Op.CONSTANT and "seed_of" in node.__dict__]
    if on_unused_input != "ignore":
        _check_used(placeholders, {*used, *walk(substituted(costs))}, on_unused_input)
    written, targets = _on_originals(written, list(new_values), explicit)
    shared = dict.fromkeys([*(node for node in walk(written) if node.op is Op.SHARED), *targets])
    return Graph([*placeholders.values(), *shared], targets, written)


def _check_used(placeholders: dict[Variable, Variable], reached: set[Variable], action: str) -> None:
    for k, (x, placeholder) in enumerate(placeholders.items()):
        if placeholder not in reached:
            message = f'input {k}, {located(x)}, is not used; pass on_unused_input="ignore" to allow that'
            if action == "raise":
                raise UnusedInputError(message)
            warnings.warn(message, stacklevel=4)


def _missing(nodes: Sequence[Variable], declared: set[Variable]) -> list[Variable]:
    return [node for node in nodes if node.op is Op.INPUT and node not in declared]


def _on_originals(
    written: list[Variable], targets: Sequence[Variable], explicit: int
) -> tuple[list[Variable], list[Variable]]:
    """The outputs followed by the new values, and the targets of those, with each alias replaced by its original.

    Of several updates of one value, one of the first `explicit` wins, or else the last.
    """
    written = replace(written, {x: x.original for x in walk(written) if isinstance(x, Alias)})
    count = len(written) - len(targets)
    updates = [(x.original if isinstance(x, Alias) else x, new) for x, new in zip(targets, written[count:])]
    stated = checked_updates(updates[:explicit])
    new_values = stated | {x: new for x, new in updates[explicit:] if x not in stated}
    return [*written[:count], *new_values.values()], list(new_values)


def check_inputs(inputs: Sequence[Any]) -> None:
    seen = set()
    for x in inputs:
        if not isinstance(x, Variable) or x.op is Op.CONSTANT:
            raise TypeError(f"an input must be a symbolic variable such as T.vector(), not {x!r:.80}")
        if x.op is Op.SHARED:
            raise TypeError(f"the shared variable {describe(x)} cannot be an input: functions read it by themselves")
        if x in seen:
            raise UnusedInputError(f"the input {describe(x)} is listed twice")
        seen.add(x)


def _substitutions(givens: Any, inputs: Sequence[Variable]) -> dict[Variable, Variable]:
    """One given may use a variable that another replaces. Givens that use each other are applied at once."""
    given = {target: conformed(value, target, "replacement") for target, value in pairs(givens, "givens")}
    for x in inputs:
        if x in given:
            raise RuntimeError(f"{describe(x)} is an input, so givens cannot replace it")
    uses = {target: [node for node in walk([value]) if node in given] for target, value in given.items()}
    for target in toposort(given, uses.__getitem__):
        earlier = [other for other in uses[target] if target not in set(toposort([other], uses.__getitem__))]
        given[target] = replace([given[target]], {other: given[other] for other in earlier})[0]
    return given

"""Finds the conditions that change only near the ends of a loop, as those of a stencil do."""

from lazyt.fusion.hints import Hints
from lazyt.fusion.index import Index
from lazyt.fusion.kernel import Value, values_in
from lazyt.fusion.nest import Pass, within

MOST_DOUBLED_STATEMENTS = 400
SHORTEST = 16


def edge_conditions(loop: Pass, hints: Hints) -> dict[Value, tuple[Index, bool]]:
    """For each, the value that it has in the middle of the loop, and what is not negative wherever it has that."""
    found, axis = {}, loop.axis
    if axis.extent.axes or not hints.knows(axis.extent):
        return {}
    for value in loop.body:
        if not isinstance(value, Value) or value.op not in ("less", "less_equal") or value.operands[0].dtype != "int64":
            continue
        left, right = (x.as_index() for x in value.operands)
        slack = right - left - (value.op == "less")
        if slack.axes == {axis} and slack.stride(axis) in (1, -1) and not values_in(slack) and hints.knows(slack):
            # Unguarded, since a wrong guess changes no result.
            holds = hints.peek(slack.substitute({axis: Index.of(hints.peek(axis.extent) // 2)})) >= 0
            found[value] = slack if holds else -slack - 1, holds
    if not found or hints.peek(axis.extent) < SHORTEST or len(list(within(loop.body))) > MOST_DOUBLED_STATEMENTS:
        return {}
    return found

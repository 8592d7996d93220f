"""What a step returns: outputs, updates and `until`."""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from lazyt.core.expr import Op, Variable, describe
from lazyt.core.naming import counted
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tensor.elementwise import cast
from lazyt.updates import Updates, checked_updates


class until:
    """Return `until(condition)` last from a step to end the loop once it holds. That step's outputs are kept."""

    def __init__(self, condition: Any) -> None:
        if callable(condition):
            raise TypeError("until takes the condition itself, as in until(x > 0), not a function")
        self.condition = cast(condition, "bool")
        if self.condition.ndim:
            raise ValueError(
                f"until needs a scalar condition, but {describe(self.condition)} has "
                f"{counted(self.condition.ndim, 'dimension')}: use T.all or T.any"
            )


def as_list(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _is_misdirected(part: Any) -> bool:
    """Whether this has the form of updates, [(x, new)], for variables that are not shared."""
    return isinstance(part, list) and any(
        isinstance(x, tuple) and len(x) == 2 and isinstance(x[0], Variable) for x in part
    )


def _is_updates(part: Any) -> bool:
    if isinstance(part, list | tuple) and part:
        return all(isinstance(pair, tuple | list) and len(pair) == 2 and _is_shared(pair[0]) for pair in part)
    return isinstance(part, Mapping)


def _is_shared(x: Any) -> bool:
    return isinstance(x, Variable) and x.op is Op.SHARED


def step_results(returned: Any) -> tuple[list[Variable], Updates, list[Variable]]:
    """What a step returned, as outputs, updates, and a list of at most one stop condition."""
    if returned is None:
        raise ValueError("the step function returned None: it must return its outputs or updates")
    parts = [returned] if _is_updates(returned) else as_list(returned)
    stop = [parts.pop().condition] if parts and isinstance(parts[-1], until) else []
    if any(isinstance(key, str) for part in parts if isinstance(part, Mapping) for key in part):
        raise TypeError("a dict that a step returns holds updates of shared variables: return outputs as a list")
    updates = reduce(operator.add, [part for part in parts if _is_updates(part) or _is_misdirected(part)], Updates())
    outputs = [output for part in parts if not _is_updates(part) for output in as_list(part)]
    if any(isinstance(output, until) or output is until for output in outputs):
        raise ValueError("until(condition) must be the last thing that the step returns")
    return [as_tensor_variable(output) for output in outputs], checked_updates(updates), stop


def wrong_count(outputs: Sequence[Variable], entries: int) -> ValueError:
    is_condition = len(outputs) == entries + 1 and outputs[-1].dtype == "bool"
    return ValueError(
        f"the step returned {counted(len(outputs), 'output')}, but outputs_info describes {entries}: "
        "give an entry for each output, None for those that are not fed back"
        + (". If the last one is meant to end the loop, return lazyt.until(condition)" if is_condition else "")
    )

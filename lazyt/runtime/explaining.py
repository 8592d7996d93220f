"""`f.explain`: plans a call for some device, without running it."""

import re
from collections.abc import Sequence
from typing import Any

from lazyt.core.expr import Op
from lazyt.inspection.explanation import Explanation
from lazyt.runtime import devices
from lazyt.runtime.plans import Plans


class UnknownSizesError(TypeError):
    """A plan was asked of a function that has been given no arguments yet."""


def explain(plans: Plans, arrays: Sequence[Any] | None, target: str | None) -> Explanation:
    """Without `arrays`, of the latest call."""
    if (arrays := plans.latest if arrays is None else arrays) is None:
        wanted = ", ".join(str(x.name or x.type) for x in plans.graph.leaves if x.op is Op.INPUT)
        raise UnknownSizesError(f"a plan depends on sizes: call the function first, or use explain({wanted})")
    if target is None:
        backend, capability = plans.backend, getattr(plans.backend, "capability", None)
    elif match := re.fullmatch(r"sm_(\d+)a?", target):
        backend, capability = devices.backend_named("interpret"), int(match[1])
    else:
        raise ValueError(f'target must name a GPU architecture such as "sm_90", not {target!r}')
    program, _ = plans.plan(arrays, backend.target())
    return Explanation(plans.graph, program, backend, target or backend.name, capability)

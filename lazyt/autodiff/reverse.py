"""`grad`, the user's way into reverse mode."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from lazyt import primitives as prim
from lazyt.autodiff.sweep import backpropagate, connected
from lazyt.dtypes import FLOATS
from lazyt.errors import DisconnectedInputError
from lazyt.expr import Variable, describe
from lazyt.settings import config


def grad(
    cost: Variable,
    wrt: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The gradient of the scalar `cost` for a variable, or for each in a list or tuple.

    No gradient passes through the variables in `consider_constant`. For one of `wrt` that the cost does not depend
    on, `disconnected_inputs` chooses among "raise", "warn" and "ignore"; the last two give zeros.
    """
    if not isinstance(cost, Variable) or cost.ndim:
        got = (
            f"{describe(cost)} has {cost.ndim} dimensions: sum it first"
            if isinstance(cost, Variable)
            else f"got {cost!r:.80}"
        )
        raise TypeError(f"the cost must be a symbolic scalar, but {got}")
    if disconnected_inputs not in ("raise", "warn", "ignore"):
        raise ValueError(f'disconnected_inputs must be "raise", "warn" or "ignore", not {disconnected_inputs!r}')
    variables = list(wrt) if isinstance(wrt, list | tuple) else [wrt]
    for x in [*variables, *(consider_constant or ())]:
        if not isinstance(x, Variable):
            raise TypeError(f"gradients are taken for symbolic variables, not for {x!r:.80}")
    blocked = set(consider_constant or ())
    seed = prim.constant(1, cost.dtype if cost.dtype in FLOATS else config.floatX)
    seed.__dict__["seed_of"] = cost
    found = backpropagate([(cost, seed)], variables, blocked)
    reached = connected([cost], blocked) if len(found) < len(set(variables)) else found
    gradients = [_gradient(x, found, x in reached, disconnected_inputs) for x in variables]
    return (
        type(wrt)(gradients)
        if type(wrt) in (list, tuple)
        else gradients
        if isinstance(wrt, list | tuple)
        else gradients[0]
    )


def _gradient(x: Variable, found: Mapping[Variable, Variable], is_connected: bool, policy: str) -> Variable:
    if x in found:
        return found[x]
    if not is_connected and policy != "ignore":
        message = f'the cost does not depend on {describe(x)}; pass disconnected_inputs="ignore" to get zeros'
        if policy == "raise":
            raise DisconnectedInputError(message)
        warnings.warn(message, stacklevel=4)
    return prim.filled_like(x, 0, x.dtype if x.dtype in FLOATS else config.floatX)

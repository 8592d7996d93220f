"""Products with the Jacobian: `grad` and `Lop` from the left, and `Rop` from the right."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lazyt.autodiff.forward import push_forward
from lazyt.autodiff.rules import connected
from lazyt.autodiff.sweep import backpropagate
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.errors import DisconnectedInputError
from lazyt.core.expr import Variable, describe
from lazyt.core.naming import counted
from lazyt.core.settings import config
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tensor.elementwise import cast
from lazyt.updates import UNPACK, ScanResult, Updates


class DisconnectedType:
    """The `type` of what return_disconnected="Disconnected" gives in place of a gradient."""

    @property
    def type(self) -> "DisconnectedType":
        return self

    def __call__(self) -> "DisconnectedType":
        """`DisconnectedType()()` is how an operation's `grad` says that an input has no effect."""
        return self


def grad(
    cost: Variable | None,
    wrt: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Variable, Any] | None = None,
    return_disconnected: str = "zero",
) -> Any:
    """The gradient of the scalar `cost` for a variable, or for each in a list or tuple.

    No gradient passes through the variables in `consider_constant`. `known_grads` gives the gradients of some
    variables outright, and then `cost` may be None. For one of `wrt` that nothing depends on, `disconnected_inputs`
    chooses among "raise", "warn" and "ignore", and `return_disconnected` among "zero", "None" and "Disconnected".
    `add_names` is accepted for Theano's sake and has no effect.
    """
    known = as_variables(list(known_grads or ()), "the keys of known_grads")
    seeds = [(x, direction(value, x, "known gradient")) for x, value in (known_grads or {}).items()]
    if cost is not None or not seeds:
        if not isinstance(cost, Variable):
            advice = "for the gradient of a Python function, use lazyt.value_and_grad" if callable(cost) else ""
            advice = UNPACK if isinstance(cost, ScanResult | Updates) else advice
            raise TypeError(f"the cost must be a symbolic scalar, but got {cost!r:.80}{advice and ': '}{advice}")
        if cost.ndim:
            raise TypeError(
                f"the cost must be a scalar, but {describe(cost)} has {counted(cost.ndim, 'dimension')}: "
                "sum it first, or use T.jacobian"
            )
        seed = prim.constant(1, derivative_dtype(cost))
        seed.__dict__["seed_of"] = cost
        seeds += [] if cost in set(known) else [(cost, seed)]
    return like_given(wrt, pull_back(seeds, wrt, consider_constant, disconnected_inputs, return_disconnected, known))


def Lop(
    f: Any,
    wrt: Any,
    eval_points: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """`eval_points`, one for each of `f`, times the Jacobian of `f`: reverse mode."""
    seeds = _paired(as_variables(f, "f"), eval_points, isinstance(f, Variable))
    return like_given(wrt, pull_back(seeds, wrt, consider_constant, disconnected_inputs))


def Rop(
    f: Any, wrt: Any, eval_points: Any, disconnected_outputs: str = "raise", return_disconnected: str = "zero"
) -> Any:
    """The Jacobian of `f` times `eval_points`, one for each of `wrt`: forward mode, which stores no loop's history."""
    outputs, seeds = as_variables(f, "f"), dict[Variable, Variable]()
    policy = _Policy("disconnected_outputs", disconnected_outputs, return_disconnected)
    for x, seed in _paired(as_variables(wrt, "wrt"), eval_points, isinstance(wrt, Variable)):
        seeds[x] = seeds[x] + seed if x in seeds else seed
    results = []
    for output, (_, tangent) in zip(outputs, push_forward(outputs, seeds)):
        if tangent is None:
            problem = f"{describe(output)} does not depend on {' or '.join(map(describe, seeds))}"
            tangent = policy.zero(output, None if connected([output]) & seeds.keys() else problem, 3)
        results.append(tangent)
    return like_given(f, results)


def pull_back(
    seeds: Sequence[tuple[Variable, Variable]],
    wrt: Any,
    consider_constant: Sequence[Variable] | None,
    disconnected_inputs: str,
    return_disconnected: str = "zero",
    settled: Collection[Variable] = (),
) -> list[Any]:
    policy = _Policy("disconnected_inputs", disconnected_inputs, return_disconnected)
    variables = as_variables(wrt, "wrt")
    blocked = set(as_variables([] if consider_constant is None else consider_constant, "consider_constant"))
    found = backpropagate(seeds, variables, blocked, settled)
    reached = connected([x for x, _ in seeds], blocked) if len(found) < len(set(variables)) else found
    gradients = []
    for x in variables:
        problem = None if x in reached else f"the cost does not depend on {describe(x)}"
        gradients.append(found[x] if x in found else policy.zero(x, problem, 4))
    return gradients


class _Policy:
    """What to do about a derivative between variables that are not connected."""

    def __init__(self, keyword: str, action: str, result: str) -> None:
        self.keyword, self.action, self.result = keyword, action, str(result).lower()
        if action not in ("raise", "warn", "ignore"):
            raise ValueError(f'{keyword} must be "raise", "warn" or "ignore", not {action!r}')
        if self.result not in ("zero", "none", "disconnected"):
            raise ValueError(f'return_disconnected must be "zero", "None" or "Disconnected", not {result!r}')

    def zero(self, x: Variable, problem: str | None, stacklevel: int) -> Any:
        if problem and self.action != "ignore":
            message = f'{problem}; pass {self.keyword}="ignore" to get zeros'
            if x.operands:
                message += ". An expression counts only if the very same object was used, not an equal one built again"
            if self.action == "raise":
                raise DisconnectedInputError(message)
            warnings.warn(message, stacklevel=stacklevel)
        if problem and self.result != "zero":
            return None if self.result == "none" else DisconnectedType()
        return prim.filled_like(x, 0, derivative_dtype(x))


def derivative_dtype(x: Variable) -> str:
    return x.dtype if x.dtype in FLOATS else config.floatX


def as_variables(given: Any, what: str) -> list[Variable]:
    variables = [given] if isinstance(given, Variable) or not isinstance(given, Collection) else list(given)
    if hasattr(given, "__array_interface__") or not all(isinstance(x, Variable) for x in variables):
        raise TypeError(f"{what} must be symbolic variables, not {given!r:.80}")
    return variables


def like_given(given: Any, results: list[Any]) -> Any:
    return results[0] if isinstance(given, Variable) else tuple(results) if isinstance(given, tuple) else results


def direction(value: Any, x: Variable, role: str) -> Variable:
    """A tangent or cotangent for `x`, whose shape it must have."""
    value = as_tensor_variable(value)
    if value.ndim != x.ndim:
        raise ValueError(f"the {role} for {describe(x)} must have {x.ndim} dimensions, but has {value.ndim}")
    dtype = x.dtype if x.dtype in FLOATS else derivative_dtype(value)
    value = cast(value, dtype)
    checked = prim.with_pattern(prim.broadcast(value, prim.sizes(x)), x.broadcastable)
    if checked is not value and value.broadcastable == x.broadcastable:
        checked.__dict__["unchecked"] = value  # for a function that is not given what the shape of x follows from
    return checked


def _paired(variables: Sequence[Variable], points: Any, is_single: bool) -> list[tuple[Variable, Variable]]:
    if not isinstance(points, list | tuple) or (is_single and not any(isinstance(x, Variable) for x in points)):
        points = [points]
    if len(points) != len(variables):
        raise ValueError(f"eval_points has {len(points)} entries for {len(variables)} variables")
    return [(x, direction(point, x, "evaluation point")) for x, point in zip(variables, points)]

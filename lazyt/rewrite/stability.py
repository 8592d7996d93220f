"""Forms of common expressions that neither overflow nor cancel.

Compilation puts them in for values, and the derivative sweeps go through them, so gradients are stable as well.
The sweeps meet the graph as the user wrote it, so patterns look through casts, views and other patterns.
"""

import math
from collections.abc import Callable, Sequence

from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable, is_operation
from lazyt.core.scalar_ops import apply

DEEPEST = 4  # patterns within patterns, as in log(1 - 1 / (1 + exp(-x)))
MOST_TERMS = 8  # of exp(a) + exp(b) + ...
_PICKS = frozenset({Op.DIMSHUFFLE, Op.PATTERN, Op.RESHAPE, Op.SLICE, Op.GATHER})

Look = Callable[[Variable], Variable]


def stable_form(node: Variable, depth: int = DEEPEST) -> Variable | None:
    if node.op is not Op.ELEMENTWISE or node.attr not in _PATTERNS or node.dtype not in FLOATS or not depth:
        return None

    def look(x: Variable) -> Variable:
        better = stable_form(x, depth - 1)
        return _picked_first(x, look) if better is None else better

    found = _PATTERNS[node.attr](look, *node.operands)
    return found if found is not None and found.broadcastable == node.broadcastable else None


def _picked_first(x: Variable, look: Look = lambda x: x) -> Variable:
    """exp(y[key]) for exp(y)[key], and likewise for sigmoid; any other `x` as it is."""
    picks, whole = list[Variable](), x
    while whole.op in _PICKS and len(picks) < DEEPEST:
        picks.append(whole)
        whole = whole.operands[0]
    if not picks or whole.op is not Op.ELEMENTWISE:
        return x
    if not (is_operation(whole := look(whole), "exp") or is_operation(whole, "sigmoid")):
        return x
    argument = whole.operands[0]
    for pick in reversed(picks):
        argument = pick.rebuilt([argument, *pick.operands[1:]])
    return apply(whole.attr, argument)


def shifted(x: Variable, axes: Sequence[int]) -> tuple[Variable, Variable]:
    """`x` less its largest value along `axes`, if that is finite; and what was taken off, which has no gradient."""
    top = prim.reduce(x, prim.Reduction("max", tuple(axes), x.dtype), *x.type.element) if axes else x
    top = prim.stop_gradient(apply("where", abs(top) < math.inf, top, 0))
    return x - top, top


def _number(x: Variable) -> float | None:
    while (is_operation(x, "cast") and x.dtype in ("float32", "float64")) or x.op in (Op.BROADCAST, Op.DIMSHUFFLE):
        x = x.operands[0]
    return prim.known_value(x)


def _same(x: Variable, y: Variable, depth: int = DEEPEST) -> bool:
    if x is y or (x.op is Op.CONSTANT and x.type == y.type and _number(x) is not None and _number(x) == _number(y)):
        return True
    if (
        not depth
        or x.op is not y.op
        or x.op not in (Op.ELEMENTWISE, Op.DIMSHUFFLE)
        or (x.attr, x.type) != (y.attr, y.type)
    ):
        return False
    return all(_same(a, b, depth - 1) for a, b in zip(x.operands, y.operands))


def _less_one(x: Variable) -> Variable | None:
    """y, if `x` is 1 + y."""
    if is_operation(x, "add"):
        return next((y for one, y in (x.operands, x.operands[::-1]) if _number(one) == 1), None)
    return -x.operands[1] if is_operation(x, "subtract") and _number(x.operands[0]) == 1 else None


def _unviewed(x: Variable) -> tuple[Variable, list[int | None]]:
    """The node that `x` only rearranges, and the axis of that node which each long axis of `x` is."""
    order: list[int | None] = [None if unit else axis for axis, unit in enumerate(x.broadcastable)]
    while x.op is Op.DIMSHUFFLE or (x.op in (Op.PATTERN, Op.BROADCAST) and x.type == x.operands[0].type):
        order = [axis if axis is None or x.op is not Op.DIMSHUFFLE else x.attr[axis] for axis in order]
        x = x.operands[0]
    return x, order


def _sum_of_exps(x: Variable) -> tuple[Variable, Variable, list[int | None]] | None:
    """The exponents, the reduction, and how `x` arranges its axes."""
    total, order = _unviewed(x)
    if is_operation(total, "sum") and is_operation(powers := _picked_first(total.operands[0]), "exp"):
        return powers.operands[0], total, order
    return None


def _shift_of(exponents: Variable, total: Variable) -> Variable | None:
    """The maximum along the summed axes that has been taken off the exponents, if one has."""
    if not is_operation(exponents, "subtract"):
        return None
    top, order = _unviewed(exponents.operands[1])
    while top.op is Op.CUSTOM or is_operation(top, "where"):
        top = top.operands[top.op is not Op.CUSTOM]
    is_aligned = order == _unviewed(total)[1]
    return top if is_aligned and is_operation(top, "max") and top.attr.axes == total.attr.axes else None


def _resummed(total: Variable, exponents: Variable) -> tuple[Variable, Variable]:
    weights = apply("exp", exponents)
    return weights, total.rebuilt([weights])


def _softmax_parts(x: Variable, y: Variable) -> tuple[Variable, Variable] | None:
    """The exponents and the reduction, if x / y is a softmax."""
    if not is_operation(x, "exp") or not (found := _sum_of_exps(y)):
        return None
    exponents, total, order = found
    return (exponents, total) if order == _unviewed(total)[1] and _same(x.operands[0], exponents) else None


def _log(look: Look, x: Variable) -> Variable | None:
    if (found := _log_of_probabilities(look, x)) is not None:
        return found
    if (y := _less_one(x)) is not None:
        return apply("log1p", y)
    return None if is_operation(x, "exp") else _log_of_exps(x)


def _log_of_exps(x: Variable, depth: int = MOST_TERMS) -> Variable | None:
    """The logarithm of a sum or a mean of exponentials."""
    if is_operation(x, "exp"):
        return x.operands[0]
    if is_operation(x, "add") and depth:
        terms = [term for y in x.operands if (term := _log_of_exps(_picked_first(y), depth - 1)) is not None]
        return apply("logaddexp", *terms) if len(terms) == 2 else None
    if is_operation(x, "divide") and _is_count(x.operands[1]) and _sum_of_exps(x.operands[0]):
        logarithm = _log_of_exps(x.operands[0])
        return None if logarithm is None else logarithm - apply("log", x.operands[1])
    if (summed := _sum_of_exps(x)) and _shift_of(*summed[:2]) is None:
        exponents, total, order = summed
        exponents, top = shifted(exponents, total.attr.axes)
        return prim.dimshuffle(top + apply("log", _resummed(total, exponents)[1]), order)
    return None


def _is_count(x: Variable) -> bool:
    return _number(x) is not None or (is_operation(x, "cast") and x.operands[0].dtype not in FLOATS)


def _log_of_probabilities(look: Look, x: Variable, depth: int = DEEPEST) -> Variable | None:
    x = look(x)
    if is_operation(x, "sigmoid"):
        return -apply("softplus", -x.operands[0])
    if is_operation(x, "divide") and (softmax := _softmax_parts(*x.operands)):
        return softmax[0] - apply("log", softmax[1])
    if x.op in _PICKS and depth and (whole := _log_of_probabilities(look, x.operands[0], depth - 1)) is not None:
        return x.rebuilt([whole, *x.operands[1:]])
    return None


def _log1p(look: Look, x: Variable) -> Variable | None:
    if is_operation(power := _picked_first(x), "exp"):
        return apply("softplus", power.operands[0])
    if is_operation(x, "negative") and is_operation(y := look(x.operands[0]), "sigmoid"):
        return -apply("softplus", y.operands[0])
    return None


def _divide(look: Look, x: Variable, y: Variable) -> Variable | None:
    if (power := _less_one(y)) is not None and is_operation(power, "exp"):
        if _same(x, power):
            return apply("sigmoid", power.operands[0])
        for factor, rest in (x.operands, x.operands[::-1]) if is_operation(x, "multiply") else ():
            if _same(factor, power):
                return rest * apply("sigmoid", power.operands[0])
        sigmoid = apply("sigmoid", -power.operands[0])
        return sigmoid if _number(x) == 1 else x * sigmoid
    if (softmax := _softmax_parts(x, y)) and _shift_of(*softmax) is None:
        weights, total = _resummed(softmax[1], shifted(softmax[0], softmax[1].attr.axes)[0])
        return weights / total
    return None


def _subtract(look: Look, x: Variable, y: Variable) -> Variable | None:
    if _number(y) == 1 and is_operation(x, "exp"):
        return apply("expm1", x.operands[0])
    if _number(x) != 1:
        return None
    if is_operation(y := look(y), "sigmoid"):
        return apply("sigmoid", -y.operands[0])
    return 0 - apply("expm1", y.operands[0]) if is_operation(y, "exp") else None


def _add(look: Look, x: Variable, y: Variable) -> Variable | None:
    for number, term in ((x, y), (y, x)):
        if _number(number) == -1 and is_operation(term, "exp"):
            return apply("expm1", term.operands[0])
        if _number(number) == 1 and is_operation(term, "negative"):
            return _subtract(look, number, term.operands[0])
    return None


def _power(look: Look, x: Variable, y: Variable) -> Variable | None:
    return _divide(look, prim.constant(1, x.dtype), x) if _number(y) == -1 else None


_PATTERNS: dict[str, Callable[..., Variable | None]] = {
    "log": _log,
    "log1p": _log1p,
    "divide": _divide,
    "add": _add,
    "subtract": _subtract,
    "power": _power,
}


def without_shift_gradient(node: Variable) -> Variable | None:
    """A softmax or log-sum-exp that its author stabilised, with no gradient through the maximum, where it cancels."""

    def unshifted(exponents: Variable, total: Variable) -> tuple[Variable, Variable, Variable] | None:
        top = _shift_of(exponents, total)
        if top is None or top is not _unviewed(exponents.operands[1])[0]:
            return None
        if _unviewed(top.operands[0])[0] is not _unviewed(exponents.operands[0])[0]:
            return None
        return top, *_resummed(total, exponents.operands[0] - prim.stop_gradient(exponents.operands[1]))

    if is_operation(node, "divide") and (softmax := _softmax_parts(*node.operands)) and (parts := unshifted(*softmax)):
        return parts[1] / parts[2]
    for offset, logarithm in (node.operands, node.operands[::-1]) if is_operation(node, "add") else ():
        found = _sum_of_exps(logarithm.operands[0]) if is_operation(logarithm, "log") else None
        if found and (parts := unshifted(*found[:2])):
            source, order = _unviewed(offset)
            if source is parts[0] and order == found[2]:
                return prim.stop_gradient(offset) + apply("log", prim.dimshuffle(parts[2], order))
    return None

"""Theano's tools for looking at graphs, comparing them and copying them."""

from collections.abc import Iterable, Sequence
from typing import Any

from lazyt.autodiff.products import as_variables, like_given
from lazyt.core import expr
from lazyt.core.expr import Op, Variable
from lazyt.random.philox import is_random_state
from lazyt.runtime.shared import Alias, SharedVariable
from lazyt.tensor.elementwise import cast
from lazyt.updates import conformed, pairs


def ancestors(variable_list: Iterable[Variable], blockers: Iterable[Variable] | None = None) -> list[Variable]:
    """The variables and all that they are made from, short of what lies behind `blockers`.

    The order is Theano's: the last variable first, then its operands from the left, depth first.
    """
    pending, blocked, found = list(variable_list), set(blockers or ()), dict[Variable, None]()
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += () if node in blocked else reversed(node.operands)
    return list(found)


def inputs(variable_list: Iterable[Variable], blockers: Iterable[Variable] | None = None) -> list[Variable]:
    """The placeholders, shared variables and constants among the `ancestors`."""
    return [node for node in ancestors(variable_list, blockers) if not node.operands]


def clone(output: Any, replace: Any = None, strict: bool = True, share_inputs: bool = True) -> Any:
    """A variable or a list of them, with the substitutions in `replace` made all at once.

    Without `strict`, a replacement of another dtype is cast. Without `share_inputs`, the other placeholders are new,
    and so are the shared variables, though each still reads and updates the value of the one that it copies.
    """
    outputs = as_variables(output, "what clone copies")
    new = {
        old: conformed(value if strict else cast(value, old.dtype), old, "replacement")
        for old, value in pairs(replace, "replace")
    }
    for leaf in [] if share_inputs else inputs(outputs, new):
        if leaf not in new and leaf.op is not Op.CONSTANT and not is_random_state(leaf):
            new[leaf] = Alias(leaf) if isinstance(leaf, SharedVariable) else leaf.type(leaf.name)
    return like_given(output, expr.replace(outputs, new))


def equal_computations(
    xs: Sequence[Variable],
    ys: Sequence[Variable],
    in_xs: Sequence[Variable] | None = None,
    in_ys: Sequence[Variable] | None = None,
) -> bool:
    """Whether `xs` and `ys` apply the same operations to the same inputs, taking each of `in_xs` for one of `in_ys`."""
    in_xs, in_ys = in_xs or (), in_ys or ()
    if len(xs) != len(ys) or [x.type for x in in_xs] != [y.type for y in in_ys]:
        return False
    # Nodes compare elementwise, so pairs of them are kept as their identities.
    matched = {(id(x), id(y)) for x, y in zip(in_xs, in_ys)}
    renamed = {x for x, y in zip(in_xs, in_ys) if x is not y}
    pending = list(zip(xs, ys))
    while pending:
        x, y = pending.pop()
        if (id(x), id(y)) not in matched:
            if x in renamed or not _is_same_operation(x, y):
                return False
            matched.add((id(x), id(y)))
            pending += zip(x.operands, y.operands)
    return True


def _is_same_operation(x: Variable, y: Variable) -> bool:
    if x.op is not y.op or x.type != y.type or len(x.operands) != len(y.operands):
        return False
    a, b = x.attr, y.attr
    match x.op:
        case Op.INPUT | Op.SHARED:
            return x is y
        case Op.CONSTANT:
            return a.shape == b.shape and a.tobytes() == b.tobytes()
        case Op.REQUIRE | Op.POSITION:  # their messages name the line that made them
            return a.kind is b.kind
        case Op.LOOP:
            forms = [(len(body.carries), len(body.items), len(body.outputs), body.truncate) for body in (a, b)]
            return forms[0] == forms[1] and equal_computations(a.computed, b.computed, a.placeholders, b.placeholders)
        case Op.CUSTOM:
            kinds = [[type(g) for g in rule.gradients] for rule in (a, b)]
            first, second = ([g for g in rule.gradients if isinstance(g, Variable)] for rule in (a, b))
            return kinds[0] == kinds[1] and equal_computations(first, second, a.parameters, b.parameters)
    return a == b


def is_same_graph(var1: Variable, var2: Variable, givens: Any = None) -> bool:
    """Whether two variables are computed in the same way, once the substitutions in `givens` are made in both."""
    first, second = clone([var1, var2], givens)
    return equal_computations([first], [second])

"""The reverse-mode rule of each primitive other than loops."""

import itertools
from collections.abc import Callable, Collection, Sequence

from lazyt.autodiff import library_rules
from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.errors import NullTypeGradError
from lazyt.core.expr import Op, Variable, location, replace
from lazyt.core.graph import toposort
from lazyt.core.scalar_ops import OPS, apply

Rule = Callable[[Variable, Variable], Sequence[Variable | None]]

# Operations that only move elements, so that their rule can carry a mask as well as a cotangent.
MOVES = frozenset(
    {Op.DIMSHUFFLE, Op.PATTERN, Op.BROADCAST, Op.RESHAPE, Op.SLICE, Op.PLACE, Op.CONCAT, Op.GATHER, Op.SCATTER}
)


def differentiable_operands(node: Variable) -> Sequence[Variable]:
    if node.dtype not in FLOATS or (node.op is Op.ELEMENTWISE and OPS[node.attr].derivative is None):
        return ()
    if node.op is Op.RESULT:
        return loop.operands_reached(node, differentiable_operands)
    if node.op in (Op.GATHER, Op.SCATTER):
        return node.operands[: 1 if node.op is Op.GATHER else 2]
    return node.operands[1:][: len(node.attr.gradients)] if node.op is Op.CUSTOM else prim.data_operands(node)


def connected(outputs: Sequence[Variable], blocked: Collection[Variable] = ()) -> set[Variable]:
    """The nodes whose elements affect `outputs`, even if only through comparisons or indices."""
    return set(toposort(outputs, lambda node: () if node in blocked else _influences(node)))


def _influences(node: Variable) -> Sequence[Variable]:
    if node.op is Op.RESULT:
        return loop.operands_reached(node, _influences, True)
    if node.op is Op.CUSTOM:
        return node.operands[1:][: len(node.attr.gradients)]
    return node.operands if node.op is Op.IFELSE else prim.data_operands(node)


def _total(x: Variable, axes: Sequence[int], combine: str = "sum") -> Variable:
    return prim.reduce(x, prim.Reduction(combine, tuple(axes), x.dtype), x.dtype) if axes else x


def fit(cotangent: Variable, operand: Variable) -> Variable:
    """Sum a cotangent over the axes along which `operand` was broadcast, and give it that operand's pattern."""
    if reason := cotangent.__dict__.get("undefined"):  # checked here, as only cotangents that are needed get here
        raise NullTypeGradError(reason)
    units = operand.broadcastable if operand.ndim else (True,) * cotangent.ndim
    summed = _total(cotangent, [k for k, unit in enumerate(units) if unit and not cotangent.broadcastable[k]])
    return prim.with_pattern(summed, units) if operand.ndim else prim.dimshuffle(summed, ())


def _elementwise(node: Variable, g: Variable) -> Sequence[Variable | None]:
    derivative = OPS[node.attr].derivative
    return derivative(g, node, *node.operands) if derivative else ()


def _dimshuffle(node: Variable, g: Variable) -> list[Variable]:
    order = node.attr
    return [prim.dimshuffle(g, [order.index(k) if k in order else None for k in range(node.operands[0].ndim)])]


def _pattern(node: Variable, g: Variable) -> list[Variable]:
    """Where a value fails its checks, so does its gradient."""
    checks = node.operands[1:]
    return [Variable(Op.PATTERN, (g, *checks), None, g.type) if checks else g]


def _slice(node: Variable, g: Variable) -> list[Variable]:
    return [prim.place(prim.filled_like(node.operands[0], 0, g.dtype), g, prim.spans_of(node), "add")]


def _place(node: Variable, g: Variable) -> list[Variable]:
    spans = prim.spans_of(node)
    part = prim.take_spans(g, spans)
    return [g if node.attr.combine == "add" else prim.place(g, prim.filled_like(part, 0), spans, "set"), part]


def _concat(node: Variable, g: Variable) -> list[Variable]:
    counts = [prim.size(piece, node.attr) for piece in node.operands]
    starts = itertools.accumulate(counts, initial=prim.fixed_size(0))
    return [prim.take_spans(g, [prim.run(node.attr, start, count)]) for start, count in zip(starts, counts)]


def _gather(node: Variable, g: Variable) -> list[Variable]:
    x, *positions = node.operands
    return [prim.scatter(prim.filled_like(x, 0, g.dtype), g, node.attr, positions, "add")]


def _scatter(node: Variable, g: Variable) -> list[Variable]:
    (axes, combine), positions = node.attr, node.operands[2:]
    part = prim.gather(g, axes, positions)
    if combine == "add":
        return [g, part]
    rest = prim.scatter(g, prim.filled_like(part, 0), axes, positions, "set")
    return [rest, apply("where", prim.last_writes(node), part, False) if any(p.ndim for p in positions) else part]


def _reduce(node: Variable, g: Variable) -> list[Variable]:
    (x,), combine, axes = node.operands, node.attr.combine, node.attr.axes
    if combine == "sum":
        return [prim.broadcast(g, prim.sizes(x))]
    if combine == "prod":
        return [g * _product_of_others(x, axes)]
    is_extreme = apply("equal", x, node) | apply("not_equal", x, x)
    return [apply("where", is_extreme, g / _total(prim.cast(is_extreme, g.dtype), axes), 0)]


def _product_of_others(x: Variable, axes: Sequence[int]) -> Variable:
    """Dividing the product by each element, with the zeros set aside; exact to second order."""
    is_zero = apply("equal", x, 0)
    nonzero, zeros = apply("where", is_zero, 1, x), apply("where", is_zero, x, 0)
    other_zeros = _total(prim.cast(is_zero, x.dtype), axes) - is_zero
    lone_zero = apply("where", apply("equal", other_zeros, 1), _total(zeros, axes) - zeros, 0)
    return _total(nonzero, axes, "prod") / nonzero * apply("where", apply("equal", other_zeros, 0), 1, lone_zero)


def _matmul(node: Variable, g: Variable) -> list[Variable]:
    a, b = node.operands
    return [prim.matmul(g, prim.swap_last(b)), prim.matmul(prim.swap_last(a), g)]


def _custom(node: Variable, g: Variable) -> list[Variable | None]:
    rule: prim.GradientRule = node.attr
    if reason := next((gradient for gradient in rule.gradients if isinstance(gradient, str)), None):
        raise NullTypeGradError(f"{reason} ({location(node)})")
    given = [gradient for gradient in rule.gradients if isinstance(gradient, Variable)]
    applied = iter(replace(given, dict(zip(rule.parameters, [g, node, *node.operands[1:]]))))
    return [None if gradient is None else next(applied) for gradient in rule.gradients]


# Each gives cotangents for the differentiable operands; `fit` then undoes broadcasting.
RULES: dict[Op, Rule] = {
    Op.ELEMENTWISE: _elementwise,
    Op.DIMSHUFFLE: _dimshuffle,
    Op.PATTERN: _pattern,
    Op.BROADCAST: lambda node, g: [g],
    Op.RESHAPE: lambda node, g: [prim.reshape(g, prim.sizes(node.operands[0]))],
    Op.SLICE: _slice,
    Op.PLACE: _place,
    Op.CONCAT: _concat,
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.REDUCE: _reduce,
    Op.MATMUL: _matmul,
    Op.LIBRARY: library_rules.pull_back,
    Op.CUSTOM: _custom,
    Op.IFELSE: lambda node, g: [g, g],
}

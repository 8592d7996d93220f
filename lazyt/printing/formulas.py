"""`pp`: a graph as a formula."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, operation
from lazyt.core.graph import toposort
from lazyt.core.scalar_ops import polygamma_order

LONGEST_REPEATED = 30  # characters; a longer subexpression is named if it is used twice
LONGEST_INLINE = 300  # and a longer one than this in any case
MOST_SHOWN_ELEMENTS = 8


Precedence = IntEnum("Precedence", "ANY COMPARISON OR XOR AND SHIFT SUM PRODUCT UNARY POWER ATOM")

_PREFIX = {"negative": "-", "invert": "~"}
_INFIX = {
    name: (symbol, precedence)
    for precedence, symbols in {
        Precedence.COMPARISON: {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="},
        Precedence.OR: {"bitwise_or": "|"},
        Precedence.XOR: {"bitwise_xor": "^"},
        Precedence.AND: {"bitwise_and": "&"},
        Precedence.SHIFT: {"left_shift": "<<", "right_shift": ">>"},
        Precedence.SUM: {"add": "+", "subtract": "-"},
        Precedence.PRODUCT: {"multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%", "matmul": "@"},
        Precedence.POWER: {"power": "**"},
    }.items()
    for name, symbol in symbols.items()
}


class Slot(NamedTuple):
    """An operand, which needs parentheses if it binds less tightly than `least`."""

    node: Variable
    least: int = Precedence.ANY


Argument = Variable | str | list[str | Slot]


class Spelling(NamedTuple):
    parts: Sequence[str | Slot]
    precedence: int = Precedence.ATOM


def pp(variable: Variable) -> str:
    """`variable` as a formula in Python's syntax. Long shared subexpressions are named on lines before it."""
    if not isinstance(variable, Variable):
        raise TypeError(f"pp takes a symbolic variable, got {variable!r:.80}")
    root = _shown(variable)
    spellings: dict[Variable, Spelling] = {}

    def operands(node: Variable) -> list[Variable]:
        is_named = node.name is not None and (node is not variable or not node.operands)
        spellings[node] = Spelling([str(node.name)]) if is_named else _spell(node)
        return [part.node for part in spellings[node].parts if isinstance(part, Slot)]

    order = toposort([root], operands)
    uses = Counter(part.node for node in order for part in spellings[node].parts if isinstance(part, Slot))
    taken = {node.name for node in order}
    fresh = (name for k in itertools.count() if (name := f"t{k}") not in taken)
    texts: dict[Variable, tuple[str, int]] = {}
    lines = []

    def filled(slot: Slot) -> str:
        text, precedence = texts[slot.node]
        return text if precedence >= slot.least else f"({text})"

    for node in order:
        parts, precedence = spellings[node]
        text = "".join(part if isinstance(part, str) else filled(part) for part in parts)
        is_long = len(text) > (LONGEST_REPEATED if uses[node] > 1 else LONGEST_INLINE)
        if node.name is None and not node.operands and node.op is not Op.CONSTANT:
            text = f"<{text} {next(fresh)}>"  # tells apart two of one type
        elif is_long and node.name is None and node is not root:
            lines.append(f"{(name := next(fresh))} = {text}")
            text, precedence = name, Precedence.ATOM
        texts[node] = text, precedence
    return "\n".join([*lines, texts[root][0]])


def _is_conversion(node: Variable) -> bool:
    """Whether `node` only fits or checks its first operand, as operations do without being asked."""
    if node.op is Op.ELEMENTWISE and node.attr == "cast":
        x = node.operands[0]
        return np.can_cast(x.dtype, node.dtype) or dtypes.yields_to(x.type.element, node.dtype)
    if node.op is Op.BROADCAST:
        return node.broadcastable == node.operands[0].broadcastable
    return node.op in (Op.PATTERN, Op.REQUIRE, Op.POSITION)


def _is_padding(node: Variable) -> bool:
    rank = node.operands[0].ndim if node.op is Op.DIMSHUFFLE else None
    return rank is not None and node.attr == (None,) * (node.ndim - rank) + tuple(range(rank))


def _is_repetition(node: Variable) -> bool:
    return node.op is Op.BROADCAST or _is_padding(node)


def _shown(node: Variable, implied: Callable[[Variable], bool] = lambda _: False) -> Variable:
    """The node to print for `node`. Its user may imply further steps, as elementwise operations do broadcasting."""
    while node.name is None and (_is_conversion(node) or implied(node)):
        node = node.operands[0]
    return node


def _listed(items: Iterable[Argument]) -> list[str | Slot]:
    parts: list[str | Slot] = []
    for item in items:
        parts += [", ", *(item if isinstance(item, list) else [item if isinstance(item, str) else Slot(_shown(item))])]
    return parts[1:]


def _call(name: str, *arguments: Argument) -> Spelling:
    return Spelling([f"{name}(", *_listed(arguments), ")"])


def _infix(name: str, left: Variable, right: Variable) -> Spelling:
    symbol, precedence = _INFIX[name]
    # Regrouping changes how floats round, so only the side that Python groups by itself goes without parentheses.
    least = {Precedence.COMPARISON: (precedence + 1,) * 2, Precedence.POWER: (precedence + 1, Precedence.UNARY)}
    before, after = least.get(precedence, (precedence, precedence + 1))
    return Spelling([Slot(left, before), f" {symbol} ", Slot(right, after)], precedence)


def _suffixed(x: Variable, *suffix: str | Slot) -> Spelling:
    return Spelling([Slot(_shown(x), Precedence.ATOM), *suffix])


def constant_text(node: Variable) -> str:
    data = node.attr
    if data.size > MOST_SHOWN_ELEMENTS:
        return f"<{node.dtype} constant of shape {data.shape}>"
    if data.ndim:
        return " ".join(np.array2string(data, separator=", ").split())
    with np.errstate(over="ignore"):
        return str(data.astype(node.dtype)[()]).removesuffix(".0")


def _spell(node: Variable) -> Spelling:
    operands = node.operands
    match node.op:
        case Op.CONSTANT:
            text = constant_text(node)
            return Spelling([text], Precedence.UNARY if text.startswith("-") else Precedence.ATOM)
        case Op.INPUT | Op.SHARED:
            return Spelling([str(node.type)])
        case Op.ELEMENTWISE:
            return _spell_elementwise(node)
        case Op.MATMUL:
            return _infix("matmul", *(_shown(x, _is_padding) for x in operands))
        case Op.BROADCAST | Op.RESHAPE:
            source = Slot(_shown(operands[0], _is_padding))
            return _call(operation(node), [source], ["[", *_listed(operands[1:]), "]"])
        case Op.SIZE:
            return _suffixed(operands[0], f".shape[{node.attr}]")
        case Op.DIMSHUFFLE:
            return _spell_dimshuffle(node)
        case Op.REDUCE:
            return _spell_reduction(node, "keepdims=True")
        case Op.IOTA:
            return _call("arange", *operands)
        case Op.CONCAT:
            return _call("concatenate", ["[", *_listed(operands), "]"], f"axis={node.attr}")
        case Op.SLICE:
            return _sliced(node)
        case Op.GATHER:
            return _picked(operands[0], node.attr, operands[1:])
        case Op.PLACE | Op.SCATTER if node.attr.combine in ("set", "put", "add"):
            base, update, *positions = operands
            target = _sliced(node) if node.op is Op.PLACE else _picked(base, node.attr.axes, positions)
            name = "inc_subtensor" if node.attr.combine == "add" else "set_subtensor"
            return _call(name, list(target.parts), [Slot(_shown(update, _is_repetition))])
        case Op.RESULT:
            return _suffixed(operands[0], f"[{node.attr}]")
    return _call(operation(node), *operands)


def _spell_elementwise(node: Variable) -> Spelling:
    name = node.attr
    operands = [_shown(x, _is_repetition) for x in node.operands]
    if name in _INFIX:
        return _infix(name, *operands)
    if name in _PREFIX:
        return Spelling([_PREFIX[name], Slot(operands[0], Precedence.UNARY)], Precedence.UNARY)
    if name == "cast":
        return _call(name, *operands, repr(node.dtype))
    if order := polygamma_order(name):
        return _call("polygamma", str(order), *operands)
    return _call("abs" if name == "absolute" else name, *operands)


def _spell_reduction(node: Variable, *options: str) -> Spelling:
    axes = node.attr.axes
    axis = [] if len(axes) == node.ndim else [f"axis={axes[0] if len(axes) == 1 else axes}"]
    return _call(operation(node), node.operands[0], *axis, *options)


def _spell_dimshuffle(node: Variable) -> Spelling:
    """Reductions and products with a vector end by dropping axes, which users do not write."""
    (x,), order = node.operands, node.attr
    if x.name is None and x.op is Op.REDUCE and list(order) == prim.other_axes(x, x.attr.axes):
        return _spell_reduction(x)
    if x.name is None and x.op is Op.MATMUL and x.ndim == 2 and node.ndim < 2 and None not in order:
        a, b = (_shown(operand) for operand in x.operands)
        a, b = _shown(a, _is_padding), _shown(b, lambda y: y.op is Op.DIMSHUFFLE and y.attr == (0, None))
        if [a.ndim == 2, b.ndim == 2] == [0 in order, 1 in order]:
            return _infix("matmul", a, b)
    if order == tuple(range(x.ndim))[::-1]:
        return _suffixed(x, ".T")
    return _suffixed(x, f".dimshuffle({', '.join(repr('x' if axis is None else axis) for axis in order)})")


def _sliced(node: Variable) -> Spelling:
    """span(start, count, step) stands for a slice, as the graph does not keep the stop that the user wrote."""
    keys = {
        axis: list(_call("span", start, count, *([] if prim.known_value(step) == 1 else [step])).parts)
        for axis, start, count, step in prim.spans_of(node)
    }
    return _indexed(node.operands[0], keys)


def _picked(x: Variable, axes: Sequence[int], positions: Sequence[Variable]) -> Spelling:
    if any(position.ndim for position in positions) and min(axes):
        return _call("gather", x, *positions, f"axes={axes}")  # unlike indexing, it puts the positions' axes first
    return _indexed(x, {axis: [Slot(_shown(position, _is_repetition))] for axis, position in zip(axes, positions)})


def _indexed(x: Variable, keys: dict[int, list[str | Slot]]) -> Spelling:
    return _suffixed(x, "[", *_listed(keys.get(axis, ":") for axis in range(max(keys, default=-1) + 1)), "]")

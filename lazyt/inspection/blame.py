"""A graph transform that finds where bad values come from.

Each float array gets a shadow of integers: zero where its element is good, and otherwise a code for the place that
made it bad. Shadows move as the elements do, so what a `where` or a slice leaves out is never blamed. The earlier of
two places has the larger code.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, TensorType, Variable, is_operation, walk
from lazyt.core.scalar_ops import apply
from lazyt.inspection.outline import nodes_and_bodies

_BITS = 62
_MOVES = {Op.DIMSHUFFLE, Op.PATTERN, Op.BROADCAST, Op.RESHAPE, Op.SLICE, Op.GATHER, Op.CONCAT, Op.IFELSE}

Shadows = dict[Variable, Variable]


class Culprit(NamedTuple):
    """A node, inside these loops at these steps, outermost first."""

    node: Variable
    steps: list[tuple[Variable, int]]


class Blame:
    """`codes` has a scalar for each float output, and `culprit` reads the largest of their values.

    From the top, the fields of a place are: its outermost node, a step for each depth of loop, and its own node.
    """

    def __init__(self, outputs: Sequence[Variable], is_bad: Callable[[Variable], Variable]) -> None:
        self._is_bad = is_bad
        self._places: list[tuple[Variable, tuple[Variable, ...]]] = []
        self._node_bits = len(nodes_and_bodies(outputs)).bit_length() + 2  # bodies may share nodes
        self._step_bits = (_BITS - 2 * self._node_bits) // max(1, _depth(outputs))
        shadows: Shadows = {}
        self._shade(outputs, shadows, (), prim.constant(0, "int64"))
        self.codes = [_largest(shadows[x]) for x in outputs if x in shadows]

    def culprit(self, code: int) -> Culprit:
        place = 2**_BITS - code
        node, loops = self._places[place % 2**self._node_bits]
        return Culprit(node, [(x, (place >> self._shift(k)) % 2**self._step_bits) for k, x in enumerate(loops)])

    def _shift(self, depth: int) -> int:
        return _BITS - self._node_bits - (depth + 1) * self._step_bits

    def _shade(
        self, outputs: Sequence[Variable], shadows: Shadows, loops: tuple[Variable, ...], when: Variable
    ) -> None:
        """`when` has the fields that the enclosing `loops` fill."""
        results: dict[Variable, dict[int, Variable]] = {}
        # Leaves first, as they were bad before anything ran.
        for node in sorted(walk(outputs), key=lambda node: bool(node.operands)):
            if node in shadows or (node.dtype not in FLOATS and node.op is not Op.LOOP):
                continue
            number = len(self._places)
            self._places.append((node, loops))
            place = when if loops else prim.constant(number << _BITS - self._node_bits, "int64")
            if node.op is Op.LOOP:
                results[node] = self._loop(node, shadows, loops, place)
            elif node.op is Op.RESULT:
                shadows[node] = results[node.operands[0]][node.attr]
            elif node.op in _MOVES or (node.op in (Op.PLACE, Op.SCATTER) and node.attr.combine in ("set", "put")):
                shadows[node] = _moved(node, shadows)
            else:
                inherited, own = _inherited(node, shadows), 2**_BITS - number - place
                shadow = apply("where", self._is_bad(node), apply("where", inherited > 0, inherited, own), 0)
                shadows[node] = prim.with_pattern(shadow, node.broadcastable)

    def _loop(
        self, node: Variable, shadows: Shadows, loops: tuple[Variable, ...], when: Variable
    ) -> dict[int, Variable]:
        """The shadows of its results, from a loop that runs the same steps beside their shadows."""
        body, outer, builder = node.attr, loop.outer_values(node), loop.LoopBuilder(node.operands[0])
        opened = builder.adopt(body, node.operands)
        inner: Shadows = {}
        for group, enter in [(body.constants, lambda x: x), (body.carries, builder.carry), (body.items, builder.item)]:
            for x in (x for x in group if x.dtype in FLOATS):
                inner[x] = _shadow_type(x)()
                opened[inner[x]] = enter(shadows[outer[x]])
        opened[entered := when.type()] = when
        step = apply("minimum", prim.cast(body.step, "int64"), 2**self._step_bits - 1)
        self._shade(body.computed, inner, (*loops, node), entered + step * 2 ** self._shift(len(loops)))
        carried, stacked = ([x for x in group if x.dtype in FLOATS] for group in (body.next_carries, body.outputs))
        next_carries = [*body.next_carries, *(inner[x] for x in carried)]
        _, finals, histories = loop.results(
            builder.close(next_carries, [inner[x] for x in stacked], body.stop, opened=opened)
        )
        positions = [k for k, x in enumerate([*body.next_carries, *body.outputs], 1) if x.dtype in FLOATS]
        return dict(zip(positions, [*finals[len(body.carries) :], *histories]))


def _depth(outputs: Sequence[Variable]) -> int:
    return max((1 + _depth(node.attr.computed) for node in walk(outputs) if node.op is Op.LOOP), default=0)


def _shadow_type(node: Variable) -> TensorType:
    return TensorType("int64", node.broadcastable)


def _moved(node: Variable, shadows: Shadows) -> Variable:
    count = len(prim.data_operands(node))
    operands = [shadows.get(x, x) if k < count else x for k, x in enumerate(node.operands)]
    return Variable(node.op, operands, node.attr, _shadow_type(node))


def _along(shadow: Variable, axes: Sequence[int]) -> Variable:
    """The largest code, or zero if there are none."""
    for axis in axes:
        shadow = prim.embedded(shadow, axis, prim.fixed_size(0), prim.size(shadow, axis) + 1)
        shadow = prim.reduce(shadow, prim.Reduction("max", (axis,), "int64"), "int64")
    return shadow


def _largest(shadow: Variable) -> Variable:
    return prim.dimshuffle(_along(shadow, range(shadow.ndim)[::-1]), ())


def _inherited(node: Variable, shadows: Shadows) -> Variable:
    """For each element, the first place to blame among the elements that it is computed from."""
    operands = node.operands
    if is_operation(node, "where"):
        return apply("where", operands[0], shadows[operands[1]], shadows[operands[2]])
    codes = [shadows[x] for x in prim.data_operands(node) if x in shadows]
    if node.op is Op.REDUCE:
        codes = [_along(code, node.attr.axes) for code in codes]
    elif node.op is Op.MATMUL:
        codes = [_along(codes[0], [node.ndim - 1]), _along(codes[1], [node.ndim - 2])]
    elif node.op in (Op.PLACE, Op.SCATTER):
        codes = [codes[0], _largest(codes[1])]
    elif node.op is not Op.ELEMENTWISE:
        codes = list(map(_largest, codes))
    return functools.reduce(functools.partial(apply, "maximum"), codes, prim.constant(0, "int64"))

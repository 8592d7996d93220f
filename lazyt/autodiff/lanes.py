"""A value in every lane of a batch at once, where lanes may differ in shape."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable, location, operation
from lazyt.core.scalar_ops import apply


class Lanes(NamedTuple):
    """If it `is_batched`, `value` has the lanes along a first axis; if not, it is the same in all of them.

    Along each of a lane's axes that is in `lengths`, lanes have those sizes and are padded, with anything, to some
    size that holds every lane in use.
    """

    value: Variable
    is_batched: bool = False
    lengths: Mapping[int, Variable] = MappingProxyType({})

    @property
    def ndim(self) -> int:
        return self.value.ndim - self.is_batched

    def padded_size(self, axis: int) -> Variable:
        return prim.size(self.value, axis + self.is_batched)

    def size(self, axis: int) -> Lanes:
        return Lanes(self.lengths[axis], True) if axis in self.lengths else Lanes(self.padded_size(axis))

    def aligned(self, ndim: int) -> Variable:
        """As an elementwise operand, among lanes of rank `ndim`."""
        if not self.is_batched:
            return prim.pad_left(self.value, ndim + 1) if self.ndim else self.value
        return prim.dimshuffle(self.value, [0, *[None] * (ndim - self.ndim), *range(1, self.ndim + 1)])

    def spread(self, count: Variable) -> Variable:
        """With an axis for the `count` lanes in any case."""
        if self.is_batched:
            return self.value
        return prim.with_pattern(
            prim.broadcast(self.value, [count, *prim.sizes(self.value)]), [False, *self.value.broadcastable]
        )

    def batched(self, count: Variable) -> Lanes:
        return Lanes(self.spread(count), True, self.lengths)

    def longest(self, live: Variable | None = None) -> Variable:
        """Of a size, over the lanes that are `live`."""
        if not self.is_batched:
            return self.value
        top = prim.reduce(prim.cast(self.filled((), 0, live), "int64"), prim.Reduction("max", (0,), "int64"), "int64")
        return prim.elementwise("cast", [apply("maximum", prim.dimshuffle(top, ()), 0)], *prim.SIZE_TYPE.element)

    def filled(self, axes: Iterable[int], filler: float, live: Variable | None = None) -> Variable:
        """`value` with `filler` in the padding along `axes`, and in the lanes that are not `live`."""
        inside = [] if live is None else [Lanes(live, True).aligned(self.ndim)]
        for axis in self.lengths.keys() & set(axes):
            offsets = prim.along(prim.iota(self.padded_size(axis)), axis + 1, self.ndim + 1)
            inside.append(offsets < self.size(axis).aligned(self.ndim))
        if not inside:
            return self.value
        blank = prim.constant(filler, *self.value.type.element)
        return apply("where", functools.reduce(operator.and_, inside), self.value, blank)

    def blanked(self, live: Variable | None) -> Lanes:
        """With zeros in what is not in use, so that a NaN there reaches no gradient.

        The reverse sweep sees to that only from a `where` up through elementwise operations and moves, so the operands
        of every other operation need this.
        """
        if not self.is_batched or self.value.dtype not in FLOATS:
            return self
        return self._replace(value=self.filled(self.lengths, 0, live))

    def repadded(self, axis: int, size: Variable) -> Lanes:
        """Cut or padded to `size` along `axis`."""
        own, axis = self.padded_size(axis), axis + self.is_batched
        if is_same_size(own, size):
            return self
        shape, kept = prim.sizes(self.value), [prim.run(axis, prim.fixed_size(0), apply("minimum", own, size))]
        shape[axis] = size
        blank = prim.broadcast(prim.constant(0, *self.value.type.element), shape)
        blank = prim.with_pattern(blank, self.value.broadcastable)
        return self._replace(value=prim.place(blank, prim.take_spans(self.value, kept), kept, "set"))

    def evened(self, axes: Iterable[int], live: Variable | None, node: Variable) -> Lanes:
        """Without padding along `axes`, where `node` cannot have any. Live lanes that differ there fail."""
        message = f"vmap cannot batch the {operation(node)} at {location(node)}: its size differs between lanes"
        for axis in self.lengths.keys() & set(axes):
            longest = self.size(axis).longest(live)
            value, is_short = self.repadded(axis, longest).value, self.lengths[axis] < longest
            self = self._replace(value=checked(value, is_short, live, NotImplementedError, message))
        return self

    def fitted(self, axis: int, size: Lanes, padded_size: Variable, live: Variable | None, what: str) -> Lanes:
        """Laid out along `axis` as lanes of `size`. A live lane of another size fails, as padding would hide it."""
        own = self.size(axis)
        if not own.is_batched and not size.is_batched:
            return self
        value = self.repadded(axis, padded_size).value
        if own.value is not size.value:
            message = f"shapes differ in a lane of vmap at {what}"
            value = checked(value, apply("not_equal", own.value, size.value), live, ValueError, message)
        lengths = {k: length for k, length in self.lengths.items() if k != axis}
        if not size.is_batched:
            return Lanes(value, self.is_batched, lengths)
        return Lanes(value, self.is_batched, lengths | {axis: size.value} if self.is_batched else {})

    def fitted_to(self, model: Lanes, live: Variable | None, what: str) -> Lanes:
        for axis in range(self.ndim):
            self = self.fitted(axis, model.size(axis), model.padded_size(axis), live, what)
        return self


def size_source(size: Variable) -> Variable:
    """An equal size, taken from as far upstream as the graph shows."""
    while size.op is Op.SIZE and size.operands[0].op is not Op.IFELSE:
        if len(terms := prim.extent(size.operands[0], size.attr) or []) != 1:
            break
        size = prim.size(*terms[0]) if isinstance(terms[0], tuple) else terms[0]
    return size


def is_same_size(a: Variable, b: Variable) -> bool:
    """Whether two sizes are known to be equal from how the graph is built."""
    a, b = size_source(a), size_source(b)
    if a.op is b.op is Op.SIZE:
        return a.operands[0] is b.operands[0] and a.attr == b.attr
    return a is b or (a.op is b.op is Op.CONSTANT and prim.known_value(a) == prim.known_value(b))


def checked(x: Variable, is_bad: Variable, live: Variable | None, kind: type[Exception], message: str) -> Variable:
    """`x`, in a call that fails if a live lane `is_bad`."""
    return prim.checked(x, is_bad if live is None else is_bad & live, kind, message)


def moved(x: Variable, source: int, destination: int) -> Variable:
    order = prim.other_axes(x, [source])
    order.insert(destination, source)
    return prim.dimshuffle(x, order)


def both(a: Variable | None, b: Variable | None) -> Variable | None:
    """Of masks, where None holds everywhere."""
    return b if a is None else a if b is None else a & b

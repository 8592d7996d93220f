"""A value in every lane of a batch at once, where lanes may differ in shape."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from lazyt import primitives as prim
from lazyt.expr import Variable
from lazyt.scalar_ops import apply


class Lanes(NamedTuple):
    """If it `is_batched`, `value` has the lanes along a first axis; if not, it is the same in all of them.

    Along each of a lane's axes that is in `lengths`, lanes have those sizes and are padded, with anything, to the
    longest.
    """

    value: Variable
    is_batched: bool = False
    lengths: Mapping[int, Variable] = MappingProxyType({})

    @property
    def ndim(self) -> int:
        return self.value.ndim - self.is_batched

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

    def longest(self) -> Variable:
        """Of a size."""
        if not self.is_batched:
            return self.value
        top = prim.reduce(prim.cast(self.value, "int64"), prim.Reduction("max", (0,), "int64"), "int64")
        return prim.elementwise("cast", [apply("maximum", prim.dimshuffle(top, ()), 0)], *prim.SIZE_TYPE.element)

    def filled(self, axes: Iterable[int], filler: float, live: Variable | None = None) -> Variable:
        """`value` with `filler` in the padding along `axes`, and in the lanes that are not `live`."""
        inside = [] if live is None else [Lanes(live, True).aligned(self.ndim)]
        for axis in self.lengths.keys() & set(axes):
            offsets = prim.along(prim.iota(prim.size(self.value, axis + 1)), axis + 1, self.ndim + 1)
            inside.append(offsets < Lanes(self.lengths[axis], True).aligned(self.ndim))
        if not inside:
            return self.value
        blank = prim.constant(filler, *self.value.type.element)
        return apply("where", functools.reduce(operator.and_, inside), self.value, blank)


def moved(x: Variable, source: int, destination: int) -> Variable:
    order = prim.other_axes(x, [source])
    order.insert(destination, source)
    return prim.dimshuffle(x, order)


def both(a: Variable | None, b: Variable | None) -> Variable | None:
    """Of masks, where None holds everywhere."""
    return b if a is None else a if b is None else a & b

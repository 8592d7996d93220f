"""Arguments that are transposed or sliced are read where they lie."""

import functools
from collections.abc import Sequence

from lazyt.core.expr import Variable
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ONE, ZERO, Index, total
from lazyt.fusion.kernel import Buffer, View
from lazyt.rewrite.transposes import Order


def strided_view(x: Variable, shape: Sequence[Index], strides: Sequence[Index], hints: Hints) -> tuple[View, Order]:
    """Strides that are short, or that leave no gap, get those values, so that kernels can rely on them."""
    long = [axis for axis, size in enumerate(shape) if size != 1]
    signs = {axis: 1 if hints.at_most(-strides[axis], 0) else -1 for axis in long}
    lengths = {axis: strides[axis] * sign for axis, sign in signs.items()}

    def outermost_first(a: int, b: int) -> int:
        return 1 if hints.at_most(lengths[a] - lengths[b], -1) else -1

    ranked, dense = sorted(long, key=functools.cmp_to_key(outermost_first)), ONE
    for axis in reversed(ranked):
        lengths[axis] = dense if hints.surely_equal(lengths[axis], dense) else hints.known_if_tiny(lengths[axis])
        dense = lengths[axis] * shape[axis]
    buffer = Buffer(x.dtype, total(lengths[axis] * (shape[axis] - 1) for axis in long) + 1, x.name)
    known = tuple(lengths[axis] * signs[axis] if axis in signs else ZERO for axis in range(x.ndim))
    places = dict(zip(long, ranked))
    return View(buffer, ZERO, known), tuple(places.get(axis, axis) for axis in range(x.ndim))

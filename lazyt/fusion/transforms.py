"""Kernel-to-kernel passes over axes: collapse contiguous ones, unroll tiny ones, and block long sums."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lazyt.core.dtypes import FLOATS
from lazyt.core.graph import toposort
from lazyt.fusion.hints import LONGEST_RUN, TINY, Hints
from lazyt.fusion.index import ZERO, Atom, Axis, Call, Index, call
from lazyt.fusion.kernel import (
    TRUE,
    Buffer,
    Kernel,
    Store,
    Value,
    View,
    compute,
    index_value,
    load,
    make,
    neutral,
    reduce,
    reduce_over,
)
from lazyt.fusion.schedule import Copy

MOST_UNROLLED_VALUES = 1400
SUM_BLOCK = 2048


def tidy(kernel: Kernel, hints: Hints, collapse: bool = True, unroll: bool = True) -> Kernel:
    while collapse and (pair := next(filter(functools.partial(_is_contiguous, kernel), _adjacent_axes(kernel)), None)):
        kernel = _collapse(kernel, *pair, hints)
    for axis in [*reversed(kernel.serial_axes), *reversed(kernel.grid)]:
        if (
            axis.tiny is not None
            and (unroll or axis.tiny < 2)
            and sum(axis in v.axes for v in kernel.values) * (axis.tiny - 1) <= MOST_UNROLLED_VALUES
        ):
            kernel = _unroll(kernel, axis, axis.tiny)
    return _block_long_sums(_with_tiny_sums_in_order(kernel) if unroll else kernel, hints)


def copy_kernel(destination: View, source: View, shape: Sequence[Index], hints: Hints) -> Kernel:
    axes = tuple(map(hints.axis, shape))
    indices = [axis.index for axis in axes]
    store = Store(destination.buffer, destination.address(indices), load(source.buffer, source.address(indices)))
    return Kernel(axes, (store,), ())


def kernel_for(copy: Copy, hints: Hints) -> Kernel:
    destination, source = (View.whole(buffer, [copy.count]) for buffer in (copy.destination, copy.source))
    return copy_kernel(destination, source, [copy.count], hints)


def in_blocks(axis: Axis, length: int, ordered: bool = False) -> tuple[Axis, Axis, "Substitution"]:
    block = Axis((axis.extent + length - 1) // length, (axis.bound + length - 1) // length)
    within = Axis(call("min", length, axis.extent - block.index * length), ZERO + length, ordered=ordered)
    return block, within, Substitution({axis: block.index * length + within.index})


class Substitution:
    """Rebuilds values with some axes, symbols and buffers replaced. `on_reduce` may rebuild a reduction another way."""

    def __init__(
        self,
        axes: Mapping[Any, Index],
        buffers: Mapping[Buffer, Buffer] | None = None,
        on_reduce: Callable[[Value, Value], Value | None] | None = None,
    ) -> None:
        self.atoms: dict[Atom, Index] = {**axes}
        self.buffers, self.on_reduce = buffers or {}, on_reduce
        self.bound = frozenset(axes)
        self.is_thorough = bool(buffers or on_reduce) or not all(isinstance(atom, Axis) for atom in axes)
        self.new: dict[Value, Value] = {}

    def axis(self, axis: Axis) -> Axis:
        """An axis whose extent varies with a replaced one is replaced too."""
        if axis not in self.atoms and axis.axes & self.bound:
            self.atoms[axis] = Axis(axis.extent.substitute(self.atoms), axis.bound, ordered=axis.ordered).index
        new = self.atoms[axis].atom if axis in self.atoms else axis
        return new if isinstance(new, Axis) else axis

    def index(self, index: Index) -> Index:
        for atom in index.atoms:
            if isinstance(atom, Axis):
                self.axis(atom)
            elif isinstance(atom, Value):
                self.atoms[atom] = self.value(atom).as_index()
        return index.substitute(self.atoms)

    def _is_untouched(self, value: Value) -> bool:
        return not (self.is_thorough or value.axes & self.bound)

    def value(self, root: Value) -> Value:
        for value in toposort([root], lambda v: () if v in self.new or self._is_untouched(v) else v.inputs):
            if value not in self.new:
                self.new[value] = value if self._is_untouched(value) else self._rebuilt(value)
        return self.new[root]

    def _rebuilt(self, value: Value) -> Value:
        operands = tuple(self.new[operand] for operand in value.operands)
        if value.op == "index":
            return index_value(self.index(value.attr))
        if value.op == "load":
            return load(self.buffers.get(value.attr[0], value.attr[0]), self.index(value.attr[1]), *operands)
        if value.op == "reduce":
            special = self.on_reduce(value, operands[0]) if self.on_reduce else None
            return special or reduce(value.attr[0], self.axis(value.attr[1]), operands[0])
        return make(value.op, value.dtype, operands, value.attr)

    def store(self, store: Store) -> Store:
        return dataclasses.replace(
            store,
            buffer=self.buffers.get(store.buffer, store.buffer),
            offset=self.index(store.offset),
            value=self.value(store.value),
            mask=self.value(store.mask),
            axes=tuple(map(self.axis, store.axes)),
        )

    def kernel(self, kernel: Kernel) -> Kernel:
        return Kernel(tuple(map(self.axis, kernel.grid)), tuple(map(self.store, kernel.stores)), kernel.operations)


def _unroll(kernel: Kernel, axis: Axis, count: int) -> Kernel:
    steps = [Substitution({axis: Index.of(k)}) for k in range(count)]

    def unrolled(old: Value, operand: Value) -> Value | None:
        if old.attr[1] is not axis:
            return None
        terms = [step.value(operand) for step in steps] or [neutral(old.attr[0], old.dtype)]
        return functools.reduce(functools.partial(compute, old.attr[0]), terms)

    stores = []
    for store in Substitution({}, on_reduce=unrolled).kernel(kernel).stores if kernel.reductions else kernel.stores:
        once = dataclasses.replace(store, axes=_without(store.axes, axis))
        stores += [step.store(once) for step in steps] if axis in (*kernel.grid, *store.axes) else [store]
    live = tuple(store for store in stores if store.mask is TRUE or store.mask.op != "const")
    return Kernel(_without(kernel.grid, axis), live, kernel.operations)


def _without(axes: Iterable[Axis], dropped: Axis) -> tuple[Axis, ...]:
    return tuple(axis for axis in axes if axis is not dropped)


def _nests(kernel: Kernel) -> list[Sequence[Axis]]:
    """The runs of directly nested loops."""
    inner = {value.operands[0] for value in kernel.reductions if _continues(value)}
    shared = {x for value in kernel.values if not _continues(value) for x in value.inputs}
    shared.update(x for store in kernel.stores for x in store.inputs)
    nests: list[Sequence[Axis]] = [kernel.grid, *(store.axes for store in kernel.stores)]
    for value in kernel.reductions:
        if value not in inner or value in shared:
            nest = [value.attr[1]]
            while _continues(value):
                value = value.operands[0]
                nest.append(value.attr[1])
            nests.append(nest)
    return nests


def _continues(value: Value) -> bool:
    return value.op == "reduce" == value.operands[0].op and value.attr[0] == value.operands[0].attr[0]


def _adjacent_axes(kernel: Kernel) -> Iterable[tuple[Axis, Axis]]:
    """Pairs of axes that only ever loop together, one directly inside the other."""
    nests = _nests(kernel)
    for outer, inner in dict.fromkeys(pair for nest in nests for pair in itertools.pairwise(nest)):
        together = all((outer, inner) in itertools.pairwise(nest) for nest in nests if outer in nest or inner in nest)
        stays_tiny = outer.tiny is not None and inner.tiny is not None and outer.tiny * inner.tiny <= TINY
        if together and not inner.extent.axes and outer.ordered == inner.ordered and not stays_tiny:
            yield outer, inner


def _is_contiguous(kernel: Kernel, pair: tuple[Axis, Axis]) -> bool:
    outer, inner = pair
    calls = (atom for index in kernel.polynomials for atom in index.atoms if isinstance(atom, Call))
    for index in [*kernel.polynomials, *(argument for atom in calls for argument in atom.arguments)]:
        stride = index.coefficient(inner)
        if stride.axes or index.coefficient(outer) != stride * inner.extent:
            return False
    return True


def _collapse(kernel: Kernel, outer: Axis, inner: Axis, hints: Hints) -> Kernel:
    joined = hints.axis(outer.extent * inner.extent, outer.bound * inner.extent, outer.ordered)
    return _unroll(Substitution({inner: joined.index}, on_reduce=lambda *_: None).kernel(kernel), outer, 1)


def _on_other_axes(
    kernel: Kernel, is_chosen: Callable[[Value], bool], replacement: Callable[[Axis], tuple[list[Axis], Substitution]]
) -> Kernel:
    """The chosen reductions go over the loops that replace their axis, outermost first, and still share them."""
    replacement = functools.cache(replacement)

    def moved(old: Value, operand: Value) -> Value | None:
        if not is_chosen(old):
            return None
        axes, substitution = replacement(old.attr[1])
        return reduce_over(old.attr[0], axes, substitution.value(operand))

    return Substitution({}, on_reduce=moved).kernel(kernel) if any(map(is_chosen, kernel.reductions)) else kernel


def _with_tiny_sums_in_order(kernel: Kernel) -> Kernel:
    """One may be computed in several places. Where it is left as a loop, it must round as it does unrolled."""

    def is_tiny_sum(value: Value) -> bool:
        return value.attr[1].tiny is not None and value.attr[0] in ("add", "multiply") and value.dtype in FLOATS

    def in_order(axis: Axis) -> tuple[list[Axis], Substitution]:
        ordered = Axis(axis.extent, ordered=True)
        return [ordered], Substitution({axis: ordered.index})

    return _on_other_axes(kernel, is_tiny_sum, in_order)


def _block_long_sums(kernel: Kernel, hints: Hints) -> Kernel:
    """A long sum adds up blocks first, unless it already accumulates in a wider dtype."""

    def is_long(value: Value) -> bool:
        is_widened = value.operands[0].op == "cast" and value.operands[0].operands[0].dtype == "float32"
        is_float_sum = value.attr[0] == "add" and value.dtype in FLOATS and not is_widened
        return (
            is_float_sum and not value.attr[1].extent.axes and not hints.at_most(value.attr[1].bound, 2 * LONGEST_RUN)
        )

    def blocked(axis: Axis) -> tuple[list[Axis], Substitution]:
        block, within, substitution = in_blocks(axis, SUM_BLOCK)
        return [block, within], substitution

    return _on_other_axes(kernel, is_long, blocked)

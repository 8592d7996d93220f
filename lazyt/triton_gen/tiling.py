"""Chooses each axis's block size, the warps and the width of offsets, by rule."""

import math
from collections import Counter

from lazyt.core.dtypes import ITEMSIZE
from lazyt.fusion.hints import CACHED, Hints
from lazyt.fusion.index import Axis, Index, Symbol, product
from lazyt.fusion.kernel import Kernel

TILE = 1024  # elements that a program holds at once
LONGEST_WHOLE_ROW = 8192  # a row up to this long stays in registers between passes
ELEMENTS_A_WARP = 256
ENOUGH_PROGRAMS = 128  # about one for each multiprocessor
NARROW_LIMIT = 2**30  # leaves room for a last block that overshoots


class Tiling:
    """`blocks` has the axes that span a dimension of the kernel's tensors, in order. Others are scalars."""

    def __init__(self, kernel: Kernel, hints: Hints) -> None:
        self.kernel, self.hints = kernel, hints
        axes = [*kernel.grid, *kernel.serial_axes]
        self._scopes = {frozenset((*kernel.grid, *store.axes)) for store in kernel.stores}
        self._scopes |= {value.axes | {value.attr[1], *kernel.grid} for value in kernel.reductions}
        self._contiguous = self._contiguous_axes()
        self._chosen: dict[Axis, int] = {}
        for axis in sorted(axes, key=lambda a: (-self._contiguous[a], a in kernel.grid, -axes.index(a))):
            sets_extent = any(axis in other.extent.axes for other in axes)
            self._chosen[axis] = 1 if axis.ordered or sets_extent else hints.rounded(axis.bound, self._room(axis))
        self.blocks = {axis: self._chosen[axis] for axis in axes if self._chosen[axis] > 1}
        self.warps = min(16, max(1, max(map(self._tile, self._scopes)) // ELEMENTS_A_WARP))

    @property
    def block_counts(self) -> list[Index]:
        return [(axis.extent + self._chosen[axis] - 1) // self._chosen[axis] for axis in self.kernel.grid]

    @property
    def programs(self) -> Index:
        return product(self.block_counts)

    def _contiguous_axes(self) -> Counter[Axis]:
        """How many of the largest accesses step through memory along each axis."""
        offsets = [offset for _, offset in self.kernel.accesses]
        rank = max(len(offset.axes) for offset in offsets)
        return Counter(
            a for offset in offsets if len(offset.axes) == rank for a in offset.axes if offset.stride(a) in (1, -1)
        )

    def _tile(self, scope: frozenset[Axis]) -> int:
        return math.prod(self._chosen.get(axis, 1) for axis in scope)

    def _room(self, axis: Axis) -> int:
        kernel, scopes = self.kernel, [scope for scope in self._scopes if axis in scope]
        taken = max(map(self._tile, scopes))
        if any(store.folds and axis in store.axes for store in kernel.stores):
            return LONGEST_WHOLE_ROW
        if any(
            other not in self._chosen and other is not axis and self._contiguous[other] for s in scopes for other in s
        ):
            return max(1, min(32, TILE // taken))  # a transpose: both sides get whole cache lines
        if axis not in kernel.grid:
            is_light = len(kernel.values) < 100
            is_row = taken == 1 and is_light and self.hints.surely_at_most(axis.bound, LONGEST_WHOLE_ROW)
            return LONGEST_WHOLE_ROW if is_row else max(1, (2 if is_light else 1) * TILE // taken)
        room = max(1, TILE // taken)
        if kernel.serial_axes:
            instances = self.hints.rounded(product(other.extent for other in kernel.grid), TILE * ENOUGH_PROGRAMS, 4)
            room = min(room, max(32 if self._contiguous[axis] else 1, instances // ENOUGH_PROGRAMS), 128)
        return room

    def is_whole(self, axis: Axis) -> bool:
        """Whether one block covers a serial axis, so that it needs no loop."""
        return axis in self.blocks and self.hints.surely_at_most(axis.bound, self.blocks[axis])

    def fits_32_bits(self) -> bool:
        kernel = self.kernel
        extents = [product(axis.bound for axis in scope) for scope in self._scopes]
        known = [s.index * sign for s in kernel.symbols if self.hints.knows(s.index) for sign in (1, -1)]
        sizes = [*extents, *(buffer.count for buffer in kernel.buffers), *known]
        return all(self.hints.surely_at_most(size, NARROW_LIMIT) for size in sizes)

    def multiples_of_four(self) -> list[Symbol]:
        """Row lengths whose alignment lets a large kernel use 128-bit accesses."""
        if all(self.hints.at_most(buffer.count, CACHED) for buffer in self.kernel.buffers):
            return []
        lengths = dict.fromkeys(
            s for axis in self._contiguous for s in axis.extent.symbols if self.hints.knows(s.index)
        )
        return [symbol for symbol in lengths if self.hints.at_most(symbol.index % 4, 0)]


class TilingInAProgram(Tiling):
    """For a kernel that one program of so many `threads` runs by itself: blocks as large as registers allow."""

    def __init__(self, kernel: Kernel, hints: Hints, threads: int) -> None:
        rank = max(len(value.axes) for value in kernel.values)
        large = [value for value in kernel.values if len(value.axes) == rank]
        words = 64 if len(large) <= 6 else 32 if len(large) <= 60 else 16
        self._budget = threads * words * 4 // max(4, *(ITEMSIZE[value.dtype] for value in large))
        super().__init__(kernel, hints)

    def _room(self, axis: Axis) -> int:
        return max(1, self._budget // max(self._tile(scope) for scope in self._scopes if axis in scope))

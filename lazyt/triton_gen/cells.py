"""Which parts of which buffers a resident loop keeps in registers."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lazyt.core.dtypes import ITEMSIZE
from lazyt.core.graph import toposort
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ZERO, Axis, Index, Symbol
from lazyt.fusion.kernel import TRUE, Buffer, Kernel, values_in
from lazyt.triton_gen.tiling import Tiling

MOST_HELD_WORDS = 80  # for each thread, in arrays that no step changes
MOST_STAGES_HOLDING = 24  # a longer step needs all registers for its own values
MOST_HELD_SCALARS = 16  # words, which every thread has a copy of


class Dimension(NamedTuple):
    stride: Index
    extent: Index
    block: int


class Cell(NamedTuple):
    """Elements of a buffer that are always accessed together, as one tensor."""

    buffer: Buffer
    start: Index
    dimensions: tuple[Dimension, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dimension.block for dimension in self.dimensions)


class Access(NamedTuple):
    """`axes` are the kernel's, one for each of the cell's dimensions."""

    cell: Cell
    axes: tuple[Axis, ...]


class Cells:
    """A buffer that changes is `held` entirely in cells or not at all. One that does not may be partly.

    Beside its kernels, the loop makes `copies` (destination, source), reads `scalars`, and sets `changing` symbols.
    """

    def __init__(
        self,
        tilings: Mapping[Kernel, Tiling],
        copies: Sequence[tuple[Buffer, Buffer]],
        scalars: Sequence[Buffer],
        changing: Collection[Symbol],
        hints: Hints,
        threads: int,
    ) -> None:
        self.hints, self.changing = hints, set(changing)
        self.accesses: dict[tuple[Kernel, Buffer, Index], Access] = {}
        self.held: dict[Buffer, list[Cell]] = {}
        found: dict[Buffer, dict[tuple[Kernel, Buffer, Index], Access | None]] = defaultdict(dict)
        read, written = {*scalars, *(source for _, source in copies)}, {destination for destination, _ in copies}
        for kernel, tiling in tilings.items():
            uses = [(load.attr[0], load.attr[1], not load.operands) for load in kernel.loads]
            for store in kernel.stores:
                is_plain = store.mask is TRUE and not store.combine and store.offset.axes == {*kernel.grid, *store.axes}
                uses.append((store.buffer, store.offset, is_plain))
            for buffer, offset, is_plain in uses:
                is_possible = is_plain and found[buffer].get((kernel, buffer, offset), True)
                found[buffer][kernel, buffer, offset] = self._access(buffer, offset, tiling) if is_possible else None
            read.update(load.attr[0] for load in kernel.loads)
            written.update(store.buffer for store in kernel.stores)

        twins: dict[Buffer, list[Buffer]] = defaultdict(list)
        for a, b in [*copies, *(pair[::-1] for pair in copies)]:
            twins[a].append(b)
        for buffer in dict.fromkeys([*found, *twins]):
            if buffer not in self.held and (twins[buffer] or (buffer in read and buffer in written)):
                group = toposort([buffer], twins.__getitem__)
                self._hold_entirely(group, {key: access for b in group for key, access in found[b].items()})
        fixed = {key: a for b in found if b not in written and b not in self.held for key, a in found[b].items() if a}
        if len(tilings) <= MOST_STAGES_HOLDING:
            self._hold_within_budget(fixed, threads)

    def _access(self, buffer: Buffer, offset: Index, tiling: Tiling) -> Access | None:
        if values_in(offset) or not self.changing.isdisjoint(offset.symbols):
            return None
        axes = tuple(axis for axis in tiling.blocks if axis in offset.axes)
        strides = [stride for axis in axes if (stride := offset.stride(axis)) is not None and not stride.axes]
        if len(strides) < len(offset.axes) or not all(tiling.is_whole(a) and a.extent == a.bound for a in axes):
            return None
        dimensions = (Dimension(stride, axis.extent, tiling.blocks[axis]) for stride, axis in zip(strides, axes))
        return Access(Cell(buffer, offset.substitute(dict.fromkeys(axes, ZERO)), tuple(dimensions)), axes)

    def _hold_entirely(
        self, group: Sequence[Buffer], found: Mapping[tuple[Kernel, Buffer, Index], Access | None]
    ) -> None:
        """`group` are buffers that are copied to one another. Their cells must cover them without overlapping."""
        possible = {key: access for key, access in found.items() if access}
        sizes = [size for cell, _ in possible.values() for d in cell.dimensions for size in (d.stride, d.extent)]
        sizes += [*(cell.start for cell, _ in possible.values()), *(buffer.count for buffer in group)]
        if not possible or len(possible) < len(found) or not all(map(self.hints.knows, sizes)):
            return
        exact = {key: self._in_numbers(access) for key, access in possible.items()}
        cells = list(dict.fromkeys(cell._replace(buffer=group[0]) for cell, _ in exact.values()))
        elements = np.concatenate([_elements(cell) for cell in cells])
        if len(np.unique(elements)) == len(elements) and (
            len(group) == 1 or len(elements) == self.hints.exactly(group[0].count)
        ):
            self.accesses |= exact
            self.held |= {buffer: [cell._replace(buffer=buffer) for cell in cells] for buffer in group}

    def _in_numbers(self, access: Access) -> Access:
        def number(size: Index) -> Index:
            return Index.of(self.hints.exactly(size))

        pairs = [
            (Dimension(number(d.stride), number(d.extent), d.block), a)
            for d, a in zip(access.cell.dimensions, access.axes)
        ]
        pairs.sort(key=lambda pair: -(pair[0].stride.number or 0))
        cell = Cell(access.cell.buffer, number(access.cell.start), tuple(dimension for dimension, _ in pairs))
        return Access(cell, tuple(axis for _, axis in pairs))

    def _hold_within_budget(self, fixed: Mapping[tuple[Kernel, Buffer, Index], Access], threads: int) -> None:
        room, chosen = {False: MOST_HELD_SCALARS, True: MOST_HELD_WORDS}, set()
        for cell in sorted(dict.fromkeys(cell for cell, _ in fixed.values()), key=lambda cell: -math.prod(cell.shape)):
            words = max(1, math.prod(cell.shape) // threads) * max(1, ITEMSIZE[cell.buffer.dtype] // 4)
            if words <= room[bool(cell.shape)]:
                room[bool(cell.shape)] -= words
                chosen.add(cell)
        self.accesses |= {key: access for key, access in fixed.items() if access.cell in chosen}


def _elements(cell: Cell) -> np.ndarray:
    offsets = np.array(cell.start.number)
    for stride, extent, _ in cell.dimensions:
        offsets = offsets[..., None] + np.arange(extent.number or 0) * (stride.number or 0)
    return offsets.ravel()

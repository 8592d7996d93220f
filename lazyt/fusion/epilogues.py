"""A product that only the next kernel reads need not go through memory."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ONE, ZERO, Axis, Symbol, call
from lazyt.fusion.kernel import TRUE, Buffer, Kernel, View, load
from lazyt.fusion.schedule import Launch, Matmul, Resident, Step, Target, touched_buffers, written_buffers
from lazyt.fusion.transforms import Substitution

LEAST_ELEMENTS = 2**20  # of a product; a smaller one is still in cache for the next kernel
TILE_ELEMENTS = 2**17
TILE_ROWS = (48, 144)  # enough to be worth packing the right operand again, and the matmul routine's own block
DEEPEST = 1024  # beyond which the arithmetic hides the traffic


def with_epilogues(steps: Sequence[Step], kept: set[Buffer], hints: Hints, target: Target) -> list[Step]:
    """The contents of the `kept` buffers outlast the steps."""
    uses = Counter(buffer for step in steps for buffer in touched_buffers(step))
    fused: list[Step] = []
    for step in steps:
        product = fused[-1] if fused else None
        if isinstance(product, Matmul) and isinstance(step, Launch) and len(product.shape) == 2:
            out, written = product.out.buffer, written_buffers(step)
            is_private = uses[out] == 2 and out not in kept and out in step.kernel.buffers
            if is_private and written.isdisjoint(touched_buffers(product)) and not step.checks_indices:
                both = (
                    _in_tiles(product, step, hints, target)
                    if target.workers
                    else _with_bias(product, step.kernel, hints)
                )
                if both is not None:
                    fused[-1] = both
                    continue
        fused.append(step)
    return fused


def _in_tiles(product: Matmul, launch: Launch, hints: Hints, target: Target) -> Resident | None:
    """Each thread takes a few rows through both steps, while they are in its cache."""
    (rows, columns), kernel, out = product.shape, launch.kernel, product.out.buffer
    if not kernel.grid or not hints.knows(rows * columns) or hints.at_most(rows * columns, LEAST_ELEMENTS):
        return None
    height = TILE_ROWS[hints.at_most(columns * TILE_ROWS[1], TILE_ELEMENTS)]
    if not hints.at_most(product.depth, DEEPEST) or hints.at_most(rows, 4 * height * target.workers):
        return None
    axis, reads = kernel.grid[0], [value for value in kernel.loads if value.attr[0] is out]
    is_flat = axis.extent == rows * columns
    if not (is_flat or axis.extent == rows) or any(axis in other.extent.axes for other in kernel.serial_axes):
        return None
    for value in reads:
        rest = value.attr[1] - axis.index * (ONE if is_flat else columns)
        is_in_row = (
            not is_flat and isinstance(rest.atom, Axis) and rest.atom.extent == columns and rest.atom is not axis
        )
        if value.operands or not (rest == 0 or is_in_row):
            return None

    tile, scale = Symbol("tile", (ZERO, ZERO)), columns if is_flat else ONE
    first = tile.index * height
    count = call("min", rows - first, height)
    own, within = Buffer(out.dtype, columns * height, out.name), Axis(count * scale, scale * height)
    moved = Substitution({axis: first * scale + within.index})
    moved.new |= {value: load(own, value.attr[1].substitute({axis: within.index})) for value in reads}
    epilogue = Kernel((within, *kernel.grid[1:]), tuple(map(moved.store, kernel.stores)), kernel.operations)
    part = dataclasses.replace(
        product, out=View.whole(own, product.shape), a=product.a.moved(0, first), shape=(count, columns)
    )
    body: list[Step] = [part, dataclasses.replace(launch, kernel=epilogue)]
    return Resident(tile, (rows + height - 1) // height, body, list(written_buffers(launch)), [own])


def _with_bias(product: Matmul, kernel: Kernel, hints: Hints) -> Matmul | None:
    """cuBLAS adds a row as it writes. For more than that, its speed is worth more than a kernel of our own."""
    store, *others = kernel.stores
    if others or kernel.serial_axes or store.mask is not TRUE or store.combine or store.value.op != "add":
        return None
    if tuple(axis.extent for axis in kernel.grid) != product.shape or not hints.surely_at_most(1 - product.depth, 0):
        return None
    row, column = kernel.grid
    place = product.out.address([row.index, column.index])
    for made, bias in (store.value.operands, store.value.operands[::-1]):
        is_row = bias.op == "load" and not bias.operands and bias.attr[1] == column.index
        if made is load(product.out.buffer, place) and store.offset == place and is_row:
            if bias.attr[0] in (product.out.buffer, store.buffer):
                return None
            out = dataclasses.replace(product.out, buffer=store.buffer)
            return dataclasses.replace(product, out=out, bias=bias.attr[0])
    return None

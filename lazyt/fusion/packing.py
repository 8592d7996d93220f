"""A loop's weights are laid out once, in the panels that the matmul routine reads."""

import dataclasses
from collections.abc import Sequence

from lazyt.core.dtypes import ITEMSIZE
from lazyt.fusion import schedule
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ZERO, Axis, Index, Symbol, product
from lazyt.fusion.kernel import Buffer, Kernel, Store, View, index_value, load
from lazyt.fusion.schedule import Launch, Loop, Matmul, Step, Target


def panel_width(step: Matmul, hints: Hints, target: Target) -> int:
    """The narrowest that holds all columns, or else the widest."""
    *narrow, widest = (nbytes // ITEMSIZE[step.out.buffer.dtype] for nbytes in target.panel_bytes)
    return next((width for width in narrow if hints.at_most(step.shape[-1], width)), widest)


def pack_weights(whole: Loop, tile: Symbol, hints: Hints, target: Target) -> Sequence[Step]:
    """Lay out once, as the matmul routine reads them, the right operands that no step changes."""
    changing, found, packing = schedule.written_buffers(whole), {tile, *schedule.found_symbols([whole])}, []
    for k, step in enumerate(whole.body if target.panel_bytes else ()):
        if not isinstance(step, Matmul) or step.b.buffer in changing or len(step.shape) > 2:
            continue
        if found.isdisjoint(
            s for size in (step.b.offset, *step.b.strides, step.depth, step.shape[1]) for s in size.symbols
        ):
            width, columns = Index.of(panel_width(step, hints, target)), step.shape[1]
            panel, row, lane = axes = Axis((columns + width - 1) // width), Axis(step.depth), Axis(width)
            shape, column = [axis.extent for axis in axes], panel.index * width + lane.index
            packed = View.whole(Buffer(step.b.buffer.dtype, product(shape), step.b.buffer.name), shape)
            value = load(step.b.buffer, step.b.address([row.index, column]), index_value(column) < index_value(columns))
            store = Store(packed.buffer, packed.address([axis.index for axis in axes]), value)
            packing.append(Launch(Kernel(axes, (store,), ("pack",))))
            whole.body[k] = dataclasses.replace(step, b=packed.row(ZERO), is_packed=True)
    return packing

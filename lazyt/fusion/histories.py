"""A history that passes from one tiled loop to others is stored tile by tile.

Tiles that wrote parts of the same rows would fetch each other's memory, which is slow if cores share no cache.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from lazyt.core import loop
from lazyt.core.expr import Op, Variable
from lazyt.fusion.shapes import Shapes


def stored_by_tile(order: Sequence[Variable], kept: Collection[Variable], shapes: Shapes) -> set[Variable]:
    """Of the nodes in `order`, apart from those that are `kept` for the block's caller."""
    if not shapes.inference.tilings:
        return set()
    readers: dict[Variable, list[Variable]] = defaultdict(list)
    for node in order:
        for operand in dict.fromkeys(node.operands):
            readers[operand].append(node)

    def is_read_in_its_tiles(history: Variable, row: Variable) -> bool:
        tiling, pending = shapes.loops[history.operands[0]].tiling, [history]
        while tiling and row in tiling.axes and pending:
            if (node := pending.pop()) in kept:
                return False
            for reader in readers[node]:
                if reader.op is Op.SLICE and reader.attr == (0,):
                    pending.append(reader)
                elif reader.op is not Op.SIZE and not _has_tiles_like(reader, node, history, row, shapes):
                    return False
        return not pending

    rows = {x: row for x in order if (row := loop.stacked_value(x)) is not None}
    # Several nodes may stand for one history.
    refused = {(x.operands[0], x.attr) for x, row in rows.items() if not is_read_in_its_tiles(x, row)}
    return {x for x in rows if (x.operands[0], x.attr) not in refused}


def _has_tiles_like(reader: Variable, sequence: Variable, history: Variable, row: Variable, shapes: Shapes) -> bool:
    if reader.op is not Op.LOOP:
        return False
    ours, theirs = (shapes.loops[node].tiling for node in (history.operands[0], reader))
    if ours is None or theirs is None:
        return False
    items = set(reader.attr.items)
    uses = [x for x, operand in loop.outer_values(reader).items() if operand is sequence]
    is_cut_alike = all(x in items and theirs.axes.get(x) == ours.axes[row] for x in uses)
    return is_cut_alike and shapes.hints.surely_equal(ours.size, theirs.size)

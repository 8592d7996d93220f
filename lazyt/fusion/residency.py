"""Chooses the loops that are resident: run whole by one thread or GPU program for each tile of their lanes."""

import dataclasses
from collections.abc import Iterator, Sequence

from lazyt.core import loop
from lazyt.core.dtypes import ITEMSIZE
from lazyt.core.expr import Op, Variable, walk
from lazyt.core.scalar_ops import OPS
from lazyt.fusion.index import ONE, Index, call, product, total
from lazyt.fusion.lanes import lane_axes, nodes_within
from lazyt.fusion.schedule import Target
from lazyt.fusion.shapes import LoopShapes, Shapes, Tiling

MOST_NODES = 1500  # in one GPU kernel, which takes ever longer to compile
MOST_UNROLLED_WORDS = 48
GPU_TILE = 128  # elements of state for a program, where lanes allow
CPU_TILE = 2048  # elements of state, which with its temporaries then stays in the L1 cache
LEAST_CPU_TILE = 16  # elements: a vector
ROWS_FOR_WEIGHTS = 32  # of a product, to be worth reading weights that no cache holds
CACHED_WEIGHTS = 2**18
LIGHT = 2  # additions for each element that a step stores
PAGE = 4096  # bytes
WORK_FOR_THREADS = 400_000  # additions in the whole loop

Sized = Sequence[tuple[Variable, Shapes]]


def resident_loops(
    outputs: Sequence[Variable], shapes: Shapes, target: Target, reasons: dict[loop.Body, str]
) -> dict[loop.Body, Tiling]:
    """It adds to `reasons` why each loop is resident, or why not."""
    found = {}
    for node in walk(outputs):
        if node.op is Op.LOOP:
            tiling, reasons[node.attr] = _tiling(node.attr, shapes.loops[node], target)
            if tiling is not None:
                private = frozenset(x for x in node.attr.carries if _is_private(x, node, tiling, shapes, target))
                found[node.attr] = dataclasses.replace(tiling, private=private)
            else:
                found |= resident_loops(node.attr.computed, shapes.loops[node].inside, target, reasons)
    return found


def _is_private(carry: Variable, node: Variable, tiling: Tiling, shapes: Shapes, target: Target) -> bool:
    """Tiles may overlap, so they need copies. A single program makes small ones to spare the host a launch."""
    count = shapes.loops[node].inside.count(carry)
    return bool(tiling.axes) or (node.attr.stop is None and shapes.hints.at_most(count, target.resident_work))


def _tiling(body: loop.Body, sizes: LoopShapes, target: Target) -> tuple[Tiling | None, str]:
    inside, hints = sizes.inside, sizes.inside.hints
    nodes = list(nodes_within(body, inside))
    if any(node.op is Op.LIBRARY for node, _ in nodes):
        return None, "the step calls a library, which only the host can do"
    if not all(hints.knows(size) for node, shapes in nodes for size in shapes[node]):
        return None, "the step has sizes that depend on values, and only the host can find memory"
    working = [(node, shapes) for node, shapes in nodes if node.op in _WORKING and node.ndim]
    ways = list(_ways_to_cut(body, nodes, working, inside)) if body.stop is None else []
    # Outer axes first, as their tiles are contiguous.
    tilings = (
        (_on_gpu if target.resident_work else _on_cpu)(axes, count, working, sizes, target)
        for _, axes, count in sorted(ways, key=lambda way: way[0])
    )
    if not target.resident_work:
        if tiling := next(filter(None, tilings), None):
            return tiling, "slices of the state are independent, so each thread takes its own through all steps"
        if body.stop is not None:
            return None, "`until` tests the whole state after each step"
        return None, "too little work to share among threads" if ways else "the state has no independent slices"
    if len(nodes) > MOST_NODES:
        return None, f"the step has more than {MOST_NODES:,} operations, too many for one kernel"
    whole = Tiling({}, ONE, ONE) if _fits(working, {}, ONE, target.resident_work, sizes) else None
    if (tiling := next(filter(None, tilings), whole)) is None:
        return None, f"an operation takes more than the {target.resident_work:,} elements that fit one program"
    arrays = (x for x in body.placeholders if x.ndim)
    words = total(product(tiling.resized(x, inside[x], ONE)) * ITEMSIZE[x.dtype] for x in arrays) // 4
    reason = "each independent slice of the state fits one program" if tiling.axes else "the state fits one program"
    return dataclasses.replace(tiling, unrolls=hints.at_most(words, MOST_UNROLLED_WORDS)), reason


def _ways_to_cut(
    body: loop.Body, nodes: Sized, working: Sized, inside: Shapes
) -> Iterator[tuple[int, dict[Variable, int], Index]]:
    """That leave little work for every tile to repeat: a result's axis, that of each node, and the lanes."""
    hints = inside.hints
    for axes in lane_axes(body, inside):
        repeated = total(_elements(node, shapes) for node, shapes in working if node not in axes)
        if hints.at_most(8 * repeated - total(_elements(*pair) for pair in working), 0):
            node = next(x for x in body.computed if x in axes)
            lanes = inside[node][axes[node]]
            # In a tile all these sizes look equal, so no check would find that they are not.
            if all(hints.surely_equal(shapes[x][axes[x]], lanes) for x, shapes in nodes if x in axes):
                yield axes[node], axes, lanes


_WORKING = frozenset({Op.ELEMENTWISE, Op.REDUCE, Op.RUNNING, Op.MATMUL, Op.CONCAT, Op.PLACE, Op.SCATTER, Op.GATHER})


def _elements(node: Variable, shapes: Shapes) -> Index:
    """That a kernel steps through to make `node`."""
    if node.op is Op.MATMUL:
        return shapes.count(node) * shapes[node.operands[0]][-1]
    return shapes.count(
        node.operands[node.op is not Op.REDUCE] if node.op in (Op.PLACE, Op.SCATTER, Op.REDUCE) else node
    )


def _fits(working: Sized, axes: dict[Variable, int], lanes: Index, limit: int, sizes: LoopShapes) -> bool:
    """Whether each operation takes at most `limit` elements for a lane."""
    counts = {_elements(node, shapes) - limit * (lanes if node in axes else ONE) for node, shapes in working}
    return all(sizes.inside.hints.at_most(count, 0) for count in counts)


def _on_gpu(
    axes: dict[Variable, int], lanes: Index, working: Sized, sizes: LoopShapes, target: Target
) -> Tiling | None:
    if not _fits(working, axes, lanes, target.resident_work, sizes) or sizes.inside.hints.at_most(lanes, 1):
        return None
    cut, tile = [pair for pair in working if pair[0] in axes], 1
    while (
        _fits(cut, axes, lanes, GPU_TILE // (2 * tile), sizes)
        and tile < GPU_TILE
        and not sizes.inside.hints.at_most(lanes, 2 * tile - 1)
    ):
        tile *= 2
    return Tiling(axes, lanes, Index.of(tile))


def _on_cpu(
    axes: dict[Variable, int], lanes: Index, working: Sized, sizes: LoopShapes, target: Target
) -> Tiling | None:
    hints, cut = sizes.inside.hints, [pair for pair in working if pair[0] in axes]
    work = total(_elements(x, shapes) * (OPS[x.attr].cost if x.op is Op.ELEMENTWISE else 1) for x, shapes in cut)
    if not cut or hints.at_most(work * call("min", sizes.length, WORK_FOR_THREADS), WORK_FOR_THREADS):
        return None
    # Threads that do little but write parts of one page take longer to pass it between them than to fill it.
    rows = [(sizes.inside.count(x), ITEMSIZE[x.dtype]) for x in sizes.rows]
    is_light = hints.at_most(work - LIGHT * total(count for count, _ in rows), 0)
    if is_light and all(hints.at_most(count * itemsize, PAGE * target.workers) for count, itemsize in rows):
        return None
    each = max(hints.rounded(product(n for k, n in enumerate(shapes[x]) if k != axes[x]), 2**30) for x, shapes in cut)
    least, most = max(1, LEAST_CPU_TILE // each), max(1, CPU_TILE // each)
    weights = total(shapes.count(y) for x, shapes in cut if x.op is Op.MATMUL for y in x.operands if y not in axes)
    if weights != 0:
        least = max(least, 1 if hints.at_most(weights, CACHED_WEIGHTS) else ROWS_FOR_WEIGHTS)
        most = max(most, ROWS_FOR_WEIGHTS * 2)
    if hints.at_most(lanes, 2 * least - 1):
        return None
    workers = hints.choose("min", lanes // least, Index.of(target.workers))
    tiles = workers * ((lanes + workers * most - 1) // (workers * most))
    return Tiling(axes, lanes, (lanes + tiles - 1) // tiles)

"""Kernel-to-kernel passes that cut an axis into blocks, for parallelism or for the caches."""

from collections.abc import Sequence
from dataclasses import replace

from lazyt.fusion.hints import CACHED, TINY, Hints
from lazyt.fusion.index import Axis, product
from lazyt.fusion.kernel import Kernel, Store, reduce
from lazyt.fusion.schedule import Target
from lazyt.fusion.transforms import in_blocks

STREAMED_ROWS = 8  # as many as a processor's prefetcher follows at once
SQUARE = 32
STRIP = 256


def in_runs(kernel: Kernel, rows: Axis, length: int, hints: Hints, target: Target) -> Kernel:
    """Each instance takes a run of the grid's `rows`, and the stores that fold get one place for each run."""
    columns = kernel.grid[kernel.grid.index(rows) + 1 :]
    # A thread streams a few whole rows at a time best, while a GPU program reads a tile just as well.
    is_streamed = (
        any(axis.tiny is None for axis in columns)
        and target.workers > 0
        and not hints.at_most(rows.extent, length * target.least_parallel - 1)
    )
    is_held = not is_streamed and any(a.tiny is None for store in kernel.stores if store.folds for a in store.axes)
    run, within, to_runs = in_blocks(rows, length, ordered=is_held)
    stores = [
        replace(to_runs.store(s), offset=s.offset.substitute({rows: run.index})) if s.folds else to_runs.store(s)
        for s in kernel.stores
    ]
    grid = tuple(run if axis is rows else axis for axis in kernel.grid)
    if is_streamed:
        return Kernel(grid[: -len(columns)], _a_few_rows_at_a_time(stores, within, columns), kernel.operations)
    if is_held:  # the totals of a whole row wait for the next row
        return Kernel(grid, tuple(replace(s, axes=(within, *s.axes)) for s in stores), kernel.operations)
    return Kernel(grid, tuple(_down(s, within, ()) for s in stores), kernel.operations)


def _a_few_rows_at_a_time(stores: Sequence[Store], rows: Axis, columns: Sequence[Axis]) -> tuple[Store, ...]:
    group, within, to_groups = in_blocks(rows, STREAMED_ROWS)
    group.ordered = True
    return tuple(_down(to_groups.store(store), within, (group, *columns)) for store in stores)


def _down(store: Store, rows: Axis, outer: tuple[Axis, ...]) -> Store:
    """`store` inside the `outer` loops: for each of `rows`, or if it folds, once for them all."""
    if not store.folds:
        return replace(store, axes=(*outer, rows, *store.axes))
    total = reduce(store.folds, rows, store.value)
    return replace(store, axes=(*outer, *store.axes), value=total, folds=store.folds if outer else None)


def with_transposes_in_blocks(kernel: Kernel, hints: Hints) -> Kernel:
    """A large kernel that writes along one axis and reads along another works through squares that stay in cache."""
    if len(kernel.grid) < 2 or kernel.serial_axes:
        return kernel
    *outer, columns = kernel.grid
    across = (offset for _, offset in kernel.accesses if offset.stride(columns) not in (0, 1, -1))
    rows = next((axis for offset in across for axis in outer if offset.stride(axis) in (1, -1)), None)
    if rows is None or hints.at_most(columns.extent, 4 * SQUARE) or hints.at_most(rows.extent, TINY):
        return kernel
    (band, row, to_bands), (square, column, to_squares) = (in_blocks(axis, SQUARE) for axis in (rows, columns))
    stores = (replace(to_squares.store(to_bands.store(s)), axes=(row, column)) for s in kernel.stores)
    return Kernel((*(band if axis is rows else axis for axis in outer), square), tuple(stores), kernel.operations)


def with_scatter_in_strips(kernel: Kernel, hints: Hints) -> Kernel:
    """Wide rows that must be written in order are shared among threads by column."""
    axes = kernel.stores[0].axes
    if kernel.grid or len(kernel.stores) > 1 or len(axes) < 2 or not axes[0].ordered or axes[-1].ordered:
        return kernel
    if hints.at_most(axes[-1].extent, 2 * STRIP - 1) or hints.at_most(product(a.extent for a in axes), CACHED):
        return kernel
    strip, column, to_strips = in_blocks(axes[-1], STRIP)
    store = replace(to_strips.store(kernel.stores[0]), axes=(*axes[:-1], column))
    return Kernel((strip,), (store,), kernel.operations)

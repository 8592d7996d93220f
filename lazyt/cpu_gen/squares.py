"""Transposes in registers. A kernel that works through squares first turns what it would read across memory."""

from typing import NamedTuple

from lazyt.cpu_gen.builder import Function, Integer, Register
from lazyt.fusion.index import ZERO, Axis, Index
from lazyt.fusion.kernel import Buffer, Kernel, load, values_in
from lazyt.fusion.transforms import Substitution

SIDE = 8  # of the square that registers hold
LONGEST_SIDE = 128  # of a tile on the stack


class Turned(NamedTuple):
    """`tile` has a row for each of `rows`. In `source`, its columns lie `stride` apart from `corner` on."""

    tile: Buffer
    source: Buffer
    corner: Index
    stride: Index
    rows: Axis
    columns: Axis


def with_turned_loads(kernel: Kernel) -> tuple[Kernel, list[Turned]]:
    """A kernel that reads tiles, which must be filled before the loop over their rows."""
    axes = kernel.serial_axes
    if len(axes) != 2 or any(axis.ordered or not 0 < (axis.bound.number or 0) <= LONGEST_SIDE for axis in axes):
        return kernel, []
    rows, columns = axes
    if any(store.axes != (rows, columns) for store in kernel.stores) or rows in columns.extent.axes:
        return kernel, []
    to_tiles, found = Substitution({}, on_reduce=lambda *_: None), []
    for value in kernel.loads:
        source, offset = value.attr
        stride = offset.stride(columns)
        if offset.stride(rows) == 1 and stride not in (None, 0, 1, -1) and not (value.operands or values_in(offset)):
            tile, corner = (
                Buffer(source.dtype, rows.bound * columns.bound),
                offset.substitute({rows: ZERO, columns: ZERO}),
            )
            found.append(Turned(tile, source, corner, stride, rows, columns))
            to_tiles.new[value] = load(tile, rows.index * columns.bound + columns.index)
    return (to_tiles.kernel(kernel) if found else kernel), found


def copy_transposed(
    f: Function, dtype: str, out: Register, width: Integer, source: Register, stride: Register, shape: list[Register]
) -> None:
    """out[row * width + column] = source[row + column * stride], for the rows and columns of `shape`."""

    def read(row: Register, column: Register, lanes: int) -> Register:
        return f.load(f.offset(source, f.add(row, f.multiply(column, stride)), dtype), dtype, lanes)

    def write(value: Register, row: Register, column: Register) -> None:
        f.store(value, f.offset(out, f.add(f.multiply(row, width), column), dtype))

    rows, columns = shape
    whole_rows, whole_columns = (f.binary("and", count, -SIDE) for count in shape)
    with f.loop(0, whole_columns, SIDE) as left, f.loop(0, whole_rows, SIDE) as top:
        for k, line in enumerate(_transposed(f, [read(top, f.add(left, k), SIDE) for k in range(SIDE)])):
            write(line, f.add(top, k), left)
    with f.loop(0, columns) as column, f.loop(f.select(f.less(column, whole_columns), whole_rows, 0), rows) as row:
        write(read(row, column, 1), row, column)


def _transposed(f: Function, lines: list[Register]) -> list[Register]:
    """Each round swaps the off-diagonal quarters of ever larger blocks."""
    for bit in (1 << power for power in range(SIDE.bit_length() - 1)):
        low = [SIDE + k - bit if k & bit else k for k in range(SIDE)]
        high = [SIDE + k if k & bit else k + bit for k in range(SIDE)]
        lines = [f.shuffle(lines[k & ~bit], high if k & bit else low, lines[k | bit]) for k in range(SIDE)]
    return lines

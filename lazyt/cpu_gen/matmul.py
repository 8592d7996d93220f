"""A register-tiled matrix product for any strides, generated once for each dtype and width of tile."""

import functools

from lazyt.core.dtypes import ITEMSIZE
from lazyt.cpu_gen import jit
from lazyt.cpu_gen.builder import Module, Register, constant, lane_numbers
from lazyt.cpu_gen.operations import operation
from lazyt.cpu_gen.squares import copy_transposed

BLOCK_ROWS = 144  # of `a`, whose block stays in the L2 cache
RUN = 128  # of the depth, so that a packed panel of `b` stays in the L1 cache


def panel_bytes() -> tuple[int, ...]:
    unit = jit.vector_unit()
    return tuple(unit.bytes * vectors for vectors in (1, 2, 4) if vectors <= unit.registers // 8)


@functools.cache
def routine(dtype: str, width: int) -> jit.Code:
    """matmul(out, a, b, rows, columns, depth, a's two strides, b's two strides, b is packed, worker, workers)."""
    return jit.routine("matmul", (dtype, width), lambda: _Matmul(Module(), dtype, width).f.module.compiled())


class _Matmul:
    def __init__(self, module: Module, dtype: str, width: int) -> None:
        unit = jit.vector_unit()
        self.dtype, self.width, self.lanes = dtype, width, unit.bytes // ITEMSIZE[dtype]
        self.vectors, self.run = width // self.lanes, RUN * (2 if width * ITEMSIZE[dtype] < 256 else 1)
        tile_rows = (1, 2, 4, 6 if 8 * self.vectors == unit.registers else 8)  # the others finish a block
        self.f = f = module.function("matmul", ["ptr"] * 3 + ["int64"] * 10, exported=True)
        out, a, b, rows, self.columns, depth, *strides, packed, worker, workers = f.parameters
        self.panel = own_panel = f.allocate(dtype, count=self.run * self.width)
        packed_a = f.allocate(dtype, count=self.run * BLOCK_ROWS)
        panels = f.blocks_in(self.columns, self.width)
        # Equal blocks of whole tiles, and enough of them for every worker.
        blocks = f.maximum(f.blocks_in(rows, BLOCK_ROWS), f.blocks_in(workers, f.maximum(panels, 1)))
        block_rows = f.multiply(f.blocks_in(f.maximum(f.blocks_in(rows, blocks), 1), tile_rows[-1]), tile_rows[-1])
        jobs = f.multiply(f.blocks_in(rows, block_rows), panels)
        first_job, end_job = (f.binary("sdiv", f.multiply(jobs, k), workers) for k in (worker, f.add(worker, 1)))
        is_transposed = f.binary("and", f.equal(strides[0], 1), f.less(1, strides[1]))

        with f.loop(0, f.maximum(depth, 1), self.run) as start, f.loop(first_job, end_job) as job:
            self.count, self.is_first = f.minimum(f.subtract(depth, start), self.run), f.equal(start, 0)
            top, left = (
                f.multiply(f.binary("sdiv", job, panels), block_rows),
                f.multiply(f.binary("srem", job, panels), self.width),
            )
            height, wide = (
                f.minimum(f.subtract(rows, top), block_rows),
                f.minimum(f.subtract(self.columns, left), self.width),
            )
            self.is_full = f.equal(wide, self.width)
            remaining = f.convert("trunc", wide, "int32")
            self.masks = [
                f.less(lane_numbers(range(k, k + self.lanes), "int32"), remaining)
                for k in range(0, self.width, self.lanes)
            ]
            block = self._at(a, top, start, *strides[:2])
            is_new_block = f.binary("or", f.equal(job, first_job), f.equal(left, 0))
            with f.when(f.binary("and", is_transposed, is_new_block)), f.loop(0, self.count) as k:
                line = self._at(block, k, 0, strides[1], 0)
                f.copy(self._at(packed_a, k, 0, BLOCK_ROWS, 0), line, f.multiply(height, ITEMSIZE[dtype]))
            block, a_step = f.select(is_transposed, packed_a, block), f.select(is_transposed, BLOCK_ROWS, strides[1])
            with f.when(f.equal(packed, 0)):
                self._pack(self._at(b, start, left, *strides[2:]), wide, *strides[2:])
            self.panel = f.select(f.equal(packed, 0), own_panel, self._at(b, start, left, self.width, depth))
            with f.loop(0, height, tile_rows[-1]) as row:
                used = f.minimum(f.subtract(height, row), tile_rows[-1])
                corner = self._at(out, f.add(top, row), left, self.columns, 1)
                for fewer, size in zip((0, *tile_rows), tile_rows):
                    with f.when(f.binary("and", f.less(fewer, used), f.less(used, size + 1))):
                        self._tile(corner, self._at(block, row, 0, strides[0], 0), strides[0], a_step, size, used)

    def _at(self, base: Register, row: Register | int, column: Register | int, *strides: Register | int) -> Register:
        f = self.f
        return f.offset(base, f.add(f.multiply(row, strides[0]), f.multiply(column, strides[1])), self.dtype)

    def _pack(self, b: Register, wide: Register, row_stride: Register, column_stride: Register) -> None:
        f = self.f
        is_contiguous = f.equal(column_stride, 1)
        with f.loop(0, self.count) as k:
            for v, mask in enumerate(self.masks):
                start, is_read = self._at(b, k, v * self.lanes, row_stride, 1), f.binary("and", mask, is_contiguous)
                line = f.load(start, self.dtype, self.lanes, is_read)
                f.store(line, self._at(self.panel, k, v * self.lanes, self.width, 1))
        unpacked, is_transposed = f.select(is_contiguous, 0, wide), f.equal(row_stride, 1)
        shape = [self.count, f.select(is_transposed, unpacked, 0)]
        copy_transposed(f, self.dtype, self.panel, self.width, b, column_stride, shape)
        with f.loop(0, self.count) as k, f.loop(0, f.select(is_transposed, 0, unpacked)) as j:
            element = f.load(self._at(b, k, j, row_stride, column_stride), self.dtype)
            f.store(element, self._at(self.panel, k, j, self.width, 1))

    def _tile(
        self, out: Register, a: Register, row_stride: Register, step: Register, size: int, used: Register
    ) -> None:
        """`used` rows of the result. Spare rows of the tile repeat the last one."""
        f, dtype, lanes = self.f, self.dtype, self.lanes
        zero = f.widened(constant(0, dtype), lanes)
        sums = [[f.variable(zero) for _ in range(self.vectors)] for _ in range(size)]
        rows = [row if 2 * row < size else f.minimum(f.subtract(used, 1), row) for row in range(size)]
        places = [
            (slot, self._at(out, row, v * lanes, self.columns, 1), self.masks[v])
            for row, slots in zip(rows, sums)
            for v, slot in enumerate(slots)
        ]
        for _, place, _ in places:
            f.prefetch(place)
        with f.loop(0, self.count) as k:
            line = [
                f.load(self._at(self.panel, k, v * lanes, self.width, 1), dtype, lanes) for v in range(self.vectors)
            ]
            for row, slots in zip(rows, sums):
                factor = f.widened(f.load(self._at(a, row, k, row_stride, step), dtype), lanes)
                for slot, vector in zip(slots, line):
                    f.store(operation(f, "multiply_add", dtype, [factor, vector, f.load(slot, dtype, lanes)]), slot)
        with f.when(f.binary("xor", self.is_first, constant(True, "bool"))):
            for slot, place, mask in places:
                f.store(f.binary("fadd", f.load(slot, dtype, lanes), f.load(place, dtype, lanes, mask)), slot)
        for is_masked in (False, True):  # masked stores are slow on some processors
            with f.when(f.binary("xor", self.is_full, constant(is_masked, "bool"))):
                for slot, place, mask in places:
                    f.store(f.load(slot, dtype, lanes), place, mask if is_masked else None)

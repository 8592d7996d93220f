"""Renders a resident loop as one Triton kernel, in which each program runs all the steps for its tile."""

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from lazyt.fusion import schedule
from lazyt.fusion.index import ZERO, Index, Symbol, product
from lazyt.fusion.kernel import TRUE, Buffer, Kernel, Store, Value, const
from lazyt.fusion.schedule import Copy, Launch, Let, Loop, Program, Read, Resident, Step, Verify
from lazyt.fusion.transforms import kernel_for
from lazyt.triton_gen.cells import Cell, Cells
from lazyt.triton_gen.render import KernelWriter
from lazyt.triton_gen.spelling import literal
from lazyt.triton_gen.tiling import NARROW_LIMIT, Tiling, TilingInAProgram
from lazyt.triton_gen.writer import Rendered, Writer, identifier


class Window(NamedTuple):
    """A loop with `until` runs its steps from `first` to `end`, so that the host can grow its histories between.

    `outcome` gets the number of steps taken so far, and whether the loop has stopped.
    """

    first: Symbol
    end: Symbol
    outcome: Buffer


WINDOW = Window(Symbol("first", (ZERO, ZERO)), Symbol("end", (ZERO, ZERO)), Buffer("int64", Index.of(2), "outcome"))


def render_resident(resident: Resident, program: Program) -> Rendered:
    return _ResidentWriter(resident, program).rendered


def _warps(kernels: Sequence[Kernel], program: Program) -> int:
    """Reductions are quickest within one warp, and anything else with a thread for each element."""
    scopes = {value.axes for kernel in kernels for value in kernel.values}
    scopes |= {frozenset((*kernel.grid, *store.axes)) for kernel in kernels for store in kernel.stores}
    largest = max((program.hints.rounded(product(axis.bound for axis in scope), 2**14) for scope in scopes), default=1)
    return min(8, max(1, largest // (256 if any(kernel.reductions for kernel in kernels) else 32)))


class _ResidentWriter:
    def __init__(self, resident: Resident, program: Program) -> None:
        self.resident, self.program, hints = resident, program, program.hints
        steps = list(schedule.all_steps(resident.body))
        kernels, local = [step.kernel for step in steps if isinstance(step, Launch)], schedule.found_symbols(steps)
        warps = _warps(kernels, program)
        self.threads = 32 * warps
        self.tilings: dict[Kernel, Tiling] = {k: TilingInAProgram(k, hints, self.threads) for k in kernels}
        copies = [(step.destination, step.source) for step in steps if isinstance(step, Copy)]
        scalars = [b for step in steps if not isinstance(step, Launch | Copy) for b in schedule.read_buffers(step)]
        self.cells = Cells(self.tilings, copies, scalars, local, hints, self.threads)
        is_narrow = all(tiling.fits_32_bits() for tiling in self.tilings.values())
        is_narrow &= all(hints.surely_at_most(b.count, NARROW_LIMIT) for pair in copies for b in pair)
        self.out = out = Writer(hints, is_narrow, local=[resident.counter, *local])
        self.may_fail = any(isinstance(step, Launch) and step.checks_indices for step in steps)
        self.unsettled_reads: set[Buffer] = set()  # in memory, since the last barrier
        self.unsettled_writes: set[Buffer] = set()

        out.write(f"{out.names[resident.counter]} = tl.program_id(0).to(tl.int64)")
        for symbol in local:
            out.write(f"{out.names[symbol]} = tl.full((), 0, tl.int64)")
        if self.may_fail:
            out.write("ok = tl.full((), 1, tl.int1)")
        self.written = schedule.written_buffers(resident)
        self.variables = self._enter()
        self._steps(resident.body, is_outermost=True)
        self._leave()
        self.rendered = out.finish("loop_kernel", warps, resident.tiles)

    def _enter(self) -> dict[Cell, str]:
        out, variables = self.out, {}
        for buffer in self.resident.private:
            if buffer not in self.cells.held and self.resident.tiles != 1:
                out.write(f"{out.pointer(buffer)} += {out.index(self.resident.counter.index * buffer.count)}")
        cells = [*itertools.chain(*self.cells.held.values()), *(cell for cell, _ in self.cells.accesses.values())]
        for cell in dict.fromkeys(cells):
            if cell.buffer in self.resident.private:
                first = literal(const(0, cell.buffer.dtype), str(cell.shape))
            else:
                pointer, masked = self._place(cell)
                first = f"tl.load({pointer}{masked}{', other=0' if masked else ''})" + " != 0" * (
                    cell.buffer.dtype == "bool"
                )
            variables[cell] = out.assign(identifier(cell.buffer) + "_held", first)
        if any(b in self.written and b not in self.resident.private for b in self.cells.held):
            out.write("tl.debug_barrier()  # every thread has the initial state before any writes the final one")
        return variables

    def _leave(self) -> None:
        for cell, name in self.variables.items():
            if cell.buffer in self.written and cell.buffer not in self.resident.private:
                pointer, masked = self._place(cell)
                self.out.write(f"tl.store({pointer}, {name}{'.to(tl.uint8)' * (cell.buffer.dtype == 'bool')}{masked})")

    def _place(self, cell: Cell) -> tuple[str, str]:
        out, rank = self.out, len(cell.dimensions)
        pointer, masks = out.pointer(cell.buffer) + ("" if cell.start == 0 else f" + ({out.index(cell.start)})"), []
        for k, (stride, extent, block) in enumerate(cell.dimensions):
            subscript = f"[{', '.join(':' if other == k else 'None' for other in range(rank))}]" * (rank > 1)
            lanes = out.assign("r", f"tl.arange(0, {block}){'.to(tl.int64)' * (not out.is_narrow)}{subscript}")
            pointer += f" + {lanes}" if stride == 1 else f" + {lanes} * ({out.index(stride)})"
            masks.append(f"({lanes} < {out.index(extent)})")
        return pointer, f", mask={' & '.join(masks)}" if masks else ""

    def _settle(self, reads: set[Buffer], writes: set[Buffer]) -> None:
        """Threads meet before any uses memory that another may still be using."""
        reads, writes = (
            {b for b in buffers if b not in self.cells.held and b in self.written} for buffers in (reads, writes)
        )
        if (reads | writes) & self.unsettled_writes or writes & self.unsettled_reads:
            self._barrier()
        self.unsettled_reads |= reads
        self.unsettled_writes |= writes

    def _barrier(self) -> None:
        self.out.write("tl.debug_barrier()")
        self.unsettled_reads, self.unsettled_writes = set(), set()

    def _steps(self, steps: Sequence[Step], is_outermost: bool = False) -> None:
        """After a failed check nothing more runs, since what follows may trust that it held."""
        for is_verify, run in itertools.groupby(steps, lambda step: isinstance(step, Verify)):
            if not is_verify:
                with self.out.block("if ok:") if self.may_fail and not is_outermost else nullcontext():
                    for step in run:
                        self._step(step, is_outermost)

    def _step(self, step: Step, is_outermost: bool) -> None:
        out = self.out
        match step:
            case Launch():
                self._kernel(step.kernel)
            case Copy() if step.source in self.cells.held:
                for new, old in zip(self.cells.held[step.destination], self.cells.held[step.source]):
                    out.write(f"{self.variables[new]} = {self.variables[old]}")
            case Copy():
                kernel = kernel_for(step, out.hints)
                self.tilings[kernel] = TilingInAProgram(kernel, out.hints, self.threads)
                self._kernel(kernel)
            case Let():
                out.write(f"{out.names[step.symbol]} = tl.cast({out.index(step.value, wide=True)}, tl.int64)")
            case Read():
                out.write(f"{out.names[step.symbol]} = {self._scalar(step.buffer)}.to(tl.int64)")
            case Loop():
                self._loop(step, is_outermost and step.stop is not None)

    def _scalar(self, buffer: Buffer) -> str:
        if buffer in self.cells.held:
            return self.variables[self.cells.held[buffer][0]]
        self._settle({buffer}, set())
        return f"tl.load({self.out.pointer(buffer)})"

    def _kernel(self, kernel: Kernel) -> None:
        self._settle(set(schedule.read_buffers(Launch(kernel))), {store.buffer for store in kernel.stores})
        self.out.write(f"# {', '.join(kernel.operations) or 'copy'}")
        _InnerKernelWriter(self, kernel).write()

    def _loop(self, loop: Loop, is_windowed: bool) -> None:
        out = self.out
        counter, taken = out.names[loop.counter], out.names[loop.steps_taken]
        first, end = (WINDOW.first.index, WINDOW.end.index) if is_windowed else (ZERO, loop.length)
        if self.unsettled_writes or self.unsettled_reads:
            self._barrier()
        out.write(f"{taken} = tl.cast({out.index(first)}, tl.int64)")
        limit = out.assign("length", f"tl.cast({out.index(end, wide=True)}, tl.int64)")
        if loop.stop is None:
            head = f"for {(number := out.fresh('t'))} in range(0, {limit}):"
        else:
            going, number = out.assign("going", "tl.full((), 1, tl.int1)"), taken
            head = f"while ({taken} < {limit}) & {going}:"
        with out.block(head):
            out.write(f"{counter} = tl.cast({number}, tl.int64)")
            self._steps(loop.body)
            out.write(f"{taken} = {counter} + 1")
            if loop.stop is not None:
                out.write(f"{going} = ({self._scalar(loop.stop)}.to(tl.int32) == 0){' & ok' * self.may_fail}")
            read = {b for step in schedule.all_steps([loop]) for b in schedule.read_buffers(step)}
            if (self.unsettled_reads | self.unsettled_writes) & read:
                self._barrier()
        if is_windowed:
            out.write(f"tl.store({out.pointer(WINDOW.outcome)}, {taken})")
            out.write(f"tl.store({out.pointer(WINDOW.outcome)} + 1, 1 - {going}.to(tl.int64))")


class _InnerKernelWriter(KernelWriter):
    """Uses variables in place of the memory that is held in cells."""

    def __init__(self, outer: _ResidentWriter, kernel: Kernel) -> None:
        super().__init__(outer.out, kernel, outer.tilings[kernel])
        self.outer = outer

    def value(self, value: Value) -> str:
        if value.op != "load" or not (
            access := self.outer.cells.accesses.get((self.kernel, value.attr[0], value.attr[1]))
        ):
            return super().value(value)
        order = tuple(access.axes.index(axis) for axis in self.tiling.blocks if axis in access.axes)
        return _permuted(self.outer.variables[access.cell], order) + self.expanded(access.axes)

    def store(self, store: Store) -> None:
        axes = (*self.kernel.grid, *store.axes)
        if not (access := self.outer.cells.accesses.get((self.kernel, store.buffer, store.offset))):
            super().store(store)
            if store.buffer is self.outer.program.errors:
                is_bad = f"({self.mask(axes, store.mask) or literal(TRUE)}).to(tl.int32)"
                self.out.write(f"ok = ok & ({is_bad if self.shape(axes) == '()' else f'tl.max({is_bad})'} == 0)")
            return
        value, own = self.out.names[store.value], [axis for axis in self.tiling.blocks if axis in axes]
        if not store.value.axes >= set(own):
            value = f"tl.broadcast_to({value}, {self.shape(own)})"
        if self.expanded(own):
            value = f"tl.reshape({value}, {tuple(self.tiling.blocks[axis] for axis in own)})"
        self.out.write(f"{self.outer.variables[access.cell]} = {_permuted(value, tuple(map(own.index, access.axes)))}")


def _permuted(tensor: str, order: tuple[int, ...]) -> str:
    return tensor if order == tuple(sorted(order)) else f"tl.permute({tensor}, {order})"

"""Renders one kernel as Triton source."""

import math
from collections.abc import Iterable, Sequence
from contextlib import nullcontext

from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ZERO, Axis, Index, call
from lazyt.fusion.kernel import TRUE, Buffer, Kernel, Store, Value, neutral, reduce
from lazyt.fusion.nest import Pass, Statement, nest, within
from lazyt.fusion.schedule import Launch, read_buffers
from lazyt.triton_gen.spelling import literal, spell
from lazyt.triton_gen.tiling import Tiling
from lazyt.triton_gen.writer import Rendered, Writer


def render(kernel: Kernel, hints: Hints) -> Rendered:
    tiling = Tiling(kernel, hints)
    out = Writer(hints, tiling.fits_32_bits(), tiling.multiples_of_four())
    writer = KernelWriter(out, kernel, tiling)
    writer.open_grid(f"tl.program_id(0).to({out.integer})")
    writer.write()
    is_tunable = not kernel.serial_axes and set(read_buffers(Launch(kernel))).isdisjoint(
        s.buffer for s in kernel.stores
    )
    return out.finish(f"{kernel.name}_kernel", tiling.warps, tiling.programs)._replace(is_tunable=is_tunable)


def render_bundle(kernels: Sequence[Kernel], hints: Hints) -> Rendered:
    """The first so many programs run the first kernel, and so on."""
    tilings = [Tiling(kernel, hints) for kernel in kernels]
    aligned = [symbol for tiling in tilings for symbol in tiling.multiples_of_four()]
    out, start = Writer(hints, all(tiling.fits_32_bits() for tiling in tilings), aligned), ZERO
    number = out.assign("program", f"tl.program_id(0).to({out.integer})")
    for kernel, tiling in zip(kernels, tilings):
        end = start + call("max", tiling.programs, 0)
        first, last = out.given(start), out.given(end)
        with out.block(f"if ({number} >= {first}) & ({number} < {last}):  # {', '.join(kernel.operations) or 'copy'}"):
            writer = KernelWriter(out, kernel, tiling)
            writer.open_grid(f"{number} - {first}")
            writer.write()
        start = end
    return out.finish("bundle_kernel", max(tiling.warps for tiling in tilings), start)


class KernelWriter:
    """One program loops over the whole grid, unless `open_grid` has spread that over many."""

    def __init__(self, out: Writer, kernel: Kernel, tiling: Tiling) -> None:
        self.out, self.kernel, self.tiling = out, kernel, tiling
        self._in_range: dict[Axis, str] = {}
        self._kept: dict[Value, str] = {}
        self._folded: dict[Store, str] = {}
        self._so_far: dict[Value, str] = {}
        self._spread: Sequence[Axis] = ()
        self._needs_barrier: set[Buffer] = {load.attr[0] for load in kernel.loads}

    def write(self) -> None:
        self.out.names = self.out.names.new_child()
        self._statements(nest(self.kernel, lambda axis, _: self.tiling.is_whole(axis)))
        self.out.names = self.out.names.parents

    def open_grid(self, program: str) -> None:
        """The grid is flattened, because only its first dimension may be long."""
        out, self._spread = self.out, self.kernel.grid
        blocks = [self.tiling.blocks.get(axis, 1) for axis in self._spread]
        counts = self.tiling.block_counts
        rest = out.assign("program", program) if self._spread else ""
        for k, axis in reversed(list(enumerate(self._spread))):
            number, block, extent = rest, blocks[k], out.index(axis.extent)
            if k:
                rounded = f"({extent} + {block - 1}) // {block}" if block > 1 else extent
                count = out.assign("blocks", rounded if counts[k].number is None else str(counts[k].number))
                number, rest = f"{rest} % {count}", out.assign("program", f"{rest} // {count}")
            self._open(axis, "i", f"{number} * {block}" if block > 1 else number)

    def shape(self, axes: Iterable[Axis]) -> str:
        sizes = tuple(block if axis in set(axes) else 1 for axis, block in self.tiling.blocks.items())
        return str(sizes if math.prod(sizes) > 1 else ())

    def expanded(self, axes: Iterable[Axis]) -> str:
        """The subscript that gives a tensor over `axes` the kernel's rank."""
        marks = [":" if axis in set(axes) else "None" for axis in self.tiling.blocks]
        return f"[{', '.join(marks)}]" if {":", "None"} <= set(marks) else ""

    def _open(self, axis: Axis, stem: str, start: str | None) -> None:
        out, blocks = self.out, self.tiling.blocks
        if axis not in blocks:
            out.names[axis] = out.assign(stem, f"tl.cast({start}, {out.integer})")
            return
        lanes = f"tl.arange(0, {blocks[axis]})" + ("" if out.is_narrow else ".to(tl.int64)") + self.expanded([axis])
        name = out.names[axis] = out.assign(stem, f"{start} + {lanes}" if start else lanes)
        self._in_range[axis] = f"{name}_mask"
        out.write(f"{name}_mask = {name} < {out.index(axis.extent)}")

    def _statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Store) and statement.folds:
                total, term = self._folded[statement], self.out.names[statement.value]
                self.out.write(f"{total} = {spell(statement.folds, statement.value.dtype, [total, term])}")
            elif isinstance(statement, Store):
                self.store(statement)
            elif isinstance(statement, Value):
                self.out.names[statement] = self.out.assign(
                    "c" if statement.op == "const" else "v", self.value(statement)
                )
            elif statement.axis in self._spread:
                self._statements(statement.body)
            else:
                self._pass(statement)

    def value(self, value: Value) -> str:
        if value.op == "const":
            return literal(value)
        if value.op == "index":
            return self.out.index(value.attr, wide=True)
        if value.op == "load":
            return self._load(value.attr[0], value.attr[1], value.axes, value.operands[0] if value.operands else TRUE)
        if value.op == "running":
            return self._running(value)
        return spell(value.op, value.dtype, [self.out.names[operand] for operand in value.operands])

    def _running(self, value: Value) -> str:
        out, (combine, axis), so_far = self.out, value.attr, self._so_far[value]
        terms = out.names[value.operands[0]]
        if axis not in self.tiling.blocks:
            out.write(f"{so_far} = {spell(combine, value.dtype, [so_far, terms])}")
            return so_far
        terms = out.assign("v", f"tl.broadcast_to({terms}, {self.shape(value.axes)})")
        along, routine = list(self.tiling.blocks).index(axis), "cumsum" if combine == "add" else "cumprod"
        totals = out.assign("v", spell(combine, value.dtype, [so_far, f"tl.{routine}({terms}, {along})"]))
        if not self.tiling.is_whole(axis):
            is_last = f"{out.names[axis]} % {self.tiling.blocks[axis]} == {self.tiling.blocks[axis] - 1}"
            last = self._reduced(reduce("add", axis, value), f"tl.where({is_last}, {totals}, 0)")
            out.write(f"{so_far} = {last}")
        return totals

    def mask(self, axes: Iterable[Axis], own: Value) -> str:
        masks = [self._in_range[axis] for axis in self.tiling.blocks if axis in axes]
        return " & ".join(masks + ([] if own is TRUE else [self.out.names[own]]))

    def _access(self, buffer: Buffer, offset: Index, axes: Iterable[Axis], mask: Value) -> tuple[str, str]:
        """A pointer with the shape of `axes`, and the mask argument to go with it."""
        blocked = [axis for axis in self.tiling.blocks if axis in axes]
        pointer = self.out.pointer(buffer) + ("" if offset == 0 else f" + ({self.out.index(offset)})")
        if not offset.axes >= set(blocked):
            pointer += f" + tl.full({self.shape(blocked)}, 0, tl.int32)"
        return pointer, f", mask={masks}" if (masks := self.mask(blocked, mask)) else ""

    def _load(self, buffer: Buffer, offset: Index, axes: Iterable[Axis], mask: Value) -> str:
        pointer, masked = self._access(buffer, offset, axes, mask)
        loaded = f"tl.load({pointer}{masked}{', other=0' if masked else ''})"
        return f"{loaded} != 0" if buffer.dtype == "bool" else loaded

    def store(self, store: Store) -> None:
        out, axes = self.out, (*self.kernel.grid, *store.axes)
        value = out.names[store.value]
        if not store.offset.axes and not store.combine and store.buffer.dtype == "int64" and self.shape(axes) != "()":
            self._store_one(store, axes)
            return
        if store.combine and not store.atomic:
            old = out.assign("v", self._load(store.buffer, store.offset, axes, store.mask))
            value = out.assign("v", spell(store.combine, store.value.dtype, [old, value]))
        if (store.combine and not store.atomic) or store.buffer in self._needs_barrier:
            out.write("tl.debug_barrier()  # every thread reads the old value before any writes the new")
            self._needs_barrier = self._needs_barrier if store.axes else set()
        pointer, masked = self._access(store.buffer, store.offset, axes, store.mask)
        if store.combine and store.atomic:
            out.write(f'tl.atomic_{store.combine[:3]}({pointer}, {value}{masked}, sem="relaxed")')
        else:
            out.write(f"tl.store({pointer}, {value}{'.to(tl.uint8)' if store.buffer.dtype == 'bool' else ''}{masked})")
        if store.combine and any(axis.ordered for axis in store.axes):
            out.write("tl.debug_barrier()  # the next step may touch the same place")

    def _store_one(self, store: Store, axes: Sequence[Axis]) -> None:
        """Of values for one place, as an index check has. Triton 3.6 may fail to lay out a tensor of equal pointers."""
        out, mask = self.out, self.mask(axes, store.mask)
        chosen = f"tl.max(tl.where({mask}, {out.names[store.value]}, {literal(neutral('maximum', 'int64'))}))"
        pointer, _ = self._access(store.buffer, store.offset, (), TRUE)
        out.write(f"tl.store({pointer}, {chosen}, mask=tl.max(({mask}).to(tl.int32)) > 0)")

    def _pass(self, loop: Pass) -> None:
        out, axis, is_whole = self.out, loop.axis, self.tiling.is_whole(loop.axis)
        start, totals = None if is_whole else out.fresh("start"), self._start_totals(loop, is_whole)
        head = f"for {start} in range(0, {out.index(axis.extent)}, {self.tiling.blocks.get(axis, 1)}):"
        outer_masks = dict(self._in_range)
        out.names = out.names.new_child({value: self._kept[value] for value in loop.recalled})
        with nullcontext() if is_whole else out.block(head):
            self._open(axis, "r", start)
            self._statements(loop.body)
            self._kept |= {value: out.names[value] for value in loop.kept}
            for value in loop.reductions:
                combine, term = value.attr[0], out.names[value.operands[0]]
                if axis in self.tiling.blocks:
                    term = out.assign(
                        "v", f"tl.where({self._in_range[axis]}, {term}, {literal(neutral(combine, value.dtype))})"
                    )
                if is_whole:
                    totals[value] = term
                else:
                    out.write(f"{totals[value]} = {spell(combine, value.dtype, [totals[value], term])}")
        out.names, self._in_range = out.names.parents, outer_masks
        for value, total in totals.items():
            out.names[value] = out.assign("v", self._reduced(value, total)) if axis in self.tiling.blocks else total
        for store in [store for store in self._folded if store.axes[0] is axis]:
            self._store_folded(store)

    def _start_totals(self, loop: Pass, is_whole: bool) -> dict[Value, str]:
        """Gives those of the reductions, which a loop of one step needs none of."""

        def started(combine: str, dtype: str, axes: Iterable[Axis]) -> str:
            return self.out.assign("total", literal(neutral(combine, dtype), self.shape(axes)))

        for store in within(loop.body):
            if isinstance(store, Store) and store.folds and store.axes[0] is loop.axis:
                self._folded[store] = started(store.folds, store.value.dtype, {*self.kernel.grid, *store.axes})
        self._so_far |= {x: started(x.attr[0], x.dtype, x.axes - {loop.axis}) for x in loop.running}
        return {} if is_whole else {x: started(x.attr[0], x.dtype, {loop.axis, *x.axes}) for x in loop.reductions}

    def _store_folded(self, store: Store) -> None:
        """The totals have stayed in registers, as one block covers each of their axes."""
        self.out.names = self.out.names.new_child()
        for axis in store.axes[1:]:
            self._open(axis, "r", None)
        pointer, masked = self._access(store.buffer, store.offset, (*self.kernel.grid, *store.axes), TRUE)
        self.out.write(f"tl.store({pointer}, {self._folded.pop(store)}{masked})")
        self.out.names = self.out.names.parents

    def _reduced(self, value: Value, total: str) -> str:
        combine, axis = value.attr
        is_scalar = not value.axes & self.tiling.blocks.keys()
        along, keep = ("None", "") if is_scalar else (list(self.tiling.blocks).index(axis), ", keep_dims=True")
        return (
            f"tl.sum({total}, {along}{keep})"
            if combine == "add"
            else f"tl.reduce({total}, {along}, combine.{combine}{keep})"
        )

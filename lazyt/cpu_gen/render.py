"""Renders one kernel as an LLVM function."""

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext

from lazyt.core.dtypes import FLOATS
from lazyt.cpu_gen import maths
from lazyt.cpu_gen.builder import Module, Register, constant, lane_numbers
from lazyt.cpu_gen.edges import edge_conditions
from lazyt.cpu_gen.operations import across_lanes, along_lanes, any_lane, cast, operation, polynomial
from lazyt.cpu_gen.searches import ends_when_found, search_in
from lazyt.cpu_gen.squares import Turned, copy_transposed, with_turned_loads
from lazyt.cpu_gen.vectorise import Vectoriser, body_cost, cost_of, short_stride
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import Atom, Axis, Index, Symbol, total
from lazyt.fusion.kernel import TRUE, Buffer, Kernel, Store, Value, neutral
from lazyt.fusion.nest import Pass, Statement, nest

LONGEST_KEPT_ROW = 4096
ACCESS = 4  # additions that a load or store is worth, since each core brings its own cache
MOST_INLINED_MATHS = 40  # calls in one kernel
MOST_REPEATED_COST = 400  # of a loop's body; one costlier is masked throughout, instead of written again for the tail
WORK_FOR_A_THREAD = 400_000  # additions of one element: enough to be worth moving their data to another core


def stored_as(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


class KernelFunction:
    """Takes the kernel's buffers, then its `symbols`, then if it is threaded a worker's number and their count.

    `pinned` symbols are compiled in as constants, which changes no result.
    """

    def __init__(
        self,
        module: Module,
        name: str,
        kernel: Kernel,
        hints: Hints,
        pinned: Mapping[Symbol, int],
        inline: bool,
        may_split: bool,
        on_stack: Collection[Buffer],
    ) -> None:
        self.hints, self.pinned, self.on_stack = hints, pinned, on_stack
        through_tiles, self.turned = with_turned_loads(kernel)
        statements = nest(through_tiles, self._may_keep)
        self.vector_lanes = Vectoriser(kernel, statements, hints).lanes
        self.inlines_maths = sum(value.op in maths.INLINE for value in kernel.values) <= MOST_INLINED_MATHS
        self.work = _work(statements)
        long_axes = [axis for axis in kernel.grid if not hints.at_most(axis.extent, 16)] or kernel.grid
        self.split = (
            long_axes[0] if may_split and long_axes and not hints.at_most(self.work, 2 * WORK_FOR_A_THREAD) else None
        )
        self.symbols = [symbol for symbol in kernel.symbols if symbol not in pinned]
        parameters = ["ptr"] * len(kernel.buffers) + ["int64"] * (len(self.symbols) + 2 * bool(self.split))
        self.f = module.function(name, parameters, "alwaysinline" if inline and not self.split else "noinline")
        self.pointers = dict(zip(kernel.buffers, self.f.parameters))
        self.known: ChainMap[Atom, Register] = ChainMap(
            dict(zip(self.symbols, self.f.parameters[len(kernel.buffers) :]))
        )
        self.known.update({symbol: constant(pinned[symbol]) for symbol in kernel.symbols if symbol in pinned})
        self.rows: dict[Value, tuple[Register, int]] = {}  # where kept values are, and their lanes
        self.axis: Axis | None = None  # the vector axis, its lanes, and which of them are in range
        self.lanes = 1
        self.tail: Register | None = None
        self.tail_lanes: int | None = None  # how many they are, if that is known
        self.so_far: dict[Value, tuple[Register, int]] = {}  # where running totals are, and their lanes
        self.exits: dict[Pass, str] = {}  # of the loops that end at what they search for
        self.settled: dict[Value, bool] = {}  # conditions that are the same all through this part of a loop
        self._statements(statements)

    def _may_keep(self, axis: Axis, value: Value) -> bool:
        is_costly = value.op == "reduce" or cost_of(value) > 3
        return is_costly and self.hints.surely_at_most(axis.bound, LONGEST_KEPT_ROW)

    def _index(self, index: Index, first_lane: bool = False) -> Register:
        def lookup(atom: Atom) -> Register:
            if atom is self.axis and not first_lane:
                return self.f.add(self.known[atom], lane_numbers(range(self.lanes)))
            return self.known[atom]

        return polynomial(self.f, index, lookup)

    def _statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Pass):
                self._pass(statement)
            elif isinstance(statement, Store):
                self._store(statement)
            else:
                self.known[statement] = self._value(statement)

    def _value(self, value: Value) -> Register:
        if value.op == "const" or value in self.settled:
            return constant(self.settled.get(value, value.attr), value.dtype)
        if value.op == "index":
            return self._index(value.attr)
        if value.op == "load":
            return self._load(value.attr[0], value.attr[1], self.known[value.operands[0]] if value.operands else None)
        if value.op == "running":
            return self._running(value)
        if value.op in maths.INLINE:
            return maths.call(self.f, value.op, self.known[value.operands[0]], self.inlines_maths)
        return operation(self.f, value.op, value.dtype, [self.known[operand] for operand in value.operands])

    def _running(self, value: Value) -> Register:
        f, (combine, axis), (slot, lanes) = self.f, value.attr, self.so_far[value]
        before, terms = f.load(slot, value.dtype, lanes), self.known[value.operands[0]]
        if axis is self.axis:
            totals = along_lanes(f, combine, before, f.widened(terms, self.lanes))
            f.store(f.shuffle(totals, [self.lanes - 1]), slot)
        else:
            f.store(totals := operation(f, combine, value.dtype, [before, terms]), slot)
        return totals

    def _address(self, buffer: Buffer, offset: Index, lanes: int) -> tuple[Register, bool]:
        """A pointer to consecutive lanes, or else one for each lane; and whether consecutive lanes run backwards."""
        stride = offset.stride(self.axis) if self.axis and lanes > 1 else 1
        if stride in (1, -1):
            count = self._index(offset - (lanes - 1) if stride == -1 else offset, first_lane=True)
        else:
            count = self.f.widened(self._index(offset), lanes)
        return self.f.offset(self.pointers[buffer], count, stored_as(buffer.dtype)), stride == -1

    def _in_range(self, mask: Register | None, lanes: int) -> Register | None:
        if lanes == 1 or self.tail is None:
            return mask and self.f.widened(mask, lanes)
        return self.tail if mask is None else self.f.binary("and", mask, self.tail)

    def _reversed(self, x: Register) -> Register:
        return self.f.shuffle(x, range(x.lanes)[::-1])

    def _exact_lanes(self, buffer: Buffer, offset: Index) -> int | None:
        """The length of a last short vector on the stack: without a mask, LLVM can keep it in a register."""
        is_plain = buffer in self.on_stack and buffer.dtype != "bool" and self.axis and offset.stride(self.axis) == 1
        return self.tail_lanes if is_plain else None

    def _load(self, buffer: Buffer, offset: Index, mask: Register | None) -> Register:
        f, dtype = self.f, stored_as(buffer.dtype)
        lanes = self.lanes if self.axis in offset.axes or (mask and mask.lanes > 1) else 1
        if mask is None and (used := self._exact_lanes(buffer, offset)):
            part = f.load(self._address(buffer, offset, lanes)[0], dtype, used)
            return f.widened(part, lanes) if used == 1 else f.shuffle(part, [min(k, used - 1) for k in range(lanes)])
        mask = self._in_range(mask, lanes)
        if not mask and lanes > 1 and buffer.dtype != "bool" and (step := short_stride(offset, self.axis)):
            first = f.offset(self.pointers[buffer], self._index(offset, first_lane=True), dtype)
            return f.shuffle(f.load(first, dtype, (lanes - 1) * step + 1), range(0, lanes * step, step))
        pointer, backwards = self._address(buffer, offset, lanes)
        if mask and pointer.lanes == lanes:  # reading a zero in place of each masked element needs no branches
            pointer, mask = f.select(mask, pointer, f.variable(constant(0))), None
        loaded = f.load(pointer, dtype, lanes, mask and (self._reversed(mask) if backwards else mask))
        loaded = self._reversed(loaded) if backwards else loaded
        return f.binary("icmp ne", loaded, constant(0, dtype)) if buffer.dtype == "bool" else loaded

    def _store(self, store: Store) -> None:
        f, lanes = self.f, self.lanes
        value, own_mask = self.known[store.value], None if store.mask is TRUE else self.known[store.mask]
        if store.folds:
            start, is_later = self._value(neutral(store.folds, value.dtype)), f.less(0, self.known[store.axes[0]])
            so_far = f.select(is_later, self._load(store.buffer, store.offset, None), start)
            value = operation(f, store.folds, value.dtype, [value, so_far])
        if store.combine:
            value = operation(f, store.combine, value.dtype, [self._load(store.buffer, store.offset, own_mask), value])
        value, mask = f.widened(cast(f, value, stored_as(value.dtype)), lanes), self._in_range(own_mask, lanes)
        pointer, backwards = self._address(store.buffer, store.offset, lanes)
        if backwards:
            value, mask = self._reversed(value), mask and self._reversed(mask)
        if own_mask is None and (used := self._exact_lanes(store.buffer, store.offset)):
            f.store(f.shuffle(value, range(used)), pointer)
        elif own_mask is None or mask is None:
            f.store(value, pointer, mask)
        else:
            with f.when(any_lane(f, mask)):
                f.store(value, pointer, mask if lanes > 1 else None)

    def _pass(self, loop: Pass) -> None:
        f, axis = self.f, loop.axis
        for turned in self.turned:
            if turned.rows is axis:
                self._fill(turned)
        is_vector = loop in self.vector_lanes
        if is_vector:
            self.axis, self.lanes = axis, self.vector_lanes[loop]
        step = self.lanes if is_vector else 1
        totals = self._open(loop, is_vector)
        first, end = self._range(axis, step)
        extent = axis.extent.number_given(self.pinned)
        has_tail = is_vector and (extent is None or extent % step)
        has_whole_steps = extent is None or extent >= step
        if has_tail and has_whole_steps and body_cost(loop) > MOST_REPEATED_COST:
            with f.loop(first, end, step) as counter:
                self._masked_step(loop, counter, f.minimum(f.subtract(end, counter), step), totals)
        else:
            if has_whole_steps:
                after = f.label()
                if (is_vector or self.lanes == 1) and ends_when_found(loop):
                    self.exits[loop] = after
                with f.loop(first, f.subtract(end, step - 1), step, after) as counter:
                    self._step_or_interior(loop, counter, step, totals)
                self.exits.pop(loop, None)
            if has_tail:
                counter = f.binary("and", end, -step)
                with f.when(f.binary("and", f.less(counter, end), f.binary("icmp sle", first, counter))):
                    self._masked_step(loop, counter, extent % step if extent else f.subtract(end, counter), totals)

        for reduction, (slot, lanes) in totals.items():
            result = f.load(slot, reduction.dtype, lanes)
            self.known[reduction] = across_lanes(f, reduction.attr[0], result) if is_vector else result
        if is_vector:
            self.axis, self.lanes = None, 1

    def _open(self, loop: Pass, is_vector: bool) -> dict[Value, tuple[Register, int]]:
        """Make room for what outlasts a step. Gives where each reduction's total is, and its lanes."""
        f, step = self.f, self.lanes if is_vector else 1

        def lanes_of(value: Value) -> int:
            return self.lanes if self.axis in value.axes else 1

        def started(total: Value, lanes: int) -> tuple[Register, int]:
            return f.variable(f.widened(self._value(neutral(total.attr[0], total.dtype)), lanes)), lanes

        for value in loop.kept:
            row = self.hints.rounded(loop.axis.bound, LONGEST_KEPT_ROW, 4) + step
            self.rows[value] = f.allocate(stored_as(value.dtype), count=row * lanes_of(value) // step), lanes_of(value)
        self.so_far |= {value: started(value, 1 if is_vector else lanes_of(value)) for value in loop.running}
        return {value: started(value, self.lanes if is_vector else lanes_of(value)) for value in loop.reductions}

    def _fill(self, turned: Turned) -> None:
        f, dtype = self.f, stored_as(turned.tile.dtype)
        tile = self.pointers[turned.tile] = f.allocate(dtype, count=turned.tile.count.evaluate({}))
        source = f.offset(self.pointers[turned.source], self._index(turned.corner), dtype)
        shape = [self._index(axis.extent) for axis in (turned.rows, turned.columns)]
        copy_transposed(f, dtype, tile, self._index(turned.columns.bound), source, self._index(turned.stride), shape)

    def _masked_step(
        self, loop: Pass, counter: Register, used: Register | int, totals: Mapping[Value, tuple[Register, int]]
    ) -> None:
        count = constant(used, "int32") if isinstance(used, int) else self.f.convert("trunc", used, "int32")
        self.tail = self.f.less(lane_numbers(range(self.lanes), "int32"), count)
        self.tail_lanes = used if isinstance(used, int) else None
        self._step(loop, counter, totals)
        self.tail = self.tail_lanes = None

    def _range(self, axis: Axis, step: int) -> tuple[Register, Register]:
        """This worker's share of an axis, in whole vectors."""
        f, extent = self.f, self._index(axis.extent)
        if axis is not self.split:
            return constant(0), extent
        worker, workers = f.parameters[-2:]
        first, end = (
            f.multiply(f.binary("sdiv", f.multiply(f.blocks_in(extent, step), k), workers), step)
            for k in (worker, f.add(worker, 1))
        )
        return first, f.minimum(end, extent)

    def _step_or_interior(
        self, loop: Pass, counter: Register, step: int, totals: Mapping[Value, tuple[Register, int]]
    ) -> None:
        """Away from the edges of shifted and joined arrays, a second copy of the body needs no masks."""
        f, edges = self.f, edge_conditions(loop, self.hints)
        if not edges:
            self._step(loop, counter, totals)
            return
        is_interior = constant(True, "bool")
        self.known = self.known.new_child({loop.axis: counter})
        for slack, _ in edges.values():
            nearest = slack - (step - 1) * (slack.stride(loop.axis) == -1)
            is_interior = f.binary(
                "and", is_interior, f.less(-1, self._index(nearest, first_lane=loop.axis is self.axis))
            )
        self.known = self.known.parents
        with f.when(f.binary("xor", is_interior, constant(True, "bool"))):
            self._step(loop, counter, totals)
        outer, self.settled = self.settled, self.settled | {value: holds for value, (_, holds) in edges.items()}
        with f.when(is_interior):
            self._step(loop, counter, totals)
        self.settled = outer

    def _step(self, loop: Pass, counter: Register, totals: Mapping[Value, tuple[Register, int]]) -> None:
        f, is_vector = self.f, loop in self.vector_lanes
        self.known = self.known.new_child({loop.axis: counter})

        def place_in_row(value: Value) -> Register:
            row, lanes = self.rows[value]
            return f.offset(row, counter if is_vector else f.multiply(counter, lanes), value.dtype)

        for value in loop.recalled:
            self.known[value] = f.load(place_in_row(value), value.dtype, self.rows[value][1])
        self._statements(loop.body)
        for value in loop.kept:
            f.store(f.widened(self.known[value], self.rows[value][1]), place_in_row(value))
        for reduction, (slot, lanes) in totals.items():
            new = self._taken_in(reduction, old := f.load(slot, reduction.dtype, lanes))
            is_found = self._found(reduction)
            with f.when(any_lane(f, is_found)) if is_found else nullcontext():
                f.store(f.select(self.tail, new, old) if is_vector and self.tail else new, slot)
                if is_found and loop in self.exits:
                    f.branch(constant(True, "bool"), self.exits[loop])
        self.known = self.known.parents

    def _taken_in(self, reduction: Value, total: Register) -> Register:
        (term,), (combine, axis) = reduction.operands, reduction.attr
        is_dot = combine == "add" and term.op == "multiply" and term.dtype in FLOATS and not axis.ordered
        if is_dot and all(x in self.known for x in term.operands):
            return operation(self.f, "multiply_add", term.dtype, [*(self.known[x] for x in term.operands), total])
        return operation(self.f, combine, reduction.dtype, [self.known[term], total])

    def _found(self, reduction: Value) -> Register | None:
        """For a search, the lanes that change its result."""
        if (search := search_in(reduction)) is None or search.condition not in self.known:
            return None
        return self.f.binary("icmp eq", self.known[search.condition], constant(search.wanted, "bool"))


def _work(statements: Sequence[Statement]) -> Index:
    def of(statement: Statement) -> Index:
        if isinstance(statement, Pass):
            return statement.axis.bound * (_work(statement.body) + 1)
        return Index.of(ACCESS if isinstance(statement, Store) or statement.op == "load" else cost_of(statement))

    return total(map(of, statements))

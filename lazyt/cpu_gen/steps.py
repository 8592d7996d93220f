"""Writes a schedule's steps into an LLVM function."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from lazyt.cpu_gen.builder import Function, Module, Register, constant
from lazyt.cpu_gen.memory import CACHE_LINE
from lazyt.cpu_gen.operations import cast, polynomial
from lazyt.cpu_gen.render import WORK_FOR_A_THREAD, KernelFunction, stored_as
from lazyt.cpu_gen.threads import call_in_parallel
from lazyt.dtypes import ITEMSIZE
from lazyt.fusion import schedule
from lazyt.fusion.index import ZERO, Atom, Index, Symbol, call, product
from lazyt.fusion.kernel import Buffer, Kernel
from lazyt.fusion.loops import panel_width
from lazyt.fusion.schedule import (
    Check,
    Copy,
    Launch,
    Let,
    Library,
    Loop,
    Matmul,
    Program,
    Read,
    Reserve,
    Resident,
    Step,
    Target,
    Verify,
)

INDEX_ERROR, PYTHON_ERROR = -1, -2
MOST_STACK_BYTES = 512
MOST_INLINED_KERNELS = 100  # into one loop; LLVM's time grows faster than a function's size


class Layout:
    """What native code and Python agree on.

    The frame has the values of `symbols`, then the offset in the arena of each of `regions`, which are in bytes.
    The report has the index errors, the address and capacity of each of `reserved`, the arena's address, the
    launches and nanoseconds of each timed step, and then a message: the numbers for a failed check, the sizes of the
    results that were not preallocated, the bytes that a Reserve asks for, or the addresses and then the shapes of a
    library call's arrays.
    """

    def __init__(self, program: Program, target: Target, pinned: Mapping[Symbol, int]) -> None:
        self.program, self.target, self.pinned, self.module = program, target, pinned, Module()
        self.kernels: dict[Kernel, KernelFunction] = {}
        self.matmuls: dict[str, tuple[str, int]] = {}
        self.checks: list[Check] = []
        self.requests: list[Reserve | Library] = []
        self.regions: list[Index] = []
        self.symbols = [symbol for symbol in program.hints.values if symbol not in pinned]
        reserving = (step for step in schedule.all_steps(program.steps) if isinstance(step, Reserve))
        self.reserved = list(dict.fromkeys(step.buffer for step in reserving))
        self.error_words = 2 * len(program.index_failures)
        self.arena_word = self.error_words + 2 * len(self.reserved)
        self.timing_words = {step: self.arena_word + 1 + 2 * k for k, step in enumerate(program.timings)}
        self.message_start = self.arena_word + 1 + 2 * len(self.timing_words)
        self.longest_message = 0

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"module": None, "kernels": {}}  # a stored one has been compiled


class StepWriter:
    """`threads` is None inside a resident loop's tile, which has just its own."""

    def __init__(
        self, layout: Layout, f: Function, frame: Register, report: Register, arena: Register, threads: Register | None
    ) -> None:
        self.layout, self.f, self.frame, self.report, self.arena, self.threads = (
            layout,
            f,
            frame,
            report,
            arena,
            threads,
        )
        self.values: dict[Atom, Register] = {s: f.load(f.offset(frame, k)) for k, s in enumerate(layout.symbols)}
        self.values |= {symbol: constant(value) for symbol, value in layout.pinned.items()}
        self.variables: dict[Atom, Register] = {}
        self.pointers = {layout.program.errors: report}
        self.on_stack: set[Buffer] = set()
        self.status: Register | None = None  # where a tile leaves the reason for a failure

    def temporary(self, buffer: Buffer, copies: int, chosen: Register) -> Register:
        """Small ones go on the stack, from where LLVM can move them into registers."""
        f, layout = self.f, self.layout
        count = buffer.count.number_given(layout.pinned)
        if count is not None and count * ITEMSIZE[buffer.dtype] <= MOST_STACK_BYTES:
            self.on_stack.add(buffer)
            return f.allocate(stored_as(buffer.dtype), count=max(1, count))
        # A size may be negative on the side of an `ifelse` that is not taken.
        nbytes = call("max", (buffer.nbytes + CACHE_LINE - 1) // CACHE_LINE, ZERO) * CACHE_LINE
        start = f.load(f.offset(self.frame, len(layout.symbols) + len(layout.regions)))
        layout.regions.append(nbytes * copies)
        return f.offset(
            self.arena, start if copies == 1 else f.add(start, f.multiply(chosen, self.index(nbytes))), "uint8"
        )

    def index(self, index: Index) -> Register:
        return polynomial(self.f, index, lambda atom: self.values.get(atom) or self.f.load(self.variables[atom]))

    def say(self, *words: Register) -> None:
        self.layout.longest_message = max(self.layout.longest_message, len(words))
        for k, word in enumerate(words):
            self.f.store(word, self.f.offset(self.report, self.layout.message_start + k))

    def steps(self, steps: Sequence[Step], inline: bool) -> None:
        f = self.f
        for step in steps:
            started = self._now() if step in self.layout.timing_words else None
            match step:
                case Launch():
                    self._launch(step.kernel, inline)
                case Matmul():
                    self._matmul(step)
                case Library():
                    sizes = (self.index(size) for shape in step.shapes for size in shape)
                    self._ask(step, *map(self._pointer, step.buffers), *sizes)
                case Copy():
                    nbytes = self.index(step.count * ITEMSIZE[step.source.dtype])
                    f.copy(self._pointer(step.destination), self._pointer(step.source), nbytes)
                case Reserve():
                    nbytes = self.index(step.count * ITEMSIZE[step.buffer.dtype])
                    with f.when(f.less(f.load(f.offset(self._reservation(step.buffer), 1)), nbytes)):
                        self._ask(step, nbytes)
                case Let():
                    self._assign(step.symbol, self.index(step.value))
                case Read():
                    self._assign(step.symbol, self._read(step.buffer))
                case Check():
                    self.layout.checks.append(step)
                    with f.when(f.less(self.index(step.slack), 0)):
                        self.say(*map(self.index, step.shown))
                        self._fail(constant(len(self.layout.checks)))
                case Verify():
                    for k in range(0, self.layout.error_words, 2):
                        with f.when(f.less(0, f.load(f.offset(self.report, k)))):
                            self._fail(constant(INDEX_ERROR))
                case Loop():
                    self._loop(step)
                case Resident():
                    self._resident(step)
            if started:
                for word, more in enumerate(
                    [constant(1), f.subtract(self._now(), started)], self.layout.timing_words[step]
                ):
                    f.store(f.add(f.load(total := f.offset(self.report, word)), more), total)

    def _now(self) -> Register:
        """In nanoseconds."""
        f, reading = self.f, self.f.allocate("int64", count=2)
        f.call("clock_gettime", [constant(time.CLOCK_MONOTONIC, "int32"), reading], "int32")
        return f.add(f.multiply(f.load(reading), 10**9), f.load(f.offset(reading, 1)))

    def _fail(self, status: Register) -> None:
        if self.status:
            self.f.store(status, self.status)
        self.f.leave(status)

    def _reservation(self, buffer: Buffer) -> Register:
        return self.f.offset(self.report, self.layout.error_words + 2 * self.layout.reserved.index(buffer))

    def _pointer(self, buffer: Buffer) -> Register:
        return self.pointers.get(buffer) or self.f.load(self._reservation(buffer), "ptr")

    def _assign(self, symbol: Symbol, value: Register) -> None:
        if symbol not in self.variables:
            self.variables[symbol] = self.f.allocate("int64")
        self.f.store(value, self.variables[symbol])

    def _ask(self, request: Reserve | Library, *words: Register) -> None:
        f, requests = self.f, self.layout.requests
        self.say(*words)
        ask = f.convert("inttoptr", f.parameters[2], "ptr")
        with f.when(f.less(f.emit(f"call i64 {ask.name}({constant(len(requests))})", "int64"), 0)):
            self._fail(constant(PYTHON_ERROR))
        requests.append(request)

    def _read(self, buffer: Buffer) -> Register:
        return cast(self.f, self.f.load(self._pointer(buffer), stored_as(buffer.dtype)), "int64")

    def _launch(self, kernel: Kernel, inline: bool) -> None:
        layout = self.layout
        name = f"{kernel.name}.{len(layout.kernels)}"
        function = layout.kernels[kernel] = KernelFunction(
            layout.module,
            name,
            kernel,
            layout.program.hints,
            layout.pinned,
            inline,
            self.threads is not None,
            self.on_stack,
        )
        name = layout.module.merged(function.f)
        arguments = [*map(self._pointer, kernel.buffers), *(self.index(symbol.index) for symbol in function.symbols)]
        if function.split:
            call_in_parallel(self.f, name, arguments, self.index(function.work // WORK_FOR_A_THREAD), self.threads)
        else:
            self.f.call(name, arguments)

    def _matmul(self, step: Matmul) -> None:
        f, dtype, (*batch, rows, columns) = self.f, step.out.buffer.dtype, step.shape
        width = panel_width(step, self.layout.program.hints, self.layout.target)
        name = f"matmul.{dtype}.{width}"
        self.layout.matmuls[name] = dtype, width
        with ExitStack() as loops:
            counters = [Symbol("batch") for _ in batch]
            for counter, extent in zip(counters, batch):
                self._assign(counter, loops.enter_context(f.loop(0, self.index(extent))))
            corner = [counter.index for counter in counters]
            views = (step.out, step.a, step.b)
            pointers = [f.offset(self._pointer(v.buffer), self.index(v.address(corner)), dtype) for v in views]
            numbers = map(self.index, [rows, columns, step.depth, *step.a.strides[-2:], *step.b.strides[-2:]])
            wanted = self.index(product([rows, columns, step.depth]) // WORK_FOR_A_THREAD)
            call_in_parallel(
                f, name, [*pointers, *numbers, constant(int(step.is_packed))], wanted, self.threads, "int64"
            )

    def _loop(self, step: Loop) -> None:
        f, after = self.f, self.f.label()
        self._assign(step.steps_taken, constant(0))
        with f.loop(0, self.index(step.length), after=after) as counter:
            self.values[step.counter] = counter
            self.steps(step.body, inline=len(step.body) <= MOST_INLINED_KERNELS)
            self._assign(step.steps_taken, f.add(counter, 1))
            if step.stop:
                f.branch(f.less(0, self._read(step.stop)), after)
        del self.values[step.counter]

    def _resident(self, step: Resident) -> None:
        """The threads meet once for the whole loop, and each takes a run of its tiles."""
        layout, status = self.layout, self.f.variable(constant(0))
        touched = (b for inner in schedule.all_steps(step.body) for b in schedule.own_buffers(inner))
        buffers = [b for b in dict.fromkeys(touched) if b not in step.private and b is not layout.program.errors]
        symbols = [s for s in (*self.values, *self.variables) if s not in layout.program.hints.values]
        pointers = [self.frame, self.report, self.arena, status, *map(self._pointer, buffers)]
        arguments = [*pointers, *(self.index(symbol.index) for symbol in symbols)]
        name = f"tiles.{len(layout.module.functions)}"
        f = layout.module.function(name, [*(x.dtype for x in arguments), "int64", "int64"], "noinline")
        frame, report, arena, failure, *rest, worker, workers = f.parameters
        inner = StepWriter(layout, f, frame, report, arena, None)
        inner.status = failure
        inner.pointers |= dict(zip(buffers, rest))
        inner.values |= dict(zip(symbols, rest[len(buffers) :]))
        inner.pointers |= {buffer: inner.temporary(buffer, layout.target.workers, worker) for buffer in step.private}
        first, end = (
            f.binary("sdiv", f.multiply(inner.index(step.tiles), k), workers) for k in (worker, f.add(worker, 1))
        )
        with f.loop(first, end) as tile:
            inner.values[step.counter] = tile
            inner.steps(step.body, inline=True)
        call_in_parallel(
            self.f, name, arguments, self.index(call("min", step.tiles, layout.target.workers)), self.threads
        )
        with self.f.when(self.f.binary("icmp ne", outcome := self.f.load(status), 0)):
            self._fail(outcome)

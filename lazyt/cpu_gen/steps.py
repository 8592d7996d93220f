"""Writes a schedule's steps into an LLVM function."""

from collections.abc import Sequence
from contextlib import ExitStack

from lazyt.core.dtypes import ITEMSIZE
from lazyt.cpu_gen import callbacks
from lazyt.cpu_gen.builder import Function, Register, constant
from lazyt.cpu_gen.layout import INDEX_ERROR, PYTHON_ERROR, Layout
from lazyt.cpu_gen.memory import CACHE_LINE
from lazyt.cpu_gen.operations import cast, polynomial
from lazyt.cpu_gen.render import WORK_FOR_A_THREAD, KernelFunction, stored_as
from lazyt.cpu_gen.threads import call_in_parallel, shared_word, with_a_vigil
from lazyt.fusion import schedule
from lazyt.fusion.index import ZERO, Atom, Index, Symbol, call, product
from lazyt.fusion.kernel import Buffer, Kernel
from lazyt.fusion.packing import panel_width
from lazyt.fusion.schedule import (
    Check,
    Copy,
    Launch,
    Let,
    Library,
    Loop,
    Matmul,
    Read,
    Reserve,
    Resident,
    Step,
    Verify,
)

MOST_STACK_BYTES = 512
MOST_INLINED_KERNELS = 100  # into one loop; LLVM's time grows faster than a function's size
WORK_BETWEEN_POLLS = 2**22  # in additions of one element; about a millisecond, and far less than a second at worst
WORK_OF_A_STEP = 16  # besides its kernels
MOST_BYTES = 2**62


class StepWriter:
    """`threads` is None inside a resident loop's tile, which has just its own.

    `caller` is 0 on threads other than the one that made the call.
    """

    def __init__(
        self,
        layout: Layout,
        f: Function,
        frame: Register,
        report: Register,
        arena: Register,
        caller: Register,
        threads: Register | None,
    ) -> None:
        self.layout, self.f, self.frame, self.report, self.arena = layout, f, frame, report, arena
        self.caller, self.threads = caller, threads
        self.work_left = f.variable(constant(WORK_BETWEEN_POLLS))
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
            started = callbacks.now(f) if step in self.layout.timing_words else None
            match step:
                case Launch():
                    self._launch(step.kernel, inline)
                case Matmul():
                    self._matmul(step)
                case Library():
                    self._library(step)
                case Copy():
                    nbytes = self.index(step.count * ITEMSIZE[step.source.dtype])
                    f.copy(self._pointer(step.destination), self._pointer(step.source), nbytes)
                    self._spend(step.count)
                case Reserve():
                    nbytes = self._bytes(step)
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
                    [constant(1), f.subtract(callbacks.now(f), started)], self.layout.timing_words[step]
                ):
                    f.store(f.add(f.load(total := f.offset(self.report, word)), more), total)

    def _spend(self, work: Index | int) -> None:
        """Counting work, not steps, spaces the polls evenly whatever a step costs, and needs no clock."""
        amount = self.index(work) if isinstance(work, Index) else work
        self.f.store(self.f.subtract(self.f.load(self.work_left), amount), self.work_left)

    def _poll_when_due(self) -> None:
        """Leave if a signal handler has raised, or another worker has failed."""
        f = self.f
        is_due = f.call("llvm.expect.i1", [f.less(f.load(self.work_left), 0), constant(False, "bool")], "bool")
        with f.when(is_due):
            f.store(WORK_BETWEEN_POLLS, self.work_left)
            self._call_back(callbacks.POLL)
            if self.status:
                with f.when(f.binary("icmp ne", shared_word(f, self.status), 0)):
                    f.leave(constant(0))

    def _call_back(self, k: int) -> None:
        with self.f.when(callbacks.has_raised(self.f, self.caller, k)):
            self._fail(constant(PYTHON_ERROR))

    def _bytes(self, step: Reserve) -> Register:
        """MOST_BYTES where the product of the sizes would wrap round, and so seem small."""
        f, nbytes = self.f, step.count * ITEMSIZE[step.buffer.dtype]
        estimate = constant(0.0, "float64")
        for monomial, coefficient in nbytes.terms.items():
            term = constant(float(coefficient), "float64")
            for atom in monomial:
                term = f.binary("fmul", term, f.convert("sitofp", self.index(atom.index), "float64"))
            estimate = f.binary("fadd", estimate, term)
        is_huge = f.binary("fcmp ogt", estimate, constant(float(MOST_BYTES), "float64"))
        return f.select(is_huge, MOST_BYTES, self.index(nbytes))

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
        self.say(*words)
        self._call_back(len(self.layout.requests))
        self.layout.requests.append(request)

    def _library(self, step: Library) -> None:
        words = []
        for view, shape in zip(step.views, step.shapes):
            words.append(
                self.f.offset(self._pointer(view.buffer), self.index(view.offset), stored_as(view.buffer.dtype))
            )
            words += map(self.index, [*shape, *(stride * ITEMSIZE[view.buffer.dtype] for stride in view.strides)])
        self._ask(step, *words)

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
        self._spend(function.work)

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
        self._spend(product([*step.shape, step.depth]))

    def _loop(self, step: Loop) -> None:
        f, after = self.f, self.f.label()
        self._assign(step.steps_taken, constant(0))
        with f.loop(0, self.index(step.length), after=after) as counter:
            self.values[step.counter] = counter
            self.steps(step.body, inline=len(step.body) <= MOST_INLINED_KERNELS)
            self._assign(step.steps_taken, f.add(counter, 1))
            self._spend(WORK_OF_A_STEP)
            self._poll_when_due()
            if step.stop:
                f.branch(f.less(0, self._read(step.stop)), after)
        del self.values[step.counter]

    def _resident(self, step: Resident) -> None:
        """The threads meet once for the whole loop, and each takes a run of its tiles."""
        layout, status, finished = self.layout, self.f.variable(constant(0)), self.f.variable(constant(0))
        touched = (b for inner in schedule.all_steps(step.body) for b in schedule.own_buffers(inner))
        buffers = [b for b in dict.fromkeys(touched) if b not in step.private and b is not layout.program.errors]
        symbols = [s for s in (*self.values, *self.variables) if s not in layout.program.hints.values]
        pointers = [self.caller, status, self.frame, self.report, self.arena, *map(self._pointer, buffers)]
        arguments = [*pointers, *(self.index(symbol.index) for symbol in symbols)]
        name = f"tiles.{len(layout.module.functions)}"
        f = layout.module.function(name, [*(x.dtype for x in arguments), "int64", "int64"], "noinline")
        caller, failure, frame, report, arena, *rest, worker, workers = f.parameters
        inner = StepWriter(layout, f, frame, report, arena, f.select(f.equal(worker, 0), caller, 0), None)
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
        wanted = self.index(call("min", step.tiles, layout.target.workers))
        call_in_parallel(self.f, with_a_vigil(f).name, [finished, *arguments], wanted, self.threads)
        self._spend(WORK_BETWEEN_POLLS // 16)  # the tiles' own count is lost
        with self.f.when(self.f.binary("icmp ne", outcome := self.f.load(status), 0)):
            self._fail(outcome)

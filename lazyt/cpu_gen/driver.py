"""Renders a program's schedule as one native function, so that no Python runs between its steps."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from lazyt.cpu_gen import matmul
from lazyt.cpu_gen.builder import Module, Register, constant
from lazyt.cpu_gen.operations import cast, polynomial
from lazyt.cpu_gen.render import WORK_FOR_A_THREAD, KernelFunction, stored_as
from lazyt.cpu_gen.threads import call_in_parallel
from lazyt.dtypes import ITEMSIZE
from lazyt.fusion.index import Atom, Index, Symbol, product
from lazyt.fusion.kernel import Buffer, Kernel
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
    Step,
    Verify,
    all_steps,
)

INDEX_ERROR, PYTHON_ERROR = -1, -2
MOST_STACK_BYTES = 256
MOST_INLINED_KERNELS = 40  # into one loop; LLVM's time grows faster than a function's size
_ARRAY_DATA = np.ndarray.__base__.__basicsize__  # type: ignore[union-attr]  # the pointer follows the object header
_TUPLE_ITEMS = tuple.__basicsize__


class Driver:
    """`run(arrays, threads, ask)` returns 0, INDEX_ERROR, PYTHON_ERROR, or k for the failure of `checks[k - 1]`.

    `arrays` is a tuple of NumPy arrays: the frame, the report, the arena, and then one for each of `passed`.
    The frame has the values of `symbols`, then the offset in the arena of each of `arena_slots`.
    The report has the index errors, the address and capacity of each of `reserved`, and then what the run has to
    say: the numbers for a failed check, or the sizes of the results that were not preallocated.
    `ask(k)` has Python carry out `requests[k]`, given what the run has just said: the bytes to reserve, or the
    address and then the shape of each array of a library call.
    """

    def __init__(self, program: Program, pinned: Mapping[Symbol, int]) -> None:
        self.program, self.pinned, self.module = program, pinned, Module()
        self.f = f = self.module.function("run", ["ptr", "int64", "int64"], exported=True)
        self.kernels: dict[Kernel, KernelFunction] = {}
        self.checks: list[Check] = []
        self.requests: list[Reserve | Library] = []
        self.longest_message = 0
        self.passed = [
            *program.constants,
            *program.arguments,
            *(r.buffer for r in program.results if r.is_preallocated),
        ]
        self.symbols = [symbol for symbol in program.hints.values if symbol not in pinned]
        self.reserved = list(
            dict.fromkeys(step.buffer for step in all_steps(program.steps) if isinstance(step, Reserve))
        )
        self.error_words = 2 * len(program.index_failures)
        self.message_start = self.error_words + 2 * len(self.reserved)
        self.late_sizes = [size for result in program.results if not result.is_preallocated for size in result.shape]

        frame, self.report, arena, *arrays = map(self._array_data, range(3 + len(self.passed)))
        self.values = {symbol: f.load(f.offset(frame, k)) for k, symbol in enumerate(self.symbols)}
        self.values |= {symbol: constant(value) for symbol, value in pinned.items()}
        self.variables: dict[Atom, Register] = {}
        self.pointers = dict(zip(self.passed, arrays)) | {program.errors: self.report}
        self.arena_slots = self._place_slots(frame, arena)
        for k in range(self.error_words):
            f.store(0, f.offset(self.report, k))
        self._steps(program.steps, inline=False)
        self._say(*map(self._index, self.late_sizes))

    def _array_data(self, position: int) -> Register:
        f = self.f
        array = f.load(f.offset(f.parameters[0], _TUPLE_ITEMS + 8 * position, "uint8"), "ptr")
        return f.load(f.offset(array, _ARRAY_DATA, "uint8"), "ptr")

    def _place_slots(self, frame: Register, arena: Register) -> list[Buffer]:
        """Small temporaries go on the stack, from where LLVM can move them into registers."""
        f, in_arena = self.f, list[Buffer]()
        fixed: dict[Atom, Index] = {symbol: Index.of(value) for symbol, value in self.pinned.items()}
        slots: dict[int, Register] = {}
        for buffer, slot in self.program.slots.items():
            nbytes = buffer.nbytes.substitute(fixed).number
            if slot not in slots and nbytes is not None and nbytes <= MOST_STACK_BYTES:
                slots[slot] = f.allocate(stored_as(buffer.dtype), count=max(1, nbytes // ITEMSIZE[buffer.dtype]))
            elif slot not in slots:
                slots[slot] = f.offset(arena, f.load(f.offset(frame, len(self.symbols) + len(in_arena))), "uint8")
                in_arena.append(buffer)
            self.pointers[buffer] = slots[slot]
        return in_arena

    def _reservation(self, buffer: Buffer) -> Register:
        return self.f.offset(self.report, self.error_words + 2 * self.reserved.index(buffer))

    def _pointer(self, buffer: Buffer) -> Register:
        return self.pointers.get(buffer) or self.f.load(self._reservation(buffer), "ptr")

    def _index(self, index: Index) -> Register:
        return polynomial(self.f, index, lambda atom: self.values.get(atom) or self.f.load(self.variables[atom]))  # type: ignore[call-overload]

    def _assign(self, symbol: Symbol, value: Register) -> None:
        if symbol not in self.variables:
            self.variables[symbol] = self.f.allocate("int64")
        self.f.store(value, self.variables[symbol])

    def _say(self, *words: Register) -> None:
        self.longest_message = max(self.longest_message, len(words))
        for k, word in enumerate(words):
            self.f.store(word, self.f.offset(self.report, self.message_start + k))

    def _ask(self, request: Reserve | Library, *words: Register) -> None:
        f = self.f
        self._say(*words)
        ask = f.convert("inttoptr", f.parameters[2], "ptr")
        with f.when(f.less(f.emit(f"call i64 {ask.name}({constant(len(self.requests))})", "int64"), 0)):
            f.leave(PYTHON_ERROR)
        self.requests.append(request)

    def _read(self, buffer: Buffer) -> Register:
        return cast(self.f, self.f.load(self._pointer(buffer), stored_as(buffer.dtype)), "int64")

    def _steps(self, steps: Sequence[Step], inline: bool) -> None:
        f = self.f
        for step in steps:
            match step:
                case Launch():
                    self._launch(step.kernel, inline)
                case Matmul():
                    self._matmul(step)
                case Library():
                    sizes = (self._index(size) for shape in step.shapes for size in shape)
                    self._ask(step, *map(self._pointer, step.buffers), *sizes)
                case Copy():
                    nbytes = self._index(step.count * ITEMSIZE[step.source.dtype])
                    f.copy(self._pointer(step.destination), self._pointer(step.source), nbytes)
                case Reserve():
                    self._reserve(step)
                case Let():
                    self._assign(step.symbol, self._index(step.value))
                case Read():
                    self._assign(step.symbol, self._read(step.buffer))
                case Check():
                    self.checks.append(step)
                    with f.when(f.less(self._index(step.slack), 0)):
                        self._say(*map(self._index, step.shown))
                        f.leave(len(self.checks))
                case Verify():
                    for k in range(0, self.error_words, 2):
                        with f.when(f.less(0, f.load(f.offset(self.report, k)))):
                            f.leave(INDEX_ERROR)
                case Loop():
                    self._loop(step)

    def _launch(self, kernel: Kernel, inline: bool) -> None:
        name = f"{kernel.name}.{len(self.kernels)}"
        function = self.kernels[kernel] = KernelFunction(
            self.module, name, kernel, self.program.hints, self.pinned, inline
        )
        arguments = [*map(self._pointer, kernel.buffers), *(self._index(symbol.index) for symbol in function.symbols)]
        if function.split:
            wanted = self._index(function.work // WORK_FOR_A_THREAD)
            call_in_parallel(self.f, name, arguments, wanted, self.f.parameters[1])
        else:
            self.f.call(name, arguments)

    def _matmul(self, step: Matmul) -> None:
        f, dtype = self.f, step.out.buffer.dtype
        name, (*batch, rows, columns) = f"matmul.{dtype}", step.shape
        self.module.imports[name] = matmul.routine(dtype).address
        with ExitStack() as loops:
            counters = [Symbol("batch") for _ in batch]
            for counter, extent in zip(counters, batch):
                self._assign(counter, loops.enter_context(f.loop(0, self._index(extent))))
            corner = [counter.index for counter in counters]
            pointers = [
                f.offset(self._pointer(v.buffer), self._index(v.address(corner)), dtype)
                for v in (step.out, step.a, step.b)
            ]
            numbers = map(self._index, [rows, columns, step.depth, *step.a.strides[-2:], *step.b.strides[-2:]])
            wanted = self._index(product([rows, columns, step.depth]) // WORK_FOR_A_THREAD)
            call_in_parallel(f, name, [*pointers, *numbers], wanted, f.parameters[1], "int64")

    def _reserve(self, step: Reserve) -> None:
        f, nbytes = self.f, self._index(step.count * ITEMSIZE[step.buffer.dtype])
        with f.when(f.less(f.load(f.offset(self._reservation(step.buffer), 1)), nbytes)):
            self._ask(step, nbytes)

    def _loop(self, step: Loop) -> None:
        f, after = self.f, self.f.label()
        self._assign(step.steps_taken, constant(0))
        with f.loop(0, self._index(step.length), after=after) as counter:
            self.values[step.counter] = counter
            self._steps(step.body, inline=len(step.body) <= MOST_INLINED_KERNELS)
            self._assign(step.steps_taken, f.add(counter, 1))
            if step.stop:
                f.branch(f.less(0, self._read(step.stop)), after)

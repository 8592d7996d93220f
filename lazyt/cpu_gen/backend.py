"""Runs programs on NumPy arrays, through native code."""

import ctypes
import functools
import itertools
import math
import sys
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from lazyt.cpu_gen import callbacks, entry, jit, matmul, threads
from lazyt.cpu_gen.driver import render
from lazyt.cpu_gen.layout import INDEX_ERROR, Layout
from lazyt.cpu_gen.memory import LEAST_RECYCLED_BYTES, aligned, recycled
from lazyt.fusion.backends import Call, Runner
from lazyt.fusion.index import Symbol
from lazyt.fusion.kernel import Buffer, Kernel
from lazyt.fusion.schedule import Library, Loop, Program, Target, all_steps
from lazyt.host import routines
from lazyt.host.capacity import check_room

TARGET = Target(
    least_parallel=8,
    column_run=(32, 256),
    column_runs=16 * threads.CORES,
    scatters_in_parallel=False,
    workers=threads.CORES,
    half_products=("bfloat16",) if jit.multiplies_bfloat16() else (),
    panel_bytes=matmul.panel_bytes(),
)

_ALL_MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(1))  # NumPy would take address 0 for no memory


class CpuBackend:
    name = "cpu"
    device = torch.device("cpu")
    uses_numpy = True

    def target(self) -> Target:
        return TARGET

    def version(self) -> object:
        return jit.host()

    def compile(self, program: Program, earlier: Sequence["Executable"]) -> "Executable":
        """For the sizes first seen, then with those that change as run-time arguments, then with all as such."""
        lengths = {s for step in all_steps(program.steps) if isinstance(step, Loop) for s in step.length.symbols}
        pinned = {s: value for s, value in program.hints.values.items() if s not in lengths}
        if earlier:
            pinned = dict(pinned.items() & earlier[0].layout.pinned.items()) if len(earlier) == 1 else {}
        layout = render(program, TARGET, pinned)
        return Executable(layout, layout.module.compiled(unrolls=True))

    def sources(self, program: Program) -> dict[Kernel, str]:
        return {kernel: function.f.text() for kernel, function in render(program, TARGET, {}).kernels.items()}


class _Workspace:
    """The memory that one executable keeps between calls, so that it stays mapped and warm."""

    def __init__(self, layout: Layout) -> None:
        self.report = np.zeros(layout.message_start + layout.longest_message, np.int64)
        self.reservations = self.report[layout.error_words : layout.arena_word].reshape(-1, 2)
        self.layout, self.message = layout, self.report[layout.message_start :]
        self.messages = {step: _message_of(step) for step in layout.requests if isinstance(step, Library)}
        self.reserved = [aligned(0) for _ in layout.reserved]
        self.arena = aligned(0)

    def __call__(self, k: int) -> None:
        request = self.layout.requests[k]
        if isinstance(request, Library):
            kinds, count = self.messages[request]
            routines.run(request.call, *_arrays_at(self.message[:count].tobytes(), kinds))
        else:
            self._grow(request.buffer, int(self.message[0]))

    def _grow(self, buffer: Buffer, nbytes: int) -> None:
        old = self.reserved[k := self.layout.reserved.index(buffer)]
        new = aligned(max(nbytes, 2 * len(old)) if buffer.grows else nbytes)
        if buffer.grows:
            new[: len(old)] = old
        self.reserved[k], self.reservations[k] = new, (new.ctypes.data, len(new))


def _message_of(step: Library) -> tuple[tuple[tuple[str, int], ...], int]:
    """The dtype and rank of each array, and the words that describe them all."""
    kinds = tuple((buffer.dtype, len(shape)) for buffer, shape in zip(step.buffers, step.shapes))
    return kinds, sum(1 + 2 * rank for _, rank in kinds)


@functools.lru_cache(256)
def _arrays_at(message: bytes, kinds: tuple[tuple[str, int], ...]) -> list[np.ndarray]:
    """They own no memory, so they serve whichever call has its arrays at the same places."""
    words, arrays = iter(np.frombuffer(message, np.int64).tolist()), []
    for dtype, rank in kinds:
        address, *numbers = itertools.islice(words, 1 + 2 * rank)
        arrays.append(np.ndarray(numbers[:rank], dtype, _ALL_MEMORY, max(address - 1, 0), numbers[rank:]))
    return arrays


def _maker(shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], np.ndarray]:
    is_large = check_room(math.prod(shape) * dtype.itemsize) >= LEAST_RECYCLED_BYTES
    return functools.partial(recycled if is_large else np.empty, shape, dtype)


class Executable:
    def __init__(self, layout: Layout, image: jit.Object) -> None:
        self.layout, self.image, self.program = layout, image, layout.program
        imported = {name: matmul.routine(*kind) for name, kind in layout.matmuls.items()}
        self.code = jit.Code(image, "run", imported | {callbacks.ASK: callbacks.routine()})
        self.workspace = _Workspace(layout)
        self.caller = callbacks.caller(self.workspace)

    def __reduce__(self) -> tuple[type, tuple[Layout, jit.Object]]:
        return Executable, (self.layout, self.image)

    def serves(self, values: Mapping[Symbol, int]) -> bool:
        return self.layout.pinned.items() <= values.items()

    def bind(self, call: Call) -> Runner:
        layout, workspace, values = self.layout, self.workspace, call.values
        *offsets, arena_bytes = itertools.accumulate((nbytes.evaluate(values) for nbytes in layout.regions), initial=0)
        if arena_bytes > len(workspace.arena):
            workspace.arena = aligned(arena_bytes)
            workspace.report[layout.arena_word] = workspace.arena.ctypes.data
        frame = np.array([*(values[symbol] for symbol in layout.symbols), *offsets], np.int64)
        makers = [
            _maker(tuple(size.evaluate(values) for size in result.shape), np.dtype(result.buffer.dtype))
            for result in self.program.results
            if result.is_preallocated
        ]
        fixed, caller = [*self.program.constants.values(), frame, workspace.report], self.caller.ctypes.data
        has_late_results = len(makers) < len(self.program.results)
        run = entry.runner(call, self.code.address, caller, makers, fixed, self._finish, has_late_results)
        return functools.partial(self._timed, run) if layout.timing_words else run

    def _timed(self, run: Runner, *arrays: object) -> list[np.ndarray] | None:
        try:
            return run(*arrays)
        finally:
            for step, word in self.layout.timing_words.items():
                timing, words = self.program.timings[step], self.workspace.report[word : word + 2]
                timing.launches += int(words[0])
                timing.seconds += int(words[1]) / 1e9
                words[:] = 0

    def _finish(self, status: int, results: list[np.ndarray]) -> list[np.ndarray]:
        if status:
            raise self._error(status)
        return self._with_late_results(results)

    def _error(self, status: int) -> BaseException:
        report = self.workspace.report.tolist()
        if status == INDEX_ERROR:
            return self.program.index_error(report)  # type: ignore[return-value]
        return self.layout.checks[status - 1].failure.exception(report[self.layout.message_start :])

    def _with_late_results(self, preallocated: list[np.ndarray]) -> list[np.ndarray]:
        early, sizes = iter(preallocated), iter(self.workspace.message.tolist())
        results = []
        for result in self.program.results:
            if result.is_preallocated:
                results.append(next(early))
            else:
                memory = self.workspace.reserved[self.layout.reserved.index(result.buffer)]
                results.append(np.ndarray([next(sizes) for _ in result.shape], result.buffer.dtype, memory).copy())
        return results

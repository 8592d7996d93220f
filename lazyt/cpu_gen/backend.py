"""Runs programs on NumPy arrays, through native code."""

import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from lazyt import routines
from lazyt.cpu_gen import jit, matmul, threads
from lazyt.cpu_gen.driver import render
from lazyt.cpu_gen.steps import CACHE_LINE, INDEX_ERROR, PYTHON_ERROR, Layout
from lazyt.dtypes import ITEMSIZE
from lazyt.fusion.index import Symbol
from lazyt.fusion.kernel import Buffer, Kernel
from lazyt.fusion.schedule import Library, Loop, Program, Target, all_steps

TARGET = Target(
    least_parallel=8,
    column_run=32,
    column_runs=8,
    scatters_in_parallel=False,
    workers=threads.CORES,
    panel_bytes=matmul.panel_bytes(),
)

_Ask = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_int64, _Ask)


class CpuBackend:
    name = "cpu"
    device = torch.device("cpu")
    uses_numpy = True

    def target(self) -> Target:
        return TARGET

    def compile(self, program: Program) -> "Executable":
        return Executable(program)

    def sources(self, program: Program) -> dict[Kernel, str]:
        return {kernel: function.f.text() for kernel, function in render(program, TARGET, {}).kernels.items()}


class Executable:
    """Compiles for the sizes first seen, then makes run-time arguments of those that change, then of all."""

    def __init__(self, program: Program) -> None:
        self.program = program
        lengths = {s for step in all_steps(program.steps) if isinstance(step, Loop) for s in step.length.symbols}
        self.variants = [_Variant(program, {s: value for s, value in program.hints.values.items() if s not in lengths})]

    def bind(self, values: Mapping[Symbol, int]) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
        for variant in self.variants:
            if variant.pinned.items() <= values.items():
                return variant.bind(values)
        unchanged = {s: value for s, value in self.variants[0].pinned.items() if values[s] == value}
        self.variants.append(_Variant(self.program, unchanged if len(self.variants) == 1 else {}))
        return self.variants[-1].bind(values)


@functools.lru_cache(256)
def _load(source: str, imports: tuple[tuple[str, int], ...]) -> jit.Code:
    return jit.Code(source, "run", dict(imports))


class _Workspace:
    """The memory that one variant keeps between calls, so that it stays mapped and warm."""

    def __init__(self, layout: Layout) -> None:
        self.report = np.zeros(layout.message_start + layout.longest_message, np.int64)
        self.reservations = self.report[layout.error_words : layout.message_start].reshape(-1, 2)
        self.layout = layout
        self.reserved = [_aligned(0) for _ in layout.reserved]
        self.arena = _aligned(0)
        self.error: BaseException | None = None

    def answer(self, k: int) -> int:
        try:
            request, words = self.layout.requests[k], self.report[self.layout.message_start :].tolist()
            if isinstance(request, Library):
                _call_library(request, words)
            else:
                self._grow(request.buffer, words[0])
        except BaseException as error:  # it cannot pass through native code
            self.error = error
            return -1
        return 0

    def _grow(self, buffer: Buffer, nbytes: int) -> None:
        old = self.reserved[k := self.layout.reserved.index(buffer)]
        new = _aligned(max(nbytes, 2 * len(old)) if buffer.grows else nbytes)
        if buffer.grows:
            new[: len(old)] = old
        self.reserved[k], self.reservations[k] = new, (new.ctypes.data, len(new))


def _call_library(step: Library, words: list[int]) -> None:
    sizes, tensors = iter(words[len(step.buffers) :]), []
    for buffer, address, shape in zip(step.buffers, words, step.shapes):
        numbers = [next(sizes) for _ in shape]
        memory = (ctypes.c_char * (math.prod(numbers) * ITEMSIZE[buffer.dtype])).from_address(address)
        tensors.append(torch.from_numpy(np.ndarray(numbers, buffer.dtype, memoryview(memory))))
    routines.run(step.call, *tensors)


def _aligned(nbytes: int) -> np.ndarray:
    memory = np.empty(nbytes + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:nbytes]


class _Variant:
    def __init__(self, program: Program, pinned: dict[Symbol, int]) -> None:
        self.program, self.pinned = program, pinned
        self.layout = layout = render(program, TARGET, pinned)
        self.code = _load(layout.module.text(), tuple(layout.module.imports.items()))
        self.workspace = _Workspace(layout)
        self.entry, self.ask = _Entry(self.code.address), _Ask(self.workspace.answer)

    def bind(self, values: Mapping[Symbol, int]) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
        layout, workspace, entry, ask = self.layout, self.workspace, self.entry, self.ask
        *offsets, arena_bytes = itertools.accumulate((nbytes.evaluate(values) for nbytes in layout.regions), initial=0)
        if arena_bytes > len(workspace.arena):
            workspace.arena = _aligned(arena_bytes)
        frame = np.array([*(values[symbol] for symbol in layout.symbols), *offsets], np.int64)
        report, constants = workspace.report, tuple(self.program.constants.values())
        kinds = [
            (tuple(size.evaluate(values) for size in result.shape), np.dtype(result.buffer.dtype))
            for result in self.program.results
            if result.is_preallocated
        ]
        is_complete = len(kinds) == len(self.program.results)

        def run(arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
            results = list(itertools.starmap(np.empty, kinds))
            if status := entry(
                (frame, report, workspace.arena, *constants, *arguments, *results), threads.available(), ask
            ):
                raise self._error(status)
            return results if is_complete else self._with_late_results(results)

        return run

    def _error(self, status: int) -> BaseException:
        report = self.workspace.report.tolist()
        if status == PYTHON_ERROR:
            return self.workspace.error  # type: ignore[return-value]
        if status == INDEX_ERROR:
            return self.program.index_error(report)  # type: ignore[return-value]
        return self.layout.checks[status - 1].failure.exception(report[self.layout.message_start :])

    def _with_late_results(self, preallocated: list[np.ndarray]) -> list[np.ndarray]:
        early, sizes = iter(preallocated), iter(self.workspace.report[self.layout.message_start :].tolist())
        results = []
        for result in self.program.results:
            if result.is_preallocated:
                results.append(next(early))
            else:
                memory = self.workspace.reserved[self.layout.reserved.index(result.buffer)]
                results.append(np.ndarray([next(sizes) for _ in result.shape], result.buffer.dtype, memory).copy())
        return results

"""Runs programs on NumPy arrays, through native code."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from lazyt.cpu_gen import jit, threads
from lazyt.cpu_gen.driver import INDEX_ERROR, PYTHON_ERROR, Driver
from lazyt.fusion.index import Symbol
from lazyt.fusion.kernel import Kernel
from lazyt.fusion.schedule import Loop, Program, Target, all_steps

TARGET = Target(least_parallel=8, column_run=32, scatters_in_parallel=False)
CACHE_LINE = 64
MOST_SHOWN_NUMBERS = 4

_Grow = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_int64, _Grow)


class CpuBackend:
    name = "cpu"
    device = torch.device("cpu")
    uses_numpy = True

    def target(self) -> Target:
        return TARGET

    def compile(self, program: Program) -> "Executable":
        return Executable(program)

    def sources(self, program: Program) -> dict[Kernel, str]:
        return {kernel: function.f.text() for kernel, function in Driver(program, {}).kernels.items()}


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

    def __init__(self, driver: Driver) -> None:
        self.report = np.zeros(driver.message_start + max(MOST_SHOWN_NUMBERS, len(driver.late_sizes)), np.int64)
        self.reservations = self.report[driver.error_words : driver.message_start].reshape(-1, 2)
        self.keeps_contents = [buffer.grows for buffer in driver.reserved]
        self.reserved = [_aligned(0) for _ in driver.reserved]
        self.arena = _aligned(0)
        self.error: BaseException | None = None

    def grow(self, k: int, nbytes: int) -> int:
        try:
            old = self.reserved[k]
            new = _aligned(max(nbytes, 2 * len(old)) if self.keeps_contents[k] else nbytes)
            if self.keeps_contents[k]:
                new[: len(old)] = old
            self.reserved[k], self.reservations[k] = new, (new.ctypes.data, len(new))
        except BaseException as error:  # it cannot pass through native code
            self.error = error
            return -1
        return 0


def _aligned(nbytes: int) -> np.ndarray:
    memory = np.empty(nbytes + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:nbytes]


class _Variant:
    def __init__(self, program: Program, pinned: dict[Symbol, int]) -> None:
        self.program, self.pinned = program, pinned
        self.driver = driver = Driver(program, pinned)
        self.code = _load(driver.module.text(), tuple(driver.module.imports.items()))
        self.workspace = _Workspace(driver)
        self.entry, self.grow = _Entry(self.code.address), _Grow(self.workspace.grow)

    def bind(self, values: Mapping[Symbol, int]) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
        driver, workspace, entry, grow = self.driver, self.workspace, self.entry, self.grow
        sizes = (-(-buffer.nbytes.evaluate(values) // CACHE_LINE) * CACHE_LINE for buffer in driver.arena_slots)
        *offsets, arena_bytes = itertools.accumulate(sizes, initial=0)
        if arena_bytes > len(workspace.arena):
            workspace.arena = _aligned(arena_bytes)
        frame = np.array([*(values[symbol] for symbol in driver.symbols), *offsets], np.int64)
        report, constants = workspace.report, tuple(self.program.constants.values())
        layouts = [
            (tuple(size.evaluate(values) for size in result.shape), np.dtype(result.buffer.dtype))
            for result in self.program.results
            if result.is_preallocated
        ]
        is_complete = len(layouts) == len(self.program.results)

        def run(arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
            results = list(itertools.starmap(np.empty, layouts))
            if status := entry(
                (frame, report, workspace.arena, *constants, *arguments, *results), threads.available(), grow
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
        return self.driver.checks[status - 1].failure.exception(report[self.driver.message_start :])

    def _with_late_results(self, preallocated: list[np.ndarray]) -> list[np.ndarray]:
        early, sizes = iter(preallocated), iter(self.workspace.report[self.driver.message_start :].tolist())
        results = []
        for result in self.program.results:
            if result.is_preallocated:
                results.append(next(early))
            else:
                memory = self.workspace.reserved[self.driver.reserved.index(result.buffer)]
                results.append(np.ndarray([next(sizes) for _ in result.shape], result.buffer.dtype, memory).copy())
        return results

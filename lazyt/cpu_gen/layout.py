"""The words through which a program's native code and Python talk."""

from collections.abc import Mapping

from lazyt.cpu_gen.builder import Module
from lazyt.cpu_gen.render import KernelFunction
from lazyt.fusion import schedule
from lazyt.fusion.index import Index, Symbol
from lazyt.fusion.kernel import Kernel
from lazyt.fusion.schedule import Check, Library, Program, Reserve, Target

INDEX_ERROR, PYTHON_ERROR = -1, -2


class Layout:
    """What native code and Python agree on.

    The frame has the values of `symbols`, then the offset in the arena of each of `regions`, which are in bytes.
    The report has the index errors, the address and capacity of each of `reserved`, the arena's address, the
    launches and nanoseconds of each timed step, and then a message: the numbers for a failed check, the sizes of the
    results that were not preallocated, the bytes that a Reserve asks for, or the address, shape and strides in bytes
    of each array of a library call.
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

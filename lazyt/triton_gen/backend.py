"""Runs programs on torch tensors: the host walks the schedule and launches each kernel."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from lazyt import routines
from lazyt.fusion.index import Index, Symbol
from lazyt.fusion.kernel import Buffer, Kernel, View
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
    Target,
    Verify,
    all_steps,
)
from lazyt.triton_gen import compiler, interpreter
from lazyt.triton_gen.render import Rendered, Source

_EXACT_ATOMICS = frozenset({"int32", "int64"})
_TARGETS = {
    is_deterministic: Target(
        32, 256, True, _EXACT_ATOMICS if is_deterministic else _EXACT_ATOMICS | {"float32", "float64"}
    )
    for is_deterministic in (False, True)
}


class InterpretBackend:
    name = "interpret"
    device = torch.device("cpu")
    uses_numpy = False

    def target(self) -> Target:
        return _TARGETS[torch.are_deterministic_algorithms_enabled()]

    def compile(self, program: Program) -> "Executable":
        return Executable(program, self)

    def sources(self, program: Program) -> dict[Kernel, Source]:
        return {kernel: rendered.source for kernel, rendered in _render(program).items()}

    @property
    def capability(self) -> int:
        return 90

    def launcher(self, source: Source) -> Callable[..., None]:
        return interpreter.launcher(source)

    def selected(self) -> AbstractContextManager[object]:
        return nullcontext()


class CudaBackend(InterpretBackend):
    """All the code that only a GPU can run."""

    def __init__(self, index: int) -> None:
        self.name, self.device = f"cuda:{index}", torch.device("cuda", index)
        self.launcher = functools.lru_cache(1024)(self._launcher)  # type: ignore[method-assign]

    @property
    def capability(self) -> int:
        major, minor = torch.cuda.get_device_capability(self.device)
        return 10 * major + minor

    def _launcher(self, source: Source) -> Callable[..., None]:
        # Not the shared cache: a compiled kernel is loaded on the device that first launches it.
        compiled = compiler.compile_kernel.__wrapped__(source, self.capability)
        return lambda programs, *arguments: compiled[(programs, 1, 1)](*arguments)

    def selected(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.device)


def _render(program: Program) -> dict[Kernel, Rendered]:
    return {
        step.kernel: Rendered(step.kernel, program.hints)
        for step in all_steps(program.steps)
        if isinstance(step, Launch)
    }


class Executable:
    def __init__(self, program: Program, backend: InterpretBackend) -> None:
        self.program, self.backend = program, backend
        self.rendered = _render(program)
        self.launchers = {kernel: backend.launcher(rendered.source) for kernel, rendered in self.rendered.items()}
        self.constants = {
            buffer: torch.tensor(array, device=backend.device) for buffer, array in program.constants.items()
        }

    def bind(self, values: Mapping[Symbol, int]) -> Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]:
        def run(arguments: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            with self.backend.selected():
                return _Run(self, dict(values), arguments).finish()

        return run


@contextmanager
def _full_precision() -> Iterator[None]:
    """float32 means float32, whatever the rest of the process has asked of torch."""
    settings = torch.backends.cuda.matmul
    before = settings.fp32_precision
    if before == "tf32":
        settings.fp32_precision = "ieee"
    try:
        yield
    finally:
        if before == "tf32":
            settings.fp32_precision = before


class _Run:
    """One call. All memory whose size is known is allocated before any kernel runs."""

    def __init__(self, executable: Executable, values: dict[Symbol, int], arguments: Sequence[torch.Tensor]) -> None:
        self.executable, self.program, self.values = executable, executable.program, values
        program = self.program
        given = executable.constants | dict(zip(program.arguments, arguments))
        self.memory = {buffer: tensor.view(-1) for buffer, tensor in given.items()}
        slots: dict[int, torch.Tensor] = {}
        for buffer, slot in program.slots.items():
            if slot not in slots:
                slots[slot] = self._empty(buffer, buffer.count.evaluate(values))
            self.memory[buffer] = slots[slot]
        for step in all_steps(program.steps):
            if isinstance(step, Reserve):
                self.memory[step.buffer] = self._empty(step.buffer, 0)
        for result in program.results:
            if result.is_preallocated:
                self.memory[result.buffer] = self._empty(result.buffer, result.buffer.count.evaluate(values))
        if program.index_failures:
            self.memory[program.errors] = self._empty(program.errors, 2 * len(program.index_failures)).zero_()

    def _empty(self, buffer: Buffer, count: int) -> torch.Tensor:
        return torch.empty(max(count, 0), dtype=getattr(torch, buffer.dtype), device=self.executable.backend.device)

    def _numbers(self, indices: Sequence[Index]) -> list[int]:
        return [index.evaluate(self.values) for index in indices]

    def finish(self) -> list[torch.Tensor]:
        self._steps(self.program.steps)
        return [self._shaped(result.buffer, result.shape) for result in self.program.results]

    def _shaped(self, buffer: Buffer, shape: Sequence[Index]) -> torch.Tensor:
        size = torch.Size(self._numbers(shape))
        return self.memory[buffer][: size.numel()].view(size)

    def _steps(self, steps: Sequence[Step]) -> None:
        memory, values = self.memory, self.values
        for step in steps:
            match step:
                case Launch():
                    self._launch(step.kernel)
                case Matmul():
                    self._matmul(step)
                case Library():
                    with _full_precision():
                        routines.run(step.name, *map(self._shaped, step.buffers, step.shapes))
                case Copy():
                    count = step.count.evaluate(values)
                    memory[step.destination][:count].copy_(memory[step.source][:count])
                case Reserve():
                    self._reserve(step.buffer, step.count.evaluate(values))
                case Let():
                    values[step.symbol] = step.value.evaluate(values)
                case Read():
                    values[step.symbol] = int(memory[step.buffer].item())
                case Check() if step.slack.evaluate(values) < 0:
                    raise step.failure.exception(self._numbers(step.shown))
                case Verify() if self.program.index_failures:
                    if error := self.program.index_error(memory[self.program.errors].tolist()):
                        raise error
                case Loop():
                    values[step.steps_taken] = 0
                    for counter in range(step.length.evaluate(values)):
                        values[step.counter], values[step.steps_taken] = counter, counter + 1
                        self._steps(step.body)
                        if step.stop and memory[step.stop].item():
                            break

    def _launch(self, kernel: Kernel) -> None:
        rendered = self.executable.rendered[kernel]
        if (programs := rendered.programs.evaluate(self.values)) > 0:
            tensors = [
                self.memory[b].view(torch.uint8) if b.dtype == "bool" else self.memory[b] for b in kernel.buffers
            ]
            self.executable.launchers[kernel](programs, *tensors, *self._numbers(rendered.sizes))

    def _matmul(self, step: Matmul) -> None:
        *batch, rows, columns, depth = self._numbers([*step.shape, step.depth])

        def strided(view: View, *shape: int) -> torch.Tensor:
            flat = self.memory[view.buffer]
            offset = flat.storage_offset() + view.offset.evaluate(self.values)
            return flat.as_strided([*batch, *shape], self._numbers(view.strides), offset)

        if 0 in (*batch, rows, columns, depth):
            self.memory[step.out.buffer].zero_()
            return
        with _full_precision():
            torch.matmul(
                strided(step.a, rows, depth), strided(step.b, depth, columns), out=strided(step.out, rows, columns)
            )

    def _reserve(self, buffer: Buffer, count: int) -> None:
        old = self.memory[buffer]
        if count > len(old):
            self.memory[buffer] = self._empty(buffer, max(count, 2 * len(old)) if buffer.grows else count)
            if buffer.grows:
                self.memory[buffer][: len(old)].copy_(old)

"""The two devices that run Triton kernels: a GPU, and the interpreter."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch

from lazyt.fusion.index import Symbol
from lazyt.fusion.kernel import Kernel
from lazyt.fusion.schedule import Bundle, Launch, Loop, Program, Resident, Step, Target
from lazyt.triton_gen import compiler, interpreter
from lazyt.triton_gen.render import render, render_bundle
from lazyt.triton_gen.resident import render_resident
from lazyt.triton_gen.run import Action, Compiled, Run
from lazyt.triton_gen.writer import Rendered, Source

_EXACT_ATOMICS = frozenset({"int32", "int64"})
TARGETS = {
    is_deterministic: Target(
        least_parallel=32,
        column_run=256,
        column_runs=512,
        scatters_in_parallel=True,
        atomic_add_dtypes=_EXACT_ATOMICS if is_deterministic else _EXACT_ATOMICS | {"float32", "float64"},
        resident_work=2**14,
        replayed_steps=16,
        bundled_parameters=400,  # of 8 bytes, in the 4 kB that every GPU allows
    )
    for is_deterministic in (False, True)
}


def _perform(actions: Sequence[Action]) -> None:
    for action in actions:
        action()


class InterpretBackend:
    name = "interpret"
    device = torch.device("cpu")
    uses_numpy = False

    def target(self) -> Target:
        return TARGETS[torch.are_deterministic_algorithms_enabled()]

    def compile(self, program: Program) -> "Executable":
        return Executable(program, self)

    def sources(self, program: Program) -> dict[Kernel | Bundle | Resident, Source]:
        return {kernel: rendered.source for kernel, rendered in _render(program.steps, program).items()}

    @property
    def capability(self) -> int:
        return 90

    def launcher(self, source: Source) -> Callable[..., None]:
        return interpreter.launcher(source)

    def selected(self) -> AbstractContextManager[object]:
        return nullcontext()

    def record(self, actions: Sequence[Action]) -> Action:
        _perform(actions)
        return functools.partial(_perform, actions)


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

    def record(self, actions: Sequence[Action]) -> Action:
        """As a CUDA graph. Capturing needs a stream other than the default, on which the same work has run before."""
        graph, current, aside = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), torch.cuda.Stream()
        aside.wait_stream(current)
        with torch.cuda.stream(aside):
            _perform(actions)
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                _perform(actions)
            finally:
                graph.capture_end()
        current.wait_stream(aside)
        return graph.replay


def _render(steps: Sequence[Step], program: Program) -> dict[Kernel | Bundle | Resident, Rendered]:
    rendered: dict[Kernel | Bundle | Resident, Rendered] = {}
    for step in steps:
        if isinstance(step, Launch):
            rendered[step.kernel] = render(step.kernel, program.hints)
        elif isinstance(step, Bundle):
            rendered[step] = render_bundle([launch.kernel for launch in step.body], program.hints)
        elif isinstance(step, Resident):
            rendered[step] = render_resident(step, program)
        elif isinstance(step, Loop):
            rendered |= _render([*step.body, step.clock.advance] if step.clock else step.body, program)
    return rendered


class Executable:
    def __init__(self, program: Program, backend: InterpretBackend) -> None:
        self.backend = backend
        kernels = {key: (code, backend.launcher(code.source)) for key, code in _render(program.steps, program).items()}
        constants = {buffer: torch.tensor(array, device=backend.device) for buffer, array in program.constants.items()}
        self.compiled = Compiled(program, backend.device, kernels, constants, backend.record, {})

    def bind(self, values: Mapping[Symbol, int]) -> Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]:
        def run(arguments: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            with self.backend.selected():
                return Run(self.compiled, dict(values), arguments).finish()

        return run

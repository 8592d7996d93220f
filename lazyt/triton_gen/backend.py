"""The two devices that run Triton kernels: a GPU, and the interpreter."""

import functools
import timeit
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import triton

from lazyt.fusion.backends import Call, Runner
from lazyt.fusion.index import Symbol
from lazyt.fusion.kernel import Kernel
from lazyt.fusion.schedule import Bundle, Launch, Loop, Program, Resident, Step, Target, written_buffers
from lazyt.host.interchange import to_torch
from lazyt.triton_gen import compiler, interpreter
from lazyt.triton_gen.memory import Layout, Memory, empty
from lazyt.triton_gen.render import render, render_bundle
from lazyt.triton_gen.resident import WINDOW, Window, render_resident
from lazyt.triton_gen.run import Action, Compiled, Recordings, Run, TimedRun, in_batches, perform
from lazyt.triton_gen.tuning import Tuned
from lazyt.triton_gen.writer import Rendered, Source

_EXACT_ATOMICS = ("int32", "int64")
TARGETS = {
    is_deterministic: Target(
        least_parallel=32,
        column_run=(8, 256),
        column_runs=512,
        scatters_in_parallel=True,
        atomic_add_dtypes=_EXACT_ATOMICS if is_deterministic else (*_EXACT_ATOMICS, "float32", "float64"),
        resident_work=2**14,
        replayed_steps=16,
        half_products=("float16", "bfloat16"),
        bundled_parameters=400,  # of 8 bytes, in the 4 kB that every GPU allows
    )
    for is_deterministic in (False, True)
}


class InterpretBackend:
    name = "interpret"
    device = torch.device("cpu")
    uses_numpy = False

    def target(self) -> Target:
        return TARGETS[torch.are_deterministic_algorithms_enabled()]

    def version(self) -> object:
        return "triton"  # an executable is source alone, and Triton keeps what it makes of that

    def compile(self, program: Program, earlier: Sequence["Executable"]) -> "Executable":
        return Executable(program, _render(program.steps, program), WINDOW, self)

    def sources(self, program: Program) -> dict[Kernel | Bundle | Resident, Source]:
        return {kernel: rendered.source for kernel, rendered in _render(program.steps, program).items()}

    @property
    def capability(self) -> int:
        return 90

    def launcher(self, source: Source) -> Callable[..., None]:
        return interpreter.launcher(source)

    def selected(self) -> AbstractContextManager[object]:
        return nullcontext()

    def stream(self) -> object:
        """What the launches are queued on, or None while the caller is recording them."""
        return self

    def model(self) -> str:
        return self.name

    def seconds(self, action: Action) -> float:
        return timeit.timeit(action, number=1)

    def record(self, actions: Sequence[Action]) -> Action:
        perform(actions)
        return functools.partial(perform, actions)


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

    def stream(self) -> object:
        return None if torch.cuda.is_current_stream_capturing() else torch.cuda.current_stream().cuda_stream

    def model(self) -> str:
        return f"{torch.cuda.get_device_name(self.device)}, Triton {triton.__version__}"

    def seconds(self, action: Action) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        action()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000

    def record(self, actions: Sequence[Action]) -> Action:
        """As a CUDA graph. Capturing needs a stream other than the default, on which the same work has run before."""
        graph, current, aside = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), torch.cuda.Stream()
        aside.wait_stream(current)
        with torch.cuda.stream(aside):
            perform(actions)
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                perform(actions)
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


def _first_update(steps: Sequence[Step | tuple[Step, ...]], program: Program) -> int:
    def is_update(step: Step | tuple[Step, ...]) -> bool:
        if isinstance(step, tuple):
            return any(map(is_update, step))
        return not written_buffers(step).isdisjoint(arguments)

    arguments = set(program.arguments)
    return next((k for k, step in enumerate(steps) if is_update(step)), len(steps))


class Executable:
    """Its temporaries stay in one arena between calls, so that recorded launches find them at the same addresses."""

    def __init__(
        self,
        program: Program,
        rendered: dict[Kernel | Bundle | Resident, Rendered],
        window: Window,
        backend: InterpretBackend,
    ) -> None:
        self.program, self.rendered, self.window, self.backend = program, rendered, window, backend
        kernels = {
            key: (code, Tuned(code.source, backend) if code.is_tunable else backend.launcher(code.source))
            for key, code in rendered.items()
        }
        # Ctrl-C waits for a batch that has updates, and the interpreter's launches last until the kernel ends.
        loops = (k + 1 for k, step in enumerate(program.steps) if isinstance(step, Resident))
        cut = max(loops, default=0) if backend.device.type == "cpu" else 0
        steps = [*in_batches(program.steps[:cut]), *in_batches(program.steps[cut:])]
        self.compiled = Compiled(program, steps, kernels, window, _first_update(steps, program))
        self.constants = {b: to_torch(array.copy()).to(backend.device) for b, array in program.constants.items()}
        self.recordings = Recordings(backend.record)
        self.arenas: dict[object, torch.Tensor] = {}  # for the latest stream

    def __reduce__(self) -> tuple[Any, ...]:
        return Executable, (self.program, self.rendered, self.window, self.backend)

    def serves(self, values: Mapping[Symbol, int]) -> bool:
        return True

    def bind(self, call: Call) -> Runner:
        program, values = self.program, dict(call.values)
        extra = {program.errors: program.errors.count, self.window.outcome: self.window.outcome.count}
        for step, code in self.rendered.items():
            if isinstance(step, Resident):
                extra |= {buffer: buffer.count * step.tiles for buffer in code.buffers if buffer in step.private}
        layout = Layout(program, extra, values)

        def run(*arguments: torch.Tensor) -> list[torch.Tensor]:
            with self.backend.selected():
                stream = self.backend.stream()
                given = self.constants | dict(zip(program.arguments, arguments))
                memory = Memory(layout, self._arena(stream, layout.nbytes), given)
                if program.timings and stream is not None:
                    return TimedRun(self.compiled, dict(values), memory, self.backend.seconds).finish()
                return Run(self.compiled, dict(values), memory, None if stream is None else self.recordings).finish()

        return run

    def _arena(self, stream: object, nbytes: int) -> torch.Tensor:
        if (arena := self.arenas.get(stream)) is None or len(arena) < nbytes:
            self.arenas.clear()
            with torch.inference_mode(False):
                arena = empty([nbytes], "uint8", self.backend.device)
            self.arenas = {} if stream is None else {stream: arena}
        return arena

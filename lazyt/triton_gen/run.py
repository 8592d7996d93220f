"""One call of a program on torch tensors: the host walks the schedule and launches each kernel."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from lazyt import routines
from lazyt.fusion.index import Index, Symbol
from lazyt.fusion.kernel import Buffer, Kernel, View
from lazyt.fusion.schedule import (
    Bundle,
    Check,
    Clock,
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
    Verify,
    all_steps,
    touched_buffers,
)
from lazyt.triton_gen.resident import WINDOW
from lazyt.triton_gen.writer import Rendered

FIRST_WINDOW_BYTES = 2**22  # of history, for which a resident loop with `until` gets room before it is known to need it
MOST_RECORDINGS = 8

Action = Callable[[], object]


class Compiled(NamedTuple):
    """`record` runs actions once and gives a way to run them again. `recordings` are kept by what they touch."""

    program: Program
    device: torch.device
    kernels: Mapping[Kernel | Bundle | Resident, tuple[Rendered, Callable[..., None]]]
    constants: Mapping[Buffer, torch.Tensor]
    record: Callable[[Sequence[Action]], Action]
    recordings: dict[Hashable, Action]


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


def _multiply(out: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> None:
    with _full_precision():
        torch.matmul(a, b, out=out)


class Run:
    """All memory whose size is known is allocated before any kernel runs."""

    def __init__(self, compiled: Compiled, values: dict[Symbol, int], arguments: Sequence[torch.Tensor]) -> None:
        self.compiled, self.values = compiled, values
        self.program = program = compiled.program
        given = {**compiled.constants, **dict(zip(program.arguments, arguments))}
        self.memory = {buffer: tensor.view(-1) for buffer, tensor in given.items()}
        slots: dict[int, torch.Tensor] = {}
        for buffer, slot in program.slots.items():
            if slot not in slots:
                slots[slot] = self._empty(buffer, buffer.count.evaluate(values))
            self.memory[buffer] = slots[slot]
        for step in all_steps(program.steps):
            if isinstance(step, Reserve):
                self.memory[step.buffer] = self._empty(step.buffer, 0)
            elif isinstance(step, Resident):
                for buffer in compiled.kernels[step][0].buffers:
                    if buffer in step.private or buffer is WINDOW.outcome:
                        self.memory[buffer] = self._empty(buffer, (buffer.count * step.tiles).evaluate(values))
        for result in program.results:
            if result.is_preallocated:
                self.memory[result.buffer] = self._empty(result.buffer, result.buffer.count.evaluate(values))
        if program.index_failures:
            self.memory[program.errors] = self._empty(program.errors, 2 * len(program.index_failures)).zero_()

    def _empty(self, buffer: Buffer, count: int) -> torch.Tensor:
        return torch.empty(max(count, 0), dtype=getattr(torch, buffer.dtype), device=self.compiled.device)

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
                case Launch() | Bundle() | Matmul():
                    self._action(step)()
                case Library():
                    with _full_precision():
                        routines.run(step.call, *map(self._shaped, step.buffers, step.shapes))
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
                case Loop() if step.clock:
                    self._replay(step, step.clock)
                case Loop():
                    values[step.steps_taken] = 0
                    for counter in range(step.length.evaluate(values)):
                        values[step.counter], values[step.steps_taken] = counter, counter + 1
                        self._steps(step.body)
                        if step.stop and memory[step.stop].item():
                            break
                case Resident() if isinstance(loop := step.body[0], Loop) and loop.stop:
                    self._in_windows(step, loop)
                case Resident():
                    self._action(step)()

    def _action(self, step: Launch | Bundle | Matmul | Resident) -> Action:
        """The step, with its arguments as they are now."""
        if isinstance(step, Matmul):
            return self._matmul(step)
        rendered, launch = self.compiled.kernels[step.kernel if isinstance(step, Launch) else step]
        if (programs := rendered.programs.evaluate(self.values)) <= 0:
            return lambda: None
        tensors = [self.memory[b].view(torch.uint8) if b.dtype == "bool" else self.memory[b] for b in rendered.buffers]
        return functools.partial(launch, programs, *tensors, *self._numbers(rendered.sizes))

    def _matmul(self, step: Matmul) -> Action:
        *batch, rows, columns, depth = self._numbers([*step.shape, step.depth])

        def strided(view: View, *shape: int) -> torch.Tensor:
            flat = self.memory[view.buffer]
            offset = flat.storage_offset() + view.offset.evaluate(self.values)
            return flat.as_strided([*batch, *shape], self._numbers(view.strides), offset)

        if 0 in (*batch, rows, columns, depth):
            return self.memory[step.out.buffer].zero_
        operands = strided(step.a, rows, depth), strided(step.b, depth, columns)
        return functools.partial(_multiply, strided(step.out, rows, columns), *operands)

    def _reserve(self, buffer: Buffer, count: int) -> None:
        old = self.memory[buffer]
        if count > len(old):
            self.memory[buffer] = self._empty(buffer, max(count, 2 * len(old)) if buffer.grows else count)
            if buffer.grows:
                self.memory[buffer][: len(old)].copy_(old)

    def _in_windows(self, resident: Resident, loop: Loop) -> None:
        values, length = self.values, loop.length.evaluate(self.values)
        growth = [step for step in loop.body if isinstance(step, Reserve)]
        values[loop.counter] = taken = has_stopped = 0
        row_bytes = sum(step.count.evaluate(values) * self.memory[step.buffer].itemsize for step in growth)
        while taken < length and not has_stopped:
            end = min(length, max(2 * taken, FIRST_WINDOW_BYTES // row_bytes, 1)) if row_bytes else length
            values |= {loop.counter: end - 1, WINDOW.first: taken, WINDOW.end: end}
            self._steps(growth)
            self._action(resident)()
            taken, has_stopped = self.memory[WINDOW.outcome].tolist()
        values[loop.steps_taken] = taken

    def _replay(self, loop: Loop, clock: Clock) -> None:
        values, done, end = self.values, 0, loop.length.evaluate(self.values)
        checks, growth = ([step for step in loop.body if isinstance(step, kind)] for kind in (Check, Reserve))
        while done < end:
            values[loop.counter] = done
            self._steps(checks)
            count = min(clock.chunk, end - done)
            # The chunk ends before a step whose check fails, since the loop may stop short of that step.
            for ahead in range(1, count if checks else 0):
                values[loop.counter] = done + ahead
                if any(check.slack.evaluate(values) < 0 for check in checks if isinstance(check, Check)):
                    count = ahead
                    break
            values[loop.counter] = done + count - 1
            self._steps(growth)
            self._run_chunk(loop, clock, count)
            done += count
            if loop.stop:
                self._steps([Verify()])
                end = int(self.memory[clock.buffer][1].item())
        values[loop.steps_taken] = max(end, 0)

    def _run_chunk(self, loop: Loop, clock: Clock, count: int) -> None:
        values, recordings = self.values, self.compiled.recordings
        work = [step for step in loop.body if isinstance(step, Launch | Matmul)]
        changing = (loop.counter, loop.steps_taken, clock.offset)
        addresses = frozenset((buffer, self.memory[buffer].data_ptr()) for buffer in touched_buffers(loop))
        key = loop, count, addresses, frozenset(pair for pair in values.items() if pair[0] not in changing)
        if key in recordings:
            recordings[key]()
            return
        actions: list[Action] = []
        for values[clock.offset] in range(count):
            actions += map(self._action, work)
        values[clock.offset] = count
        actions.append(self._action(clock.advance))
        if len(recordings) >= MOST_RECORDINGS:
            del recordings[next(iter(recordings))]
        recordings[key] = self.compiled.record(actions)

"""One call of a program on torch tensors: the host walks the schedule and launches each kernel."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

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
)
from lazyt.host import interrupts, routines
from lazyt.triton_gen.memory import Memory
from lazyt.triton_gen.resident import Window
from lazyt.triton_gen.spelling import STORED_AS
from lazyt.triton_gen.writer import Rendered

FIRST_WINDOW_BYTES = 2**22  # of history, for which a resident loop with `until` gets room before it is known to need it
MOST_RECORDINGS = 32

Action = Callable[[], object]
Work = Launch | Bundle | Matmul | Resident


class Recordings:
    """Runs of launches, by all that they depend on. `record` performs actions once and gives a way to repeat them."""

    def __init__(self, record: Callable[[Sequence[Action]], Action]) -> None:
        self._record = record
        self._known: dict[Hashable, Action | None] = {}

    def perform(self, key: Hashable, actions: Callable[[], Sequence[Action]]) -> None:
        """Recording costs more than launching, so it waits for the second time."""
        if key not in self._known:
            if len(self._known) >= MOST_RECORDINGS:
                del self._known[next(iter(self._known))]
            self._known[key] = None
            perform(actions())
        elif replay := self._known[key]:
            replay()
        else:
            self._known[key] = self._record(actions())


def perform(actions: Sequence[Action]) -> None:
    for action in actions:
        action()


def in_batches(steps: Sequence[Step]) -> list[Step | tuple[Work, ...]]:
    """Runs of steps that need nothing of the host become tuples."""

    def is_plain(step: Step) -> bool:
        return isinstance(step, Work) and not _windowed_loop(step)

    batched: list[Any] = []
    for needs_no_host, group in itertools.groupby(steps, is_plain):
        run = tuple(group)
        batched += [run] if needs_no_host and len(run) > 1 else run
    return batched


def _windowed_loop(step: Step) -> Loop | None:
    first = step.body[0] if isinstance(step, Resident) else None
    return first if isinstance(first, Loop) and first.stop else None


class Compiled(NamedTuple):
    program: Program
    steps: Sequence[Step | tuple[Work, ...]]
    kernels: Mapping[Kernel | Bundle | Resident, tuple[Rendered, Callable[..., None]]]
    window: Window
    first_update: int  # the first of `steps` that writes to a shared variable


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


def _multiply(out: torch.Tensor, a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None) -> None:
    with _full_precision():
        torch.matmul(a, b, out=out) if bias is None else torch.addmm(bias, a, b, out=out)


class Run:
    def __init__(
        self, compiled: Compiled, values: dict[Symbol, int], memory: Memory, recordings: Recordings | None
    ) -> None:
        self.compiled, self.program, self.values = compiled, compiled.program, values
        self.memory, self.recordings = memory, recordings

    def _numbers(self, indices: Sequence[Index]) -> list[int]:
        return [index.evaluate(self.values) for index in indices]

    def finish(self) -> list[torch.Tensor]:
        if self.program.index_failures:
            self.memory[self.program.errors].zero_()
        steps, first_update = self.compiled.steps, self.compiled.first_update
        self._steps(steps[:first_update])
        if first_update < len(steps):
            with interrupts.Deferred():
                self._steps(steps[first_update:])
        return [
            self.memory.whole[result.buffer] if result.is_preallocated else self._shaped(result.buffer, result.shape)
            for result in self.program.results
        ]

    def _shaped(self, buffer: Buffer, shape: Sequence[Index]) -> torch.Tensor:
        size = torch.Size(self._numbers(shape))
        return self.memory[buffer][: size.numel()].view(size)

    def _strided(self, view: View, shape: Sequence[Index]) -> torch.Tensor:
        flat, size = self.memory[view.buffer], self._numbers(shape)
        offset = flat.storage_offset() + view.offset.evaluate(self.values) * all(size)
        return flat.as_strided(size, self._numbers(view.strides), offset)

    def _steps(self, steps: Sequence[Step | tuple[Work, ...]]) -> None:
        memory, values = self.memory, self.values
        for step in steps:
            match step:
                case tuple():
                    self._repeatably(step, functools.partial(list, map(self._action, step)))
                case Resident() if loop := _windowed_loop(step):
                    self._in_windows(step, loop)
                case Launch() | Bundle() | Matmul() | Resident():
                    self._action(step)()
                case Library() | Copy():
                    self._through_torch(step)
                case Reserve():
                    memory.reserve(step.buffer, step.count.evaluate(values))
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

    def _through_torch(self, step: Library | Copy) -> None:
        if isinstance(step, Copy):
            count = step.count.evaluate(self.values)
            self.memory[step.destination][:count].copy_(self.memory[step.source][:count])
        else:
            with _full_precision():
                routines.run(step.call, *map(self._strided, step.views, step.shapes))

    def _action(self, step: Work) -> Action:
        """The step, with its arguments as they are now."""
        if isinstance(step, Matmul):
            return self._matmul(step)
        rendered, launch = self.compiled.kernels[step.kernel if isinstance(step, Launch) else step]
        if (programs := rendered.programs.evaluate(self.values)) <= 0:
            return lambda: None
        tensors = [self.memory[b].view(getattr(torch, STORED_AS.get(b.dtype, b.dtype))) for b in rendered.buffers]
        return functools.partial(launch, programs, *tensors, *self._numbers(rendered.sizes))

    def _matmul(self, step: Matmul) -> Action:
        (*batch, rows, columns), depth = step.shape, step.depth
        if 0 in self._numbers([*step.shape, depth]):
            return self.memory[step.out.buffer].zero_
        operands = self._strided(step.a, [*batch, rows, depth]), self._strided(step.b, [*batch, depth, columns])
        bias = self.memory[step.bias][: columns.evaluate(self.values)] if step.bias else None
        return functools.partial(_multiply, self._strided(step.out, step.shape), *operands, bias)

    def _in_windows(self, resident: Resident, loop: Loop) -> None:
        values, length, window = self.values, loop.length.evaluate(self.values), self.compiled.window
        growth = [step for step in loop.body if isinstance(step, Reserve)]
        values[loop.counter] = taken = has_stopped = 0
        row_bytes = sum(step.count.evaluate(values) * self.memory[step.buffer].itemsize for step in growth)
        while taken < length and not has_stopped:
            end = min(length, max(2 * taken, FIRST_WINDOW_BYTES // row_bytes, 1)) if row_bytes else length
            values |= {loop.counter: end - 1, window.first: taken, window.end: end}
            self._steps(growth)
            self._action(resident)()
            taken, has_stopped = self.memory[window.outcome].tolist()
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
        def actions() -> list[Action]:
            listed: list[Action] = []
            for self.values[clock.offset] in range(count):
                listed += (self._action(step) for step in loop.body if isinstance(step, Launch | Matmul))
            self.values[clock.offset] = count
            return [*listed, self._action(clock.advance)]

        self._repeatably((loop, count), actions, unread=(loop.counter, loop.steps_taken, clock.offset))

    def _repeatably(
        self, name: Hashable, actions: Callable[[], Sequence[Action]], unread: Sequence[Symbol] = ()
    ) -> None:
        if self.recordings is None:
            perform(actions())
        else:
            numbers = tuple(pair for pair in self.values.items() if pair[0] not in unread)
            self.recordings.perform((name, self.memory.addresses(), numbers), actions)


class TimedRun(Run):
    """Measures each launch by itself with `seconds`, so it replays none."""

    def __init__(
        self, compiled: Compiled, values: dict[Symbol, int], memory: Memory, seconds: Callable[[Action], float]
    ) -> None:
        super().__init__(compiled, values, memory, None)
        self._seconds = seconds

    def _measure(self, step: Step, action: Action) -> None:
        timing = self.program.timings[step]
        timing.seconds += self._seconds(action)
        timing.launches += 1

    def _action(self, step: Work) -> Action:
        return functools.partial(self._measure, step, super()._action(step))

    def _through_torch(self, step: Library | Copy) -> None:
        self._measure(step, functools.partial(super()._through_torch, step))

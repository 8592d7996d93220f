"""The host program that a plan consists of: launches, loops, and the arithmetic and checks on sizes between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from lazyt.fusion.hints import Hints
from lazyt.fusion.index import Index, Symbol
from lazyt.fusion.kernel import Buffer, Kernel, View
from lazyt.primitives import Failure


@dataclass(frozen=True)
class Target:
    """What the planner needs to know of a back end."""

    least_parallel: int  # kernel instances that keep the device busy
    column_run: int  # rows that one instance of a column reduction takes
    scatters_in_parallel: bool
    atomic_add_dtypes: frozenset[str] = frozenset()


@dataclass(eq=False)
class Launch:
    kernel: Kernel
    checks_indices: bool = False


@dataclass(eq=False)
class Matmul:
    """out = a @ b. `shape` is (*batch, rows, columns), `out` is contiguous, and no stride is negative."""

    out: View
    a: View
    b: View
    shape: tuple[Index, ...]
    depth: Index


@dataclass(eq=False)
class Library:
    """Call one of `lazyt.routines`. The first of the contiguous `buffers` takes the result."""

    name: str
    buffers: list[Buffer]
    shapes: list[tuple[Index, ...]]


@dataclass(eq=False)
class Copy:
    destination: Buffer
    source: Buffer
    count: Index


@dataclass(eq=False)
class Reserve:
    """Make room for `count` elements in a buffer that the call sizes. One that grows keeps its contents."""

    buffer: Buffer
    count: Index


@dataclass(eq=False)
class Let:
    symbol: Symbol
    value: Index


@dataclass(eq=False)
class Read:
    """Bring an integer scalar from the device to the host."""

    symbol: Symbol
    buffer: Buffer


@dataclass(eq=False)
class Check:
    """Fail unless `slack` >= 0."""

    slack: Index
    failure: Failure
    shown: tuple[Index, ...]


@dataclass(eq=False)
class Verify:
    """Fail if a kernel has found an index out of range."""


@dataclass(eq=False)
class Loop:
    """Run `body` for `counter` in range(length), or until it sets `stop`. The `state` buffers outlast a step."""

    counter: Symbol
    length: Index
    body: list[Step]
    state: list[Buffer]
    stop: Buffer | None
    steps_taken: Symbol


Step = Launch | Matmul | Library | Copy | Reserve | Let | Read | Check | Verify | Loop


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Loop):
            yield from all_steps(step.body)


def own_buffers(step: Step) -> list[Buffer]:
    """The buffers that a step names itself, without those that only a loop's body does."""
    match step:
        case Launch():
            return step.kernel.buffers
        case Matmul():
            return [step.out.buffer, step.a.buffer, step.b.buffer]
        case Library():
            return step.buffers
        case Copy():
            return [step.destination, step.source]
        case Reserve() | Read():
            return [step.buffer]
        case Loop():
            return step.state
    return []


def touched_buffers(step: Step) -> set[Buffer]:
    return {buffer for inner in all_steps([step]) for buffer in own_buffers(inner)}


@dataclass
class Result:
    """An array that a call hands back. It is allocated by the caller if its shape is known before the call."""

    buffer: Buffer
    shape: tuple[Index, ...]
    is_preallocated: bool


@dataclass
class Program:
    """`arguments` has a buffer for each of the function's inputs and shared variables, in order.

    Index check k reports in `errors`: at 2k the axis's size plus one, and at 2k + 1 the index.
    Temporaries with the same number in `slots` share memory; other buffers are sized by `Reserve` steps.
    """

    hints: Hints
    arguments: list[Buffer]
    errors: Buffer
    steps: list[Step] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    constants: dict[Buffer, np.ndarray] = field(default_factory=dict)
    index_failures: list[Failure] = field(default_factory=list)
    slots: dict[Buffer, int] = field(default_factory=dict)

    def index_error(self, report: Sequence[int]) -> Exception | None:
        """The first error in the contents of `errors`."""
        for failure, size, index in zip(self.index_failures, report[::2], report[1::2]):
            if size:
                return failure.exception([index, size - 1])
        return None

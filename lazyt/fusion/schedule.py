"""The host program that a plan consists of: launches, loops, and the arithmetic and checks on sizes between them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lazyt.core.expr import Variable
from lazyt.core.primitives import Call, Failure
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ZERO, Axis, Index, Symbol, call
from lazyt.fusion.kernel import Buffer, Kernel, Store, Value, View, index_value


@dataclass(frozen=True)
class Target:
    """What the planner needs to know of a back end."""

    least_parallel: int  # kernel instances that keep the device busy
    column_run: tuple[int, int]  # the fewest and the most rows that one instance of a column reduction takes
    column_runs: int  # that keep the device busy, where each has all the columns
    scatters_in_parallel: bool
    atomic_add_dtypes: tuple[str, ...] = ()
    resident_work: int = 0  # elements in an operation of a loop that is one kernel; 0 where the driver is compiled
    workers: int = 0  # that take turns at a resident loop's tiles; 0 where each tile has its own
    is_one_program: bool = False  # planning what one GPU program runs by itself
    unrolls: bool = True
    replayed_steps: int = 0  # of a host-driven loop, in one recording
    bundled_parameters: int = 0  # that one launch of several kernels may take
    half_products: tuple[str, ...] = ()  # the dtypes that the device multiplies as they are, adding up in float32
    panel_bytes: tuple[int, ...] = ()  # the widths in which the matmul routine can take its right operand packed

    def within_a_tile(self, unrolls: bool) -> Target:
        is_one_program = self.resident_work > 0
        return dataclasses.replace(
            self, least_parallel=1, replayed_steps=0, is_one_program=is_one_program, unrolls=unrolls
        )


@dataclass(frozen=True, eq=False)
class Provenance:
    """The graph nodes that a step computes, some by way of `stand_ins`. It is for people, and is not stored."""

    nodes: Sequence[Variable] = ()
    stand_ins: Mapping[Variable, Variable] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Provenance, ()


UNKNOWN = Provenance()


@dataclass(eq=False)
class Launch:
    kernel: Kernel
    checks_indices: bool = False
    provenance: Provenance = UNKNOWN


@dataclass(eq=False)
class Bundle:
    """Kernels that touch nothing that another of them writes, in one launch."""

    body: list[Launch]


@dataclass(eq=False)
class Matmul:
    """out = a @ b. `shape` is (*batch, rows, columns), `out` is contiguous, and no stride is negative.

    If it `is_packed`, `b` holds one panel of columns after another, each as wide as its row stride. On a GPU, the
    first elements of `bias` are added to each row.
    """

    out: View
    a: View
    b: View
    shape: tuple[Index, ...]
    depth: Index
    is_packed: bool = False
    bias: Buffer | None = None
    provenance: Provenance = UNKNOWN


@dataclass(eq=False)
class Library:
    """Call one of `lazyt.host.routines`. The first of `views` is contiguous and takes the result.

    No stride is negative.
    """

    call: Call
    views: list[View]
    shapes: list[tuple[Index, ...]]
    provenance: Provenance = UNKNOWN

    @property
    def buffers(self) -> list[Buffer]:
        return [view.buffer for view in self.views]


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
class Clock:
    """A loop's step number on the device, so that the same recorded launches can run any `chunk` of its steps.

    `buffer` has the number of the chunk's first step, to which kernels add `offset`, and the step to end before.
    `advance` adds `offset` to the former.
    """

    buffer: Buffer
    offset: Symbol
    chunk: int
    advance: Launch


@dataclass(eq=False)
class Loop:
    """Run `body` for `counter` in range(length), or until it sets `stop`. The `state` buffers outlast a step.

    `reason` says why it is resident, or why not.
    """

    counter: Symbol
    length: Index
    body: list[Step]
    state: list[Buffer]
    stop: Buffer | None
    steps_taken: Symbol
    clock: Clock | None = None
    provenance: Provenance = UNKNOWN
    reason: str = ""


@dataclass(eq=False)
class Resident:
    """Run `body` for each `counter` in range(tiles), in any order or at once, without the host.

    It fills the `results`. Each tile has its own copy of the `private` buffers.
    """

    counter: Symbol
    tiles: Index
    body: list[Step]
    results: list[Buffer]
    private: list[Buffer]


Step = Launch | Bundle | Matmul | Library | Copy | Reserve | Let | Read | Check | Verify | Loop | Resident


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Bundle | Loop | Resident):
            yield from all_steps(step.body)


def own_buffers(step: Step) -> list[Buffer]:
    """The buffers that a step names itself, without those that only a loop's body does."""
    match step:
        case Launch():
            return step.kernel.buffers
        case Matmul():
            return [step.out.buffer, step.a.buffer, step.b.buffer, *([step.bias] if step.bias else [])]
        case Library():
            return step.buffers
        case Copy():
            return [step.destination, step.source]
        case Reserve() | Read():
            return [step.buffer]
        case Loop():
            return step.state
        case Resident():
            return step.results
    return []


def touched_buffers(step: Step) -> set[Buffer]:
    return {buffer for inner in all_steps([step]) for buffer in own_buffers(inner)}


@dataclass
class Result:
    """An array that a call hands back. It is allocated by the caller if its shape is known before the call."""

    buffer: Buffer
    shape: tuple[Index, ...]
    is_preallocated: bool
    order: tuple[int, ...] | None = None  # if it is stored transposed, the output's axis for each of its own


@dataclass
class Timing:
    launches: int = 0
    seconds: float = 0.0


@dataclass
class Program:
    """`arguments` has a buffer for each of the function's inputs and shared variables, in order.

    Index check k reports in `errors`: at 2k the axis's size plus one, and at 2k + 1 the index.
    Temporaries with the same number in `slots` share memory; other buffers are sized by `Reserve` steps.
    A back end measures the steps in `timings`, and adds to them as it runs.
    """

    hints: Hints
    arguments: list[Buffer]
    errors: Buffer
    steps: list[Step] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    constants: dict[Buffer, np.ndarray] = field(default_factory=dict)
    index_failures: list[Failure] = field(default_factory=list)
    slots: dict[Buffer, int] = field(default_factory=dict)
    provenance: Provenance = UNKNOWN  # the outputs, then the updates
    timings: dict[Step, Timing] = field(default_factory=dict)

    def reporting(
        self, failure: Failure, is_bad: Value, shown: Sequence[Index], serial: tuple[Axis, ...] = ()
    ) -> list[Store]:
        """The stores by which a kernel reports a failure, with at most two numbers."""
        first, second, *_ = *shown, ZERO, ZERO
        slot = self.errors.count
        self.errors.count += 2
        self.index_failures.append(failure)
        words = [index_value(call("max", second, 0) + 1), index_value(first)]
        return [Store(self.errors, slot + k, word, serial, is_bad) for k, word in enumerate(words)]

    def index_error(self, report: Sequence[int]) -> Exception | None:
        """The first error in the contents of `errors`."""
        for failure, size, index in zip(self.index_failures, report[::2], report[1::2]):
            if size:
                return failure.exception([index, size - 1])
        return None


def read_buffers(step: Step) -> list[Buffer]:
    """Without those that only a loop's body reads."""
    if isinstance(step, Launch):
        kernel = step.kernel
        return [*(load.attr[0] for load in kernel.loads), *(store.buffer for store in kernel.stores if store.combine)]
    if isinstance(step, Matmul | Library | Copy):
        return own_buffers(step)[1:]
    return [step.buffer] if isinstance(step, Read) else [step.stop] if isinstance(step, Loop) and step.stop else []


def written_buffers(step: Step) -> set[Buffer]:
    written: set[Buffer] = set()
    for inner in all_steps([step]):
        if isinstance(inner, Launch):
            written.update(store.buffer for store in inner.kernel.stores)
        elif isinstance(inner, Matmul | Library | Copy):
            written.add(own_buffers(inner)[0])
    return written


def found_symbols(steps: Sequence[Step]) -> list[Symbol]:
    """The symbols that `steps` give values to."""
    found: list[Symbol] = []
    for step in all_steps(steps):
        found += (
            [step.symbol]
            if isinstance(step, Let | Read)
            else [step.counter]
            if isinstance(step, Loop | Resident)
            else []
        )
        found += [step.steps_taken] if isinstance(step, Loop) else []
    return list(dict.fromkeys(found))

"""Buffer planning: write in place wherever that is safe, and share memory by lifetime."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from lazyt.fusion.index import Index
from lazyt.fusion.kernel import Buffer, View
from lazyt.fusion.schedule import (
    Copy,
    Launch,
    Loop,
    Matmul,
    Program,
    Reserve,
    Resident,
    Step,
    all_steps,
    own_buffers,
    touched_buffers,
)
from lazyt.fusion.transforms import Substitution

MOST_IDLE_ELEMENTS = 2**24  # in a buffer that is allocated though its steps may never run


def remove_copies(
    steps: list[Step], program: Program, given: Collection[Buffer], results: Collection[Buffer]
) -> list[Step]:
    """Give the two sides of a copy one buffer, where no step could tell.

    `given` buffers belong to the block's caller, and `results` must keep their contents to the end.
    """
    uses: dict[Buffer, list[int]] = defaultdict(list)
    for k, step in enumerate(steps):
        for buffer in touched_buffers(step):
            uses[buffer].append(k)
    last_risk = max((k for k, step in enumerate(steps) if _may_fail(step, program)), default=-1)
    home: dict[Buffer, Buffer] = {}

    def resolved(buffer: Buffer) -> Buffer:
        while buffer in home:
            buffer = home[buffer]
        return buffer

    def is_spare(buffer: Buffer) -> bool:
        return buffer not in given and buffer not in program.constants

    def may_write_early(source: Buffer, destination: Buffer, copy_at: int) -> bool:
        born = uses[source][0]
        if source.grows or (destination in program.arguments and born <= last_risk):
            return False  # a call that fails must leave shared variables as they were
        if any(born < k < copy_at for k in uses[destination]):
            return False
        return born not in uses[destination] or _works_in_place(steps[born], source, destination, resolved)

    for k, step in enumerate(steps):
        if (
            isinstance(step, Copy)
            and is_spare(source := resolved(step.source))
            and source not in map(resolved, results)
        ):
            if step.destination not in given and step.destination not in results and uses[source][-1] == k:
                dropped, kept = step.destination, source
            elif step.destination in given and may_write_early(source, step.destination, k):
                dropped, kept = source, step.destination
            else:
                continue
            home[dropped] = kept
            uses[kept] = sorted({*uses[kept], *uses[dropped]})
    return _renamed(steps, {buffer: resolved(buffer) for buffer in home})


def _may_fail(step: Step, program: Program) -> bool:
    is_work = isinstance(step, Launch | Matmul | Copy)
    return not is_work or not all(program.hints.knows(buffer.count) for buffer in own_buffers(step))


def _works_in_place(step: Step, new: Buffer, old: Buffer, resolved: Callable[[Buffer], Buffer]) -> bool:
    """Whether each instance of `step` reads only those elements of `old` that it then writes to `new`."""
    if not isinstance(step, Launch):
        return isinstance(step, Copy)
    stores = [store for store in step.kernel.stores if resolved(store.buffer) is new]
    reads = {offset for buffer, offset in (load.attr for load in step.kernel.loads) if resolved(buffer) is old}
    return not any(store.axes for store in stores) and reads <= {store.offset for store in stores}


def _renamed(steps: Sequence[Step], home: Mapping[Buffer, Buffer]) -> list[Step]:
    def moved(part: object) -> object:
        if isinstance(part, View):
            return dataclasses.replace(part, buffer=home.get(part.buffer, part.buffer))
        if type(part) is list:
            return list(map(moved, part))
        return home.get(part, part) if isinstance(part, Buffer) else part

    renamed: list[Step] = []
    for step in steps:
        if home.keys().isdisjoint(touched_buffers(step)):
            renamed.append(step)
        elif isinstance(step, Launch):
            renamed.append(dataclasses.replace(step, kernel=Substitution({}, home).kernel(step.kernel)))
        else:
            fields = {name: moved(part) for name, part in vars(step).items()}
            if isinstance(step, Loop | Resident):
                fields["body"] = _renamed(step.body, home)
            renamed.append(type(step)(**fields))  # type: ignore[arg-type]
    return [step for step in renamed if not (isinstance(step, Copy) and step.source is step.destination)]


def allocate(program: Program) -> None:
    """Give each temporary a slot, or a `Reserve` step if only the running call finds its size."""
    placed = {*program.arguments, *program.constants, program.errors}
    placed |= {result.buffer for result in program.results if result.is_preallocated}
    handed_back = {result.buffer for result in program.results}
    free: dict[tuple[str, Index], list[int]] = defaultdict(list)

    def place(steps: Sequence[Step], may_be_skipped: bool) -> list[Step]:
        last_use = {buffer: k for k, step in enumerate(steps) for buffer in touched_buffers(step)}
        expiring: dict[int, list[Buffer]] = defaultdict(list)
        new_steps: list[Step] = []
        for k, step in enumerate(steps):
            placed.update(step.private if isinstance(step, Resident) else ())
            parts = [step] if isinstance(step, Loop) else all_steps([step])
            for buffer in dict.fromkeys(b for part in parts for b in own_buffers(part) if b not in placed):
                placed.add(buffer)
                is_known = program.hints.knows(buffer.count) and buffer not in handed_back
                if is_known and (not may_be_skipped or program.hints.at_most(buffer.count, MOST_IDLE_ELEMENTS)):
                    spare = free[buffer.dtype, buffer.count]
                    program.slots[buffer] = spare.pop() if spare else len(program.slots)
                    expiring[last_use[buffer]].append(buffer)
                elif not buffer.grows:
                    new_steps.append(Reserve(buffer, buffer.count))
            if isinstance(step, Loop):
                is_optional = may_be_skipped or not program.hints.surely_at_most(1 - step.length, 0)
                step = dataclasses.replace(step, body=place(step.body, is_optional))
            new_steps.append(step)
            for buffer in expiring[k]:
                free[buffer.dtype, buffer.count].append(program.slots[buffer])
        return new_steps

    program.steps = place(program.steps, False)
    unwritten = dict.fromkeys(result.buffer for result in program.results if result.buffer not in placed)
    program.steps += [Reserve(buffer, buffer.count) for buffer in unwritten]  # no step writes one known to be empty

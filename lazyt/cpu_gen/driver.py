"""Renders a program's schedule as one native function, so that no Python runs between its steps."""

from collections.abc import Mapping

from lazyt.cpu_gen.builder import Register, constant
from lazyt.cpu_gen.layout import Layout
from lazyt.cpu_gen.steps import StepWriter
from lazyt.fusion.index import Symbol
from lazyt.fusion.schedule import Program, Target


def render(program: Program, target: Target, pinned: Mapping[Symbol, int]) -> Layout:
    """`run(arrays, threads, caller)` returns 0, INDEX_ERROR, PYTHON_ERROR, or k for the failure of `checks[k - 1]`.

    `arrays` has the addresses of the arguments, the results that are preallocated, the constants, the frame and the
    report. Python carries out `requests` for the `caller`, as `callbacks` describes.
    """
    layout = Layout(program, target, pinned)
    f = layout.module.function("run", ["ptr", "int64", "int64"], exported=True)
    passed = [*program.arguments, *(r.buffer for r in program.results if r.is_preallocated), *program.constants]
    *arrays, frame, report = (f.load(f.offset(f.parameters[0], k), "ptr") for k in range(len(passed) + 2))
    arena = f.load(f.offset(report, layout.arena_word), "ptr")
    writer = StepWriter(layout, f, frame, report, arena, f.parameters[2], f.parameters[1])
    writer.pointers |= dict(zip(passed, arrays))
    regions: dict[int, Register] = {}
    for buffer, slot in program.slots.items():
        writer.pointers[buffer] = regions.get(slot) or writer.temporary(buffer, 1, constant(0))
        if buffer not in writer.on_stack:
            regions[slot] = writer.pointers[buffer]
    for k in range(layout.error_words):
        f.store(0, f.offset(report, k))
    writer.steps(program.steps, inline=False)
    writer.say(*(writer.index(size) for r in program.results if not r.is_preallocated for size in r.shape))
    return layout

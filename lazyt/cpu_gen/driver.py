"""Renders a program's schedule as one native function, so that no Python runs between its steps."""

from collections.abc import Mapping

import numpy as np

from lazyt.cpu_gen.builder import Register, constant
from lazyt.cpu_gen.steps import Layout, StepWriter
from lazyt.fusion.index import Symbol
from lazyt.fusion.schedule import Program, Target

_ARRAY_DATA = np.ndarray.__base__.__basicsize__  # type: ignore[union-attr]  # the pointer follows the object header
_TUPLE_ITEMS = tuple.__basicsize__


def render(program: Program, target: Target, pinned: Mapping[Symbol, int]) -> Layout:
    """`run(arrays, threads, ask)` returns 0, INDEX_ERROR, PYTHON_ERROR, or k for the failure of `checks[k - 1]`.

    `arrays` is a tuple of NumPy arrays: the frame, the report, the arena, the constants, the arguments, and the
    results that are preallocated. `ask(k)` has Python carry out `requests[k]`.
    """
    layout = Layout(program, target, pinned)
    f = layout.module.function("run", ["ptr", "int64", "int64"], exported=True)

    def array_data(position: int) -> Register:
        array = f.load(f.offset(f.parameters[0], _TUPLE_ITEMS + 8 * position, "uint8"), "ptr")
        return f.load(f.offset(array, _ARRAY_DATA, "uint8"), "ptr")

    passed = [*program.constants, *program.arguments, *(r.buffer for r in program.results if r.is_preallocated)]
    frame, report, arena, *arrays = map(array_data, range(3 + len(passed)))
    writer = StepWriter(layout, f, frame, report, arena, f.parameters[1])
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

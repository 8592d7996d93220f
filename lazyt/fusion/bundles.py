"""Independent kernels of any shapes, such as an optimiser's update of each parameter, share a launch."""

from collections.abc import Sequence

from lazyt.fusion.kernel import Buffer
from lazyt.fusion.schedule import Bundle, Launch, Step, touched_buffers, written_buffers

MOST_VALUES = 2000  # keeps compile time linear in the size of the graph


def bundled(steps: Sequence[Step], most_parameters: int) -> list[Step]:
    groups: list[list] = []
    touched: set[Buffer] = set()
    written: set[Buffer] = set()
    for step in steps:
        touches, writes = touched_buffers(step), written_buffers(step)
        is_independent = touches.isdisjoint(written) and writes.isdisjoint(touched)
        if not (groups and is_independent and _fit_together([*groups[-1], step], most_parameters)):
            groups.append([])
            touched, written = set(), set()
        groups[-1].append(step)
        touched |= touches
        written |= writes
    return [Bundle(group) if len(group) > 1 else group[0] for group in groups]


def _fit_together(steps: Sequence[Step], most_parameters: int) -> bool:
    """A reduction's kernel needs its own number of threads, and its registers would crowd the others."""
    kernels = [step.kernel for step in steps if isinstance(step, Launch) and not step.kernel.serial_axes]
    return (
        len(kernels) == len(steps)
        and sum(len(kernel.buffers) + len(kernel.symbols) for kernel in kernels) <= most_parameters
        and sum(len(kernel.values) for kernel in kernels) <= MOST_VALUES
    )

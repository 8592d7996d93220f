"""The sizes of a program's steps in one call, and the bytes that each moves."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from lazyt.core.dtypes import ITEMSIZE
from lazyt.core.origins import Origin, is_of_gradient
from lazyt.fusion import schedule
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import Atom, Index, call, product
from lazyt.fusion.kernel import Buffer, values_in
from lazyt.fusion.schedule import Copy, Launch, Let, Library, Loop, Matmul, Read, Resident, Step


class Traffic:
    """A size that only the running call finds is estimated. `guesses` counts how often that has happened."""

    def __init__(self, hints: Hints, steps: Sequence[Step]) -> None:
        self._hints, self._limits = hints, _limits_of_saved_counts(steps)
        self.guesses = 0

    def number(self, index: Index) -> int:
        self.guesses += not self._hints.knows(index)
        return max(0, self._hints.peek(self._hints.estimate(index.substitute(self._limits))))

    def shape(self, sizes: Sequence[Index]) -> str:
        return " x ".join(f"{self.number(size):,}" if self._hints.knows(size) else "?" for size in sizes) or "1"

    def of(self, step: Launch | Matmul | Library | Copy, on_chip: Collection[Buffer]) -> int:
        """Each element that is read counts once, and so does each that is written."""
        if isinstance(step, Copy):
            ends = sum(buffer not in on_chip for buffer in (step.source, step.destination))
            return ends * self.number(step.count) * ITEMSIZE[step.source.dtype]
        if isinstance(step, Library):
            return sum(self.number(buffer.nbytes) for buffer in step.buffers)
        if isinstance(step, Matmul):
            *batch, rows, columns = step.shape
            each = rows * columns * (step.out.buffer not in on_chip) + (rows + columns) * step.depth
            return self.number(product(batch) * each) * ITEMSIZE[step.out.buffer.dtype]
        accesses, loads = step.kernel.accesses, len(step.kernel.loads)
        return sum(
            self._touched(access for access in part if access[0] not in on_chip)
            for part in (accesses[:loads], accesses[loads:])
        )

    def weights(self, resident: Resident) -> tuple[set[Buffer], int]:
        """The buffers of which every step of a resident loop reads the same elements, and the bytes of those."""
        steps = list(schedule.all_steps(resident.body))
        changing, written = set(schedule.found_symbols(steps)), schedule.written_buffers(resident)
        accesses = [access for step in steps if isinstance(step, Launch) for access in step.kernel.accesses]
        moving = {buffer for buffer, offset in accesses if values_in(offset) or changing.intersection(offset.symbols)}
        fixed = {buffer for buffer, _ in accesses}.difference(moving, written, resident.private)
        return fixed, self._touched(access for access in accesses if access[0] in fixed)

    def _touched(self, accesses: Iterable[tuple[Buffer, Index]]) -> int:
        elements = Counter[Buffer]()
        for buffer, offset in accesses:
            elements[buffer] += self.number(product(axis.bound for axis in offset.axes))
        return sum(min(n, self.number(buffer.count)) * ITEMSIZE[buffer.dtype] for buffer, n in elements.items())


def _limits_of_saved_counts(program: Sequence[Step]) -> dict[Atom, Index]:
    """The gradient of a nested `until` loop reads its length back, which is at most that of the loop on its line."""
    steps = list(schedule.all_steps(program))
    read = {step.symbol for step in steps if isinstance(step, Read)}
    longest: dict[Origin, Index] = {}
    limits: dict[Atom, Index] = {}
    for loop in (step for step in steps if isinstance(step, Loop)):
        origin = loop.provenance.nodes[0].origin
        if loop.stop:
            longest[origin] = call("max", longest.get(origin, loop.length), loop.length)
        elif is_of_gradient(origin) and origin in longest:
            limits |= dict.fromkeys(read.intersection(loop.length.symbols), longest[origin])
    for step in steps:
        if isinstance(step, Let) and limits.keys() & step.value.symbols and step.symbol not in step.value.symbols:
            limits[step.symbol] = step.value.substitute(limits)
    return limits

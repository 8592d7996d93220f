"""The sizes of a program's steps in one call, and the bytes that each moves."""

from collections.abc import Collection, Sequence

from lazyt.core.dtypes import ITEMSIZE
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import Index, product
from lazyt.fusion.kernel import Buffer, Kernel
from lazyt.fusion.schedule import Copy, Launch, Library, Matmul


class Traffic:
    """A size that only the running call finds is estimated. `guesses` counts how often that has happened."""

    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self.guesses = 0

    def number(self, index: Index) -> int:
        self.guesses += not self._hints.knows(index)
        return max(0, self._hints.peek(self._hints.estimate(index)))

    def shape(self, sizes: Sequence[Index]) -> str:
        return " x ".join(f"{self.number(size):,}" if self._hints.knows(size) else "?" for size in sizes) or "1"

    def of(self, step: Launch | Matmul | Library | Copy, on_chip: Collection[Buffer]) -> int:
        if isinstance(step, Copy):
            return 2 * self.number(step.count) * ITEMSIZE[step.source.dtype]
        if isinstance(step, Library):
            return sum(self.number(buffer.nbytes) for buffer in step.buffers)
        if isinstance(step, Matmul):
            *batch, rows, columns = step.shape
            elements = product(batch) * (
                rows * columns * (step.out.buffer not in on_chip) + (rows + columns) * step.depth
            )
            return self.number(elements) * ITEMSIZE[step.out.buffer.dtype]
        return self._of_kernel(step.kernel, on_chip)

    def _of_kernel(self, kernel: Kernel, on_chip: Collection[Buffer]) -> int:
        """Each element that is read counts once, and so does each that is written."""
        nbytes = 0
        for accesses in (kernel.accesses[: len(kernel.loads)], kernel.accesses[len(kernel.loads) :]):
            touched: dict[Buffer, int] = {}
            for buffer, offset in (access for access in accesses if access[0] not in on_chip):
                touched[buffer] = touched.get(buffer, 0) + self.number(product(axis.bound for axis in offset.axes))
            nbytes += sum(min(n, self.number(buffer.count)) * ITEMSIZE[buffer.dtype] for buffer, n in touched.items())
        return nbytes

"""`f.explain`: what a call would launch, and what that would move."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lazyt.dtypes import ITEMSIZE
from lazyt.fusion.index import Index, product
from lazyt.fusion.kernel import Buffer, Kernel
from lazyt.fusion.schedule import Bundle, Copy, Launch, Library, Loop, Matmul, Program, Read, Resident, Step
from lazyt.runtime import devices
from lazyt.runtime.plans import Plans


@dataclass
class KernelReport:
    """One generated kernel. Asking for `registers` or `spill_bytes` compiles it; on the CPU they are None."""

    name: str
    operations: tuple[str, ...]
    launches: int
    bytes_moved: int
    _code: Any
    _capability: int | None

    @property
    def source(self) -> str:
        return self._code if self._capability is None else self._code.text

    @functools.cached_property
    def _resources(self) -> tuple[int | None, int | None]:
        if self._capability is None:
            return None, None
        from lazyt.triton_gen.compiler import resources

        return resources(self._code, self._capability)

    @property
    def registers(self) -> int | None:
        return self._resources[0]

    @property
    def spill_bytes(self) -> int | None:
        return self._resources[1]

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"


class Explanation:
    """The plan for one call. `launches` and `bytes_moved` count kernels, library calls and copies.

    A loop with `until` counts all the steps it may take, and a size that only the device knows is estimated.
    """

    def __init__(self, program: Program, backend: devices.Backend, device: str, capability: int | None) -> None:
        self.kernels: list[KernelReport] = []
        self.launches = self.bytes_moved = 0
        self._hints, self._sources, self._capability = program.hints, backend.sources(program), capability
        self._private: set[Buffer] = set()  # of a resident loop, which stay on the chip
        lines = self._describe(program.steps, 1)
        totals = (
            f"{_count(len(self.kernels), 'kernel')}, {_count(self.launches, 'launch')}, {_size(self.bytes_moved)} moved"
        )
        self._text = "\n".join([f"plan for {device}: {totals}", *_indented(lines)])

    def __repr__(self) -> str:
        return self._text

    def _number(self, index: Index) -> int:
        return max(0, self._hints.peek(self._hints.estimate(index)))

    def _shape(self, sizes: Sequence[Index]) -> str:
        return " x ".join(str(self._number(size)) if self._hints.knows(size) else "?" for size in sizes) or "1"

    def _describe(self, steps: Sequence[Step], repeats: int) -> list[str]:
        lines = []
        for step in steps:
            if isinstance(step, Loop):
                length, clock = self._number(step.length), step.clock
                replay = f", replayed {clock.chunk} at a time" if clock else ""
                lines.append(f"loop of {'up to ' if step.stop else ''}{self._shape([step.length])} steps{replay}")
                inner = self._describe(step.body, repeats * length)
                inner += self._describe([clock.advance], repeats * -(-length // clock.chunk)) if clock else []
                lines += _indented(inner)
            elif isinstance(step, Resident):
                lines += self._resident(step, repeats)
            elif isinstance(step, Bundle):
                lines += self._as_one_kernel(step, repeats, 1, "bundle", "of independent stages")
            elif isinstance(step, Read):
                lines.append("read a size from the device")
            elif isinstance(step, Launch | Matmul | Library | Copy):
                text, nbytes = self._work(step, repeats)
                lines.append(f"{text} ({_size(nbytes)})")
                self.launches += repeats
                self.bytes_moved += repeats * nbytes
        return lines

    def _resident(self, step: Resident, repeats: int) -> list[str]:
        tiles, self._private = self._number(step.tiles), set(step.private)
        if step in self._sources:
            lines = self._as_one_kernel(step, repeats, tiles, "loop", f"resident in {_count(tiles, 'program')}")
        else:
            lines = [f"resident in {_count(tiles, 'tile')}", *_indented(self._describe(step.body, repeats * tiles))]
        self._private = set()
        return lines

    def _as_one_kernel(self, step: Bundle | Resident, repeats: int, tiles: int, name: str, title: str) -> list[str]:
        launches, first, before = self.launches, len(self.kernels), self.bytes_moved
        lines = self._describe(step.body, repeats * tiles)
        operations = tuple(dict.fromkeys(name for kernel in self.kernels[first:] for name in kernel.operations))
        self.kernels[first:] = [
            KernelReport(name, operations, repeats, self.bytes_moved - before, self._sources[step], self._capability)
        ]
        self.launches = launches + repeats
        return [f"kernel {first}, {title}", *_indented(lines)]

    def _work(self, step: Launch | Matmul | Library | Copy, repeats: int) -> tuple[str, int]:
        if isinstance(step, Copy):
            return "copy", 2 * self._number(step.count) * ITEMSIZE[step.source.dtype]
        if isinstance(step, Library):
            return f"{step.call.name} of {self._shape(step.shapes[1])}", sum(
                self._number(b.nbytes) for b in step.buffers
            )
        if isinstance(step, Matmul):
            *batch, rows, columns = step.shape
            elements = product(batch) * (rows * columns + (rows + columns) * step.depth)
            text = f"matmul {self._shape([*batch, rows, step.depth])} @ {self._shape([step.depth, columns])}"
            return text, self._number(elements) * ITEMSIZE[step.out.buffer.dtype]
        kernel, nbytes = step.kernel, self._traffic(step.kernel)
        self.kernels.append(
            KernelReport(
                kernel.name, kernel.operations, repeats, repeats * nbytes, self._sources.get(kernel), self._capability
            )
        )
        grid = self._shape([axis.extent for axis in kernel.grid])
        title = f"kernel {len(self.kernels) - 1}" if kernel in self._sources else "stage"
        return f"{title} over {grid}: {', '.join(kernel.operations) or 'copy'}", nbytes

    def _traffic(self, kernel: Kernel) -> int:
        """Each element that is read counts once, and so does each that is written."""
        nbytes = 0
        for accesses in (kernel.accesses[: len(kernel.loads)], kernel.accesses[len(kernel.loads) :]):
            touched: dict[Buffer, int] = {}
            for buffer, offset in (access for access in accesses if access[0] not in self._private):
                touched[buffer] = touched.get(buffer, 0) + self._number(product(axis.bound for axis in offset.axes))
            nbytes += sum(min(n, self._number(buffer.count)) * ITEMSIZE[buffer.dtype] for buffer, n in touched.items())
        return nbytes


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('h') else 's'}"


def _size(nbytes: int) -> str:
    unit, scale = next(((u, s) for u, s in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)) if nbytes >= s), ("B", 1))
    return f"{nbytes / scale:.3g} {unit}"


def explain(plans: Plans, arrays: Sequence[Any], target: str | None) -> Explanation:
    if target is None:
        backend, capability = plans.backend, getattr(plans.backend, "capability", None)
    elif match := re.fullmatch(r"sm_(\d+)a?", target):
        backend, capability = devices.backend_named("interpret"), int(match[1])
    else:
        raise ValueError(f'target must name a GPU architecture such as "sm_90", not {target!r}')
    program, _ = plans.plan(arrays, backend.target())
    return Explanation(program, backend, target or backend.name, capability)

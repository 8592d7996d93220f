"""`f.explain`: what a call would launch, and what that would move."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from lazyt.fusion.backends import Backend
from lazyt.fusion.planner import Graph
from lazyt.fusion.schedule import Launch, Program
from lazyt.inspection import page, text, wording
from lazyt.inspection.outline import Outline, lines_within, operations_within
from lazyt.inspection.picture import Picture, picture_of_plan


@dataclass
class KernelReport:
    """One generated kernel. Asking for `registers` or `spill_bytes` compiles it; on the CPU they are None."""

    operations: tuple[str, ...]
    lines: list[wording.Line]
    launches: int
    bytes_moved: int
    name: str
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
        return f"<kernel {self.name}{f' from {wording.summary(self.lines)}' if self.lines else ''}>"


class Explanation:
    """The plan for one call. `launches` and `bytes_moved` count kernels, library calls and copies.

    A loop with `until` counts all the steps it may take, and a size that only the device knows is estimated.
    """

    def __init__(self, graph: Graph, program: Program, backend: Backend, device: str, capability: int | None) -> None:
        self._graph, self._program = graph, program
        self._outline = outline = Outline(program, program.hints.values, backend.target(), graph.outputs)
        self.launches, self.bytes_moved = outline.launches, outline.bytes_moved
        self.kernels: list[KernelReport] = []
        sources = backend.sources(program)
        for entry in outline.kernels:
            kernel = entry.step.kernel if isinstance(entry.step, Launch) else None
            name = kernel.name if kernel else "loop" if entry.provenance.nodes else "bundle"
            facts = operations_within(entry), lines_within(entry), entry.launches, entry.bytes_moved
            self.kernels.append(KernelReport(*facts, name, sources[kernel or entry.step], capability))
        counts = f"{wording.count(len(self.kernels), 'kernel')}, {wording.count(self.launches, 'launch')}"
        self._heading = f"plan for {device}: {counts}, {wording.size(self.bytes_moved)} moved"

    def __repr__(self) -> str:
        return text.plan(self._heading, self._outline.entries)

    def _repr_html_(self) -> str:
        sources = {entry: kernel.source for entry, kernel in zip(self._outline.kernels, self.kernels)}
        return page.plan(self._heading, self._outline.entries, sources)

    def picture(self) -> Picture:
        """The graph as it is compiled, with a box around each kernel and each loop."""
        return picture_of_plan(self._outline.entries, self._program.provenance.nodes, self._graph.updated)

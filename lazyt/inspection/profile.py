"""`profile=True`: the time that each kernel and library call takes, and the rate at which it moves bytes."""

import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

from lazyt.fusion.backends import Runner
from lazyt.fusion.index import Symbol
from lazyt.fusion.planner import Graph
from lazyt.fusion.schedule import Bundle, Copy, Launch, Library, Loop, Matmul, Program, Resident, Step, Target, Timing
from lazyt.inspection import page, text, wording
from lazyt.inspection.outline import Entry, Outline, flattened, lines_within, operations_within

_COLUMNS = ["time", "share", "launches", "moved", "GB/s", "step", "does", "from"]
_NUMERIC = range(5)
_WIDEST_OPERATIONS = 36


@dataclass
class Row:
    """The totals of one step. `bytes_moved` is None if it depends on sizes that only the running call finds."""

    name: str
    operations: tuple[str, ...]
    lines: tuple[wording.Line, ...]
    launches: int = 0
    seconds: float = 0.0
    bytes_moved: int | None = 0

    @property
    def gigabytes_per_second(self) -> float | None:
        return None if self.bytes_moved is None or not self.seconds else self.bytes_moved / self.seconds / 1e9


class Profile:
    """Totals over the `calls` that have finished so far. `seconds` has the host's work too, but no compiling."""

    def __init__(self, name: str | None, device: str) -> None:
        self._title = f"profile{'' if name is None else f' of {name!r}'} on {device}"
        self.reset()

    def reset(self) -> None:
        """Forget the calls so far, such as those that warmed up."""
        self.calls, self.seconds = 0, 0.0
        self._rows: dict[object, Row] = {}

    @property
    def rows(self) -> list[Row]:
        """The slowest first."""
        return sorted(self._rows.values(), key=lambda row: -row.seconds)

    def summary(self, file: TextIO | None = None) -> None:
        """Print the table."""
        print(self, file=file)

    def instrument(self, program: Program) -> None:
        """Ask for timings. This comes before the program is compiled."""
        program.timings = {step: Timing() for step in _launched(program.steps)}

    def watching(
        self, run: Runner, program: Program, values: Mapping[Symbol, int], target: Target, graph: Graph
    ) -> Runner:
        """`run`, which has these `values`, with its timings added to this profile."""
        entries = flattened(Outline(program, values, target, graph.outputs).entries)
        timed = [
            (entry, _label(k, entry), program.timings[entry.step])
            for k, entry in enumerate(entries)
            if entry.step in program.timings
        ]

        def watched(*arrays: Any) -> Any:
            for timing in program.timings.values():
                timing.launches, timing.seconds = 0, 0.0
            started = time.perf_counter()
            if (results := run(*arrays)) is not None:
                self.seconds += time.perf_counter() - started
                self.calls += 1
                for entry, label, timing in timed:
                    if timing.launches:
                        _add(self._rows.setdefault(label, Row(*label[1:])), entry, timing)
            return results

        return watched

    def _heading(self) -> str:
        total, inside = map(wording.duration, (self.seconds, sum(row.seconds for row in self.rows)))
        return f"{self._title}: {wording.count(self.calls, 'call')} in {total}, {inside} of it in these steps"

    def _table(self, width: int) -> list[list[str]]:
        total, table = sum(row.seconds for row in self.rows) or 1, [_COLUMNS]
        for row in self.rows:
            rate = row.gigabytes_per_second
            times = [wording.duration(row.seconds), f"{row.seconds / total:.0%}", f"{row.launches:,}"]
            moved = ["?", "?"] if rate is None else [wording.size(row.bytes_moved or 0), f"{rate:,.2f}"]
            fused = textwrap.shorten(", ".join(row.operations), width, placeholder=" ...")
            table.append([*times, *moved, row.name, fused, wording.summary(row.lines)])
        return table

    def __repr__(self) -> str:
        return "\n".join([self._heading(), *text.table(self._table(_WIDEST_OPERATIONS), _NUMERIC)])

    def _repr_html_(self) -> str:
        return page.table(self._heading(), self._table(4 * _WIDEST_OPERATIONS), _NUMERIC)


def _launched(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Loop):
            yield from _launched([*step.body, step.clock.advance] if step.clock else step.body)
        elif isinstance(step, Launch | Bundle | Matmul | Library | Copy | Resident):
            yield step


def _label(number: int, entry: Entry) -> tuple[int, str, tuple[str, ...], tuple[wording.Line, ...]]:
    """Plans for other sizes that have the same step in the same place share its row."""
    return number, entry.name, operations_within(entry), tuple(lines_within(entry))


def _add(row: Row, entry: Entry, timing: Timing) -> None:
    row.launches += timing.launches
    row.seconds += timing.seconds
    if row.bytes_moved is not None:
        row.bytes_moved = row.bytes_moved + timing.launches * entry.bytes_each if entry.is_exact else None

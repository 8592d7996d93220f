"""Reports for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence

from lazyt.inspection import wording
from lazyt.inspection.outline import Entry, flattened

WIDTH = 100


def plan(heading: str, entries: Sequence[Entry]) -> str:
    lines = sorted({line._replace(is_gradient=False) for entry in flattened(entries) for line in entry.lines})
    quoted = [[str(line), line.code] for line in lines if line.code]
    listing = ["", *(f"  {row}" for row in table(quoted, numeric=()))] if quoted else []
    return "\n".join([heading, *_described(entries, "  "), *listing])


def _described(entries: Sequence[Entry], indent: str) -> Iterator[str]:
    for entry in entries:
        yield f"{indent}{entry.title}{f'  [{entry.cost}]' if entry.cost else ''}"
        notes = [("does", ", ".join(entry.operations)), ("from", wording.summary(entry.lines))]
        for label, note in [*notes, *(("why", reason) for reason in entry.reasons)]:
            first = f"{indent}    {label:6}"
            yield from textwrap.wrap(note, WIDTH, initial_indent=first, subsequent_indent=" " * len(first))
        yield from _described(entry.children, indent + "  | ")


def table(rows: Sequence[Sequence[str]], numeric: Sequence[int]) -> list[str]:
    """The `numeric` columns are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    pads = [str.rjust if k in numeric else str.ljust for k in range(len(widths))]
    return ["  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths)).rstrip() for row in rows]

"""Reports for a notebook. Text takes the page's colour and fills are translucent, which suits any theme."""

from collections.abc import Mapping, Sequence
from html import escape

from lazyt.inspection.outline import Entry

_STYLE = """<style>
.lazyt {font: 13px/1.45 system-ui, sans-serif; max-width: 62em; text-align: left}
.lazyt .entry {margin: 5px 0; padding: 3px 0 3px 9px; border-left: 3px solid #888; background: #8888880f}
.lazyt .kernel, .lazyt .stage {border-color: #3b8eea}
.lazyt .call {border-color: #2ea56b}
.lazyt .loop {border-color: #d98a1f}
.lazyt .cost {float: right; margin: 0 8px}
.lazyt .faint {opacity: 0.7}
.lazyt code, .lazyt pre {font: 12px/1.45 ui-monospace, monospace; color: inherit; background: none}
.lazyt pre {max-height: 28em; overflow: auto; margin: 3px 8px 3px 0; padding: 6px; background: #8882}
.lazyt summary {cursor: pointer}
.lazyt table {border-collapse: collapse; color: inherit; font: inherit}
.lazyt td, .lazyt th {padding: 2px 8px; text-align: left; vertical-align: top; border-bottom: 1px solid #8884}
.lazyt .number {text-align: right; white-space: nowrap}
</style>"""


def _element(tag: str, markup: str, kind: str = "") -> str:
    return f'<{tag} class="{kind}">{markup}</{tag}>' if kind else f"<{tag}>{markup}</{tag}>"


def _text(tag: str, text: str, kind: str = "") -> str:
    return _element(tag, escape(text), kind)


def _report(heading: str, markup: str) -> str:
    return _element("div", _STYLE + _text("b", heading) + markup, "lazyt")


def plan(heading: str, entries: Sequence[Entry], sources: Mapping[Entry, str]) -> str:
    return _report(heading, "".join(_entry(entry, sources) for entry in entries))


def _entry(entry: Entry, sources: Mapping[Entry, str]) -> str:
    title = f"{_text('b', entry.name)} {escape(entry.detail)}"
    fused = f": {_text('code', ', '.join(entry.operations))}" if entry.operations else ""
    parts = [_text("span", entry.cost, "cost"), _element("div", title + fused)]
    parts += [_element("div", _text("i", reason)) for reason in entry.reasons]
    for line in entry.lines:
        parts.append(_element("div", f"{_text('span', str(line), 'faint')}&emsp;{_text('code', line.code)}"))
    parts += [_entry(child, sources) for child in entry.children]
    if entry in sources:
        parts.append(_element("details", _text("summary", "source", "faint") + _text("pre", sources[entry])))
    return _element("div", "".join(parts), f"entry {entry.kind}")


def table(heading: str, rows: Sequence[Sequence[str]], numeric: Sequence[int]) -> str:
    """The first row names the columns."""
    cells = (
        (_text("td" if number else "th", cell, "number" * (k in numeric)) for k, cell in enumerate(row))
        for number, row in enumerate(rows)
    )
    return _report(heading, _element("table", "".join(_element("tr", "".join(row)) for row in cells)))

"""A graph in Graphviz's DOT language, with a box around each kernel and each loop."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import Strength
from lazyt.core.expr import Op, Variable, operation, walk
from lazyt.core.graph import evaluate, toposort
from lazyt.fusion.schedule import Provenance
from lazyt.inspection import wording
from lazyt.inspection.outline import Entry, flattened, is_work

_DEFAULTS = [
    'graph [fontname="Helvetica", fontsize=11, labeljust="l", nodesep=0.2, ranksep=0.3, newrank=true]',
    'node [fontname="Helvetica", fontsize=10, shape=box, style="rounded,filled", fillcolor=white, height=0.3]',
    'edge [color="#00000055", arrowsize=0.6]',  # faint, since Graphviz routes edges through the titles of boxes
]
_KERNEL_BOX = 'style="rounded,filled"; color="#3b8eea"; fillcolor="#e3effc"'
_LOOP_BOX = 'style="rounded,filled"; color="#d98a1f"; fillcolor="#fdf3e1"'
_CALL = 'fillcolor="#d5f0e1"'
_ARRAY = 'style=filled, fillcolor="#e8e8e8"'
_STATE = 'style=filled, fillcolor="#f8d9a6"'


@dataclass(frozen=True)
class Picture:
    """`dot` is the text. Drawing it takes the `graphviz` package and Graphviz's `dot` program."""

    dot: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """In the format that the suffix names, such as .svg, .png or .pdf. A .dot or .gv file needs no Graphviz."""
        kind = Path(path).suffix.removeprefix(".").lower() or "png"
        Path(path).write_bytes(self.dot.encode() if kind in ("dot", "gv") else self._drawn(kind))

    def _drawn(self, kind: str) -> bytes:
        try:
            import graphviz
        except ImportError:
            raise RuntimeError("drawing needs `pip install lazyt[pictures]`; a .dot file does not") from None
        return graphviz.Source(self.dot).pipe(kind)

    def _repr_svg_(self) -> str | None:
        try:
            return self._drawn("svg").decode()
        except RuntimeError:  # no Graphviz, so the notebook shows the text
            return None

    def __repr__(self) -> str:
        return self.dot


def picture_of_plan(entries: Sequence[Entry], outputs: Sequence[Variable], updated: Sequence[Variable]) -> Picture:
    """The last of the `outputs` are the new values of `updated`."""
    titles = [f"output {k}" for k in range(len(outputs) - len(updated))] + [f"new {_name(x)}" for x in updated]
    return Picture(_Drawing(entries).finished(zip(titles, outputs)))


def picture_of_graph(outputs: Sequence[Variable]) -> Picture:
    return picture_of_plan(_unplanned(outputs), outputs, ())


def _unplanned(outputs: Sequence[Variable]) -> list[Entry]:
    entries = []
    for node in filter(is_work, walk(outputs)):
        entries.append(entry := Entry("note", "", provenance=Provenance([node])))
        if node.op is Op.LOOP:
            entry.kind, entry.name = "loop", "loop" if node.name is None else f"loop {node.name!r}"
            entry.lines, entry.children = [wording.Line.of(node)], _unplanned(node.attr.computed)
    return entries


def _name(node: Variable) -> str:
    return operation(node) if node.name is None else str(node.name)


def _label(*lines: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even in a quoted label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return 'label="' + "\\n".join(wording.printable(line).translate(escapes) for line in lines if line) + '"'


def _is_made_of_sizes(node: Variable) -> Generator[Variable, bool, bool]:
    """Whether it is a scalar that depends on no array's elements."""
    if node.ndim or node.op in (Op.INPUT, Op.SHARED, Op.LOOP, Op.LIBRARY):
        return not node.ndim and node.type.strength is Strength.SIZE
    for operand in prim.data_operands(node):
        if not (yield operand):
            return False
    return True


class _Drawing:
    """A node that several kernels compute appears in each. Views, sizes and scalar constants are left out."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._statements: list[str] = []
        self._edges: dict[str, None] = {}
        self._drawn: dict[Variable, dict[Entry | None, str]] = {}
        self._count = 0
        self._sizes: dict[Variable, bool] = {}
        # What a node that is not drawn takes its value from, where its operands do not say.
        self._sources: dict[Variable, Variable] = {}
        for stand_ins in {id(e.provenance.stand_ins): e.provenance.stand_ins for e in flattened(entries)}.values():
            self._sources |= stand_ins
        self._links: list[tuple[Variable, Entry, str, str]] = []
        for entry in entries:
            self._entry(entry)

    def finished(self, outputs: Iterable[tuple[str, Variable]]) -> str:
        for link in self._links:
            self._connect(*link)
        for title, node in outputs:
            self._connect(node, None, self._box(_label(title, str(node.type)), _ARRAY), "")
        return "\n  ".join(["digraph lazyt {", *_DEFAULTS, *self._statements, *self._edges]) + "\n}\n"

    def _fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def _box(self, *attributes: str) -> str:
        self._statements.append(f"{(name := self._fresh('n'))} [{', '.join(filter(None, attributes))}]")
        return name

    def _entry(self, entry: Entry) -> None:
        nodes = [x for x in dict.fromkeys(entry.provenance.nodes) if is_work(x) and x not in self._sources]
        nodes = [x for x in nodes if not evaluate(x, _is_made_of_sizes, self._sizes)]
        is_loop = any(x.op is Op.LOOP for x in nodes)
        if is_boxed := bool(entry.children or nodes) and entry.kind not in ("call", "note"):
            label = _label(entry.title, wording.summary(entry.lines))
            self._statements += [f"subgraph {self._fresh('cluster')} {{", label, _LOOP_BOX if is_loop else _KERNEL_BOX]
        for node in nodes:
            if node.op is Op.LOOP:
                self._state(node, entry)
            else:
                self._operation(node, entry)
        for child in entry.children:
            self._entry(child)
        self._statements += ["}"] * is_boxed

    def _operation(self, node: Variable, entry: Entry) -> None:
        if entry.kind == "call":
            name = self._box(_label(entry.title, wording.summary(entry.lines)), _CALL)
        else:
            name = self._box(_label(wording.routine_name(operation(node)), "" if node.name is None else _name(node)))
        self._drawn.setdefault(node, {})[entry] = name
        self._links += [(x, entry, name, "") for x in prim.data_operands(node)]

    def _state(self, node: Variable, entry: Entry) -> None:
        body, outer = node.attr, loop.outer_values(node)
        self._sources |= {x: outer[x] for x in (*body.constants, *body.items)}
        for carry, following in zip(body.carries, body.next_carries):
            name = self._box(_label("state" if carry.name is None else _name(carry), str(carry.type)), _STATE)
            self._drawn[carry] = {entry: name}
            self._links += [
                (outer[carry], entry, name, ""),
                (following, entry, name, " [style=dashed, constraint=false]"),
            ]
        if body.stop is not None:
            self._links.append((body.stop, entry, self._box(_label("until"), _STATE), ""))

    def _hidden_operands(self, node: Variable) -> Sequence[Variable]:
        if node in self._drawn:
            return ()
        if node in self._sources:
            return [self._sources[node]]
        if node.op is Op.RESULT:
            return node.operands[0].attr.computed[node.attr - 1 : node.attr] if node.attr else ()
        return prim.data_operands(node)

    def _connect(self, operand: Variable, reader: Entry | None, head: str, style: str) -> None:
        for node in toposort([operand], self._hidden_operands):
            is_leaf = node.op in (Op.INPUT, Op.SHARED) and node.type.strength is not Strength.SIZE
            is_array = is_leaf or (node.op is Op.CONSTANT and node.attr.size > 1)
            if is_array and node not in self._drawn and node not in self._sources:
                self._drawn[node] = {None: self._box(_label(_name(node), str(node.type)), _ARRAY)}
            if copies := self._drawn.get(node):
                self._edges[f"{copies.get(reader) or next(iter(copies.values()))} -> {head}{style}"] = None

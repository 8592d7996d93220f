"""`debugprint`: every node of a graph, as an indented tree."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TextIO

from lazyt.core import loop
from lazyt.core.expr import Op, Variable, operation
from lazyt.printing.formulas import constant_text

DEEPEST_INDENT = 40  # levels; deeper nodes continue in a tree of their own, so that a chain's text is not quadratic


def debugprint(graph: Any, file: TextIO | Literal["str"] | None = None) -> str | None:
    """Print a variable, a list of them or a compiled function as a tree, and then the body of each loop in it.

    A node's operands are listed where its id first appears. `file="str"` returns the text instead.
    """
    text = "".join(f"{line}\n" for line in _Trees().lines(outputs_of(graph)))
    if isinstance(file, str):
        if file != "str":
            raise ValueError(f'file must be an open file, None or "str", not {file!r}')
        return text
    print(text, end="", file=file)
    return None


def outputs_of(graph: Any) -> list[Variable]:
    if isinstance(graph, Variable):
        return [graph]
    if isinstance(graph, list | tuple):
        return [output for part in graph for output in outputs_of(part)]
    if hasattr(graph, "maker"):
        return list(graph.maker.fgraph.outputs)
    raise TypeError(f"printing takes a variable, a list of them or a compiled function, got {graph!r:.80}")


class _Trees:
    def __init__(self) -> None:
        self.ids: dict[Variable, int] = {}
        self.listed: set[Variable] = set()
        self.loops: deque[Variable] = deque()

    def lines(self, outputs: Sequence[Variable]) -> Iterator[str]:
        for output in outputs:
            yield from self._tree(output)
        while self.loops:
            yield from self._body(self.loops.popleft())

    def _id(self, node: Variable) -> str:
        return f"[id {self.ids.setdefault(node, len(self.ids))}]"

    def _heading(self, node: Variable) -> str:
        name = "" if node.name is None else f" {node.name!r}"
        return f"{operation(node)}{_details(node)}{name} {self._id(node)}" + (
            "" if node.op is Op.LOOP else f" {node.type}"
        )

    def _tree(self, root: Variable, title: str = "") -> Iterator[str]:
        roots = deque([(root, title)])
        while roots:
            top, title = roots.popleft()
            pending = [(top, title, "")]  # a node, what goes before it, and what goes before its operands
            while pending:
                node, branch, indent = pending.pop()
                is_too_deep = len(indent) >= 3 * DEEPEST_INDENT
                is_elided = bool(node.operands) and (node in self.listed or is_too_deep)
                yield f"{branch}{self._heading(node)}{' ...' if is_elided else ''}"
                if is_elided and node not in self.listed:
                    roots.append((node, "where "))
                elif not is_elided:
                    self.listed.add(node)
                    self.loops += [node] if node.op is Op.LOOP else []
                    for k, operand in enumerate(reversed(node.operands)):
                        pending.append((operand, indent + ("|- " if k else "`- "), indent + ("|  " if k else "   ")))

    def _body(self, node: Variable) -> Iterator[str]:
        body, outer = node.attr, loop.outer_values(node)
        yield f"\nBody of loop {self._id(node)}:"
        for role, relation, placeholders in [
            ("step", "counts up to", [body.step]),
            ("constant", "is", body.constants),
            ("carry", "starts as", body.carries),
            ("item", "is a row of", body.items),
        ]:
            yield from (f"{role} {self._id(x)} {relation} {self._id(outer[x])}" for x in placeholders)
        for carry, value in zip(body.carries, body.next_carries):
            yield from self._tree(value, f"next {self._id(carry)}: ")
        for output in body.outputs:
            yield from self._tree(output, "output: ")
        if body.stop is not None:
            yield from self._tree(body.stop, "until: ")


def _details(node: Variable) -> str:
    """The part of `attr` that `operation` leaves out, if it is plain data."""
    if node.op is Op.CONSTANT:
        return f" {constant_text(node)}"
    attr = node.attr.axes if node.op is Op.REDUCE else node.attr
    return f"{{{attr}}}" if isinstance(attr, int | tuple) else ""

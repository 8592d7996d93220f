"""One Triton function while it is being written: its lines, names and parameters."""

import itertools
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from lazyt.core.dtypes import ITEMSIZE
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import Atom, Axis, Call, Index, Symbol
from lazyt.fusion.kernel import Buffer, Value
from lazyt.triton_gen.spelling import STORED_AS

_SIGNATURE_PREFIXES = {"float": "fp", "int": "i", "uint": "u"}


@dataclass(frozen=True)
class Source:
    """All that compiling a kernel takes. `signature` has each parameter's name and Triton type."""

    name: str
    text: str
    signature: tuple[tuple[str, str], ...]
    warps: int


class Rendered(NamedTuple):
    """A function's source, and how to launch it: `programs` instances, given its `buffers` and then its `sizes`.

    If it `is_tunable`, neither running it twice nor its number of warps changes what it leaves in memory.
    """

    source: Source
    programs: Index
    buffers: list[Buffer]
    sizes: list[Index]
    is_tunable: bool = False


class Writer:
    """Offsets have 32 bits if it `is_narrow`. The function works out the `local` symbols, and the host all others."""

    def __init__(
        self, hints: Hints, is_narrow: bool, aligned: Sequence[Symbol] = (), local: Sequence[Symbol] = ()
    ) -> None:
        self.hints, self.is_narrow, self._aligned = hints, is_narrow, aligned
        self.integer = "tl.int32" if is_narrow else "tl.int64"
        self._counters: dict[str, itertools.count] = {}
        self._opening: list[str] = []
        self._lines: list[str] = []
        self._depth = 1
        self._pointers: dict[Buffer, str] = {}
        self._parameters: dict[Index, tuple[str, str]] = {}
        self._local = set(local)
        self.names: ChainMap[Atom, str] = ChainMap({symbol: self.fresh(symbol.name) for symbol in local})

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._counters.setdefault(stem, itertools.count()))}"

    def write(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    def assign(self, stem: str, expression: str) -> str:
        self.write(f"{(name := self.fresh(stem))} = {expression}")
        return name

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.write(head)
        self._depth, length = self._depth + 1, len(self._lines)
        yield
        if len(self._lines) == length:
            self.write("pass")
        self._depth -= 1

    def pointer(self, buffer: Buffer) -> str:
        if buffer not in self._pointers:
            self._pointers[buffer] = self.fresh(identifier(buffer) + "_ptr")
        return self._pointers[buffer]

    def given(self, size: Index) -> str:
        """A number that the host works out."""
        if size.number is not None:
            return str(size.number)
        if size not in self._parameters:
            name = self.fresh(getattr(atom := size.atom, "name", "n"))
            is_narrow = self.is_narrow and not isinstance(atom, Call) and self.hints.knows(size)
            self._parameters[size] = name, "i32" if is_narrow else "i64"
            if not is_narrow:
                self._opening.append(f"    {name} = tl.cast({name}, tl.int64)")
            if atom in self._aligned:
                self._opening.append(f"    {name} = {name} // 4 * 4  # no change, but it proves that rows are aligned")
        return self._parameters[size][0]

    def index(self, index: Index, wide: bool = False) -> str:
        def spell(atom: Atom) -> str:
            is_inner = any(isinstance(part, Axis | Value) or part in self._local for part in atom.index.atoms)
            if atom in self.names or not is_inner:
                name = self.names[atom] if is_inner else self.given(atom.index)
                return f"{name}.to(tl.int64)" if wide and self.is_narrow and not isinstance(atom, Value) else name
            assert isinstance(atom, Call)
            x, y = (self.index(argument, wide) for argument in atom.arguments)
            if atom.function != "floordiv":
                return f"tl.{atom.function}imum({x}, {y})"
            if not atom.axes:
                return f"combine.floor_divide(tl.cast({x}, tl.int64), tl.cast({y}, tl.int64))"
            return f"(({x}) // {y if atom.arguments[1].number else f'tl.maximum({y}, 1)'})"

        return index.format(spell)

    def finish(self, name: str, warps: int, programs: Index) -> Rendered:
        signature = [
            (name, "*" + _signature_type(STORED_AS.get(buffer.dtype, buffer.dtype)))
            for buffer, name in self._pointers.items()
        ]
        signature += self._parameters.values()
        head = f"@triton.jit\ndef {name}({', '.join(name for name, _ in signature)}):"
        source = Source(name, "\n".join([head, *self._opening, *self._lines, ""]), tuple(signature), warps)
        return Rendered(source, programs, list(self._pointers), list(self._parameters))


def identifier(buffer: Buffer) -> str:
    """A variable's name is the user's text: only letters from it reach the source."""
    return re.sub("[^A-Za-z]+", "_", str(buffer.name or "")).strip("_")[:20] or "buffer"


def _signature_type(dtype: str) -> str:
    return _SIGNATURE_PREFIXES[dtype.rstrip("0123456789")] + str(8 * ITEMSIZE[dtype])

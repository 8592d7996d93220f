"""Renders one kernel as Triton source."""

import itertools
import math
import re
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lazyt.dtypes import FLOATS, ITEMSIZE
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import Atom, Axis, Call, Index, Symbol, product
from lazyt.fusion.kernel import TRUE, Buffer, Kernel, Store, Value, neutral
from lazyt.fusion.nest import Pass, Statement, nest
from lazyt.scalar_ops import OPS
from lazyt.triton_gen.tiling import Tiling

_SPELLINGS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "quotient": "{} // {}",
    "rem": "{} % {}",
    "negative": "{} * -1.0",  # Triton 3.6 negates by subtracting from zero, which loses the sign of zero
    "absolute": "tl.abs({})",
    "maximum": "tl.maximum({}, {}, propagate_nan=tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({}, {}, propagate_nan=tl.PropagateNan.ALL)",
    "where": "tl.where({}, {}, {})",
    "floor": "tl.floor({})",
    "ceil": "tl.ceil({})",
    "trunc": "libdevice.trunc({})",
    "rint": "libdevice.rint({})",
    "sqrt": "tl.sqrt({})",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "left_shift": "{} << {}",
    "right_shift": "{} >> {}",
}
_ROUNDED_FLOAT32 = {"divide": "tl.div_rn({}, {})", "sqrt": "tl.sqrt_rn({})"}  # the plain forms are approximate
_SIGNATURE_PREFIXES = {"float": "fp", "int": "i", "uint": "u", "bool": "u"}


@dataclass(frozen=True)
class Source:
    """All that compiling a kernel takes. `signature` has each parameter's name and Triton type."""

    name: str
    text: str
    signature: tuple[tuple[str, str], ...]
    warps: int


def _spell(op: str, dtype: str, operands: Sequence[str]) -> str:
    if op == "cast":
        return f"{operands[0]}.to({_type(dtype)})"
    if dtype == "float32" and op in _ROUNDED_FLOAT32:
        return _ROUNDED_FLOAT32[op].format(*operands)
    return (
        _SPELLINGS[op].format(*operands) if op in _SPELLINGS else f"libdevice.{OPS[op].library}({', '.join(operands)})"
    )


def _type(dtype: str) -> str:
    return "tl.int1" if dtype == "bool" else f"tl.{dtype}"


def _literal(value: Value, shape: str = "()") -> str:
    """Always typed, since Triton rounds a bare float to float32."""
    number = value.attr
    if value.dtype in FLOATS and number == 0 and math.copysign(1, number) < 0:
        return f"tl.full({shape}, 0.0, tl.{value.dtype}) * -1.0"
    text = str(np.dtype(value.dtype).type(number)) if value.dtype in FLOATS else str(int(number))
    return f"tl.full({shape}, {text if math.isfinite(number) else f'float({text!r})'}, {_type(value.dtype)})"


class Rendered:
    """A kernel's source, and how to launch it: `programs` instances, given its buffers and then its `sizes`."""

    def __init__(self, kernel: Kernel, hints: Hints) -> None:
        self.kernel, self.hints, self.tiling = kernel, hints, Tiling(kernel, hints)
        self.integer = "tl.int32" if self.tiling.is_narrow else "tl.int64"
        self._lines: list[str] = []
        self._depth = 1
        self._counters: dict[str, itertools.count] = {}
        self._pointers = {buffer: self._fresh(_identifier(buffer.name) + "_ptr") for buffer in kernel.buffers}
        factors = (atom for index in kernel.polynomials for atom in _host_factors(index))
        self._parameters = {atom: self._fresh(getattr(atom, "name", "n")) for atom in dict.fromkeys(factors)}
        self._names: ChainMap[Atom, str] = ChainMap(dict(self._parameters))
        self._in_range: dict[Axis, str] = {}
        self._kept: dict[Value, str] = {}
        stored = {store.buffer for store in kernel.stores}
        self._needs_barrier = any(load.attr[0] in stored for load in kernel.loads)

        signature = [(name, "*" + _signature_type(buffer.dtype)) for buffer, name in self._pointers.items()]
        signature += [self._size_parameter(atom, name) for atom, name in self._parameters.items()]
        self._grid()
        self._statements(nest(kernel, lambda axis, _: self.tiling.is_whole(axis)))
        head = f"@triton.jit\ndef {kernel.name}_kernel({', '.join(name for name, _ in signature)}):"
        self.source = Source(
            f"{kernel.name}_kernel", "\n".join([head, *self._lines, ""]), tuple(signature), self.tiling.warps
        )
        self.sizes = [atom.index for atom in self._parameters]
        self.programs = product(map(self._blocks_along, kernel.grid))

    def _fresh(self, stem: str) -> str:
        return f"{stem}{next(self._counters.setdefault(stem, itertools.count()))}"

    def _write(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    def _assign(self, stem: str, expression: str) -> str:
        self._write(f"{(name := self._fresh(stem))} = {expression}")
        return name

    def _size_parameter(self, atom: Atom, name: str) -> tuple[str, str]:
        is_narrow = self.tiling.is_narrow and isinstance(atom, Symbol) and self.hints.knows(atom.index)
        if not is_narrow:
            self._write(f"{name} = tl.cast({name}, tl.int64)")
        if atom in self.tiling.multiples_of_four():
            self._write(f"{name} = {name} // 4 * 4  # no change, but it proves that rows are aligned")
        return name, "i32" if is_narrow else "i64"

    def _index(self, index: Index, wide: bool = False) -> str:
        def spell(atom: Atom) -> str:
            if atom in self._names:
                name = self._names[atom]
                return (
                    f"{name}.to(tl.int64)" if wide and self.tiling.is_narrow and not isinstance(atom, Value) else name
                )
            assert isinstance(atom, Call)
            x, y = (self._index(argument, wide) for argument in atom.arguments)
            if atom.function != "floordiv":
                return f"tl.{atom.function}imum({x}, {y})"
            return f"(({x}) // {y if atom.arguments[1].number else f'tl.maximum({y}, 1)'})"

        return index.format(spell)

    def _shape(self, axes: Iterable[Axis]) -> str:
        sizes = tuple(block if axis in set(axes) else 1 for axis, block in self.tiling.blocks.items())
        return str(sizes if math.prod(sizes) > 1 else ())

    def _blocks_along(self, axis: Axis) -> Index:
        block = self.tiling.blocks.get(axis, 1)
        return (axis.extent + block - 1) // block

    def _grid(self) -> None:
        """The grid is flattened, because only its first dimension may be long."""
        rest = self._assign("program", f"tl.program_id(0).to({self.integer})") if self.kernel.grid else ""
        for k, axis in reversed(list(enumerate(self.kernel.grid))):
            block, number = self.tiling.blocks.get(axis, 1), rest
            if k:
                extent = self._index(axis.extent)
                count = self._assign("blocks", f"({extent} + {block - 1}) // {block}" if block > 1 else extent)
                number, rest = f"{rest} % {count}", self._assign("program", f"{rest} // {count}")
            self._open(axis, "i", f"{number} * {block}" if block > 1 else number)

    def _open(self, axis: Axis, stem: str, start: str | None) -> None:
        blocks = self.tiling.blocks
        if axis not in blocks:
            self._names[axis] = self._assign(stem, f"tl.cast({start}, {self.integer})")
            return
        lanes = f"tl.arange(0, {blocks[axis]})" + ("" if self.tiling.is_narrow else ".to(tl.int64)")
        if len(blocks) > 1:
            lanes += f"[{', '.join(':' if other is axis else 'None' for other in blocks)}]"
        name = self._names[axis] = self._assign(stem, f"{start} + {lanes}" if start else lanes)
        self._in_range[axis] = f"{name}_mask"
        self._write(f"{name}_mask = {name} < {self._index(axis.extent)}")

    def _statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Store):
                self._store(statement)
            elif isinstance(statement, Value):
                self._names[statement] = self._assign("c" if statement.op == "const" else "v", self._value(statement))
            elif statement.axis in self.kernel.grid:
                self._statements(statement.body)
            else:
                self._pass(statement)

    def _value(self, value: Value) -> str:
        if value.op == "const":
            return _literal(value)
        if value.op == "index":
            return self._index(value.attr, wide=True)
        if value.op == "load":
            return self._load(value.attr[0], value.attr[1], value.axes, value.operands[0] if value.operands else TRUE)
        return _spell(value.op, value.dtype, [self._names[operand] for operand in value.operands])

    def _access(self, buffer: Buffer, offset: Index, axes: Iterable[Axis], mask: Value) -> tuple[str, str]:
        """A pointer with the shape of `axes`, and the mask argument to go with it."""
        blocked = [axis for axis in self.tiling.blocks if axis in axes]
        pointer = self._pointers[buffer] + ("" if offset == 0 else f" + ({self._index(offset)})")
        if not offset.axes >= set(blocked):
            pointer += f" + tl.full({self._shape(blocked)}, 0, tl.int32)"
        masks = [self._in_range[axis] for axis in blocked] + ([] if mask is TRUE else [self._names[mask]])
        return pointer, f", mask={' & '.join(masks)}" if masks else ""

    def _load(self, buffer: Buffer, offset: Index, axes: Iterable[Axis], mask: Value) -> str:
        pointer, masked = self._access(buffer, offset, axes, mask)
        return f"tl.load({pointer}{masked}{', other=0' if masked else ''})" + (
            " != 0" if buffer.dtype == "bool" else ""
        )

    def _store(self, store: Store) -> None:
        axes = (*self.kernel.grid, *store.axes)
        value = self._names[store.value]
        if store.combine and not store.atomic:
            old = self._assign("v", self._load(store.buffer, store.offset, axes, store.mask))
            value = self._assign("v", _spell(store.combine, store.value.dtype, [old, value]))
        if (store.combine and not store.atomic) or self._needs_barrier:
            self._write("tl.debug_barrier()  # every thread reads the old value before any writes the new")
            self._needs_barrier = bool(store.axes)
        pointer, masked = self._access(store.buffer, store.offset, axes, store.mask)
        if store.atomic:
            self._write(f'tl.atomic_{store.combine[:3]}({pointer}, {value}{masked}, sem="relaxed")')  # type: ignore[index]
        else:
            self._write(
                f"tl.store({pointer}, {value}{'.to(tl.uint8)' if store.buffer.dtype == 'bool' else ''}{masked})"
            )
        if any(axis.ordered for axis in store.axes):
            self._write("tl.debug_barrier()  # the next step may touch the same place")

    def _pass(self, loop: Pass) -> None:
        axis, is_whole = loop.axis, self.tiling.is_whole(loop.axis)
        totals, start = {}, None
        if not is_whole:
            for value in loop.reductions:
                totals[value] = self._assign(
                    "total", _literal(neutral(value.attr[0], value.dtype), self._shape({axis, *value.axes}))
                )
            start, step = self._fresh("start"), self.tiling.blocks.get(axis, 1)
            self._write(f"for {start} in range(0, {self._index(axis.extent)}, {step}):")
            self._depth += 1
        outer_masks = dict(self._in_range)
        self._names = self._names.new_child({value: self._kept[value] for value in loop.recalled})
        self._open(axis, "r", start)
        self._statements(loop.body)
        self._kept |= {value: self._names[value] for value in loop.kept}
        for value in loop.reductions:
            combine, term = value.attr[0], self._names[value.operands[0]]
            if axis in self.tiling.blocks:
                term = self._assign(
                    "v", f"tl.where({self._in_range[axis]}, {term}, {_literal(neutral(combine, value.dtype))})"
                )
            if is_whole:
                totals[value] = term
            else:
                self._write(f"{totals[value]} = {_spell(combine, value.dtype, [totals[value], term])}")
        self._names, self._in_range = self._names.parents, outer_masks
        self._depth -= not is_whole
        for value, total in totals.items():
            self._names[value] = self._assign("v", self._reduced(value, total)) if axis in self.tiling.blocks else total

    def _reduced(self, value: Value, total: str) -> str:
        combine, axis = value.attr
        is_scalar = not value.axes & self.tiling.blocks.keys()
        along, keep = ("None", "") if is_scalar else (list(self.tiling.blocks).index(axis), ", keep_dims=True")
        return (
            f"tl.sum({total}, {along}{keep})"
            if combine == "add"
            else f"tl.reduce({total}, {along}, combine.{combine}{keep})"
        )


def _host_factors(index: Index) -> Iterable[Atom]:
    """The factors that the host evaluates and passes in."""
    for monomial, _ in index.ordered_terms():
        for atom in monomial:
            if isinstance(atom, Call) and any(isinstance(part, Axis | Value) for part in atom.index.atoms):
                yield from (factor for argument in atom.arguments for factor in _host_factors(argument))
            elif isinstance(atom, Symbol | Call):
                yield atom


def _identifier(name: object) -> str:
    """A variable's name is the user's text: only letters from it reach the source."""
    return re.sub("[^A-Za-z]+", "_", str(name or "")).strip("_")[:20] or "buffer"


def _signature_type(dtype: str) -> str:
    return _SIGNATURE_PREFIXES[dtype.rstrip("0123456789")] + str(8 * ITEMSIZE[dtype])

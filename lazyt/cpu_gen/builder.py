"""Writes LLVM IR as text, which is several times quicker than building llvmlite's objects."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from lazyt.core.dtypes import ITEMSIZE
from lazyt.cpu_gen import jit

_TYPES = {"bool": "i1", "float16": "half", "float32": "float", "float64": "double", "ptr": "ptr"}
_LLVM_FLOATS = ("float16", "float32", "float64")


def type_of(dtype: str, lanes: int = 1) -> str:
    scalar = _TYPES.get(dtype) or f"i{8 * ITEMSIZE[dtype]}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def suffix(dtype: str, lanes: int) -> str:
    """A type as the names of intrinsics spell it."""
    scalar = "p0" if dtype == "ptr" else f"f{8 * ITEMSIZE[dtype]}" if dtype in _LLVM_FLOATS else type_of(dtype)
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


class Register(NamedTuple):
    """An SSA value or a constant. It prints with its type."""

    name: str
    dtype: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Integer = Register | int


def constant(number: Any, dtype: str = "int64") -> Register:
    if dtype in _LLVM_FLOATS:
        return Register(f"0x{struct.pack('>d', number).hex()}", dtype)
    return Register(str(bool(number)).lower() if dtype == "bool" else str(number), dtype)


def register(x: Integer) -> Register:
    return x if isinstance(x, Register) else constant(x)


def lane_numbers(numbers: Sequence[int], dtype: str = "int64") -> Register:
    return Register(f"<{', '.join(str(constant(k, dtype)) for k in numbers)}>", dtype, len(numbers))


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        self._by_text: dict[str, str] = {}

    def function(self, name: str, parameters: Sequence[str], attributes: str = "", exported: bool = False) -> Function:
        """`parameters` are dtypes, or "ptr" for a pointer that aliases no other. One `exported` returns an i64."""
        self.functions[name] = Function(self, name, parameters, attributes, exported)
        return self.functions[name]

    def merged(self, function: Function) -> str:
        """The name of the first function like this finished one, which is dropped if it is not that."""
        first = self._by_text.setdefault(function.text().replace(f"@{function.name}(", "", 1), function.name)
        if first != function.name:
            del self.functions[function.name]
        return first

    def text(self) -> str:
        return "\n".join([*self.declarations.values(), *(function.text() for function in self.functions.values())])

    def compiled(self, unrolls: bool = False) -> jit.Object:
        """Unrolling pays where sizes are constants. In a general routine it only doubles the time to compile."""
        imports = tuple(name for name in self.declarations if not name.startswith("llvm."))
        return jit.Object(jit.compiled(self.text(), unrolls), imports)


class Function:
    def __init__(self, module: Module, name: str, parameters: Sequence[str], attributes: str, exported: bool) -> None:
        self.module, self.name, self.attributes, self.exported = module, name, attributes, exported
        self.parameters = [Register(f"%p{k}", dtype) for k, dtype in enumerate(parameters)]
        self.pointer = Register(f"@{name}", "ptr")
        self.result = constant(0) if exported else None
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def text(self) -> str:
        parameters = ", ".join(f"ptr noalias {p.name}" if p.dtype == "ptr" else str(p) for p in self.parameters)
        head = f"define {'' if self.exported else 'internal '}{self.result.type if self.result else 'void'}"
        head += f" @{self.name}({parameters}) nounwind {self.attributes} {{"
        return "\n  ".join([head, *self._allocations, *self._lines, f"ret {self.result or 'void'}"]) + "\n}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, instruction: str, dtype: str, lanes: int = 1) -> Register:
        result = Register(f"%v{next(self._numbers)}", dtype, lanes)
        self._lines.append(f"{result.name} = {instruction}")
        return result

    def call(
        self, name: str, arguments: Sequence[Register], dtype: str | None = None, lanes: int = 1, pure: bool = False
    ) -> Register:
        """Call an intrinsic, a library function, or a function of this module."""
        returns = "void" if dtype is None else type_of(dtype, lanes)
        if name not in self.module.declarations and name not in self.module.functions:
            effects = " nounwind willreturn memory(none)" if pure else ""
            self.module.declarations[name] = (
                f"declare {returns} @{name}({', '.join(x.type for x in arguments)}){effects}"
            )
        instruction = f"call {returns} @{name}({', '.join(map(str, arguments))})"
        if dtype is None:
            self.do(instruction)
            return constant(0)
        return self.emit(instruction, dtype, lanes)

    def widened(self, x: Register, lanes: int) -> Register:
        if x.lanes == lanes:
            return x
        if not x.name.startswith("%"):
            return Register(f"splat ({x})", x.dtype, lanes)
        first = self.emit(f"insertelement {type_of(x.dtype, lanes)} poison, {x}, i64 0", x.dtype, lanes)
        return self.shuffle(first, [0] * lanes)

    def matched(self, *operands: Integer) -> list[Register]:
        registers = list(map(register, operands))
        lanes = max(x.lanes for x in registers)
        return [self.widened(x, lanes) for x in registers]

    def shuffle(self, x: Register, lanes: Sequence[int], second: Register | None = None) -> Register:
        if len(lanes) == 1:
            return self.emit(f"extractelement {x}, i64 {lanes[0]}", x.dtype)
        other = f"{x.type} poison" if second is None else str(second)
        return self.emit(f"shufflevector {x}, {other}, {lane_numbers(lanes, 'int32')}", x.dtype, len(lanes))

    def binary(self, instruction: str, x: Integer, y: Integer) -> Register:
        x, y = self.matched(x, y)
        return self.emit(f"{instruction} {x}, {y.name}", "bool" if "cmp" in instruction else x.dtype, x.lanes)

    def add(self, x: Integer, y: Integer) -> Register:
        return self.binary("add", x, y)

    def subtract(self, x: Integer, y: Integer) -> Register:
        return self.binary("sub", x, y)

    def multiply(self, x: Integer, y: Integer) -> Register:
        return self.binary("mul", x, y)

    def less(self, x: Integer, y: Integer) -> Register:
        return self.binary("icmp slt", x, y)

    def equal(self, x: Integer, y: Integer) -> Register:
        return self.binary("icmp eq", x, y)

    def minimum(self, x: Integer, y: Integer) -> Register:
        return self.select(self.less(x, y), x, y)

    def maximum(self, x: Integer, y: Integer) -> Register:
        return self.select(self.less(x, y), y, x)

    def blocks_in(self, count: Integer, size: Integer) -> Register:
        return self.binary("sdiv", self.add(count, self.subtract(size, 1)), size)

    def select(self, condition: Register, x: Integer, y: Integer) -> Register:
        condition, x, y = self.matched(condition, x, y)
        return self.emit(f"select {condition}, {x}, {y}", x.dtype, x.lanes)

    def convert(self, instruction: str, x: Register, dtype: str) -> Register:
        return self.emit(f"{instruction} {x} to {type_of(dtype, x.lanes)}", dtype, x.lanes)

    def allocate(self, dtype: str, lanes: int = 1, count: int = 1) -> Register:
        """Stack memory. LLVM keeps it in registers where it can."""
        slot = Register(f"%s{next(self._numbers)}", "ptr")
        self._allocations.append(
            f"{slot.name} = alloca [{count} x {type_of(dtype, lanes)}], align {64 if count > 8 else 8}"
        )
        return slot

    def variable(self, initial: Register) -> Register:
        slot = self.allocate(initial.dtype, initial.lanes)
        self.store(initial, slot)
        return slot

    def offset(self, pointer: Register, count: Integer, dtype: str = "int64") -> Register:
        """`pointer` advanced by `count` elements."""
        count = register(count)
        return self.emit(f"getelementptr {type_of(dtype)}, {pointer}, {count}", "ptr", max(pointer.lanes, count.lanes))

    def load(self, pointer: Register, dtype: str = "int64", lanes: int = 1, mask: Register | None = None) -> Register:
        """Consecutive elements, or one through each lane of `pointer`. Masked-off lanes are zero."""
        alignment = ITEMSIZE.get(dtype, 8)
        if mask is None and pointer.lanes == 1:
            return self.emit(f"load {type_of(dtype, lanes)}, {pointer}, align {alignment}", dtype, lanes)
        kind = "load" if pointer.lanes == 1 else "gather"
        name = f"llvm.masked.{kind}.{suffix(dtype, lanes)}.{suffix('ptr', pointer.lanes)}"
        mask = self.widened(mask or constant(True, "bool"), lanes)
        return self.call(
            name, [pointer, constant(alignment, "int32"), mask, Register("zeroinitializer", dtype, lanes)], dtype, lanes
        )

    def store(self, value: Integer, pointer: Register, mask: Register | None = None) -> None:
        value = register(value)
        alignment = ITEMSIZE.get(value.dtype, 8)
        if mask is None and pointer.lanes == 1:
            self.do(f"store {value}, {pointer}, align {alignment}")
        else:
            kind = "store" if pointer.lanes == 1 else "scatter"
            mask = self.widened(mask or constant(True, "bool"), value.lanes)
            if kind == "store" and "int" in value.dtype and alignment < 8:
                # Once LLVM knows that one lane is set, it stores a truncated integer at its width before truncation.
                mask = self.emit(f"load volatile {mask.type}, {self.variable(mask)}", "bool", mask.lanes)
            name = f"llvm.masked.{kind}.{suffix(value.dtype, value.lanes)}.{suffix('ptr', pointer.lanes)}"
            self.call(name, [value, pointer, constant(alignment, "int32"), mask])

    def prefetch(self, pointer: Register) -> None:
        is_write, locality, is_data = (constant(number, "int32") for number in (0, 3, 1))
        self.call("llvm.prefetch.p0", [pointer, is_write, locality, is_data])

    def copy(self, destination: Register, source: Register, nbytes: Integer) -> None:
        self.call("llvm.memcpy.p0.p0.i64", [destination, source, register(nbytes), constant(False, "bool")])

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def branch(self, condition: Register, if_true: str) -> None:
        """Jump to `if_true` if the condition holds, and otherwise go on."""
        onwards = self.label()
        self.do(f"br {condition}, label %{if_true}, label %{onwards}\n{onwards}:")

    def enter(self, label: str) -> None:
        self.do(f"br label %{label}\n{label}:")

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        after = self.label()
        self.branch(self.binary("xor", condition, constant(True, "bool")), after)
        yield
        self.enter(after)

    def leave(self, status: Register) -> None:
        self.do(f"ret {status if self.exported else 'void'}\n{self.label()}:")

    @contextmanager
    def loop(self, start: Integer, stop: Integer, step: int = 1, after: str | None = None) -> Iterator[Register]:
        """`for counter in range(start, stop, step)`; a branch to `after` breaks out."""
        slot, head, after = self.variable(register(start)), self.label(), after or self.label()
        self.enter(head)
        counter = self.load(slot)
        self.branch(self.binary("icmp sge", counter, stop), after)
        yield counter
        self.store(self.binary("add nsw", counter, step), slot)
        self.do(f"br label %{head}\n{after}:")

"""The one kernel form that both renderers take: parallel axes, and stores of scalar values over named axes.

Values are interned, so equal computations are one object. `lazyt.fusion.nest` orders them into loops.
"""

from __future__ import annotations

import math
import struct
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lazyt.core.dtypes import FLOATS, ITEMSIZE
from lazyt.core.graph import toposort
from lazyt.core.scalar_ops import OPS
from lazyt.fusion.index import NO_AXES, Atom, Axis, Index, Symbol, product, total

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal"})
_FOLDED = COMPARISONS | {"add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor", "cast"}


@dataclass(eq=False)
class Buffer:
    """`count` elements of device memory. One that `grows` is enlarged step by step by the loop that fills it."""

    dtype: str
    count: Index
    name: str | None = None
    grows: bool = False

    @property
    def nbytes(self) -> Index:
        return self.count * ITEMSIZE[self.dtype]


@dataclass(frozen=True)
class View:
    buffer: Buffer
    offset: Index
    strides: tuple[Index, ...]

    @staticmethod
    def whole(buffer: Buffer, shape: Sequence[Index]) -> View:
        return View(buffer, Index.of(0), row_major(shape))

    def address(self, indices: Sequence[Index]) -> Index:
        return total([self.offset, *(index * stride for index, stride in zip(indices, self.strides))])

    def is_whole(self, shape: Sequence[Index]) -> bool:
        in_order = all(a == b or size == 1 for a, b, size in zip(self.strides, row_major(shape), shape))
        return in_order and self.offset == 0 and self.buffer.count == product(shape)

    def moved(self, axis: int, start: Index) -> View:
        return View(self.buffer, self.offset + start * self.strides[axis], self.strides)

    def row(self, number: Index) -> View:
        return View(self.buffer, self.address([number]), self.strides[1:])


def row_major(shape: Sequence[Index]) -> tuple[Index, ...]:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


class Value(Atom):
    """One scalar for each point of `axes`. An int64 value may itself be a factor of an Index.

    `op` is an elementwise operation from `lazyt.fusion.semantics`, or one of:
    const (attr: the number), index (attr: an Index), load (attr: buffer and offset; operands: a mask or none),
    reduce (attr: the combining operation and the axis), running (the same, for the total up to each point).
    """

    def __init__(self, op: str, dtype: str, operands: tuple[Value, ...], attr: Any) -> None:
        self.op, self.dtype, self.operands, self.attr = op, dtype, operands, attr
        self.polynomial: Index | None = attr if op == "index" else attr[1] if op == "load" else None
        self.inputs = operands + values_in(self.polynomial) if self.polynomial else operands
        axes = NO_AXES.union(*(x.axes for x in operands), self.polynomial.axes if self.polynomial else ())
        if op in ("reduce", "running"):
            axes |= attr[1].axes
        super().__init__(axes - {attr[1]} if op == "reduce" else axes)

    def __add__(self, other: Value | float) -> Value:
        return compute("add", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return compute("subtract", self, other)

    def __mul__(self, other: Value | float) -> Value:
        return compute("multiply", self, other)

    def __truediv__(self, other: Value | float) -> Value:
        return compute("divide", self, other)

    def __and__(self, other: Value) -> Value:
        return compute("bitwise_and", self, other)

    def __or__(self, other: Value) -> Value:
        return compute("bitwise_or", self, other)

    def __xor__(self, other: Value | int) -> Value:
        return compute("bitwise_xor", self, other)

    def __neg__(self) -> Value:
        return compute("negative", self) if self.dtype in FLOATS else compute("subtract", 0, self)

    def __lt__(self, other: Value | float) -> Value:
        return compute("less", self, other)

    def __le__(self, other: Value | float) -> Value:
        return compute("less_equal", self, other)

    def __gt__(self, other: Value | float) -> Value:
        return compute("less", other, self)

    def __ge__(self, other: Value | float) -> Value:
        return compute("less_equal", other, self)

    def equals(self, other: Value | float) -> Value:
        return compute("equal", self, other)

    def differs(self, other: Value | float) -> Value:
        return compute("not_equal", self, other)

    def to(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        return self.differs(0) if dtype == "bool" else make("cast", dtype, (self,))

    def as_index(self) -> Index:
        return Index.of(self.attr) if self.op == "const" else self.attr if self.op == "index" else self.index


def values_in(polynomial: Index) -> tuple[Value, ...]:
    return tuple(atom for atom in polynomial.atoms if isinstance(atom, Value))


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Value] = weakref.WeakValueDictionary()


def make(op: str, dtype: str, operands: tuple[Value, ...] = (), attr: Any = None) -> Value:
    if operands and (simpler := _simplified(op, dtype, operands)) is not None:
        return simpler
    key = (op, dtype, operands, struct.pack("d", attr) if isinstance(attr, float) else attr)
    value = _interned.get(key)
    if value is None:
        value = _interned[key] = Value(op, dtype, operands, attr)
    return value


def _simplified(op: str, dtype: str, operands: tuple[Value, ...]) -> Value | None:
    """Enough folding for masks and selections to vanish once an axis is unrolled."""
    numbers = [x.attr if x.op == "const" else None for x in operands]
    if op in ("where", "load") and numbers[0] is not None:
        return operands[1 if numbers[0] else 2] if op == "where" else None if numbers[0] else const(0, dtype)
    if op in _FOLDED and None not in numbers:
        with np.errstate(all="ignore"):
            return const(np.asarray(OPS[op].numpy(*(np.array(x.attr, x.dtype) for x in operands))).astype(dtype), dtype)
    if op == "bitwise_and" and dtype == "bool" and numbers != [None, None]:
        known = int(numbers[0] is None)
        return operands[1 - known] if numbers[known] else operands[known]
    return None


def const(number: Any, dtype: str) -> Value:
    if dtype == "bfloat16":
        return make("bitcast", dtype, (const(np.array(number, dtype).view(np.uint16), "uint16"),))
    with np.errstate(over="ignore"):
        return make("const", dtype, (), np.array(number, dtype).item())


def compute(op: str, *operands: Value | float) -> Value:
    """An elementwise operation on values of one dtype, which Python numbers take too."""
    dtype = next(x.dtype for x in operands if isinstance(x, Value))
    values = tuple(x if isinstance(x, Value) else const(x, dtype) for x in operands)
    return make(op, "bool" if op in COMPARISONS else dtype, values)


def where(condition: Value, x: Value | float, y: Value | float) -> Value:
    dtype = next(z.dtype for z in (x, y) if isinstance(z, Value))
    return make("where", dtype, (condition, *(z if isinstance(z, Value) else const(z, dtype) for z in (x, y))))


def index_value(index: Index) -> Value:
    if isinstance(index.atom, Value):
        return index.atom
    return make("index", "int64", (), index) if index.number is None else const(index.number, "int64")


TRUE = const(True, "bool")


def load(buffer: Buffer, offset: Index, mask: Value = TRUE) -> Value:
    """Zero, and no access to memory, where `mask` is false."""
    if buffer.count == 0:  # its index may have become a constant, which no loop's bounds would guard
        return const(0, buffer.dtype)
    return make("load", buffer.dtype, () if mask is TRUE else (mask,), (buffer, offset))


def reduce(combine: str, axis: Axis, value: Value) -> Value:
    return make("reduce", value.dtype, (value,), (combine, axis))


def reduce_over(combine: str, axes: Sequence[Axis], value: Value) -> Value:
    for axis in reversed(axes):
        value = reduce(combine, axis, value)
    return value


def running(combine: str, axis: Axis, value: Value) -> Value:
    """`axis` must be the innermost of one store, and not tiny."""
    return make("running", value.dtype, (value,), (combine, axis))


def neutral(combine: str, dtype: str) -> Value:
    """What a reduction starts from."""
    if combine in ("add", "multiply"):
        return const(combine == "multiply", dtype)
    low, high = (-math.inf, math.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return const(low if combine == "maximum" else high, dtype)


@dataclass(frozen=True, eq=False)
class Store:
    """A write for each point of the kernel's grid and of the serial `axes`, outermost first.

    With `combine` (add or maximum) the value joins what is there, atomically if points of the grid may collide.
    One that `folds` combines its values by that operation along the first of `axes`, which is ordered.
    """

    buffer: Buffer
    offset: Index
    value: Value
    axes: tuple[Axis, ...] = ()
    mask: Value = TRUE
    combine: str | None = None
    atomic: bool = False
    folds: str | None = None

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.value, *(() if self.mask is TRUE else (self.mask,)), *values_in(self.offset)


def ordered_values(roots: Iterable[Value]) -> list[Value]:
    return toposort(roots, lambda value: value.inputs)


@dataclass(frozen=True, eq=False)
class Kernel:
    """`operations` names the graph operations that were fused, for people to read."""

    grid: tuple[Axis, ...]
    stores: tuple[Store, ...]
    operations: tuple[str, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        """It is stored only beside its code, and running that takes no more than its buffers."""
        return Kernel, ((), (), self.operations), {"buffers": self.buffers}

    @cached_property
    def values(self) -> list[Value]:
        return ordered_values(value for store in self.stores for value in store.inputs)

    @cached_property
    def loads(self) -> list[Value]:
        return [value for value in self.values if value.op == "load"]

    @cached_property
    def reductions(self) -> list[Value]:
        return [value for value in self.values if value.op == "reduce"]

    @cached_property
    def accesses(self) -> list[tuple[Buffer, Index]]:
        return [*(value.attr for value in self.loads), *((store.buffer, store.offset) for store in self.stores)]

    @cached_property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for buffer, _ in self.accesses))

    @cached_property
    def serial_axes(self) -> list[Axis]:
        stored = (axis for store in self.stores for axis in store.axes)
        return list(dict.fromkeys([*stored, *(value.attr[1] for value in reversed(self.reductions))]))

    @cached_property
    def polynomials(self) -> list[Index]:
        """Every Index that the kernel evaluates."""
        extents = (size for axis in (*self.grid, *self.serial_axes) for size in (axis.extent, axis.bound))
        own = (value.polynomial for value in self.values if value.polynomial)
        return list(dict.fromkeys([*extents, *own, *(store.offset for store in self.stores)]))

    @cached_property
    def symbols(self) -> list[Symbol]:
        return list(dict.fromkeys(symbol for polynomial in self.polynomials for symbol in polynomial.symbols))

    @property
    def name(self) -> str:
        return "_".join(self.operations[:4]) or "copy"

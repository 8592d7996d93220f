"""What each primitive means element by element. Views only rewrite indices, so they cost nothing."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple

from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable
from lazyt.fusion import kernel, semantics
from lazyt.fusion.index import NO_AXES, ZERO, Axis, Index, call, product, total
from lazyt.fusion.kernel import TRUE, Value, const, index_value, row_major, where
from lazyt.fusion.shapes import Shapes

COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


class Element(NamedTuple):
    """One element of a node. Where any of `guards` is false it is unused, and may be out of range."""

    node: Variable
    indices: tuple[Index, ...]
    guards: tuple[Value, ...]

    @property
    def axes(self) -> frozenset[Axis]:
        return NO_AXES.union(*(index.axes for index in self.indices))

    @property
    def mask(self) -> Value:
        return functools.reduce(operator.and_, self.guards, TRUE)


def element(node: Variable, indices: Iterable[Index], guards: Iterable[Value] = ()) -> Element:
    """An element of `node`, which broadcasts."""
    bare = Element(node, tuple(ZERO if unit else index for index, unit in zip(indices, node.broadcastable)), ())
    if not guards or not node.ndim:
        return bare
    axes = bare.axes
    return bare._replace(
        guards=tuple(g for g in dict.fromkeys(guards) if g is not TRUE and (not g.axes or g.axes & axes))
    )


Expansion = Generator[Element, Value, Value]


class Expander:
    """Expands elements for one kernel. Its loops of equal extent share an axis, so that they can share values."""

    def __init__(self, shapes: Shapes, stand_ins: dict[Variable, Variable]) -> None:
        self.shapes, self.stand_ins = shapes, stand_ins
        self.serial_axes: dict[Index, list[Axis]] = {}

    def serial_axis(self, extent: Index, avoid: Iterable[Axis], bound: Index | None = None) -> Axis:
        known = self.serial_axes.setdefault(extent, [])
        if not (free := [axis for axis in known if axis not in avoid]):
            known.append(self.shapes.hints.axis(extent, bound))
        return free[0] if free else known[-1]

    def __call__(self, wanted: Element) -> Expansion:
        """Yield each element that `wanted` is made from, receive its value, and return the value of `wanted`."""
        node, indices, guards = wanted
        operands = node.operands
        if node in self.stand_ins:
            return (yield element(self.stand_ins[node], indices, guards))
        if node in self.shapes.on_host:
            return index_value(self.shapes.scalar(node)).to(node.dtype)
        match node.op:
            case Op.CONSTANT:
                return const(node.attr.item(), node.dtype)
            case Op.IOTA:
                return index_value(indices[0])
            case Op.ELEMENTWISE:
                values = []
                for operand in operands:
                    values.append((yield element(operand, indices, guards)))
                return semantics.elementwise(node.attr, node.dtype, *values)
            case Op.POSITION:
                index = as_int64((yield element(operands[0], indices, guards)))
                return where(index < 0, index + index_value(self.shapes.scalar(operands[1])), index)
            case Op.GATHER:
                return (yield (yield from self.indexed(operands[0], node.attr, operands[1:], indices, guards)))
            case Op.CONCAT:
                return (yield from self._concat(wanted))
            case Op.PLACE:
                return (yield from self._place(wanted))
            case Op.REDUCE:
                return (yield from self._reduce(wanted))
            case Op.RUNNING:
                term, axis = (yield element(operands[0], indices, guards)), indices[-1].atom
                assert isinstance(axis, Axis)
                return semantics.elementwise("cast", node.dtype, kernel.running(node.attr, axis, term))
        return (yield element(operands[0], self.viewed(node, indices), guards))

    def viewed(self, node: Variable, indices: Sequence[Index]) -> Sequence[Index]:
        """The indices into its operand that a view's `indices` stand for."""
        x = node.operands[0]
        match node.op:
            case Op.DIMSHUFFLE:
                return [indices[node.attr.index(axis)] if axis in node.attr else ZERO for axis in range(x.ndim)]
            case Op.RESHAPE:
                return _reshaped(indices, self.shapes[node], self.shapes[x])
            case Op.SLICE | Op.PLACE:
                moved = list(indices)
                for axis, start, _, step in prim.spans_of(node):
                    moved[axis] = self.shapes.scalar(start) + indices[axis] * self.shapes.scalar(step)
                return moved
        return indices

    def indexed(
        self,
        x: Variable,
        axes: Sequence[int],
        positions: Sequence[Variable],
        indices: Sequence[Index],
        guards: Sequence[Value],
    ) -> Generator[Element, Value, Element]:
        """The element of `x` that a gather reads, or a scatter writes, at `indices`."""
        rank = max(position.ndim for position in positions)
        found = dict(zip(prim.other_axes(x, axes), indices[rank:]))
        in_range = list(guards)
        for axis, position in zip(axes, positions):
            if (trusted := self._trusted(position, indices[:rank])) is not None:
                found[axis] = trusted
                continue
            value = yield element(position, indices[:rank], guards)
            found[axis] = _as_sum(value)
            in_range.append((value >= 0) & (value < index_value(self.shapes[x][axis])))
        return element(x, [found[axis] for axis in range(x.ndim)], in_range)

    def _trusted(self, position: Variable, indices: Sequence[Index]) -> Index | None:
        """A position that the host has checked, or that is right by construction, needs no guard."""
        while position.op in (Op.DIMSHUFFLE, Op.PATTERN):
            position, indices = position.operands[0], self.viewed(position, indices)
        if position.op is Op.IOTA:
            return ZERO if position.broadcastable[0] else indices[0]
        return self.shapes.scalar(position) if position in self.shapes.on_host else None

    def _concat(self, wanted: Element) -> Expansion:
        node, indices, guards = wanted
        axis, result = node.attr, const(0, node.dtype)
        inner = indices[axis]
        for k, piece in enumerate(node.operands):
            length = self.shapes[piece][axis]
            reached = index_value(inner) >= 0 if k else TRUE
            inside = reached & (index_value(inner) < index_value(length)) if k + 1 < len(node.operands) else reached
            if inside is TRUE or inside.op != "const":
                value = yield element(piece, (*indices[:axis], inner, *indices[axis + 1 :]), (*guards, inside))
                result = where(reached, value, result)
            inner -= length
        return result

    def _place(self, wanted: Element) -> Expansion:
        node, indices, guards = wanted
        inner, inside, has_rows = list(indices), TRUE, []
        for axis, start, count, step in prim.spans_of(node):
            stride = self.shapes.scalar(step).number or 0
            distance = (indices[axis] - self.shapes.scalar(start)) * (1 if stride > 0 else -1)
            inner[axis] = distance // abs(stride)
            inside &= (index_value(distance) >= 0) & (index_value(inner[axis]) < index_value(self.shapes.scalar(count)))
            inside &= index_value(distance - inner[axis] * abs(stride)).equals(0)
            if not inner[axis].axes:  # so `inside`, which varies, will not guard the element
                has_rows.append(index_value(self.shapes.scalar(count)) > 0)
        base = yield element(node.operands[0], indices, guards)
        update = yield element(node.operands[1], inner, (*guards, inside, *has_rows))
        if node.attr.combine == "add" and prim.known_value(node.operands[0]) != 0:
            update = semantics.elementwise("add", node.dtype, base, update)
        return where(inside, update, base)

    def _is_in_range(self, wanted: Element) -> bool:
        """Whatever its guards say."""
        return all(
            unit or (isinstance(index.atom, Axis) and index.atom.extent == size)
            for index, size, unit in zip(wanted.indices, self.shapes[wanted.node], wanted.node.broadcastable)
        )

    def _reduce(self, wanted: Element) -> Expansion:
        # A guard would make the reduction vary with the guard's own axes, and so be done again along them.
        node, indices, guards = wanted._replace(guards=()) if self._is_in_range(wanted) else wanted
        (x,), (combine, reduced, accumulator, chunk) = node.operands, node.attr
        inner, loops, busy = list(indices), [], set(wanted.axes).union(*(guard.axes for guard in guards))
        for k in reduced:
            extent, first, bound = self.shapes[x][k], ZERO, None
            if chunk and k == reduced[0]:
                first, bound = indices[k] * chunk, Index.of(chunk)
                extent = call("min", bound, extent - first)
            loops.append(axis := self.serial_axis(extent, busy, bound))
            busy.add(axis)
            inner[k] = first + axis.index
        value = yield element(x, inner, guards)
        if combine == "sum_exp":
            top = kernel.reduce_over("maximum", loops, value)
            shift = where(kernel.compute("absolute", top) < math.inf, top, 0)
            return kernel.reduce_over("add", loops, kernel.compute("exp", value - shift).to(accumulator))
        combine = COMBINERS[combine]
        if accumulator == "bool":
            combine, accumulator = "maximum" if combine in ("add", "maximum") else "minimum", "uint8"
        return kernel.reduce_over(combine, loops, value.to(accumulator)).to(node.dtype)


def _as_sum(position: Value) -> Index:
    """A window that starts at a computed place is then seen to be contiguous."""
    if position.op == "add" and position.operands[1].op == "index":
        return total(term.as_index() for term in position.operands)
    return position.as_index()


def as_int64(index: Value) -> Value:
    """A uint64 too large for int64 stays out of range instead of turning negative."""
    return (kernel.compute("minimum", index, 2**63 - 1) if index.dtype == "uint64" else index).to("int64")


def _reshaped(indices: Sequence[Index], new: Sequence[Index], old: Sequence[Index]) -> list[Index]:
    """Axes that the two shapes share at either end keep their index; the rest go through the flat one."""
    front = next((k for k, (a, b) in enumerate(zip(new, old)) if a != b), min(len(new), len(old)))
    ends = list(zip(reversed(new[front:]), reversed(old[front:])))
    back = next((k for k, (a, b) in enumerate(ends) if a != b), len(ends))
    new_middle, old_middle = slice(front, len(new) - back), old[front : len(old) - back]
    flat = total(index * stride for index, stride in zip(indices[new_middle], row_major(new[new_middle])))
    quotients = [ZERO, *(flat // product(old_middle[k + 1 :]) for k in range(len(old_middle)))]
    middle = [quotients[k + 1] - quotients[k] * extent for k, extent in enumerate(old_middle)]
    return [*indices[:front], *middle, *indices[len(new) - back :]]

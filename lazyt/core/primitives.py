"""Constructors for the primitives other than loops, with their static type rules.

They take well-formed operands: `lazyt.tensor` converts and checks what users pass. Sizes are int64 scalars.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lazyt.core.dtypes import Strength, computed_in
from lazyt.core.expr import Op, TensorType, Variable, location

SIZE_TYPE = TensorType("int64", (), Strength.SIZE)


class Reduction(NamedTuple):
    """`combine` is sum, prod, max or min. The planner sets `chunk` to reduce the first of `axes` in runs that long."""

    combine: str
    axes: tuple[int, ...]
    accumulator: str
    chunk: int | None = None


class Write(NamedTuple):
    """How PLACE and SCATTER write along `axes`: `combine` is set, add, max, or put (set, with no place repeated)."""

    axes: tuple[int, ...]
    combine: str


class PythonRoutine:
    """A routine that is the user's code, so it may raise or have effects."""

    def run(self, shape: tuple[int, ...], tensors: Sequence[Any]) -> np.ndarray:
        """The result, of this shape. The memory of `tensors` is only lent."""
        raise NotImplementedError

    def pull_back(self, node: Variable, g: Variable) -> Sequence[Variable | None]:
        """The cotangent of each array, for a routine that gives floats."""
        raise NotImplementedError

    def push_forward(self, node: Variable, tangents: Sequence[Variable | None]) -> Variable | None:
        """The tangent of `node`, or None to derive it from `pull_back`."""
        return None


class Call(NamedTuple):
    """One of `host.routines`, on the first `arrays` operands. The others are the sizes of the result's last axes."""

    name: str
    arrays: int
    options: tuple[Hashable, ...] = ()  # which the routine gets after the arrays
    python: PythonRoutine | None = None  # which runs instead


@dataclass(frozen=True, eq=False)
class GradientRule:
    """The gradients for a CUSTOM node's inputs, over `parameters`: its cotangent, its value, then its other operands.

    A gradient of None is zero, and a string says why there is none.
    """

    parameters: tuple[Variable, ...]
    gradients: tuple[Variable | str | None, ...]


@dataclass(frozen=True)
class Failure:
    """An exception to raise when a call runs; `parts` has numbers between its pieces of text."""

    kind: type[Exception]
    parts: tuple[str, ...]

    def exception(self, numbers: Iterable[int]) -> Exception:
        return self.kind(self.parts[0] + "".join(f"{n}{part}" for n, part in zip(numbers, self.parts[1:])))


class Span(NamedTuple):
    """The positions start, start + step, ... of one axis, `count` of them, all inside it."""

    axis: int
    start: Variable
    count: Variable  # type: ignore[assignment]
    step: Variable


def constant(value: Any, dtype: str, strength: Strength = Strength.STRONG) -> Variable:
    """`attr` is the data. A weak float keeps all its digits, in case it meets a float64.

    So does a Python number in a half-precision expression, where 1e-8 would otherwise be zero.
    """
    dtype_held = computed_in(dtype) if isinstance(value, int | float) else dtype
    with np.errstate(all="ignore"):
        data = np.array(value, "float64" if strength is Strength.WEAK and dtype == "float32" else dtype_held, order="C")
    return Variable(Op.CONSTANT, (), data, TensorType(dtype, [n == 1 for n in data.shape], strength))


def known_value(node: Variable) -> Any:
    """The number that every element of `node` is known to be, or None."""
    while node.op in (Op.DIMSHUFFLE, Op.BROADCAST) or (node.op is Op.PATTERN and len(node.operands) == 1):
        node = node.operands[0]
    return node.attr.item() if node.op is Op.CONSTANT and node.attr.size == 1 else None


def fixed_size(number: int) -> Variable:
    return constant(number, "int64", Strength.SIZE)


def size(x: Variable, axis: int) -> Variable:
    return fixed_size(1) if x.broadcastable[axis] else Variable(Op.SIZE, (x,), axis, SIZE_TYPE)


def sizes(x: Variable) -> list[Variable]:
    return [size(x, axis) for axis in range(x.ndim)]


def require(value: Variable, low: Variable, high: Variable, failure: Failure, shown: Sequence[Variable]) -> Variable:
    """The size `value`, once low <= high is checked. The sizes `shown` go into the error."""
    return Variable(Op.REQUIRE, (value, low, high, *shown), failure, SIZE_TYPE)


def position(index: Variable, extent: Variable, failure: Failure) -> Variable:
    """Integers checked against an axis of size `extent`, negative ones counted from its end, as int64."""
    return Variable(Op.POSITION, (index, extent), failure, TensorType("int64", index.broadcastable))


def checked(x: Variable, is_bad: Variable, kind: type[Exception], message: str) -> Variable:
    """`x`, in a call that fails if any element of `is_bad` holds. The device tests that, as it does indices."""
    check = position(cast(is_bad, "int64"), fixed_size(1), Failure(kind, (f"{message} ({location(is_bad)})",)))
    return Variable(Op.PATTERN, (x, check), None, x.type)


def iota(count: Variable) -> Variable:
    return Variable(Op.IOTA, (count,), None, SIZE_TYPE.with_pattern([known_value(count) == 1]))


def elementwise(name: str, operands: Sequence[Variable], dtype: str, strength: Strength = Strength.STRONG) -> Variable:
    """Each operand is a scalar or has the result's rank, and already has the dtype that the operation works in."""
    return Variable(Op.ELEMENTWISE, operands, name, TensorType(dtype, joint_pattern(operands), strength))


def joint_pattern(operands: Iterable[Variable]) -> list[bool]:
    return [all(units) for units in zip(*(x.broadcastable for x in operands if x.ndim))]


def cast(x: Variable, dtype: str, strength: Strength = Strength.STRONG) -> Variable:
    return x if x.dtype == dtype else elementwise("cast", [x], dtype, strength)


def identity(x: Variable) -> Variable:
    """A new node with the value of `x`."""
    return Variable(Op.PATTERN, (x,), None, x.type)


def dimshuffle(x: Variable, order: Iterable[int | None]) -> Variable:
    """Axes in a new order. None inserts one of size 1; any left out is known to have size 1."""
    order = tuple(order)
    if order == tuple(range(x.ndim)):
        return x
    return Variable(Op.DIMSHUFFLE, (x,), order, x.type.with_pattern(k is None or x.broadcastable[k] for k in order))


def pad_left(x: Variable, ndim: int) -> Variable:
    return dimshuffle(x, [*[None] * (ndim - x.ndim), *range(x.ndim)])


def along(vector: Variable, axis: int, ndim: int) -> Variable:
    """A vector as an array of rank `ndim` that varies along `axis` only."""
    return dimshuffle(vector, [0 if k == axis else None for k in range(ndim)])


def with_pattern(x: Variable, broadcastable: Iterable[bool]) -> Variable:
    """`x` with other axes known to have size 1. New claims are checked when the call runs."""
    broadcastable = tuple(broadcastable)
    return (
        x if broadcastable == x.broadcastable else Variable(Op.PATTERN, (x,), None, x.type.with_pattern(broadcastable))
    )


def broadcast(x: Variable, shape: Sequence[Variable]) -> Variable:
    """`x` repeated along its axes known to have size 1. Its other axes must match `shape`."""
    if not shape:
        return x
    pattern = [known_value(extent) == 1 for extent in shape]
    return Variable(Op.BROADCAST, (pad_left(x, len(shape)), *shape), None, x.type.with_pattern(pattern))


def like(value: Variable, model: Variable) -> Variable:
    """`value`, which may be a scalar or lack some of the long axes of `model`, with the shape of `model`."""
    if value.broadcastable == model.broadcastable:
        return value
    return with_pattern(broadcast(value, sizes(model)), model.broadcastable)


def filled_like(x: Variable, value: Any, dtype: str | None = None) -> Variable:
    return broadcast(constant(value, dtype or x.dtype), sizes(x))


def reshape(x: Variable, shape: Sequence[Variable]) -> Variable:
    return Variable(Op.RESHAPE, (x, *shape), None, x.type.with_pattern(known_value(extent) == 1 for extent in shape))


def _span_operands(spans: Sequence[Span]) -> list[Variable]:
    return [bound for span in spans for bound in span[1:]]


def spans_of(node: Variable) -> list[Span]:
    """The spans of a SLICE or PLACE node."""
    axes, bounds = (node.attr, node.operands[1:]) if node.op is Op.SLICE else (node.attr.axes, node.operands[2:])
    return [Span(axis, *bounds[3 * k : 3 * k + 3]) for k, axis in enumerate(axes)]


def take_spans(x: Variable, spans: Sequence[Span]) -> Variable:
    if not spans:
        return x
    axes = tuple(span.axis for span in spans)
    pattern = [unit and axis not in axes for axis, unit in enumerate(x.broadcastable)]
    return Variable(Op.SLICE, (x, *_span_operands(spans)), axes, x.type.with_pattern(pattern))


def run(axis: int, start: Variable, count: Variable, step: int = 1) -> Span:
    return Span(axis, start, count, fixed_size(step))


def place(base: Variable, update: Variable, spans: Sequence[Span], combine: str) -> Variable:
    """`base` with `update`, which has exactly the shape of the spans, written over them."""
    write = Write(tuple(span.axis for span in spans), combine)
    return Variable(Op.PLACE, (base, update, *_span_operands(spans)), write, base.type)


def embedded(x: Variable, axis: int, start: Variable, length: Variable, filler: float = 0) -> Variable:
    """An array of this `length` along `axis` that has `x` from `start` on, and `filler` around it."""
    shape = sizes(x)
    span, shape[axis] = run(axis, start, shape[axis]), length
    pattern = [unit and k != axis for k, unit in enumerate(x.broadcastable)]
    blank = with_pattern(broadcast(constant(filler, *x.type.element), shape), pattern)
    return place(blank, with_pattern(x, pattern), [span], "set")


def concat(pieces: Sequence[Variable], axis: int, strength: Strength = Strength.STRONG) -> Variable:
    pattern = [k != axis and any(piece.broadcastable[k] for piece in pieces) for k in range(pieces[0].ndim)]
    return Variable(Op.CONCAT, pieces, axis, TensorType(pieces[0].dtype, pattern, strength))


def concat_by_writes(node: Variable) -> Variable:
    """A CONCAT, as one write for each piece."""
    pieces, axis, start = node.operands, node.attr, fixed_size(0)
    shape = sizes(pieces[0])
    shape[axis] = sum((size(piece, axis) for piece in pieces), start)
    result = with_pattern(broadcast(constant(0, node.dtype), shape), node.broadcastable)
    for piece in pieces:
        result = place(result, piece, [run(axis, start, size(piece, axis))], "set")
        start += size(piece, axis)
    return result


def flat_positions(shape: Sequence[Variable]) -> Variable:
    """An array of this shape that counts its own elements."""
    numbers = fixed_size(0)
    for axis, count in enumerate(shape):
        numbers = numbers * count + along(iota(count), axis, len(shape))
    return numbers


def other_axes(x: Variable, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in axes]


def gather(x: Variable, axes: Sequence[int], positions: Sequence[Variable]) -> Variable:
    """`x` at `positions` along `axes`. The result has the positions' joint shape, then the other axes of `x`."""
    pattern = joint_pattern(positions) + [x.broadcastable[axis] for axis in other_axes(x, axes)]
    return Variable(Op.GATHER, (x, *positions), tuple(axes), x.type.with_pattern(pattern))


def scatter(
    base: Variable, update: Variable, axes: Sequence[int], positions: Sequence[Variable], combine: str
) -> Variable:
    """The reverse of `gather`, whose shape `update` has. Where `set` repeats a position, the last value wins."""
    return Variable(Op.SCATTER, (base, update, *positions), Write(tuple(axes), combine), base.type)


def last_writes(node: Variable) -> Variable:
    """For each element of a SCATTER's update, whether no later one goes to the same place."""
    base, _, *positions = node.operands
    axes = range(len(positions))
    winners = broadcast(constant(-1, "int64"), [size(base, axis) for axis in node.attr.axes])
    shape = sizes(gather(winners, axes, positions))
    ticket = flat_positions(shape)
    winners = scatter(winners, ticket, axes, positions, "max")
    is_last = elementwise("equal", [gather(winners, axes, positions), ticket], "bool")
    return dimshuffle(is_last, [*range(len(shape)), *[None] * (base.ndim - len(positions))])


def reduce(x: Variable, reduction: Reduction, dtype: str, strength: Strength = Strength.STRONG) -> Variable:
    """The reduced axes stay, with size 1."""
    whole = reduction.axes[1:] if reduction.chunk else reduction.axes
    pattern = [unit or axis in whole for axis, unit in enumerate(x.broadcastable)]
    return Variable(Op.REDUCE, (x,), reduction, TensorType(dtype, pattern, strength))


def running(x: Variable, combine: str, dtype: str) -> Variable:
    """Totals by add or multiply along the last axis, then rounded to `dtype`. The planner makes them of loops."""
    return Variable(Op.RUNNING, (x,), combine, TensorType(dtype, x.broadcastable))


def matmul(a: Variable, b: Variable, strength: Strength = Strength.STRONG) -> Variable:
    """Operands have one dtype and one rank, at least 2. Leading axes are batch axes, and broadcast."""
    pattern = [*joint_pattern([a, b])[:-2], a.broadcastable[-2], b.broadcastable[-1]]
    return Variable(Op.MATMUL, (a, b), None, TensorType(a.dtype, pattern, strength))


def swap_last(x: Variable) -> Variable:
    return dimshuffle(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def library(name: str, arrays: Sequence[Variable], rank: int, core: Sequence[Variable], dtype: str) -> Variable:
    """A routine on the last `rank` axes of arrays with equal leading axes, whose result has `core` in their place."""
    pattern = [*arrays[0].broadcastable[:-rank], *(known_value(extent) == 1 for extent in core)]
    return Variable(Op.LIBRARY, (*arrays, *core), Call(name, len(arrays)), TensorType(dtype, pattern))


def python_call(
    name: str, routine: PythonRoutine, arrays: Sequence[Variable], shape: Sequence[Variable], kind: TensorType
) -> Variable:
    return Variable(Op.LIBRARY, (*arrays, *shape), Call(f"python.{name}", len(arrays), (), routine), kind)


def runs_python(node: Variable) -> bool:
    return node.op is Op.LIBRARY and node.attr.python is not None


def custom(value: Variable, rule: GradientRule, operands: Sequence[Variable]) -> Variable:
    """`value`, with another derivative. The first of `operands` are the inputs that the rule has gradients for."""
    return Variable(Op.CUSTOM, (value, *operands), rule, value.type)


def stop_gradient(x: Variable) -> Variable:
    return custom(x, GradientRule((), ()), ())


def no_gradient(x: Variable, reason: str) -> Variable:
    return custom(x, GradientRule((), (reason,)), [x])


def ifelse(condition: Variable, x: Variable, y: Variable) -> Variable:
    """One of two values of the same type, whose shapes may differ. What only the other needs is not computed."""
    return Variable(Op.IFELSE, (x, y, condition), None, x.type if x.type == y.type else x.type.strong())


def data_operands(node: Variable) -> Sequence[Variable]:
    """The operands whose elements `node` is made from, as opposed to those that only give it sizes."""
    if node.op in (Op.SIZE, Op.IOTA):
        return ()
    if node.op in (Op.REQUIRE, Op.POSITION, Op.PATTERN, Op.BROADCAST, Op.RESHAPE, Op.SLICE, Op.CUSTOM):
        return node.operands[:1]
    if node.op is Op.LIBRARY:
        return node.operands[: node.attr.arrays]
    return node.operands[:2] if node.op in (Op.PLACE, Op.IFELSE) else node.operands


def size_operands(node: Variable) -> Sequence[Variable]:
    """The operands whose values may set the shape of `node`."""
    return () if node.op in (Op.POSITION, Op.PATTERN, Op.CUSTOM) else node.operands[len(data_operands(node)) :]


Extent = Variable | tuple[Variable, int]


def _joint_extent(operands: Iterable[Variable], axis: int) -> Extent:
    return next((x, axis) for x in operands if x.ndim and not x.broadcastable[axis])


def extent(node: Variable, axis: int) -> list[Extent] | None:
    """The size of an axis not known to be 1, as a sum of size operands and (operand, axis) pairs.

    None where operands do not tell: for leaves, loop results and chunked reductions.
    """
    operands = node.operands
    match node.op:
        case Op.ELEMENTWISE:
            return [_joint_extent(operands, axis)]
        case Op.IOTA:
            return [operands[0]]
        case Op.DIMSHUFFLE:
            return [(operands[0], node.attr[axis])]
        case Op.BROADCAST | Op.RESHAPE:
            return [operands[1 + axis]]
        case Op.SLICE if axis in node.attr:
            return [spans_of(node)[node.attr.index(axis)].count]
        case Op.CONCAT if axis == node.attr:
            return [(piece, axis) for piece in operands]
        case Op.GATHER:
            rank = max(index.ndim for index in operands[1:])
            if axis < rank:
                return [_joint_extent(operands[1:], axis)]
            return [(operands[0], other_axes(operands[0], node.attr)[axis - rank])]
        case Op.MATMUL:
            last_two = axis - (node.ndim - 2)
            return [_joint_extent(operands, axis) if last_two < 0 else (operands[last_two], axis)]
        case Op.LIBRARY if node.ndim - axis <= len(size_operands(node)):
            return [operands[axis - node.ndim]]
        case Op.IFELSE:
            return [ifelse(operands[2], size(operands[0], axis), size(operands[1], axis))]
        case Op.REDUCE if axis in node.attr.axes:
            return None
        case Op.INPUT | Op.SHARED | Op.CONSTANT | Op.RESULT:
            return None
    return [(operands[0], axis)]

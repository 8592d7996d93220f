"""Small solves, determinants and Cholesky factors as ordinary operations, which fuse and stay inside a loop."""

import math
from collections.abc import Callable, Sequence

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable
from lazyt.core.scalar_ops import apply
from lazyt.fusion.hints import TINY
from lazyt.fusion.shapes import Shapes

LARGEST_IN_A_LOOP = 48  # rows; beyond this the library's speed outweighs the cost of calling it

Step = Callable[..., Sequence[Variable]]


def inlined(node: Variable, shapes: Shapes) -> Variable:
    """The LIBRARY `node`, or what computes it inline."""
    name, hints = node.attr.name, shapes.hints
    if name not in ("solve", "solve_lower", "solve_upper", "cholesky", "det", "slogdet"):
        return node
    a, *rest = prim.data_operands(node)
    size = shapes[a][-1]
    if not hints.surely_at_most(size, LARGEST_IN_A_LOOP if shapes.parent else TINY) or hints.at_most(size, 0):
        return node
    matrices = _Square(a, hints.exactly(size) if hints.at_most(size, TINY) else None)
    if name == "cholesky":
        result = matrices.cholesky(a)
    elif name in ("solve_lower", "solve_upper"):
        result = matrices.substituted(a, rest[0], name == "solve_lower")
    else:
        upper, sign, *rest = matrices.eliminated(a, *rest)
        result = matrices.substituted(upper, rest[0], False) if rest else matrices.determinant(upper, sign, name)
    return prim.with_pattern(result, node.broadcastable)


def _where(condition: Variable, x: Variable | float, y: Variable | float) -> Variable:
    return apply("where", condition, x, y)


def _equal(x: Variable, y: Variable | float) -> Variable:
    return apply("equal", x, y)


def _total(x: Variable, axis: int, combine: str = "sum") -> Variable:
    axis %= x.ndim
    return x if x.broadcastable[axis] else prim.reduce(x, prim.Reduction(combine, (axis,), x.dtype), x.dtype)


def _line(x: Variable, axis: int, number: Variable) -> Variable:
    """A row or column, as a matrix."""
    axis %= x.ndim
    picked = prim.gather(x, [axis], [number])
    return prim.dimshuffle(picked, [*range(axis), None, *range(axis, picked.ndim)])


class _Square:
    """Column-by-column algorithms on whole matrices, with masks for the part that is left."""

    def __init__(self, a: Variable, unrolled: int | None) -> None:
        self.size, self.unrolled = prim.size(a, a.ndim - 1), unrolled
        numbers = prim.with_pattern(prim.iota(self.size), [False])
        self.rows, self.columns = (prim.along(numbers, axis, a.ndim) for axis in (a.ndim - 2, a.ndim - 1))

    def _sweep(self, step: Step, *state: Variable, backwards: bool = False) -> Sequence[Variable]:
        if self.unrolled is not None:
            for number in range(self.unrolled)[:: -1 if backwards else 1]:
                state = tuple(step(prim.fixed_size(number), *state))
            return state
        builder = loop.LoopBuilder(self.size)
        column = self.size - 1 - builder.step if backwards else builder.step
        return loop.results(builder.close(step(column, *map(builder.carry, state)), [])).finals

    def _diagonal(self, a: Variable) -> Variable:
        return _total(_where(_equal(self.rows, self.columns), a, 0), -2)

    def eliminated(self, a: Variable, *sides: Variable) -> Sequence[Variable]:
        """Gaussian elimination with partial pivoting: the upper factor, the sign of the row order, and the sides."""

        def step(j: Variable, a: Variable, sign: Variable, *sides: Variable) -> list[Variable]:
            column = _line(a, -1, j)
            size = _where(self.rows >= j, abs(column), -1)
            is_largest = _equal(size, _total(size, -2, "max"))
            chosen = apply("minimum", _total(_where(is_largest, self.rows, self.size), -2, "min"), self.size - 1)

            def swapped(x: Variable) -> tuple[Variable, Variable]:
                is_chosen = _equal(self.rows, chosen)
                return _total(_where(is_chosen, x, 0), -2), _where(is_chosen, _line(x, -2, j), x)

            pivot, column = swapped(column)
            factors = column / _where(_equal(pivot, 0), 1, pivot)
            reduced = []
            for x in (a, *sides):
                top, others = swapped(x)
                reduced.append(_where(self.rows > j, others - factors * top, _where(self.rows < j, x, top)))
            return [reduced[0], _where(_equal(chosen, j), sign, -sign), *reduced[1:]]

        one = prim.broadcast(prim.constant(1, a.dtype), [*prim.sizes(a)[:-2], prim.fixed_size(1), prim.fixed_size(1)])
        return self._sweep(step, a, prim.with_pattern(one, [*a.broadcastable[:-2], True, True]), *sides)

    def substituted(self, a: Variable, b: Variable, lower: bool) -> Variable:
        def step(j: Variable, x: Variable) -> list[Variable]:
            column = _line(a, -1, j)
            solved = _line(x, -2, j) / _line(column, -2, j)
            is_left = self.rows > j if lower else self.rows < j
            return [_where(is_left, x - column * solved, _where(_equal(self.rows, j), solved, x))]

        is_singular = _total(_equal(self._diagonal(a), 0), -1)
        return _where(is_singular, math.nan, self._sweep(step, b, backwards=not lower)[0])

    def cholesky(self, a: Variable) -> Variable:
        def step(j: Variable, a: Variable) -> list[Variable]:
            pivot = _line(_line(a, -1, j), -2, j)
            column = _line(a, -1, j) / _where(pivot > 0, apply("sqrt", pivot), math.nan)
            done = _where(self.columns < j, a, _where(self.rows < j, 0, column))
            return [_where(self.columns > j, a - column * prim.swap_last(column), done)]

        (factor,) = self._sweep(step, a)
        corner = _line(_line(factor, -1, self.size - 1), -2, self.size - 1)
        return _where(_equal(corner, corner), factor, math.nan)

    def determinant(self, upper: Variable, sign: Variable, name: str) -> Variable:
        diagonal, batch = self._diagonal(upper), range(upper.ndim - 2)
        if name == "det":
            return prim.dimshuffle(sign * _total(diagonal, -1, "prod"), batch)
        parts = [sign * _total(apply("sign", diagonal), -1, "prod"), _total(apply("log", abs(diagonal)), -1)]
        return prim.concat([prim.dimshuffle(part, [*batch, None]) for part in parts], len(batch))

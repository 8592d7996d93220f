"""Matrix products."""

import numbers
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe, location
from lazyt.core.scalar_ops import convert, promoted
from lazyt.tensor import reductions
from lazyt.tensor.convert import as_axes, as_tensor_variable
from lazyt.tensor.shaping import expand_dims, flatten, moveaxis, product


def matmul(a: Any, b: Any) -> Variable:
    """`a @ b`, by NumPy's rules: vectors count as a row or a column, and leading axes broadcast."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    for x in (a, b):
        if not x.ndim:
            raise ValueError(f"@ takes vectors and matrices, but {describe(x)} is a scalar: use *")
    if a.ndim > 2 >= b.ndim:
        return dot(a, b)
    element = promoted([a, b])
    ndim = max(a.ndim, b.ndim, 2)
    left, right = (prim.pad_left(convert(x, element), ndim) for x in (a, b if b.ndim > 1 else expand_dims(b, 1)))
    added = [axis for axis, x in [(ndim - 2, a), (ndim - 1, b)] if x.ndim == 1]
    result = prim.matmul(left, right, element[1])
    return prim.dimshuffle(result, prim.other_axes(result, added))


def dot(a: Any, b: Any) -> Variable:
    """NumPy's dot: sums over the last axis of `a` and the second to last, or only, axis of `b`."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if not a.ndim or not b.ndim:
        return a * b
    if a.ndim <= 2 and b.ndim <= 2:
        return matmul(a, b)
    b = moveaxis(b, max(b.ndim - 2, 0), 0)
    *leading, inner = prim.sizes(a)
    rows = prim.reshape(a, [product(leading), inner])
    return prim.reshape(matmul(rows, flatten(b, min(b.ndim, 2))), leading + prim.sizes(b)[1:])


def outer(a: Any, b: Any) -> Variable:
    """The product of each element of `a` with each of `b`, as a matrix."""
    return expand_dims(flatten(a), 1) * flatten(b)


def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Variable:
    """The dot products of the vectors along `axis`. Other axes broadcast."""
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    size = common_size((a, a.ndim - 1), (b, b.ndim - 1))
    terms = prim.broadcast(a, [*prim.sizes(a)[:-1], size]) * b
    return reductions.sum(terms, -1, terms.dtype)


def common_size(first: tuple[Variable, int], second: tuple[Variable, int]) -> Variable:
    """The size of two (array, axis) pairs, which is checked to be one size when the call runs."""
    a, b = prim.size(*first), prim.size(*second)
    names = [f"axis {axis} of {describe(x)}" for x, axis in (first, second)]
    parts = f"{names[0]} has size ", f" and {names[1]} has size ", f", but they must match ({location(a)})"
    failure = prim.Failure(ValueError, parts)
    return prim.require(prim.require(a, a, b, failure, [a, b]), b, a, failure, [a, b])


class Term(NamedTuple):
    """An array with a label for each axis, as in Einstein's notation."""

    value: Variable
    labels: Sequence[Hashable]

    def axis(self, label: Hashable) -> tuple[Variable, int]:
        return self.value, self.labels.index(label)

    def arranged(self, labels: Sequence[Hashable]) -> Variable:
        """The array with its axes in this order. A label that it lacks gets an axis of size 1."""
        return prim.dimshuffle(self.value, [self.labels.index(k) if k in self.labels else None for k in labels])

    def summed(self, kept: Collection[Hashable]) -> "Term":
        """The sum over all other labels, in the same dtype."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = prim.cast(reductions.sum(self.value, axes), *self.value.type.element) if axes else self.value
        return Term(total, [label for label in self.labels if label in kept])


def contract(a: Term, b: Term, kept: Collection[Hashable]) -> Term:
    """The product of two terms, summed over the labels that they share, other than those `kept`."""
    rows, columns = [k for k in a.labels if k not in b.labels], [k for k in b.labels if k not in a.labels]
    batch = [k for k in a.labels if k in b.labels and k in kept]
    inner = [k for k in a.labels if k in b.labels and k not in kept]
    labels = [*batch, *rows, *columns]
    if not inner:
        return Term(a.arranged(labels) * b.arranged(labels), labels)

    def as_matrices(term: Term, first: list[Hashable], second: list[Hashable]) -> Variable:
        if len(first) <= 1 and len(second) <= 1:
            return term.arranged([*batch, *(first or [None]), *(second or [None])])
        x = term.arranged([*batch, *first, *second])
        return prim.reshape(x, [*prim.sizes(x)[: len(batch)], *(product(map(size, ks)) for ks in (first, second))])

    def size(label: Hashable) -> Variable:
        # Once inner axes are joined, the product can only check their total.
        if label in inner:
            return common_size(a.axis(label), b.axis(label))
        return prim.size(*(a if label in rows else b).axis(label))

    result = matmul(as_matrices(a, rows, inner), as_matrices(b, inner, columns))
    if len(rows) <= 1 and len(columns) <= 1:
        return Term(Term(result, [*batch, *(rows or [None]), *(columns or [None])]).arranged(labels), labels)
    return Term(prim.reshape(result, [*prim.sizes(result)[:-2], *map(size, rows + columns)]), labels)


def _paired(a: Variable, b: Variable, a_axes: Sequence[int], b_axes: Sequence[int], batch: Sequence[int]) -> Variable:
    """Sum over the pairs of axes, except those that `batch` names in `a`."""
    partners = dict(zip(b_axes, a_axes))
    b_labels = [partners.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return contract(Term(a, range(a.ndim)), Term(b, b_labels), batch).value


def tensordot(a: Any, b: Any, axes: Any = 2) -> Variable:
    """Sum over the last `axes` axes of `a` and the first of `b`, or over a pair of lists of axes."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if isinstance(axes, numbers.Integral):
        if not 0 <= int(axes) <= min(a.ndim, b.ndim):
            raise ValueError(
                f"cannot sum over {axes} axes: {describe(a)} has {a.ndim} dimensions and {describe(b)} has {b.ndim}"
            )
        axes = range(-int(axes), 0), range(axes)
    if not hasattr(axes, "__len__") or len(axes) != 2:
        raise TypeError(f"axes must be an integer, or a pair of axes or of lists of axes, got {axes!r}")
    a_axes, b_axes = as_axes(axes[0], a), as_axes(axes[1], b)
    if len(a_axes) != len(b_axes):
        raise ValueError(f"cannot pair axes {a_axes} of {describe(a)} with axes {b_axes} of {describe(b)}")
    return _paired(a, b, a_axes, b_axes, ())


def batched_dot(a: Any, b: Any) -> Variable:
    """`dot(a[i], b[i])` for each `i`, stacked."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    for x in (a, b):
        if not x.ndim:
            raise TypeError(f"batched_dot needs a leading batch axis, but {describe(x)} is a scalar")
    if a.ndim == 1 or b.ndim == 1:
        return _paired(a, b, [0], [0], [0])
    return _paired(a, b, [0, a.ndim - 1], [0, max(b.ndim - 2, 1)], [0])

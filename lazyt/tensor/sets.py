"""The Array API's set functions. Unlike `unique`, they count each NaN as a value of its own."""

from typing import Any, NamedTuple

from lazyt.core import primitives as prim
from lazyt.core.expr import Variable
from lazyt.core.scalar_ops import convert, promoted
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tensor.searching import bisect, unique


class UniqueAll(NamedTuple):
    values: Variable
    indices: Variable
    inverse_indices: Variable
    counts: Variable


class UniqueCounts(NamedTuple):
    values: Variable
    counts: Variable


class UniqueInverse(NamedTuple):
    values: Variable
    inverse_indices: Variable


def unique_all(x: Any, /) -> UniqueAll:
    """The distinct values in order, their first places, which one each element of `x` is, and their counts."""
    x = as_tensor_variable(x)
    values, indices, inverse, counts = unique(x, True, True, True, equal_nan=False)
    return UniqueAll(values, indices, prim.reshape(inverse, prim.sizes(x)), counts)


def unique_counts(x: Any, /) -> UniqueCounts:
    """The distinct values in order, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct values in order, and which one each element of `x` is."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Any, /) -> Variable:
    """The distinct values in order."""
    return unique(x, equal_nan=False)


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Variable:
    """Whether each element of `x1` equals some element of `x2`, or with `invert` none."""
    operands = [as_tensor_variable(x) for x in (x1, x2)]
    wanted, known = (convert(x, promoted(operands)) for x in operands)
    known = known.flatten().sort()
    is_found = (bisect(known, wanted, "left") < bisect(known, wanted, "right")) & ~ew.isnan(wanted)
    return ~is_found if invert else is_found

"""The names that Theano keeps in `tensor.extra_ops`."""
# ruff: noqa: F401

from typing import Any

from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, location
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import as_size
from lazyt.tensor.creation import arange
from lazyt.tensor.diagonals import fill_diagonal, fill_diagonal_offset
from lazyt.tensor.ordering import cumprod, cumsum, diff
from lazyt.tensor.repeating import repeat
from lazyt.tensor.searching import bincount, compress, integers, ravel_multi_index, searchsorted, unique, unravel_index
from lazyt.tensor.shaping import broadcast_to, shape_padright, squeeze


def to_one_hot(y: Any, nb_class: Any, dtype: Any = None) -> Variable:
    """For each integer in `y`, a row of `nb_class` zeros with a one at that place."""
    labels, count = integers(y, "class labels"), as_size(nb_class, "nb_class")
    failure = prim.Failure(IndexError, ("the label ", " is out of range for ", f" classes ({location(labels)})"))
    return ew.cast(ew.equal(shape_padright(prim.position(labels, count, failure)), prim.iota(count)), dtype)


def bartlett(M: Any) -> Variable:
    """The triangular window of `M` points, in float64."""
    count = as_size(M, "the length of a window")
    return 1 - abs(2 * arange(count, dtype="float64") - (count - 1)) / ew.maximum(count - 1, 1)


class Unique:
    """`unique` in Theano's form: `Unique(return_index=True)(x)`."""

    def __init__(self, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> None:
        self.options = (return_index, return_inverse, return_counts)

    def __call__(self, x: Any) -> Any:
        return unique(x, *self.options)

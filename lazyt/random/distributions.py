"""The distributions that need no trial and error, each as a function of a state and a shape."""

import math
from collections.abc import Sequence

from lazyt.core import primitives as prim
from lazyt.core.expr import Variable
from lazyt.random.philox import fraction, unit, wide_word, words
from lazyt.tensor import elementwise as ew
from lazyt.tensor.searching import bisect
from lazyt.tensor.shaping import product, shape_padright

Shape = Sequence[Variable]


def normal(state: Variable, shape: Shape, dtype: str) -> Variable:
    """Standard normal. Box and Muller's transform is cheapest, but takes two fractions from the 64 bits."""
    if dtype == "float64":
        return truncated_normal(state, shape, dtype, math.inf)
    first, second = words(state, shape)
    small = (ew.cast(ew.cast(first >> 1, "int32"), dtype) + 0.5) * 2.0**-31  # its low bits give the tails
    return ew.sqrt(-2 * ew.log(small)) * ew.cos(2 * math.pi * fraction(second, 32, dtype))


def truncated_normal(state: Variable, shape: Shape, dtype: str, bound: float = 2) -> Variable:
    """Standard normal, given that it is within `bound` of zero."""
    return math.sqrt(2) * ew.erfinv((2 * unit(state, shape, dtype) - 1) * math.erf(bound / math.sqrt(2)))


def bernoulli(state: Variable, shape: Shape, p: Variable) -> Variable:
    """True with probability `p`."""
    return ew.cast(words(state, shape)[0], "int64") < ew.cast(p * 2.0**32, "int64")


def below(state: Variable, shape: Shape, count: Variable) -> Variable:
    """Integers from 0 to count - 1."""
    return ew.cast(wide_word(state, shape) % ew.cast(count, "uint64"), "int64")


def permutation(state: Variable, shape: Shape) -> Variable:
    """The positions along the last axis, in a random order for each row."""
    return ew.cast(wide_word(state, shape), "int64").argsort()


def weights(p: Variable) -> Variable:
    """Rows of probabilities as float64, in a call that fails unless they can be scaled to sum to 1."""
    is_bad = ~((p >= 0) & ew.isfinite(p)).all(-1) | ~(p > 0).any(-1)
    message = "probabilities must be finite and not negative, and each row must have a positive one"
    return prim.checked(ew.cast(prim.stop_gradient(p), "float64"), is_bad, ValueError, message)


def categorical(state: Variable, shape: Shape, p: Variable) -> Variable:
    """Positions along the last axis of `p`, drawn with those weights. Its other axes broadcast to `shape`."""
    running = weights(p).cumsum(-1)
    return bisect(running, unit(state, shape) * running[..., -1], "left")


def choice(state: Variable, shape: Shape, p: Variable, replace: bool) -> Variable:
    """For each row of `p`, an array of `shape` that holds positions in the row."""
    rows, count = prim.sizes(p)[:-1], product(shape)
    if replace:
        picked = categorical(state, [*rows, count], shape_padright(p).mT)
    else:  # a race between exponential waiting times
        p = weights(p)
        message = "choice without replacement needs as many positive probabilities as it takes samples"
        p = prim.checked(p, (p > 0).sum(-1) < count, ValueError, message)
        picked = first_of((-ew.log(unit(state, prim.sizes(p))) / p).argsort(), count)
    return prim.reshape(picked, [*rows, *shape])


def first_of(order: Variable, count: Variable) -> Variable:
    """The first `count` of each row, which must have that many."""
    length = prim.size(order, order.ndim - 1)
    failure = prim.Failure(ValueError, ("cannot take ", " samples from ", " without replacement"))
    count = prim.require(count, count, length, failure, [count, length])
    return prim.take_spans(order, [prim.run(order.ndim - 1, prim.fixed_size(0), count)])

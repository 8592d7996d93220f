"""What is known about a variable when the graph is built."""

from typing import Any

import numpy as np

from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, describe
from lazyt.rewrite import optimise
from lazyt.tensor.convert import as_size, as_tensor_variable
from lazyt.tensor.shaping import known_length


class NotScalarConstantError(ValueError):
    """A variable is not known to hold one number."""


def get_scalar_constant_value(v: Any) -> np.ndarray:
    """The number that every element of `v` is known to be."""
    v = as_tensor_variable(v)
    (simple,) = optimise([v])
    number = known_length(simple.operands[0], simple.attr) if simple.op is Op.SIZE else prim.known_value(simple)
    if number is None:
        raise NotScalarConstantError(f"{describe(v)} is not known to be a constant")
    return np.array(number, v.dtype)


def get_vector_length(v: Any) -> int:
    """The length of a vector, which must be known when the graph is built."""
    if (v := as_tensor_variable(v)).ndim != 1:
        raise TypeError(f"{describe(v)} is not a vector: it has {v.ndim} dimensions")
    if (length := known_length(v, 0)) is None:
        raise ValueError(f"the length of {describe(v)} is not known when the graph is built")
    return length


def specify_shape(x: Any, shape: Any) -> Variable:
    """`x`, in a call that raises AssertionError unless it has this shape. None allows any size.

    A size that is a number is known from then on, so the result can be unpacked.
    """
    x = as_tensor_variable(x)
    is_symbolic = isinstance(shape, Variable) and known_length(shape, 0) is None
    stated, sizes = [shape[axis] for axis in range(x.ndim)] if is_symbolic else list(shape), prim.sizes(x)
    if len(stated) != x.ndim:
        raise ValueError(f"{len(stated)} sizes do not match {describe(x)}, which has {x.ndim} dimensions")
    for axis, own in enumerate(prim.sizes(x)):
        if stated[axis] is not None:
            size = as_size(stated[axis], "each entry of a shape")
            parts = (f"axis {axis} of {describe(x)} has size ", ", not the specified ", "")
            failure = prim.Failure(AssertionError, parts)
            # The stated size stands for both, so that a number is known from here on.
            sizes[axis] = prim.require(size, abs(own - size), prim.fixed_size(0), failure, [own, size])
    return prim.with_pattern(prim.broadcast(x, sizes), x.broadcastable)

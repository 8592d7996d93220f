"""From what users pass (numbers, lists, arrays, axes, shapes) to graph nodes."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

import lazyt
from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.expr import Handle, Variable, describe, is_tracing
from lazyt.core.scalar_ops import Operand
from lazyt.host.interchange import to_numpy

Axes = int | Sequence[int] | None


def is_python_number(x: Any) -> bool:
    return isinstance(x, bool | int | float) and not isinstance(x, np.generic)


def is_torch_tensor(x: Any) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def as_array(value: Any) -> np.ndarray:
    """Concrete data as a NumPy array of a dtype that lazyt has."""
    if _holds_a_mask(value):
        raise TypeError("masked arrays are not supported: fill the gaps with .filled(), or pass the mask separately")
    array = to_numpy(value) if is_torch_tensor(value) else np.asarray(value)
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        raise TypeError(f"expected numbers, got {value!r:.80}")
    dtypes.canonical(array.dtype)
    return array


def _holds_a_mask(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return isinstance(value, np.ma.MaskedArray)
    return not {*map(type, value)} <= {bool, int, float} and any(map(_holds_a_mask, value))


def constant(x: Any, name: str | None = None, ndim: int | None = None, dtype: Any = None) -> Variable:
    """A copy of `x` as a graph node. A Python number without a dtype is weak: it never widens a float array."""
    if is_tracing.get() and getattr(x, "requires_grad", False):
        raise TypeError("jit would freeze a tensor that requires grad into a constant: pass it as an argument")
    if dtype is None and is_python_number(x):
        node = prim.constant(x, *dtypes.of_python(x))
    else:
        array = as_array(x)
        node = prim.constant(array, dtypes.canonical(array.dtype if dtype is None else dtype))
    node = _with_rank(node, ndim)
    node.name = name
    return node


def as_tensor_variable(x: Any, name: str | None = None, ndim: int | None = None) -> Variable:
    """`x` itself if it is symbolic, a stack if it is a list with symbolic entries, and otherwise a constant."""
    if isinstance(x, Variable):
        return _with_rank(x.node if isinstance(x, Handle) else x, ndim)
    if _holds_variables(x):
        return _with_rank(lazyt.tensor.shaping.stack(x), ndim)
    return constant(x, name, ndim)


def _holds_variables(x: Any) -> bool:
    return isinstance(x, Variable) or (isinstance(x, list | tuple) and any(map(_holds_variables, x)))


def _with_rank(x: Variable, ndim: int | None) -> Variable:
    if ndim is None or ndim >= x.ndim:
        return prim.pad_left(x, x.ndim if ndim is None else ndim)
    if not all(x.broadcastable[: x.ndim - ndim]):
        raise ValueError(f"{describe(x)} has {x.ndim} dimensions and cannot be given {ndim}")
    return prim.dimshuffle(x, range(x.ndim - ndim, x.ndim))


def as_operand(x: Any) -> Operand:
    return x if is_python_number(x) else as_tensor_variable(x)


def as_size(x: Any, what: str) -> Variable:
    """An integer, or a symbolic integer scalar, as a size operand."""
    node = as_tensor_variable(x)
    if node.ndim or node.dtype in dtypes.FLOATS:
        got = f"{describe(node)} of type {node.type}" if isinstance(x, Variable) else repr(x)
        advice = "take one entry, as in x.shape[0]" if node.ndim else "divide with //, or use T.cast(..., 'int64')"
        raise TypeError(f"{what} must be an integer scalar, got {got}: {advice}")
    if node.type == prim.SIZE_TYPE:
        return node
    number = prim.known_value(node)
    return prim.elementwise("cast", [node], *prim.SIZE_TYPE.element) if number is None else prim.fixed_size(number)


def agreed_size(own: Variable, other: Variable, kind: type[Exception], *parts: str) -> Variable:
    """The size `own`, in a call that fails unless `other` equals it. The error has the two between its `parts`."""
    return prim.require(own, abs(own - other), prim.fixed_size(0), prim.Failure(kind, parts), [own, other])


def as_shape(shape: Any, ndim: int | None = None) -> list[Variable]:
    """A size, a list of sizes or an integer vector, as one size for each axis."""
    shape = shape.node if isinstance(shape, Handle) else shape
    if isinstance(shape, Variable) and shape.ndim and shape.dtype in dtypes.FLOATS:
        raise TypeError(f"a shape holds integers, but {describe(shape)} is {shape.type}: did you mean its .shape?")
    if isinstance(shape, Variable) and shape.ndim == 1 and ndim is not None:
        shape = [shape[axis] for axis in range(ndim)]
    elif not (shape.ndim if hasattr(shape, "ndim") else isinstance(shape, list | tuple)):
        shape = [shape]
    return [as_size(extent, "each entry of a shape") for extent in shape]


def as_axis(axis: Any, x: Variable, added: int = 0) -> int:
    """An axis of `x`, once that has `added` more."""
    number = prim.known_value(axis) if isinstance(axis, Variable) else axis
    if number is None or isinstance(number, float):
        raise TypeError(
            f"an axis must be an integer known when the graph is built, got {axis!r}. "
            "To compare or add two arrays, use T.maximum, T.minimum or +"
        )
    ndim = x.ndim + added
    if not -ndim <= operator.index(number) < ndim:
        raise np.exceptions.AxisError(f"axis {number} is out of range for {describe(x)}, which has {x.ndim} dimensions")
    return int(number) % ndim


def as_axes(axis: Axes, x: Variable, added: int = 0) -> tuple[int, ...]:
    """Distinct axes in the order given; None means all."""
    if axis is None:
        return tuple(range(x.ndim))
    several = isinstance(axis, list | tuple | range) or getattr(axis, "ndim", 0) > 0
    several = several and not (isinstance(axis, Variable) and axis.dtype in dtypes.FLOATS)
    axes = tuple(as_axis(one, x, added) for one in (axis if several else [axis]))  # type: ignore[union-attr]
    if len(set(axes)) < len(axes):
        raise ValueError(f"an axis is repeated in {axis}")
    return axes

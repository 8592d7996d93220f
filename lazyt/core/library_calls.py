"""Records calls to `lazyt.host.routines`, whose result shapes are stated here."""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lazyt.core import primitives as prim
from lazyt.core.expr import Op, TensorType, Variable
from lazyt.core.scalar_ops import apply

SORTS = ("sort", "argsort")
# The sum of a convolution's outputs times some weights is linear in the images, in the filters and in those weights.
# Each routine gives its derivative for one of the three from the other two, so they are closed under differentiation.
IMAGES, FILTERS, OUTPUTS = CONVOLUTIONS = ("conv_images", "conv_filters", "conv")


class Sliding(NamedTuple):
    """How unflipped filters move along each axis. `padding` goes on both sides: a count, "half" or "full".

    The number of groups follows from the shapes.
    """

    stride: tuple[int, ...]
    padding: tuple[int | str, ...]
    dilation: tuple[int, ...]


def margin(padding: int | str, reach: Any) -> Any:
    """The zeros on each side, for a filter that spans `reach` elements."""
    return reach // 2 if padding == "half" else reach - 1 if padding == "full" else padding


def convolution(
    name: str, given: Mapping[str, Variable], sliding: Sliding, shape: Sequence[Variable], pattern: Iterable[bool]
) -> Variable:
    """One of `CONVOLUTIONS`, from the other two in `given`."""
    arrays = [given[other] for other in other_convolutions(name)]
    return Variable(Op.LIBRARY, (*arrays, *shape), prim.Call(name, 2, (sliding,)), TensorType(arrays[0].dtype, pattern))


def other_convolutions(name: str) -> list[str]:
    return [other for other in CONVOLUTIONS if other != name]


def _part_shapes(name: str, arrays: Sequence[Variable]) -> list[list[Variable]]:
    """Of each result, without the leading axes."""
    if name in SORTS:
        return [prim.sizes(arrays[0])[-1:]]
    m, n = prim.sizes(arrays[-1])[-2:]
    k = apply("minimum", m, n)
    shapes: dict[str, list[list[Variable]]] = {
        "det": [[]],
        "slogdet": [[], []],
        "eigh": [[n], [n, n]],
        "svd": [[m, k], [k], [k, n]],
        "full_svd": [[m, m], [k], [n, n]],
        "singular_values": [[k]],
        "qr": [[m, k], [k, n]],
        "full_qr": [[m, m], [m, n]],
    }
    return shapes.get(name, [[m, n]])


def _count(shape: Sequence[Variable]) -> Variable:
    return functools.reduce(operator.mul, shape, prim.fixed_size(1))


def call(name: str, *arrays: Variable) -> list[Variable]:
    """The routine's results. The arrays have one dtype and the same leading axes."""
    shapes = _part_shapes(name, arrays)
    core = shapes[0] if len(shapes) == 1 else [functools.reduce(operator.add, map(_count, shapes))]
    node = prim.library(
        name, arrays, 1 if name in SORTS else 2, core, "int64" if name == "argsort" else arrays[0].dtype
    )
    return parts(node, node)


def parts(node: Variable, joined: Variable) -> list[Variable]:
    """`joined`, which has the shape of the LIBRARY `node`, as one array for each result."""
    shapes = _part_shapes(node.attr.name, prim.data_operands(node))
    if len(shapes) == 1:
        return [joined]
    start, found = prim.fixed_size(0), []
    for shape in shapes:
        flat = prim.take_spans(joined, [prim.run(node.ndim - 1, start, _count(shape))])
        found.append(prim.reshape(flat, [*prim.sizes(node)[:-1], *shape]))
        start += _count(shape)
    return found


def diagonal_offsets(a: Variable) -> Variable:
    """For each element of the matrices `a`, how far it is above the diagonal."""
    rows, columns = (prim.along(prim.iota(prim.size(a, axis)), axis, a.ndim) for axis in (a.ndim - 2, a.ndim - 1))
    return columns - rows


def identity_like(a: Variable) -> Variable:
    return prim.like(prim.cast(apply("equal", diagonal_offsets(a), 0), a.dtype), a)


def along_last_axis(x: Variable, order: Variable) -> list[Variable]:
    """The positions, one array for each axis of `x`, that take each of its rows in `order`."""
    return [*(prim.along(prim.iota(prim.size(x, axis)), axis, x.ndim) for axis in range(x.ndim - 1)), order]

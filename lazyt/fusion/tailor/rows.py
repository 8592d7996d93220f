"""Work along the last axis: short rows are sorted inline, and long running totals go to the library."""

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable
from lazyt.core.library_calls import RUNNING, along_last_axis, call
from lazyt.fusion.hints import CACHED
from lazyt.fusion.shapes import Shapes

SHORT_ROW = 8
MOST_COMPARISONS = 2**14  # that cost less than a library call


def sorted_inline(node: Variable, shapes: Shapes) -> Variable:
    """The LIBRARY `node`, or for a small sort the same by counting how many elements come before each."""
    x, hints = node.operands[0], shapes.hints
    length = shapes[x][-1]
    if not (
        hints.surely_at_most(length, SHORT_ROW) or hints.surely_at_most(length * shapes.count(x), MOST_COMPARISONS)
    ):
        return node
    places = prim.cast(prim.along(prim.iota(prim.size(x, x.ndim - 1)), x.ndim - 1, x.ndim), "int32")
    mine, others, my_place, their_places = (part for y in (x, places) for part in (y[..., None], y[..., None, :]))
    is_less, is_tied = others < mine, others == mine
    if x.dtype in FLOATS:
        is_less |= (mine != mine) & (others == others)
        is_tied |= (mine != mine) & (others != others)
    ranks = (is_less | (is_tied & (their_places < my_place))).sum(-1, "int32", acc_dtype="int32")
    order = prim.cast(((ranks[..., None, :] == my_place) * their_places).sum(-1, "int32", acc_dtype="int32"), "int64")
    result = order if node.attr.name == "argsort" else prim.gather(x, range(x.ndim), along_last_axis(x, order))
    return prim.with_pattern(result, node.broadcastable)


def running_along_rows(node: Variable, shapes: Shapes) -> loop.Results | None:
    """A loop would step across the rows of such an array, and its history would have to be transposed back."""
    body, columns = node.attr, node.operands[-1]
    if len(body.carries) != 1 or len(body.items) != 1 or body.stop is not None or len(body.outputs) != 1:
        return None
    (carry,), (new,) = body.carries, body.next_carries
    if body.outputs[0] is not new or new.op is not Op.ELEMENTWISE:
        return None
    if new.attr not in RUNNING or new.dtype not in (*FLOATS, "int64", "uint64"):
        return None
    if any(a is not b for a, b in zip(new.operands, [carry, *body.items])) or carry.type != body.items[0].type.strong():
        return None
    if columns.op is not Op.DIMSHUFFLE or columns.attr != (columns.ndim - 1, *range(columns.ndim - 1)):
        return None
    routine, neutral = RUNNING[new.attr]
    hints, rows = shapes.hints, columns.operands[0]
    if prim.known_value(loop.outer_values(node)[carry]) != neutral or hints.at_most(shapes.count(rows), CACHED):
        return None
    if rows.ndim != columns.ndim or not hints.surely_equal(shapes.loops[node].length, shapes[columns][0]):
        return None
    history = prim.with_pattern(prim.dimshuffle(call(routine, rows)[0], columns.attr), [False, *carry.broadcastable])
    return loop.Results(node.operands[0], [prim.gather(history, [0], [node.operands[0] - 1])], [history])

"""Work along the last axis: short rows are sorted inline, and running totals get a kernel of their own."""

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable, is_operation
from lazyt.core.library_calls import along_last_axis
from lazyt.fusion.hints import CACHED
from lazyt.fusion.schedule import Target
from lazyt.fusion.shapes import Shapes

NEUTRAL = {"add": 0, "multiply": 1}
FEWEST_TOTALS = 256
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


def running_along_rows(node: Variable, shapes: Shapes, target: Target) -> loop.Results | None:
    """A loop would step across the rows of such an array, and its history would have to be transposed back."""
    body, columns, hints = node.attr, node.operands[-1], shapes.hints
    if not _is_running_total(node) or not hints.surely_equal(shapes.loops[node].length, shapes[columns][0]):
        return None
    order = (columns.ndim - 1, *range(columns.ndim - 1))
    rows = columns.operands[0] if columns.op is Op.DIMSHUFFLE and columns.attr == order else columns
    if rows.ndim != columns.ndim or (rows is columns and rows.ndim > 1):
        return None
    count, length = shapes.count(rows), shapes[rows][-1]
    if hints.at_most(count, CACHED if shapes.parent else FEWEST_TOTALS - 1) or not hints.surely_at_most(1 - length, 0):
        return None
    is_few_long_rows = hints.at_most(count - target.least_parallel * length, 0) and not hints.at_most(length, CACHED)
    if target.resident_work and is_few_long_rows:  # which only a form that is parallel in time spreads over a GPU
        return None

    def history(row: Variable) -> Variable:
        totals = prim.running(rows, body.next_carries[0].attr, row.dtype)
        return prim.with_pattern(prim.dimshuffle(totals, order), [False, *row.broadcastable])

    final = prim.gather(history(body.next_carries[0]), [0], [node.operands[0] - 1])
    return loop.Results(node.operands[0], [final], list(map(history, body.outputs)))


def _is_running_total(node: Variable) -> bool:
    body = node.attr
    if len(body.carries) != 1 or len(body.items) != 1 or body.stop is not None:
        return False
    (carry,), (item,), (new,) = body.carries, body.items, body.next_carries
    if new.op is not Op.ELEMENTWISE or new.attr not in NEUTRAL or new.dtype not in (*FLOATS, "int64", "uint64"):
        return False
    return (
        set(new.operands) == {carry, item}
        and carry.type.strong() == item.type.strong()
        and all((row.operands[0] if is_operation(row, "cast") else row) is new for row in body.outputs)
        and prim.known_value(loop.outer_values(node)[carry]) == NEUTRAL[new.attr]
    )

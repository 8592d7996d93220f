"""Long reductions in two stages: runs first, and then their results."""

from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, is_operation
from lazyt.core.graph import toposort
from lazyt.core.library_calls import along_last_axis
from lazyt.core.scalar_ops import apply
from lazyt.fusion.hints import CACHED, LONGEST_RUN, TINY
from lazyt.fusion.index import Index, product
from lazyt.fusion.schedule import Target
from lazyt.fusion.shapes import Shapes

NARROW = 32  # columns, too few to walk a few rows at a time
SHORTEST_ROW = 64  # that is a run by itself
WIDEST_SUMS = 4096  # columns whose running sums one kernel instance can hold
CACHED_ROW = 2**18  # elements that a second pass still finds in cache
_NOWHERE = 2**63 - 1
_SHIFTING = frozenset({Op.ELEMENTWISE, Op.DIMSHUFFLE, Op.PATTERN, Op.BROADCAST})


def is_first_stage(node: Variable) -> bool:
    return node.op is Op.REDUCE and bool(node.attr.chunk)


def in_two_stages(node: Variable, shapes: Shapes, target: Target) -> Variable | None:
    """For parallelism, or to walk a wide array a few rows at a time."""
    (x,), (combine, axes, accumulator, _), hints = node.operands, node.attr, shapes.hints
    shape = shapes[x]
    width = product(shape[axes[-1] + 1 :])

    def extent(first: int) -> Index:
        return product(shape[axis] for axis in axes[first:])

    if not hints.at_most(width, NARROW) and not hints.at_most(shapes.count(x), CACHED):
        run = _column_run(x, extent(0), width, shapes, target)
    elif (
        hints.at_most(shapes.count(node), target.least_parallel - 1)
        or not hints.at_most(width, 1)
        or not hints.at_most(extent(0), CACHED_ROW)
    ):
        run = LONGEST_RUN
    else:
        return None
    if hints.at_most(extent(0), (16 if is_first_stage(x) else 2) * run):
        return None
    split = next(k for k in range(len(axes)) if k + 1 == len(axes) or hints.at_most(extent(k + 1), run // 2))
    chunk = run // hints.rounded(extent(split + 1), run // 2)
    first = prim.Reduction(combine, axes[split:], accumulator, chunk)
    # Whole rows fuse with other work on those rows, of which there is likely more if the terms are computed.
    if not hints.at_most(extent(split + 1), SHORTEST_ROW * (1 if x.op is Op.ELEMENTWISE else 8)):
        first = prim.Reduction(combine, axes[split + 1 :], accumulator)
    second = prim.Reduction(combine, axes[: split + 1], accumulator)
    if (partial := _online_softmax(node, first)) is not None:
        return prim.reduce(partial, second, node.dtype)
    is_one_long_axis = axes == (x.ndim - 1,) and hints.knows(shape[-1])
    if is_one_long_axis and (run_to_search := _run_with_the_extreme(node, first)) is not None:
        return prim.reduce(run_to_search, second, node.dtype)
    # Tiny axes go first, so that the long ones are contiguous in the partial results.
    order = [*range(axes[-1] + 1)]
    order += sorted(range(len(order), x.ndim), key=lambda axis: not hints.surely_at_most(shape[axis], TINY))
    whole = prim.reduce(prim.reduce(prim.dimshuffle(x, order), first, accumulator), second, node.dtype)
    return prim.dimshuffle(whole, map(order.index, range(x.ndim)))


def _column_run(x: Variable, rows: Index, width: Index, shapes: Shapes, target: Target) -> int:
    """Runs that are not also split by column must be many: those of a thread, and those that may join work on rows."""
    hints = shapes.hints
    shortest, longest = target.column_run
    if target.workers or (x.op is Op.ELEMENTWISE and hints.at_most(width, WIDEST_SUMS) and _is_streamed(x, shapes)):
        return max(shortest, hints.rounded(rows, longest * target.column_runs, 4) // target.column_runs)
    return longest


def _is_streamed(x: Variable, shapes: Shapes) -> bool:
    """Whether computing `x` reads an array of about its own size, as opposed to broadcasting small ones."""

    def is_source(node: Variable) -> bool:
        return not node.operands or node.op in (Op.MATMUL, Op.LIBRARY, Op.RESULT, Op.SCATTER)

    def large_operands(node: Variable) -> list[Variable]:
        operands = () if is_source(node) else prim.data_operands(node)
        return [y for y in operands if y.ndim and shapes.hints.at_most(shapes.count(x) - TINY * shapes.count(y), 0)]

    return any(map(is_source, toposort([x], large_operands)))


def _online_softmax(node: Variable, first: prim.Reduction) -> Variable | None:
    """The runs of sum(exp(x - top)) with `top` applied afterwards, so that one pass finds both it and them."""
    (terms,) = node.operands
    if first.combine != "sum" or not is_operation(terms, "exp") or not is_operation(terms.operands[0], "subtract"):
        return None
    x, top = terms.operands[0].operands
    if x.type != terms.type or not top.ndim:
        return None
    if not all(top.broadcastable[axis] for axis in node.attr.axes) or not _follows_from_maximum(top, x):
        return None
    tops = prim.reduce(x, first._replace(combine="max", accumulator=x.dtype), x.dtype)
    sums = prim.reduce(x, first._replace(combine="sum_exp"), first.accumulator)
    return apply("exp", prim.cast(tops, sums.dtype) - prim.cast(top, sums.dtype)) * sums


def _bare(node: Variable) -> Variable:
    return node.operands[0] if node.op is Op.BROADCAST else node


def _follows_from_maximum(top: Variable, x: Variable) -> bool:
    steps = toposort([top], lambda node: prim.data_operands(node) if node.op in _SHIFTING else ())
    return any(is_operation(node, "max") and _bare(node.operands[0]) is _bare(x) for node in steps)


def _run_with_the_extreme(node: Variable, first: prim.Reduction) -> Variable | None:
    """The only terms of an argmax or argmin that need be looked at, given the extreme of each run."""
    (terms,), (axis,) = node.operands, node.attr.axes
    if not first.chunk or (top := _sought_extreme(node)) is None:
        return None
    tops = prim.reduce(top.operands[0], top.attr._replace(chunk=first.chunk), top.dtype)
    numbers = prim.along(prim.iota(prim.size(tops, axis)), axis, node.ndim)
    run = prim.reduce(apply("where", (tops == top) | (tops != tops), numbers, _NOWHERE), node.attr, node.dtype)
    start = apply("minimum", run * first.chunk, prim.size(terms, axis) - first.chunk)  # the last run may be short
    places = start + prim.along(prim.iota(prim.fixed_size(first.chunk)), axis, node.ndim)
    return prim.gather(terms, range(node.ndim), along_last_axis(terms, places))


def _sought_extreme(node: Variable) -> Variable | None:
    """`top`, if `node` is min(where((x == top) | (x != x), places, nowhere)) and `top` is the max or min of `x`."""
    terms = _bare(node.operands[0])
    if node.attr.combine != "min" or not is_operation(terms, "where"):
        return None
    test, places, otherwise = terms.operands
    if prim.known_value(otherwise) != _NOWHERE or not is_operation(test, "bitwise_or") or not _counts_up(places):
        return None
    is_top, is_nan = test.operands
    if not is_operation(is_top, "equal") or not is_operation(is_nan, "not_equal"):
        return None
    x, top = is_top.operands
    is_extreme = top.op is Op.REDUCE and top.attr.combine in ("max", "min") and top.attr.axes == node.attr.axes
    return top if is_extreme and all(_bare(y) is x for y in (*top.operands, *is_nan.operands)) else None


def _counts_up(places: Variable) -> bool:
    """Along the last axis."""
    if places.op is Op.DIMSHUFFLE and places.attr[-1] == 0:
        places = places.operands[0]
    return places.op is Op.IOTA

"""A long loop whose step is affine in its state, over few lanes, as an associative scan.

Affine maps compose. So the steps are cut into blocks: all blocks compose their steps at once, a short loop takes the
state from each block to the next, and then every step knows its state and they all run at once.
"""

import functools
import math
import operator
from collections.abc import Sequence

from lazyt.autodiff.batching import batch
from lazyt.autodiff.lanes import Lanes
from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable, dependents
from lazyt.core.scalar_ops import apply
from lazyt.fusion.schedule import Target
from lazyt.fusion.shapes import Shapes
from lazyt.fusion.tailor.motion import BATCHED, MOST_EXTRA_ELEMENTS, accumulators

SHORTEST = 512  # steps
MOST_LANES = 512
MOST_STATES = 4
LONGEST_BLOCK = 2**14
MOST_GAIN = 2**20  # of a block; beyond it, composing in float64 may overflow or cancel where stepping would not

REMARK = "parallel in time: any state is small and the step is affine in it, so steps run at once"

Row = list[Variable | None]  # a factor for each state and then an offset; None is zero
Map = list[list[Variable]]  # a row for each state


def in_parallel_blocks(
    node: Variable, histories: Sequence[Variable], shapes: Shapes, target: Target
) -> loop.Results | None:
    body, sizes, hints = node.attr, shapes.loops[node], shapes.hints
    if not target.resident_work or body.stop is not None or not hints.surely_at_most(SHORTEST - sizes.length, 0):
        return None
    terms = accumulators(body)
    states = {x: new for x, new in zip(body.carries, body.next_carries) if x not in terms}
    computed = [*states.values(), *terms.values(), *body.outputs]
    changing = dependents(computed, [body.step, *body.carries, *body.items])
    counts = {sizes.inside.count(x) for x in changing}
    if len(states) > MOST_STATES or len({(x.type.strong(), sizes.inside[x]) for x in states}) > 1:
        return None
    if any(x.op not in BATCHED or not set(changing).isdisjoint(prim.size_operands(x)) for x in changing):
        return None
    if not all(hints.surely_at_most(count, MOST_LANES) for count in counts):
        return None
    kept = sum((sizes.inside.count(x) for x in [*histories, *body.items]), 0)
    if not all(
        hints.at_most(count - kept, 0) or hints.at_most(count * sizes.length, MOST_EXTRA_ELEMENTS) for count in counts
    ):
        return None
    if (rows := _affine_rows(list(states), list(states.values()))) is None:
        return None

    outer, length = loop.outer_values(node), node.operands[0]
    block = math.isqrt(hints.rounded(sizes.length, LONGEST_BLOCK**2, 4))
    given = _at_steps(node, prim.iota(length))
    given |= {x: Lanes(history, True) for x, history in zip(states, _states_before(node, list(states), rows, block))}
    every = dict(zip(computed, (lanes.spread(length) for lanes in batch(computed, given, length))))
    finals = {x: prim.gather(every[new], [0], [length - 1]) for x, new in states.items()}
    finals |= {x: outer[x] + every[term].sum(0, x.dtype) for x, term in terms.items()}
    return loop.Results(length, [finals[x] for x in body.carries], [every[row] for row in body.outputs])


def _at_steps(node: Variable, numbers: Variable) -> dict[Variable, Lanes]:
    body, outer, numbers = node.attr, loop.outer_values(node), prim.with_pattern(numbers, [False])
    rows = {x: Lanes(prim.gather(outer[x], [0], [numbers]), True) for x in body.items}
    return {x: Lanes(outer[x]) for x in body.constants} | rows | {body.step: Lanes(numbers, True)}


def _affine_rows(states: Sequence[Variable], values: Sequence[Variable]) -> list[Row] | None:
    """Each of `values` in terms of the states, or None if one is not affine in them, element by element."""
    rows: dict[Variable, Row] = {}

    def row_of(x: Variable) -> Row:
        return rows[x] if x in rows else [*[None] * len(states), x]

    for node in dependents(values, states):
        name, operands = node.attr if node.op is Op.ELEMENTWISE else None, node.operands
        varying = [k for k, x in enumerate(operands) if x in rows]
        if node.dtype == "bool":
            return None
        if node.op is Op.INPUT:
            rows[node] = [*(prim.constant(1, node.dtype) if x is node else None for x in states), None]
        elif name in ("add", "subtract", "negative", "where"):
            fixed = operands[:1] if name == "where" else ()
            columns = zip(*map(row_of, operands[len(fixed) :]))
            rows[node] = [_combined(name, fixed, column) for column in columns]
        elif (name == "multiply" and len(varying) == 1) or (name == "divide" and varying == [0]):
            rows[node] = [
                None if x is None else apply(name, x, operands[1 - varying[0]]) for x in rows[operands[varying[0]]]
            ]
        else:
            return None
    return [row_of(value) for value in values]


def _combined(name: str, fixed: Sequence[Variable], parts: Sequence[Variable | None]) -> Variable | None:
    return None if all(x is None for x in parts) else apply(name, *fixed, *(0 if x is None else x for x in parts))


def _applied(later: Map, values: Sequence[Variable], with_offset: bool) -> list[Variable]:
    return [functools.reduce(operator.add, [*map(operator.mul, row, values), *row[-1:] * with_offset]) for row in later]


def _composed(later: Map, earlier: Map) -> Map:
    columns = [_applied(later, column, k == len(earlier)) for k, column in enumerate(zip(*earlier))]
    return [list(row) for row in zip(*columns)]


def _as_map(entries: Sequence[Variable], states: int) -> Map:
    return [list(entries[k * (states + 1) :][: states + 1]) for k in range(states)]


def _states_before(node: Variable, states: Sequence[Variable], rows: Sequence[Row], block: int) -> list[Variable]:
    """The value of each state before each step."""
    if not states:
        return []
    outer, length, count, dtype = loop.outer_values(node), node.operands[0], len(states), states[0].dtype
    blocks, wide = (length + block - 1) // block, "float64" if dtype in FLOATS else dtype
    model = outer[states[0]]
    grid = [prim.fixed_size(block), blocks]
    numbers = prim.along(prim.iota(grid[0]), 0, 2) + prim.iota(blocks) * block
    entries = [prim.constant(0, dtype) if x is None else x for row in rows for x in row]
    batched = batch(entries, _at_steps(node, apply("minimum", numbers, length - 1).flatten()), blocks * block)
    # Factors that are the same at every step are composed for one block only.
    is_steady = not any(lanes.is_batched for k, lanes in enumerate(batched) if k % (count + 1) < count)

    within = loop.LoopBuilder(grid[0])
    steps, so_far = [], []
    for k, lanes in enumerate(batched):
        value = lanes.aligned(model.ndim)
        steps.append(within.item(prim.reshape(value, [*grid, *prim.sizes(value)[1:]])) if lanes.is_batched else value)
        row, column = divmod(k, count + 1)
        shape = [prim.fixed_size(1) if is_steady and column < count else blocks, *prim.sizes(model)]
        so_far.append(within.carry(prim.broadcast(prim.constant(row == column, wide), shape)))
    composed = _composed(_as_map([prim.cast(x, wide) for x in steps], count), _as_map(so_far, count))
    _, totals, prefixes = loop.results(within.close([x for row in composed for x in row], so_far))

    across = loop.LoopBuilder(blocks)
    starts = [across.carry(prim.cast(outer[x], wide)) for x in states]
    whole = [x[0] if x.broadcastable[0] else across.item(x) for x in totals]
    firsts = loop.results(across.close(_applied(_as_map(whole, count), starts, True), starts)).histories

    found = []
    for value in _applied(_as_map(prefixes, count), firsts, True):
        in_order = prim.reshape(value.swapaxes(0, 1), [blocks * block, *prim.sizes(model)])
        in_order = prim.with_pattern(in_order, [False, *model.broadcastable])
        found.append(prim.cast(prim.take_spans(in_order, [prim.run(0, prim.fixed_size(0), length)]), dtype))
    if dtype not in FLOATS or (count == 1 and prim.known_value(entries[0]) == 1):
        return found
    factors = [x for maps in (prefixes, totals) for row in _as_map(maps, count) for x in row[:-1]]
    tests = [*((abs(x) <= MOST_GAIN).all() for x in factors), *((abs(x) < math.inf).all() for x in found)]
    stepped = loop.results(loop.with_outputs(node, states)).histories
    is_safe = functools.reduce(operator.and_, tests)
    return [prim.ifelse(is_safe, *pair) for pair in zip(found, stepped)]

"""Batching a loop: one loop over all lanes, in which those that have stopped keep their state."""

from collections.abc import Callable, Mapping, Sequence

from lazyt.autodiff.lanes import Lanes, moved
from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, location
from lazyt.core.scalar_ops import apply

Batch = Callable[[Sequence[Variable], Mapping[Variable, Lanes], Variable, Variable | None], list[Lanes]]

_TRUNCATED = "truncate_gradient is undefined over lanes that stop at different steps: take the gradient inside vmap"


def batch_loop(
    node: Variable, operands: Sequence[Lanes], count: Variable, live: Variable | None, batch: Batch
) -> list[Lanes]:
    """The lanes of each result of the loop `node`."""
    body: loop.Body = node.attr
    outer, limit = {x: lanes.blanked(live) for x, lanes in zip(body.placeholders, operands)}, operands[0]
    batched, stops_apart = {x for x in body.carries if outer[x].is_batched}, limit.is_batched
    limits = limit.batched(count).filled((), 0, live)
    while True:  # until it is known which carries differ between lanes, and whether the stop does
        builder = loop.LoopBuilder(Lanes(limits, True).longest() if limit.is_batched else limit.value)
        given = _opened(builder, body, outer, set(body.carries) if stops_apart else batched, count)
        going = builder.step < limits if stops_apart else live
        if stops_apart and body.stop is not None:
            going, taken = builder.carry(limits > 0), builder.carry(prim.filled_like(limits, 0, "int64"))
        states, rows, stop = body.split(batch(body.computed, given, count, going))
        found = batched | {x for x, state in zip(body.carries, states) if state.is_batched}
        if stops_apart or (len(found) == len(batched) and not (stop and stop.is_batched)):
            break
        batched, stops_apart = found, bool(stop and stop.is_batched)

    where = location(node)
    states = [_next_state(given[x], state, count, going, where) for x, state in zip(body.carries, states)]
    # A recurrent output stacks its carry itself, so that its last row is still known to be the final state.
    recurrent = dict(zip(body.next_carries, states))
    rows = [
        recurrent.get(output) or _steady(row.batched(count) if stops_apart else row, builder, going, where)
        for output, row in zip(body.outputs, rows)
    ]
    next_carries = [state.value for state in states]
    has_ended = None if stop is None else stop.value
    if stops_apart and going is not None and stop is not None:
        still_going = going & ~stop.value & (builder.step + 1 < limits)
        next_carries += [still_going, taken + going]
        has_ended = ~still_going.any()
    steps, finals, histories = loop.results(
        builder.close(next_carries, [row.value for row in rows], has_ended, body.truncate, node.name, node.origin)
    )

    counted = Lanes(steps) if not stops_apart else limit if stop is None else Lanes(finals[-1], True)
    made = [given[x]._replace(value=final) for x, final in zip(body.carries, finals)]
    made += [_history(row, history, counted) for row, history in zip(rows, histories)]
    if stops_apart and body.truncate is not None:
        made = [x._replace(value=prim.no_gradient(x.value, _TRUNCATED)) for x in made]
    return [counted, *made]


def _history(row: Lanes, stacked: Variable, steps: Lanes) -> Lanes:
    if not row.is_batched:
        return Lanes(stacked)
    lengths = {axis + 1: size for axis, size in row.lengths.items()}
    return Lanes(moved(stacked, 1, 0), True, lengths | ({0: steps.value} if steps.is_batched else {}))


def _opened(
    builder: loop.LoopBuilder, body: loop.Body, outer: Mapping[Variable, Lanes], batched: set[Variable], count: Variable
) -> dict[Variable, Lanes]:
    given = {x: outer[x] for x in body.constants} | {body.step: Lanes(builder.step)}
    for x in body.carries:
        initial = outer[x].spread(count) if x in batched else outer[x].value
        given[x] = Lanes(builder.carry(initial, x.name), x in batched, outer[x].lengths)
    for x in body.items:
        value, is_batched, lengths = outer[x].repadded(0, builder.length) if 0 in outer[x].lengths else outer[x]
        item = builder.item(moved(value, 1, 0) if is_batched else value, x.name)
        given[x] = Lanes(item, is_batched, {axis - 1: size for axis, size in lengths.items() if axis})
    return given


def _next_state(old: Lanes, new: Lanes, count: Variable, going: Variable | None, where: str) -> Lanes:
    if not old.is_batched:
        return new
    value = new.batched(count).fitted_to(old, going, where).blanked(None).value
    if going is not None:
        value = apply("where", Lanes(going, True).aligned(old.ndim), value, old.value)
    return old._replace(value=value)


def _steady(row: Lanes, builder: loop.LoopBuilder, going: Variable | None, where: str) -> Lanes:
    """`row` with the lengths that it has at the first step, which are known outside the loop."""
    for axis, length in row.lengths.items():
        size = Lanes(builder.at_first_step(length), True)
        row = row.fitted(axis, size, size.longest(), going, where)
    return row.blanked(going)

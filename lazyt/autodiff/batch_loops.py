"""Batching a loop: one loop over all lanes, in which those that have stopped keep their state."""

from collections.abc import Callable, Mapping, Sequence

from lazyt import loop
from lazyt import primitives as prim
from lazyt.autodiff.lanes import Lanes, both, moved
from lazyt.expr import Variable
from lazyt.scalar_ops import apply

Batch = Callable[[Sequence[Variable], Mapping[Variable, Lanes], Variable, Variable | None], list[Lanes]]

_TRUNCATED = "truncate_gradient is undefined over lanes that stop at different steps: take the gradient inside vmap"


def batch_loop(
    node: Variable, operands: Sequence[Lanes], count: Variable, live: Variable | None, batch: Batch
) -> list[Lanes]:
    """The lanes of each result of the loop `node`."""
    body: loop.Body = node.attr
    outer, limit = dict(zip(body.placeholders, operands)), operands[0]
    batched, stops_apart = {x for x in body.carries if outer[x].is_batched}, limit.is_batched
    while True:  # until it is known which carries differ between lanes, and whether the stop does
        limits = limit.spread(count)
        if body.stop is not None and live is not None and stops_apart:
            limits = apply("where", live, limits, 0)
        builder = loop.LoopBuilder(Lanes(limits, True).longest() if stops_apart else limit.value)
        given = _opened(builder, body, outer, set(body.carries) if stops_apart else batched, count)
        going = builder.step < limits if stops_apart else None
        if stops_apart and body.stop is not None:
            going, taken = builder.carry(limits > 0), builder.carry(prim.filled_like(limits, 0, "int64"))
        states, rows, stop = body.split(batch(body.computed, given, count, both(live, going)))
        found = batched | {x for x, state in zip(body.carries, states) if state.is_batched}
        if stops_apart or (len(found) == len(batched) and not (stop and stop.is_batched)):
            break
        batched, stops_apart = found, bool(stop and stop.is_batched)

    next_carries = [
        state.spread(count) if given[x].is_batched else state.value for x, state in zip(body.carries, states)
    ]
    if going is not None:
        next_carries = [
            apply("where", Lanes(going, True).aligned(x.ndim), new, given[x].value)
            for x, new in zip(body.carries, next_carries)
        ]
    # A recurrent output stacks its carry itself, so that its last row is still known to be the final state.
    recurrent = {
        new: given[x]._replace(value=value) for x, new, value in zip(body.carries, body.next_carries, next_carries)
    }
    rows = [recurrent.get(output, row) for output, row in zip(body.outputs, rows)]
    rows = [Lanes(row.spread(count), True, row.lengths) if stops_apart else row for row in rows]
    sizes = list(dict.fromkeys(size for row in rows for size in row.lengths.values()))
    has_ended = None if stop is None else stop.value
    if going is not None and stop is not None:
        still_going = going & ~stop.value & (builder.step + 1 < limits)
        next_carries += [still_going, taken + going]
        has_ended = ~still_going.any()
    outputs = [*(row.value for row in rows), *(size if going is None else size * going for size in sizes)]
    steps, finals, histories = loop.results(
        builder.close(next_carries, outputs, has_ended, body.truncate, node.name, node.origin)
    )

    counted = Lanes(steps) if not stops_apart else limit if stop is None else Lanes(finals[-1], True)
    row_sizes = {size: _largest(history) for size, history in zip(sizes, histories[len(rows) :])}
    made = [given[x]._replace(value=final) for x, final in zip(body.carries, finals)]
    for row, history in zip(rows, histories):
        lengths = {axis + 1: row_sizes[size] for axis, size in row.lengths.items()}
        lengths |= {0: counted.value} if stops_apart else {}
        made.append(Lanes(moved(history, 1, 0), True, lengths) if row.is_batched else Lanes(history))
    if stops_apart and body.truncate is not None:
        made = [x._replace(value=prim.no_gradient(x.value, _TRUNCATED)) for x in made]
    return [counted, *made]


def _opened(
    builder: loop.LoopBuilder, body: loop.Body, outer: Mapping[Variable, Lanes], batched: set[Variable], count: Variable
) -> dict[Variable, Lanes]:
    given = {x: outer[x] for x in body.constants} | {body.step: Lanes(builder.step)}
    for x in body.carries:
        initial = outer[x].spread(count) if x in batched else outer[x].value
        given[x] = Lanes(builder.carry(initial, x.name), x in batched, outer[x].lengths)
    for x in body.items:
        value, is_batched, lengths = outer[x]
        item = builder.item(moved(value, 1, 0) if is_batched else value, x.name)
        given[x] = Lanes(item, is_batched, {axis - 1: size for axis, size in lengths.items() if axis})
    return given


def _largest(sizes: Variable) -> Variable:
    """For each lane, over the steps."""
    top = prim.reduce(prim.cast(sizes, "int64"), prim.Reduction("max", (0,), "int64"), "int64")
    return apply("maximum", prim.dimshuffle(top, [1]), 0)

"""Plans one loop into steps: its state, its histories, and its tiles if it is resident."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lazyt.core import loop
from lazyt.core.dtypes import ITEMSIZE
from lazyt.core.expr import Op, Variable
from lazyt.fusion import schedule
from lazyt.fusion.blocking import with_scatter_in_strips, with_transposes_in_blocks
from lazyt.fusion.clock import put_on_a_clock
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ONE, ZERO, Axis, Index, Symbol, call, product
from lazyt.fusion.kernel import Buffer, Kernel, Store, View, index_value, load
from lazyt.fusion.schedule import Check, Launch, Let, Loop, Matmul, Program, Reserve, Resident, Step, Target, Verify
from lazyt.fusion.transforms import copy_kernel, tidy

if TYPE_CHECKING:
    from lazyt.fusion.block import Block


def launches(kernel: Kernel, hints: Hints, target: Target, checks_indices: bool = False) -> list[Step]:
    # Inside one GPU program, kernels that keep their axes can pass arrays on in registers.
    kernel = tidy(kernel, hints, collapse=not target.is_one_program, unroll=target.unrolls)
    if target.workers and kernel.stores:
        kernel = with_scatter_in_strips(with_transposes_in_blocks(kernel, hints), hints)
    return [Launch(kernel, checks_indices)] if kernel.stores else []


def loop_steps(block: Block, node: Variable) -> list[Step]:
    body, outer, sizes, hints = node.attr, loop.outer_values(node), block.shapes.loops[node], block.hints
    inside, step, tiling = sizes.inside, sizes.counter.index, sizes.tiling
    target = block.target.within_a_tile(tiling.unrolls) if tiling else block.target
    tile, axes = Symbol("tile", (ZERO, ZERO)), tiling.axes if tiling else {}

    def in_tile(x: Variable, view: View) -> View:
        if tiling is None or x not in axes:
            return view
        return view.moved(axes[x], call("min", tile.index * tiling.size, tiling.lanes - tiling.size))

    def copy(destination: View, source: View, x: Variable) -> list[Step]:
        return launches(copy_kernel(destination, source, inside[x], hints), hints, target)

    results = [View.whole(Buffer(x.dtype, product(shape)), shape) for x, shape in zip(body.computed, sizes.results[1:])]
    for result in block.roots.order:
        if result.op is Op.RESULT and result.operands[0] is node and result.attr:
            block.views[result] = results[result.attr - 1]
    views = {x: in_tile(x, block.strided(outer[x])) for x in body.constants if x not in inside.on_host}
    views |= {x: in_tile(x, block.strided(outer[x]).row(step)) for x in body.items}
    given = {view.buffer for view in [*views.values(), *results]}

    before: list[Step] = [Let(symbol, ZERO) for symbol in sizes.irregular]
    entering: list[Step] = []
    leaving: list[Step] = []
    for x, final in zip(body.carries, results):
        if tiling and x in tiling.private:
            views[x], initial = View.whole(Buffer(x.dtype, inside.count(x)), inside[x]), block.strided(outer[x])
            entering += copy(views[x], in_tile(x, initial), x)
            leaving += copy(in_tile(x, final), views[x], x)
            given.add(initial.buffer)
        else:
            views[x] = final
            before.append(block.copy(final.buffer, outer[x]))

    written = []
    for k, (output, history) in enumerate(zip(body.outputs, results[len(body.carries) :])):
        earlier = body.preceded.get(k, ())
        for row, x in enumerate(earlier):
            entering += copy(in_tile(x, history.row(Index.of(row))), views[x], x)
        current = ZERO if k in body.last_only else step + len(earlier)
        written.append((output, in_tile(output, history.row(current))))
        history.buffer.grows = any(s in (sizes.steps_taken, *sizes.irregular) for s in history.buffer.count.symbols)
        if history.buffer.grows:
            inside.host_steps[inside.phase[output]].append(Reserve(history.buffer, (current + 1) * history.strides[0]))
    stop = None if body.stop is None else Buffer("bool", ONE, "stop")
    copied = [(new, views[x].buffer) for x, new in zip(body.carries, body.next_carries)] + (
        [(body.stop, stop)] if stop else []
    )
    inner = block.nested(inside, target, views, copied, written) + ([Verify()] if stop else [])
    if target.is_one_program:
        inner = [part for inner_step in inner for part in _without_the_host(inner_step, block.program)]
    state = [*(view.buffer for view in results), *(buffer for _, buffer in copied)]
    whole = Loop(sizes.counter, sizes.length, inner, list(dict.fromkeys(state)), stop, sizes.steps_taken)
    whole.provenance = schedule.Provenance([node], block.roots.stand_ins)
    before += _pack_weights(whole, tile, block)
    if target.replayed_steps and not tiling:
        before += put_on_a_clock(whole, hints, target.replayed_steps)
    if tiling is None:
        return [*before, *entering, whole, *leaving]
    given |= {*block.program.constants, block.program.errors, *(b for s in before for b in schedule.own_buffers(s))}
    steps = [*entering, whole, *leaving]
    private = dict.fromkeys(b for s in schedule.all_steps(steps) for b in schedule.own_buffers(s) if b not in given)
    tiles = (tiling.lanes + tiling.size - 1) // tiling.size
    return [*before, Resident(tile, tiles, steps, [view.buffer for view in results], list(private))]


def _without_the_host(step: Step, program: Program) -> list[Step]:
    if not isinstance(step, Check):
        return [step]
    stores = program.reporting(step.failure, index_value(step.slack) < 0, step.shown)
    return [Launch(Kernel((), tuple(stores), ("check",)), checks_indices=True), Verify()]


def panel_width(step: Matmul, hints: Hints, target: Target) -> int:
    """The narrowest that holds all columns, or else the widest."""
    *narrow, widest = (nbytes // ITEMSIZE[step.out.buffer.dtype] for nbytes in target.panel_bytes)
    return next((width for width in narrow if hints.at_most(step.shape[-1], width)), widest)


def _pack_weights(whole: Loop, tile: Symbol, block: Block) -> Sequence[Step]:
    """Lay out once, as the matmul routine reads them, the right operands that no step changes."""
    changing, found, packing = schedule.written_buffers(whole), {tile, *schedule.found_symbols([whole])}, []
    for k, step in enumerate(whole.body if block.target.panel_bytes else ()):
        if not isinstance(step, Matmul) or step.b.buffer in changing or len(step.shape) > 2:
            continue
        if found.isdisjoint(
            s for size in (step.b.offset, *step.b.strides, step.depth, step.shape[1]) for s in size.symbols
        ):
            width, columns = Index.of(panel_width(step, block.hints, block.target)), step.shape[1]
            panel, row, lane = axes = Axis((columns + width - 1) // width), Axis(step.depth), Axis(width)
            shape, column = [axis.extent for axis in axes], panel.index * width + lane.index
            packed = View.whole(Buffer(step.b.buffer.dtype, product(shape), step.b.buffer.name), shape)
            value = load(step.b.buffer, step.b.address([row.index, column]), index_value(column) < index_value(columns))
            store = Store(packed.buffer, packed.address([axis.index for axis in axes]), value)
            packing.append(Launch(Kernel(axes, (store,), ("pack",))))
            whole.body[k] = dataclasses.replace(step, b=packed.row(ZERO), is_packed=True)
    return packing

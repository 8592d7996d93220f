"""Plans one loop into steps: its state, its histories, and its tiles if it is resident."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from lazyt.core import loop
from lazyt.core.expr import Op, Variable
from lazyt.fusion import schedule
from lazyt.fusion.blocking import with_scatter_in_strips, with_transposes_in_blocks
from lazyt.fusion.clock import put_on_a_clock
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ONE, ZERO, Index, Symbol, call, product
from lazyt.fusion.kernel import Buffer, Kernel, View, index_value
from lazyt.fusion.packing import pack_weights
from lazyt.fusion.schedule import Check, Launch, Let, Loop, Program, Reserve, Resident, Step, Target, Verify
from lazyt.fusion.shapes import Tiling
from lazyt.fusion.transforms import copy_kernel, tidy

if TYPE_CHECKING:
    from lazyt.fusion.block import Block


def launches(kernel: Kernel, hints: Hints, target: Target, checks_indices: bool = False) -> list[Step]:
    # Inside one GPU program, kernels that keep their axes can pass arrays on in registers.
    kernel = tidy(kernel, hints, collapse=not target.is_one_program, unroll=target.unrolls)
    if target.workers and kernel.stores:
        kernel = with_scatter_in_strips(with_transposes_in_blocks(kernel, hints), hints)
    return [Launch(kernel, checks_indices)] if kernel.stores else []


class LoopPlan:
    """`before` runs once. `entering` and `leaving` run around the loop, and for each tile if it has tiles."""

    def __init__(self, block: Block, node: Variable) -> None:
        self.block, self.node, self.body, self.hints = block, node, node.attr, block.hints
        self.sizes = sizes = block.shapes.loops[node]
        self.outer, self.inside, self.tiling = loop.outer_values(node), sizes.inside, sizes.tiling
        self.target = block.target.within_a_tile(self.tiling.unrolls) if self.tiling else block.target
        self.tile, self.step = Symbol("tile", (ZERO, ZERO)), sizes.counter.index
        shapes = zip(self.body.computed, sizes.results[1:])
        self.results = [View.whole(Buffer(x.dtype, product(shape)), shape) for x, shape in shapes]
        own = [x for x in block.roots.order if x.op is Op.RESULT and x.operands[0] is node and x.attr]
        for history in block.by_tile.intersection(own):
            self.results[history.attr - 1] = self._by_tile(history)
        block.views |= {x: self.results[x.attr - 1] for x in own}
        constants = [x for x in self.body.constants if x not in self.inside.on_host]
        self.views = {x: self._in_tile(x, block.strided(self.outer[x])) for x in constants}
        self.views |= {x: self._in_tile(x, block.strided(self.outer[x]).row(self.step)) for x in self.body.items}
        self.given = {view.buffer for view in [*self.views.values(), *self.results]}
        self.before: list[Step] = [Let(symbol, ZERO) for symbol in sizes.irregular]
        self.entering: list[Step] = []
        self.leaving: list[Step] = []

    def steps(self) -> list[Step]:
        for carry, final in zip(self.body.carries, self.results):
            self._place_carry(carry, final)
        histories = self.results[len(self.body.carries) :]
        whole = self._loop([(row, self._place_row(k, histories[k])) for k, row in enumerate(self.body.outputs)])
        self.before += pack_weights(whole, self.tile, self.hints, self.block.target)
        if self.target.replayed_steps and not self.tiling:
            self.before += put_on_a_clock(whole, self.hints, self.target.replayed_steps)
        steps = [*self.entering, whole, *self.leaving]
        return [*self.before, *([self._resident(steps, self.tiling)] if self.tiling else steps)]

    def _by_tile(self, history: Variable) -> View:
        assert self.tiling is not None
        shape = (self.block.shapes[history][0], *self.inside[self.body.computed[history.attr - 1]])
        buffer = Buffer(history.dtype, self.tiling.count * product(shape))
        self.block.tile_strides[buffer] = product(shape)
        return View.whole(buffer, shape)

    def _in_tile(self, x: Variable, view: View) -> View:
        if view.buffer in self.block.tile_strides:
            return replace(view, offset=view.offset + self.tile.index * self.block.tile_strides[view.buffer])
        if (tiling := self.tiling) is None or x not in tiling.axes:
            return view
        return view.moved(tiling.axes[x], call("min", self.tile.index * tiling.size, tiling.lanes - tiling.size))

    def _copy(self, destination: View, source: View, x: Variable) -> list[Step]:
        return launches(copy_kernel(destination, source, self.inside[x], self.hints), self.hints, self.target)

    def _place_carry(self, x: Variable, final: View) -> None:
        if self.tiling and x in self.tiling.private:
            own = self.views[x] = View.whole(Buffer(x.dtype, self.inside.count(x)), self.inside[x])
            initial = self.block.strided(self.outer[x])
            self.entering += self._copy(own, self._in_tile(x, initial), x)
            self.leaving += self._copy(self._in_tile(x, final), own, x)
            self.given.add(initial.buffer)
        else:
            self.views[x] = final
            self.before.append(self.block.copy(final.buffer, self.outer[x]))

    def _place_row(self, k: int, history: View) -> View:
        """Where a step writes output `k`."""
        output, earlier, sizes = self.body.outputs[k], self.body.preceded.get(k, ()), self.sizes
        for row, x in enumerate(earlier):
            self.entering += self._copy(self._in_tile(x, history.row(Index.of(row))), self.views[x], x)
        current = ZERO if k in self.body.last_only else self.step + len(earlier)
        history.buffer.grows = any(s in (sizes.steps_taken, *sizes.irregular) for s in history.buffer.count.symbols)
        if history.buffer.grows:
            growth = Reserve(history.buffer, (current + 1) * history.strides[0])
            self.inside.host_steps[self.inside.phase[output]].append(growth)
        return self._in_tile(output, history.row(current))

    def _loop(self, written: Sequence[tuple[Variable, View]]) -> Loop:
        body, block, sizes = self.body, self.block, self.sizes
        stop = None if body.stop is None else Buffer("bool", ONE, "stop")
        copied = [(new, self.views[x].buffer) for x, new in zip(body.carries, body.next_carries)]
        copied += [(body.stop, stop)] if stop else []
        inner = block.nested(self.inside, self.target, self.views, copied, written) + ([Verify()] if stop else [])
        if self.target.is_one_program:
            inner = [part for step in inner for part in _without_the_host(step, block.program)]
        state = dict.fromkeys([*(view.buffer for view in self.results), *(buffer for _, buffer in copied)])
        provenance = schedule.Provenance([self.node], block.roots.stand_ins)
        return Loop(sizes.counter, sizes.length, inner, list(state), stop, sizes.steps_taken, provenance=provenance)

    def _resident(self, steps: list[Step], tiling: Tiling) -> Resident:
        program = self.block.program
        prepared = (buffer for step in self.before for buffer in schedule.own_buffers(step))
        shared = self.given.union(program.constants, [program.errors], prepared)
        private = dict.fromkeys(
            b for s in schedule.all_steps(steps) for b in schedule.own_buffers(s) if b not in shared
        )
        return Resident(self.tile, tiling.count, steps, [view.buffer for view in self.results], list(private))


def _without_the_host(step: Step, program: Program) -> list[Step]:
    if not isinstance(step, Check):
        return [step]
    stores = program.reporting(step.failure, index_value(step.slack) < 0, step.shown)
    return [Launch(Kernel((), tuple(stores), ("check",)), checks_indices=True), Verify()]

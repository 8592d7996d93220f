"""Moves a host-driven loop's step number to the device, so that its launches can be recorded and replayed."""

import dataclasses

from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ONE, ZERO, Index, Symbol, product
from lazyt.fusion.kernel import TRUE, Buffer, Kernel, Store, View, index_value, load
from lazyt.fusion.schedule import Check, Clock, Copy, Launch, Loop, Matmul, Reserve, Step, Verify
from lazyt.fusion.transforms import Substitution, copy_kernel, kernel_for, tidy


def put_on_a_clock(loop: Loop, hints: Hints, chunk: int) -> list[Step]:
    """Change `loop`, if it is long and its steps read nothing back to the host. Gives what must precede it."""
    if not all(isinstance(step, Launch | Matmul | Copy | Check | Reserve | Verify) for step in loop.body):
        return []
    # A product runs even in the steps after a stop, so it must not write the state.
    if loop.stop and any(isinstance(step, Matmul) and step.out.buffer in loop.state for step in loop.body):
        return []
    if hints.at_most(loop.length, 2 * chunk - 1):
        return []
    buffer, offset = Buffer("int64", Index.of(2), "clock"), Symbol("offset", (ZERO, ZERO))
    first, end = load(buffer, ZERO), load(buffer, ONE)
    number = index_value(first.index + offset.index)
    is_running = TRUE if loop.stop is None else number < end

    def clocked(launch: Launch) -> Launch:
        kernel = Substitution({loop.counter: number.as_index()}).kernel(launch.kernel)
        stores = tuple(dataclasses.replace(store, mask=store.mask & is_running) for store in kernel.stores)
        return dataclasses.replace(launch, kernel=dataclasses.replace(kernel, stores=stores))

    body = [part for step in loop.body for part in _at_fixed_addresses(step, loop.counter, hints)]
    if loop.stop:
        body.append(Launch(Kernel((), (Store(buffer, ONE, number + 1, mask=load(loop.stop, ZERO)),), ("stop",))))
    loop.body = [clocked(step) if isinstance(step, Launch) else step for step in body]
    loop.clock = Clock(buffer, offset, chunk, Launch(Kernel((), (Store(buffer, ZERO, number),), ("advance",))))
    loop.state.append(buffer)
    starting = (Store(buffer, ZERO, index_value(ZERO)), Store(buffer, ONE, index_value(loop.length)))
    return [Launch(Kernel((), starting, ("start",)))]


def _at_fixed_addresses(step: Step, counter: Symbol, hints: Hints) -> list[Step]:
    """Only a generated kernel can read the clock, so it does the copying, and fetches a product's moving operands."""
    if isinstance(step, Copy):
        return [Launch(kernel_for(step, hints))]
    fetches: list[Step] = []
    if isinstance(step, Matmul):
        *batch, rows, columns = step.shape
        for name, shape in (("a", [*batch, rows, step.depth]), ("b", [*batch, step.depth, columns])):
            view: View = getattr(step, name)
            if any(counter in size.symbols for size in (view.offset, *view.strides)):
                fixed = View.whole(Buffer(view.buffer.dtype, product(shape)), shape)
                fetches.append(Launch(tidy(copy_kernel(fixed, view, shape, hints), hints)))
                step = dataclasses.replace(step, **{name: fixed})  # type: ignore[arg-type]
    return [*fetches, step]

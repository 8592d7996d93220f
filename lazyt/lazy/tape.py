"""The record of operations not yet run, and its evaluation by code that is compiled once for each structure.

An entry costs far less than a `Variable`, so the graph itself is built only when there is no such code yet.
"""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyt.core.expr import Variable
from lazyt.core.graph import toposort
from lazyt.core.settings import config
from lazyt.host import forks
from lazyt.lazy.kinds import Kind, kind_of
from lazyt.lazy.steps import Form, Operation, step_for
from lazyt.runtime import devices
from lazyt.runtime.function import Function, function
from lazyt.tensor.convert import as_array, is_torch_tensor

# A chain of operations is computed unasked between these depths, at the operation that ended its previous stretch.
# So the stretches of a Python loop are alike, and share their code.
SHALLOWEST_CUT, DEEPEST_CUT = 24, 64
MOST_PROGRAMS = 512

_lock = forks.freed_in_child(threading.RLock())
_operands_of = operator.attrgetter("operands")


class Entry:
    """A value that never changes: either `form` applied to `operands`, or, once computed, just `value`.

    `depth` is the length of the longest chain of operations below it, and `anchor` the form that computed the
    value at that chain's foot. `handle` refers weakly to the array that stands for it. It `was_fused` once a program
    has computed it without storing it.
    """

    __slots__ = ("anchor", "depth", "form", "handle", "kind", "operands", "value", "was_fused")

    def __init__(self, kind: Kind, value: Any, form: Form | None = None, operands: Sequence[Entry] = ()) -> None:
        self.kind = kind
        self.value = value
        self.form = form
        self.operands = operands
        self.depth = 0
        self.anchor: Form | None = None
        self.handle: Callable[[], object] | None = None
        self.was_fused = False


def holding(value: Any) -> Entry:
    """An entry for an array or tensor that nothing else refers to."""
    return Entry(kind_of(value.shape, value.dtype), value)


def copied(data: Any) -> Entry:
    """An entry for a copy of `data` on the device. A tensor that is there already does not pass through the host."""
    source = data if is_torch_tensor(data) else as_array(data)
    kind, backend = kind_of(source.shape, source.dtype), devices.current_backend()
    if isinstance(source, np.ndarray) and backend.uses_numpy:
        return Entry(kind, np.array(source, kind.dtype, order="C"))
    import torch

    if isinstance(source, np.ndarray):
        source = devices.as_tensor(source, torch.device("cpu"))
    tensor = source.detach().to(backend.device, copy=True, memory_format=torch.contiguous_format)
    return Entry(kind, devices.to_backend(tensor, backend))


def extend(form: Form, kind: Kind, operands: Sequence[Entry]) -> Entry:
    """Record one operation."""
    entry = Entry(kind, None, form, operands)
    depth, anchor = 0, None
    for operand in operands:
        if operand.depth > depth or (anchor is None and operand.depth == depth):
            depth, anchor = operand.depth, operand.anchor
    entry.depth, entry.anchor = depth + 1, anchor
    if depth >= SHALLOWEST_CUT and (form is anchor or depth >= DEEPEST_CUT):
        compute([entry], keeps_named=True)
    return entry


def apply(operation: Operation, operands: Sequence[Entry], shape: tuple[int, ...] | None = None) -> Entry:
    """Record an operation that has one result, whose shape follows from those of the operands or is given."""
    results = step_for(operation, *[operand.kind for operand in operands], shape=shape).results
    assert results is not None
    return extend(*results[0], operands)


def apply_now(operation: Operation, operands: Sequence[Entry]) -> list[Entry]:
    """Run an operation whose results have no shape until then."""
    compute(operands)
    program = _program_for_operation(operation, tuple(x.kind.type for x in operands), config.device)
    return [holding(value) for value in program(*[x.value for x in operands])]


def compute(wanted: Sequence[Entry], keeps_named: bool = False) -> None:
    """Give values to the entries `wanted`, in one program, and let go of their history.

    Entries on the way are fused and not stored. But once work is being repeated, as in a loop that looks at a
    summary of its state, those that an array still stands for are stored too: else each look would be a longer graph.
    """
    with _lock:
        stored = [entry for entry in wanted if entry.value is None]
        if not stored:
            return
        order = toposort(stored, _operands_of)
        positions = dict(zip(order, range(len(order))))
        tape: list[Any] = []
        arguments = []
        for entry in order:
            if entry.value is None:
                tape.append((entry.form, *map(positions.__getitem__, entry.operands)))
                keeps_named |= entry.was_fused
                entry.was_fused = True
            else:
                tape.append(None)
                arguments.append(entry.value)
        if keeps_named:
            stored += [entry for entry in order if entry.value is None and entry.handle and entry.handle() is not None]
        outputs = tuple(sorted(set(map(positions.__getitem__, stored))))
        for position, value in zip(outputs, _program(tuple(tape), outputs, config.device)(*arguments)):
            entry = order[position]
            entry.value, entry.operands, entry.depth, entry.anchor = value, (), 0, entry.form


@functools.lru_cache(MOST_PROGRAMS)
def _program(tape: tuple[Any, ...], outputs: tuple[int, ...], device: str) -> Function:
    """Each line of the tape is a form and the lines of its operands, or None for an argument."""
    variables: dict[int, Variable] = {}
    for position, line in enumerate(tape):
        if line is not None:
            form, *operands = line
            for operand, kind in zip(operands, form.operand_types):
                if operand not in variables:
                    variables[operand] = kind()
            variables[position] = form.build([variables[operand] for operand in operands])
    inputs = [variables[position] for position, line in enumerate(tape) if line is None]
    return function(inputs, [variables[position] for position in outputs], on_unused_input="ignore")


@functools.lru_cache(MOST_PROGRAMS)
def _program_for_operation(operation: Operation, types: tuple[Any, ...], device: str) -> Function:
    inputs = [kind() for kind in types]
    return function(inputs, operation.trace(inputs)[0], on_unused_input="ignore")

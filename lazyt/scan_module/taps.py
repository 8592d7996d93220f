"""`sequences` and `outputs_info`: their taps become shifted slices and carries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from lazyt.core import dtypes, loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import Strength
from lazyt.core.expr import TensorType, Variable, describe, location
from lazyt.core.naming import counted
from lazyt.scan_module.step import Step
from lazyt.tensor.convert import as_size, as_tensor_variable
from lazyt.tensor.elementwise import cast, maximum, minimum

# Taps this deep or less shift through carries of their own; deeper ones stay put in a ring buffer.
MOST_SHIFTED_TAPS = 4


@dataclass
class Tapped:
    """A sequence or an initial state, and the offsets at which a step sees it."""

    value: Variable
    taps: list[int]


def _fields(entry: Any, key: str, what: str) -> Mapping[str, Any]:
    if not isinstance(entry, Mapping):
        return {key: entry}
    if unknown := set(entry) - {key, "taps"}:
        raise ValueError(f"a dict in {what} has the keys {key!r} and 'taps', not {unknown.pop()!r}")
    return entry


def _taps(given: Any) -> list[int]:
    if (taps := np.ravel(given)).size and taps.dtype.kind not in "iu":
        raise TypeError(f"taps must be a list of integers such as [-2, -1], not {given!r}")
    return taps.tolist()


def tapped_sequence(entry: Any) -> Tapped:
    fields = _fields(entry, "input", "sequences")
    if fields.get("input") is None:
        raise TypeError(f"a sequence is an array or dict(input=array, taps=[...]), not {entry!r:.80}")
    value = as_tensor_variable(fields["input"])
    if not value.ndim:
        raise ValueError(
            f"a sequence needs an axis to loop over, but {describe(value)} is a scalar: pass it in non_sequences, "
            "or as n_steps if it is a count. A list means several sequences, so give one as np.array([...])"
        )
    if not (taps := [0] if fields.get("taps") is None else _taps(fields["taps"])):
        raise ValueError(f"the sequence {describe(value)} has an empty list of taps: [0] gives the current row")
    return Tapped(value, taps)


def tapped_state(entry: Any) -> Tapped | None:
    fields = _fields(entry, "initial", "outputs_info")
    taps = fields.get("taps", [-1])
    if fields.get("initial") is None and "taps" in fields and taps is not None:
        raise ValueError(f"an output with taps {taps} needs an initial state")
    if fields.get("initial") is None or taps is None or not (taps := _taps(taps)):
        return None
    if max(taps) >= 0:
        raise ValueError(f"output taps look back in time and must be negative, got {taps}: -1 is the last step")
    initial = as_tensor_variable(fields["initial"])
    if taps == [-1]:
        return Tapped(initial, taps)
    if not initial.ndim:
        raise ValueError(
            f"taps {taps} need an initial state with a row for each of the last {-min(taps)} steps, "
            f"but {describe(initial)} is a scalar: use T.stack([oldest, ..., newest])"
        )
    depth, rows = prim.fixed_size(-min(taps)), prim.size(initial, 0)
    parts = (f"taps {taps} need {-min(taps)} rows of initial state, but {describe(initial)} has ", "")
    depth = prim.require(depth, depth, rows, prim.Failure(ValueError, parts), [rows])
    needed = prim.take_spans(initial, [prim.run(0, prim.fixed_size(0), depth)])
    needed.name = initial.name
    return Tapped(needed, taps)


def length_and_windows(
    sequences: Sequence[Tapped], n_steps: Any, go_backwards: bool
) -> tuple[Variable, list[Variable]]:
    """The number of steps, and for each tap of each sequence the slice whose rows it visits."""
    margins = [max(0, *sequence.taps) - min(0, *sequence.taps) for sequence in sequences]
    available = [maximum(prim.size(sequence.value, 0) - margin, 0) for sequence, margin in zip(sequences, margins)]
    if n_steps is not None:
        length = _checked_steps(n_steps, list(zip(sequences, available)))
    elif sequences:
        length = reduce(minimum, available)
    else:
        raise ValueError("scan needs a sequence or n_steps, to know how many steps to take (with until, at most)")
    windows = []
    for sequence, steps in zip(sequences, available):
        for tap in sequence.taps:
            first = prim.fixed_size(tap - min(0, *sequence.taps))
            span = prim.run(0, first + steps - 1, length, -1) if go_backwards else prim.run(0, first, length)
            windows.append(prim.take_spans(sequence.value, [span]))
            windows[-1].name = sequence.value.name
    return length, windows


def _checked_steps(n_steps: Any, available: Sequence[tuple[Tapped, Variable]]) -> Variable:
    try:
        length = as_size(n_steps, "n_steps")
    except TypeError as error:
        raise ValueError(*error.args) from None
    where = f" (scan at {location(length)})"
    failure = prim.Failure(ValueError, ("n_steps must not be negative, but it is ", where))
    length = prim.require(length, prim.fixed_size(0), length, failure, [length])
    for sequence, steps in available:
        parts = ("n_steps is ", f", but the sequence {describe(sequence.value)} allows only ", " steps" + where)
        length = prim.require(length, length, steps, prim.Failure(ValueError, parts), [length, steps])
    return length


class Feedback:
    """The carries through which the step sees one output's past values."""

    def __init__(self, builder: loop.LoopBuilder, state: Tapped) -> None:
        self.state, self.builder, self.step, self.depth = state, builder, builder.step, -min(state.taps)
        initial = state.value
        if initial.type.strength is Strength.WEAK and initial.dtype == "int64":
            initial = prim.elementwise("cast", [initial], "int64", Strength.SIZE)  # a counter must not wrap
        self.is_ring = self.depth > MOST_SHIFTED_TAPS
        if state.taps == [-1]:
            self.carries = [builder.carry(initial, initial.name)]
        elif self.is_ring:
            self.carries = [builder.carry(initial), builder.carry(initial[self.depth - 1])]
        else:
            self.carries = [builder.carry(initial[row]) for row in range(self.depth)]
        self.newest = self.carries[-1]
        self.taps = [self._tap(tap) for tap in state.taps]

    def _tap(self, tap: int) -> Variable:
        if self.is_ring and tap != -1:
            return prim.gather(self.carries[0], [0], [(self.step + (self.depth + tap)) % self.depth])
        return self.carries[tap]

    def widen(self, output: Variable, number: int, step: Step) -> bool:
        """Give the initial state the type that the step's `output` calls for. True if that changed it."""
        old, initial = self.newest.type, self.state.value
        if output.ndim != old.ndim:
            raise ValueError(
                f"output {number} of the step has {counted(output.ndim, 'dimension')}, but its state in outputs_info, "
                f"{describe(initial)}, has {old.ndim}{'' if initial.ndim == old.ndim else ' in each row'}: start from "
                f"an array shaped like one output, such as T.zeros_like(x[0]), or check the order. {step.binding()}"
            )
        dtype, _ = dtypes.promote([old.element, output.type.element])
        if dtype not in (old.dtype, output.dtype):
            raise ValueError(
                f"output {number} of the step is {output.dtype}, which cannot hold its initial state "
                f"{describe(initial)} of dtype {old.dtype}: cast one of them"
            )
        pattern = [was and now for was, now in zip(old.broadcastable, output.broadcastable)]
        if TensorType(dtype, pattern, old.strength) == old:
            return False
        sizes = prim.sizes(initial)
        for axis in range(-old.ndim, 0):
            if old.broadcastable[axis] and not pattern[axis]:
                sizes[axis] = prim.size(self.builder.at_first_step(output), old.ndim + axis)
        widened = prim.cast(initial, dtype)
        if tuple(pattern) != old.broadcastable:
            leading = initial.broadcastable[: initial.ndim - old.ndim]
            widened = prim.with_pattern(prim.broadcast(widened, sizes), [*leading, *pattern])
        self.state.value = widened
        return True

    def conformed(self, output: Variable) -> Variable:
        return prim.identity(prim.with_pattern(cast(output, self.newest.dtype), self.newest.broadcastable))

    def next_carries(self, output: Variable) -> list[Variable]:
        if self.is_ring:
            return [prim.scatter(self.carries[0], output, [0], [self.step % self.depth], "set"), output]
        return [*self.carries[1:], output]

"""`scan`: taps, `until` and updates, turned into the one loop primitive."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from lazyt.core import dtypes, loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import Strength
from lazyt.core.errors import MissingInputError
from lazyt.core.expr import Op, TensorType, Variable, describe, location, replace
from lazyt.core.graph import toposort
from lazyt.core.naming import counted
from lazyt.random.philox import branched, is_random_state
from lazyt.scan_module.checkpoints import checkpointed
from lazyt.scan_module.step import Step
from lazyt.tensor.convert import as_size, as_tensor_variable, is_torch_tensor
from lazyt.tensor.elementwise import cast, maximum, minimum
from lazyt.updates import ScanResult, Updates, checked_updates, default_update, default_updates

# Taps this deep or less shift through carries of their own; deeper ones stay put in a ring buffer.
MOST_SHIFTED_TAPS = 4


class until:
    """Return `until(condition)` last from a step to end the loop once it holds. That step's outputs are kept."""

    def __init__(self, condition: Any) -> None:
        if callable(condition):
            raise TypeError("until takes the condition itself, as in until(x > 0), not a function")
        self.condition = cast(condition, "bool")
        if self.condition.ndim:
            raise ValueError(
                f"until needs a scalar condition, but {describe(self.condition)} has "
                f"{counted(self.condition.ndim, 'dimension')}: use T.all or T.any"
            )


@dataclass
class Tapped:
    """A sequence or an initial state, and the offsets at which a step sees it."""

    value: Variable
    taps: list[int]


def scan(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    n_steps: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
    profile: bool = False,
    allow_gc: bool | None = None,
    strict: bool = False,
    return_list: bool = False,
    checkpoint: int | None = None,
) -> tuple[Any, Updates]:
    """Record a loop, and give its outputs stacked over the steps, and the updates that its step makes.

    `fn` gets the taps of each sequence, then the taps of each output that has an initial state, then the
    `non_sequences`. It returns its outputs, then optionally updates, then optionally `until(condition)`.
    Random draws that `fn` makes are fresh at each step, and the `default_update` of what it reads applies at each.
    With `checkpoint`, the gradient keeps the state only once in that many steps and recomputes those between.
    `mode`, `profile` and `allow_gc` are accepted for Theano's sake and have no effect.
    """
    if not callable(fn):
        raise TypeError(f"the first argument of scan is the step function, not {fn!r:.80}: write scan(step, sequences)")
    if truncate_gradient != -1 and (truncate_gradient is None or operator.index(truncate_gradient) < 1):
        raise ValueError(f"truncate_gradient must be a positive number of steps, or -1, not {truncate_gradient}")
    if checkpoint is not None and operator.index(checkpoint) < 1:
        raise ValueError(f"checkpoint must be a positive number of steps, not {checkpoint}")
    if checkpoint is not None and truncate_gradient != -1:
        raise ValueError("checkpoint cannot be combined with truncate_gradient: use one or the other")
    length, windows = _windows([_sequence(entry) for entry in _as_list(sequences)], n_steps, go_backwards)
    states = [_state(entry) for entry in _as_list(outputs_info)]
    fixed = [_non_sequence(entry) for entry in _as_list(non_sequences)]
    while True:  # the step is traced again whenever its results widen an initial state
        builder = loop.LoopBuilder(length)
        items = [builder.item(window, window.name) for window in windows]
        feedbacks = {k: _Feedback(builder, state) for k, state in enumerate(states) if state}
        seen = [tap for feedback in feedbacks.values() for tap in feedback.taps]
        for x in [*items, *builder.initials]:
            vars(x)["step_argument"] = True
        step = Step(fn, windows, [state.value for state in states if state for _ in state.taps], fixed)
        outputs, updates, stop = _step_results(step([*items, *seen, *fixed]))
        if states and len(outputs) != len(states):
            raise _wrong_count(outputs, len(states))
        if not any([feedback.widen(outputs[k], k, step) for k, feedback in feedbacks.items()]):  # noqa: C419
            break
    next_carries = []
    for k, feedback in feedbacks.items():
        outputs[k] = feedback.conformed(outputs[k])
        next_carries += feedback.next_carries(outputs[k])
    updates = _with_default_updates(builder, [*outputs, *stop], updates)
    advanced = {x: updates.pop(x) for x in list(updates) if is_random_state(x) and updates[x] is default_update(x)}
    count = len(next_carries) + len(updates)
    computed = [*next_carries, *updates.values(), *outputs, *stop]
    given = {x for x in [*fixed, length] if isinstance(x, Variable)}
    if strict:
        _check_strict(computed, {*given, *updates, *advanced})
    computed = _with_fresh_draws(builder, computed)
    computed = _with_carried_updates(builder, computed, list(updates), given)
    truncate = None if truncate_gradient == -1 else truncate_gradient
    node = builder.close(
        computed[:count], computed[count:][: len(outputs)], computed[-1] if stop else None, truncate, name
    )
    finals, histories = loop.results(node)[1:] if checkpoint is None else checkpointed(node, int(checkpoint))
    made = Updates(zip(updates, finals[len(next_carries) :])) + advanced
    for x in updates:
        if isinstance(default := default_update(x), Variable) and default.serial > builder.step.serial:
            x.__dict__["default_update"] = made[x]  # what the step set means nothing outside it
    return ScanResult((histories if return_list or len(histories) > 1 else histories[0] if histories else None, made))


def _wrong_count(outputs: Sequence[Variable], entries: int) -> ValueError:
    is_condition = len(outputs) == entries + 1 and outputs[-1].dtype == "bool"
    return ValueError(
        f"the step returned {counted(len(outputs), 'output')}, but outputs_info describes {entries}: "
        "give an entry for each output, None for those that are not fed back"
        + (". If the last one is meant to end the loop, return lazyt.until(condition)" if is_condition else "")
    )


def _as_list(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _non_sequence(entry: Any) -> Any:
    is_data = isinstance(entry, int | float | np.ndarray | np.generic) or is_torch_tensor(entry)
    return as_tensor_variable(entry) if is_data else entry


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


def _sequence(entry: Any) -> Tapped:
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


def _state(entry: Any) -> Tapped | None:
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


def _windows(sequences: Sequence[Tapped], n_steps: Any, go_backwards: bool) -> tuple[Variable, list[Variable]]:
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


class _Feedback:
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


def _is_misdirected(part: Any) -> bool:
    """Whether this has the form of updates, [(x, new)], for variables that are not shared."""
    return isinstance(part, list) and any(
        isinstance(x, tuple) and len(x) == 2 and isinstance(x[0], Variable) for x in part
    )


def _is_updates(part: Any) -> bool:
    if isinstance(part, list | tuple) and part:
        return all(isinstance(pair, tuple | list) and len(pair) == 2 and _is_shared(pair[0]) for pair in part)
    return isinstance(part, Mapping)


def _is_shared(x: Any) -> bool:
    return isinstance(x, Variable) and x.op is Op.SHARED


def _step_results(returned: Any) -> tuple[list[Variable], Updates, list[Variable]]:
    """What a step returned, as outputs, updates, and a list of at most one stop condition."""
    if returned is None:
        raise ValueError("the step function returned None: it must return its outputs or updates")
    parts = [returned] if _is_updates(returned) else _as_list(returned)
    stop = [parts.pop().condition] if parts and isinstance(parts[-1], until) else []
    if any(isinstance(key, str) for part in parts if isinstance(part, Mapping) for key in part):
        raise TypeError("a dict that a step returns holds updates of shared variables: return outputs as a list")
    updates = reduce(operator.add, [part for part in parts if _is_updates(part) or _is_misdirected(part)], Updates())
    outputs = [output for part in parts if not _is_updates(part) for output in _as_list(part)]
    if any(isinstance(output, until) or output is until for output in outputs):
        raise ValueError("until(condition) must be the last thing that the step returns")
    return [as_tensor_variable(output) for output in outputs], checked_updates(updates), stop


def _nodes_within(computed: Sequence[Variable], given: set[Variable]) -> list[Variable]:
    return toposort(computed, lambda node: () if node in given else node.operands)


def _check_strict(computed: Sequence[Variable], given: set[Variable]) -> None:
    for node in _nodes_within(computed, given):
        if node.op is Op.SHARED and node not in given:
            raise MissingInputError(f"the step uses {describe(node)}, which strict=True requires in non_sequences")


def _with_default_updates(builder: loop.LoopBuilder, outputs: Sequence[Variable], updates: Updates) -> Updates:
    """Add those of the shared variables that the step itself reads."""
    while True:
        computed = [*outputs, *updates.values()]
        read = [*computed, *(x for node in builder.made_within(computed) for x in node.operands)]
        if not (defaults := default_updates(read, updates)):
            return updates
        updates += defaults


def _with_fresh_draws(builder: loop.LoopBuilder, computed: list[Variable]) -> list[Variable]:
    """Branch the state of each draw that the step makes. Unlike a carry, that lets any step repeat its draws alone."""
    states = filter(is_random_state, builder.made_within(computed))
    return replace(computed, {state: branched(state, builder.step) for state in states})


def _with_carried_updates(
    builder: loop.LoopBuilder, computed: list[Variable], targets: list[Variable], given: set[Variable]
) -> list[Variable]:
    """Make each updated shared variable a carry. Expressions passed as non_sequences keep their outer value."""
    if not targets:
        return computed
    carries = {target: builder.carry(target, target.name) for target in targets}
    return replace(computed, {x: x for x in given} | carries)

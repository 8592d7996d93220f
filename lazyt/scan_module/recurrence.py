"""`scan`: taps, `until` and updates, turned into the one loop primitive."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyt.core import loop
from lazyt.core.errors import MissingInputError
from lazyt.core.expr import Op, Variable, describe, replace
from lazyt.core.graph import toposort
from lazyt.random.philox import branched, is_random_state
from lazyt.scan_module.checkpoints import checkpointed
from lazyt.scan_module.returns import as_list, step_results, wrong_count
from lazyt.scan_module.step import Step
from lazyt.scan_module.taps import Feedback, Tapped, length_and_windows, tapped_sequence, tapped_state
from lazyt.tensor.convert import as_tensor_variable, is_torch_tensor
from lazyt.updates import ScanResult, Updates, default_update, default_updates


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
    _check_gradient_options(truncate_gradient, checkpoint)
    tapped = [tapped_sequence(entry) for entry in as_list(sequences)]
    length, windows = length_and_windows(tapped, n_steps, go_backwards)
    states = [tapped_state(entry) for entry in as_list(outputs_info)]
    fixed = [_non_sequence(entry) for entry in as_list(non_sequences)]
    builder, next_carries, outputs, updates, stop = _traced(fn, length, windows, states, fixed)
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


def _check_gradient_options(truncate_gradient: int, checkpoint: int | None) -> None:
    if truncate_gradient != -1 and (truncate_gradient is None or operator.index(truncate_gradient) < 1):
        raise ValueError(f"truncate_gradient must be a positive number of steps, or -1, not {truncate_gradient}")
    if checkpoint is not None and operator.index(checkpoint) < 1:
        raise ValueError(f"checkpoint must be a positive number of steps, not {checkpoint}")
    if checkpoint is not None and truncate_gradient != -1:
        raise ValueError("checkpoint cannot be combined with truncate_gradient: use one or the other")


def _traced(
    fn: Callable[..., Any], length: Variable, windows: list[Variable], states: list[Tapped | None], fixed: list[Any]
) -> tuple[loop.LoopBuilder, list[Variable], list[Variable], Updates, list[Variable]]:
    """The open loop, and the next carries, outputs, updates and stop condition that the step gives in it."""
    while True:  # the step is traced again whenever its results widen an initial state
        builder = loop.LoopBuilder(length)
        items = [builder.item(window, window.name) for window in windows]
        feedbacks = {k: Feedback(builder, state) for k, state in enumerate(states) if state}
        seen = [tap for feedback in feedbacks.values() for tap in feedback.taps]
        for x in [*items, *builder.initials]:
            vars(x)["step_argument"] = True
        step = Step(fn, windows, [state.value for state in states if state for _ in state.taps], fixed)
        outputs, updates, stop = step_results(step([*items, *seen, *fixed]))
        if states and len(outputs) != len(states):
            raise wrong_count(outputs, len(states))
        if not any([feedback.widen(outputs[k], k, step) for k, feedback in feedbacks.items()]):  # noqa: C419
            break
    next_carries = []
    for k, feedback in feedbacks.items():
        outputs[k] = feedback.conformed(outputs[k])
        next_carries += feedback.next_carries(outputs[k])
    return builder, next_carries, outputs, updates, stop


def _non_sequence(entry: Any) -> Any:
    is_data = isinstance(entry, int | float | np.ndarray | np.generic) or is_torch_tensor(entry)
    return as_tensor_variable(entry) if is_data else entry


def _check_strict(computed: Sequence[Variable], given: set[Variable]) -> None:
    for node in toposort(computed, lambda node: () if node in given else node.operands):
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

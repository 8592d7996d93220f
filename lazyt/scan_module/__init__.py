"""The loops that are written with `scan`, and Theano's import path for `until`."""

from collections.abc import Callable
from typing import Any

from lazyt.scan_module.recurrence import scan
from lazyt.scan_module.returns import until
from lazyt.updates import Updates

__all__ = ["foldl", "foldr", "map", "reduce", "scan", "scan_checkpoints", "until"]


def map(
    fn: Callable[..., Any],
    sequences: Any,
    non_sequences: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> tuple[Any, Updates]:
    """`scan` with no state."""
    return scan(fn, sequences, None, non_sequences, None, truncate_gradient, go_backwards, mode, name)


def reduce(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
) -> tuple[Any, Updates]:
    """`scan`, giving only the last value of each output."""
    outputs, updates = scan(fn, sequences, outputs_info, non_sequences, None, -1, go_backwards, mode, name)
    return _each(lambda history: history[-1], outputs), updates


def foldl(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    mode: Any = None,
    name: str | None = None,
) -> tuple[Any, Updates]:
    """`reduce`, from the first row to the last."""
    return reduce(fn, sequences, outputs_info, non_sequences, False, mode, name)


def foldr(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    mode: Any = None,
    name: str | None = None,
) -> tuple[Any, Updates]:
    """`reduce`, from the last row to the first."""
    return reduce(fn, sequences, outputs_info, non_sequences, True, mode, name)


def scan_checkpoints(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    name: str | None = None,
    n_steps: Any = None,
    save_every_N: int = 10,
    padding: bool = True,
) -> tuple[Any, Updates]:
    """`scan` with `checkpoint=save_every_N`, giving only every such row of each output, and the last.

    `padding` is accepted for Theano's sake: any length works.
    """
    outputs, updates = scan(fn, sequences, outputs_info, non_sequences, n_steps, name=name, checkpoint=save_every_N)
    return _each(lambda history: history.ends, outputs), updates


def _each(function: Callable[[Any], Any], outputs: Any) -> Any:
    if isinstance(outputs, list):
        return [function(x) for x in outputs]
    return None if outputs is None else function(outputs)

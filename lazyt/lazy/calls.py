"""Calls any function of symbolic variables on lazy arrays."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum, auto
from typing import Any

import numpy as np

from lazyt.core import trees
from lazyt.core.expr import Handle, Variable
from lazyt.lazy import tape
from lazyt.lazy.array import LazyArray, asarray, entry_of, is_array, is_data
from lazyt.lazy.kinds import BOOL, FLOAT, INT
from lazyt.lazy.steps import operation_for, step_for
from lazyt.lazy.tape import Entry

# A number given for one of these parameters is a run-time argument. Any other, such as an axis, is compiled in.
DATA_PARAMETERS = frozenset(
    {"x", "y", "x1", "x2", "a", "b", "v", "operands", "others", "condition", "indices"}
    | {"min", "max", "a_min", "a_max", "fill_value", "prepend", "append"}
)


class Role(IntEnum):
    """What an argument makes of a call's results. The highest among the arguments decides."""

    OTHER = auto()
    FORMULA = auto()
    LAZY = auto()
    SYMBOLIC = auto()


def record(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function`, which takes and returns symbolic variables, on arrays and numbers. The results are lazy arrays.

    Its identity is part of the key for compiled code, so it should not be made afresh for each call. If the shapes
    of its results depend on values, it runs at once. With a symbolic argument, the results are symbolic.
    """
    if holds(Variable, (args, kwargs)):
        if role_of((args, kwargs)) is not Role.LAZY:
            return function(*args, **kwargs)
        args, kwargs = as_lazy((args, kwargs))
    names, rest = _parameter_names(function)
    args = tuple(_prepared(names[k] if k < len(names) else rest, value) for k, value in enumerate(args))
    leaves: list[Any] = []
    arguments = trees.flatten((args, {k: _prepared(k, value) for k, value in kwargs.items()}), is_data, leaves)
    operands = _entries(leaves)
    if None in operands:
        # lazyt.tensor has NumPy's rules for an integer that the dtype cannot hold, but needs to see it.
        replaced = (trees.Fixed(x) if entry is None else x for x, entry in zip(leaves, operands))
        args, kwargs = trees.unflatten(arguments, replaced)
        arguments = trees.flatten((args, kwargs), is_data, [])
    entries = [entry for entry in operands if entry is not None]
    operation = operation_for(function, arguments)
    results, structure = step_for(operation, *[entry.kind for entry in entries])
    if results is None or not entries:
        return trees.unflatten(structure, map(LazyArray, tape.apply_now(operation, entries)))
    return trees.unflatten(structure, (LazyArray(tape.extend(form, kind, entries)) for form, kind in results))


def accepts_lazy(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, but giving lazy arrays when some argument is one and none is symbolic."""

    @functools.wraps(function)
    def either(*args: Any, **kwargs: Any) -> Any:
        return record(function, *args, **kwargs) if holds(LazyArray, (args, kwargs)) else function(*args, **kwargs)

    return either


def _parts(tree: Any) -> Iterable[Any]:
    if isinstance(tree, (tuple, list)):
        return tree
    if isinstance(tree, slice):
        return tree.start, tree.stop, tree.step
    return tree.values() if isinstance(tree, dict) else ()


def holds(kind: type, tree: Any) -> bool:
    """Whether there is an instance of `kind` among nested arguments."""
    return isinstance(tree, kind) or any(holds(kind, part) for part in _parts(tree))


def role_of(tree: Any) -> Role:
    """The highest role among nested arguments."""
    if isinstance(tree, Handle):
        return Role.LAZY if tree.is_written else Role.FORMULA
    if isinstance(tree, Variable):
        return Role.SYMBOLIC
    return Role.LAZY if isinstance(tree, LazyArray) else max(map(role_of, _parts(tree)), default=Role.OTHER)


def as_lazy(tree: Any) -> Any:
    """Nested arguments with each formula as its lazy array."""
    if not holds(Handle, tree):
        return tree
    return trees.mapped(
        lambda x: x.array if isinstance(x, Handle) else x,
        tree,
        lambda x: not isinstance(x, tuple | list | dict | slice),
    )


@functools.lru_cache(1024)
def _parameter_names(function: Callable[..., Any]) -> tuple[list[str], str]:
    """The names of the positional parameters, and of the one that takes any further arguments."""
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names, next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "")


def _prepared(parameter: str, value: Any) -> Any:
    if parameter in DATA_PARAMETERS:
        return asarray(value) if isinstance(value, list | tuple | range | complex) else value
    if isinstance(value, trees.Fixed):
        return value
    leaves: list[Any] = []
    trees.flatten(value, is_array, leaves)
    return trees.Fixed(value) if all(isinstance(x, np.generic) for x in leaves) else value


def _entries(leaves: Sequence[Any]) -> list[Entry | None]:
    """None for an integer that cannot be a run-time argument."""
    arrays = {k: entry_of(x) for k, x in enumerate(leaves) if is_array(x)}
    kinds = [INT, *(entry.kind for entry in arrays.values())]

    def number(x: Any) -> Entry | None:
        if isinstance(x, bool | float):
            return Entry(BOOL if isinstance(x, bool) else FLOAT, np.array(x))
        return Entry(INT, np.array(x, np.int64)) if all(int(x) in kind.integers for kind in kinds) else None

    return [arrays[k] if k in arrays else number(x) for k, x in enumerate(leaves)]

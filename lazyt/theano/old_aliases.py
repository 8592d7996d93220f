"""Names that Python and NumPy had in Theano's day, and have since removed."""

import collections
import collections.abc
import functools
import inspect
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def _getargspec(function: Callable[..., Any]) -> ArgSpec:
    full = inspect.getfullargspec(function)
    return ArgSpec(full.args, full.varargs, full.varkw, full.defaults)


class _Casts:
    """`np.cast[dtype](value)`."""

    def __getitem__(self, dtype: Any) -> Callable[[Any], np.ndarray]:
        return functools.partial(np.array, dtype=dtype)


_CONTAINERS = ("Callable", "Hashable", "Iterable", "Iterator", "Mapping", "MutableMapping", "Sequence", "Set", "Sized")
_ALIASES: dict[ModuleType, dict[str, Any]] = {
    np: {
        **{kind.__name__: kind for kind in (int, float, complex, object, str)},
        **{"float_": np.float64, "Inf": np.inf, "infty": np.inf, "NaN": np.nan},
        **{"product": np.prod, "alltrue": np.all, "cast": _Casts(), "asscalar": lambda array: array.item()},
    },
    collections: {name: getattr(collections.abc, name) for name in _CONTAINERS},
    inspect: {"getargspec": _getargspec},
    time: {"clock": time.process_time},
}


def restore() -> None:
    for module, aliases in _ALIASES.items():
        for name, value in aliases.items():
            vars(module).setdefault(name, value)

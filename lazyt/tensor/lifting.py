"""Lets the public functions, which are written for symbolic variables, take and give arrays of data as well."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import lazyt
from lazyt.core.expr import Handle, Variable

# These are about the graph itself, or about no array's values.
_PLAIN_MODULES = ("convert", "placeholders", "static", "data_types", "inspection", "importing", "lifting")
_PLAIN_NAMES = ("set_subtensor", "inc_subtensor", "shape", "size", "broadcast_shapes", "product")
_CREATORS = ("zeros", "ones", "empty", "full", "arange", "linspace", "eye")

_lifted: dict[Callable[..., Any], Callable[..., Any]] = {}


def lift(module: ModuleType, defined_in: str = "lazyt.tensor") -> None:
    """Replace those public functions of `module` that come from the module or package `defined_in`."""
    for name, function in list(vars(module).items()):
        if not inspect.isfunction(function) or name.startswith("_") or function in _lifted.values():
            continue
        is_plain = name in _PLAIN_NAMES or function.__module__.rpartition(".")[2] in _PLAIN_MODULES
        if function.__module__.startswith(defined_in) and not is_plain:
            if function not in _lifted:
                _lifted[function] = public = _for_any_array(function)
                public.__module__, public.__qualname__ = module.__name__, name  # where pickle finds it
            setattr(module, name, _lifted[function])


def _for_any_array(function: Callable[..., Any]) -> Callable[..., Any]:
    creates = function.__name__ in _CREATORS

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        for x in args:  # the short way, which building a graph nearly always takes
            if isinstance(x, Variable) and not isinstance(x, Handle):
                return function(*args, **kwargs)
        return lazyt.lazy.namespace.call(function, args, kwargs, creates)

    return public

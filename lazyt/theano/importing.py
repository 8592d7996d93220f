"""Makes the modules of `lazyt.theano.names` importable, and explains the absence of all others."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from lazyt.theano.missing import explanation
from lazyt.theano.names import MODULES


class Facade(ModuleType):
    """A module of Theano's. Its names are its own, so a program that assigns to them changes nothing in lazyt."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(explanation(f"{self.__name__}.{name}"))


class _Refusal:
    """Every module that exists is in `sys.modules`, so Python asks only for missing ones."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name.startswith("theano."):
            # Given a `name`, `from theano import sparse` would replace this message with Python's own.
            raise ModuleNotFoundError(explanation(name))


def register() -> None:
    for path, names in sorted(MODULES.items()):
        module = sys.modules[path] = Facade(path)
        vars(module).update(names, __spec__=ModuleSpec(path, None, is_package=True), __path__=[], __package__=path)
        parent, _, child = path.rpartition(".")
        if parent:
            vars(sys.modules[parent]).setdefault(child, module)  # `T.var` stays the function, as in Theano
    sys.meta_path.insert(0, _Refusal())

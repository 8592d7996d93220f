"""Calls the user's step, and explains the ways in which its parameters can miss what `scan` passes."""

import inspect
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lazyt.core.expr import Variable, describe
from lazyt.core.naming import counted

ORDER = "A step takes the rows of the sequences, then the past outputs, then the non_sequences, with one for each tap"


class Step(NamedTuple):
    """The function, and for each of its three kinds of argument what it is made from."""

    fn: Callable[..., Any]
    sequences: Sequence[Variable]
    states: Sequence[Variable]
    fixed: Sequence[Any]

    def __call__(self, arguments: Sequence[Any]) -> Any:
        try:
            signature = inspect.signature(self.fn)
            signature.bind(*arguments)
        except ValueError:  # some built-in functions have no signature
            return self.fn(*arguments)
        except TypeError as error:
            raise TypeError(
                f"scan passes {counted(len(arguments), 'argument')} ({', '.join(self._roles())}), which "
                f"{getattr(self.fn, '__name__', 'the step')}{signature} does not take: {error}. {ORDER}"
            ) from None
        if swapped := _swapped(_positional(signature), [getattr(x, "name", None) for x in arguments]):
            warnings.warn(f"the step's {swapped} look swapped. {self.binding()}", stacklevel=_level_of_user())
        try:
            return self.fn(*arguments)
        except (TypeError, ValueError, IndexError) as error:
            error.add_note(self.binding())
            raise

    def binding(self) -> str:
        """Which parameter got what."""
        try:
            names = _positional(inspect.signature(self.fn))
        except ValueError:
            names = []
        passed = [f"{role} as {names[k]}" if k < len(names) else role for k, role in enumerate(self._roles())]
        return f"scan passed {', '.join(passed) or 'nothing'}. {ORDER}"

    def _roles(self) -> list[str]:
        return [
            *(f"a row of {describe(x)}" for x in self.sequences),
            *(f"the past output that starts from {describe(x)}" for x in self.states),
            *(describe(x) if isinstance(x, Variable) else f"{x!r:.40}" for x in self.fixed),
        ]


def _level_of_user() -> int:
    """For the caller's warning. `reduce`, `foldl` and the like reach `scan` through more frames."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next((level for level, name in enumerate(modules, 1) if not name.startswith("lazyt.")), 1)


def _positional(signature: inspect.Signature) -> list[str]:
    return [name for name, parameter in signature.parameters.items() if parameter.kind < parameter.VAR_POSITIONAL]


_TIME_SUFFIX = re.compile(r"(_?0|_t|_tm\d+|_prev|_init)$")


def _swapped(parameters: Sequence[str], names: Sequence[Any]) -> str:
    """Two parameters that are each named after what the other gets, as in `step(h_prev, x_t)` for x and h0."""
    crossed: dict[tuple[str, str], str] = {}
    for parameter, name in zip(parameters, names):
        if isinstance(name, str) and (own := _TIME_SUFFIX.sub("", parameter)) != (got := _TIME_SUFFIX.sub("", name)):
            if (got, own) in crossed:
                return f"parameters {crossed[got, own]} and {parameter}"
            crossed[own, got] = parameter
    return ""

"""Numbers, names and the user's lines, as every report spells them."""

from __future__ import annotations

import linecache
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from lazyt.core.expr import Variable
from lazyt.core.origins import is_of_gradient


class Line(NamedTuple):
    """A line of the user's code, or its derivative."""

    is_gradient: bool
    file: str
    number: int

    @staticmethod
    def of(node: Variable) -> Line:
        return Line(is_of_gradient(node.origin), *node.origin)

    @property
    def code(self) -> str:
        return printable(linecache.getline(self.file, self.number).strip())

    def __str__(self) -> str:
        return summary([self])


def summary(lines: Iterable[Line]) -> str:
    """Such as "model.py:3,4; gradient of model.py:4"."""
    numbers = defaultdict(list)
    for is_gradient, file, number in lines:
        numbers["gradient of " * is_gradient + printable(os.path.basename(file))].append(str(number))
    return "; ".join(f"{file}:{','.join(listed)}" for file, listed in numbers.items())


def printable(name: object) -> str:
    """The user's text on one line, with nothing that a terminal would act on."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(name))


def routine_name(name: str) -> str:
    return printable(name.removeprefix("python."))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('h') else 's'}"


def size(nbytes: float) -> str:
    return _scaled(nbytes, {"TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1})


def duration(seconds: float) -> str:
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "us": 1e-6})


def _scaled(number: float, units: dict[str, float]) -> str:
    rounded = float(f"{number:.3g}")
    unit = next((unit for unit, scale in units.items() if rounded >= scale), list(units)[-1])
    return f"{rounded / units[unit]:g} {unit}"

"""Element types and how they combine: NumPy 2's promotion, plus weak values."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from lazyt.core.settings import config

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
HALVES = ("float16", "bfloat16")  # for storage: arithmetic on them is done in float32
FLOATS = (*HALVES, "float32", "float64")
ITEMSIZE = {name: 2 if name in HALVES else np.dtype(name).itemsize for name in ("bool", *INTEGERS, *FLOATS)}


class Strength(Enum):
    """How firmly a value holds on to its dtype when it meets another."""

    STRONG = "strong"
    WEAK = "weak"  # takes the dtype of an array of its own or a higher kind
    SIZE = "size"  # int64 against integers, weak against floats


Element = tuple[str, Strength]


def canonical(dtype: Any) -> str:
    """The name of a dtype given in any of NumPy's ways, or as "floatX" or None."""
    if dtype is None or (isinstance(dtype, str) and dtype == "floatX"):
        return config.floatX
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # noqa: F401  # gives NumPy the dtype, and is slow to import
    name = np.dtype(dtype).name
    if name not in ITEMSIZE:
        raise TypeError(f"lazyt has no dtype {name}; it has {', '.join(ITEMSIZE)}")
    return name


def of_python(number: bool | int | float) -> Element:
    if isinstance(number, bool):
        return "bool", Strength.STRONG
    if isinstance(number, float):
        return config.floatX, Strength.WEAK
    return "uint64" if number >= 2**63 else "int64", Strength.WEAK


def _widest(dtypes: Sequence[str]) -> str:
    if len(set(dtypes)) == 1:
        return dtypes[0]
    if "bfloat16" in dtypes and {*dtypes} <= {"bfloat16", "bool", "int8", "uint8"}:
        return "bfloat16"
    return np.result_type(*("float32" if dtype == "bfloat16" else dtype for dtype in dtypes)).name


def promote(elements: Sequence[Element]) -> Element:
    """The type in which values of these types are combined."""
    strong = [dtype for dtype, strength in elements if strength is Strength.STRONG]
    weak = [dtype for dtype, strength in elements if strength is Strength.WEAK]
    sizes = [dtype for dtype, strength in elements if strength is Strength.SIZE]
    if any(dtype in FLOATS for dtype in strong):
        return _widest(strong), Strength.STRONG
    integers = [dtype for dtype in strong if dtype != "bool"]
    if weak_floats := [dtype for dtype in weak if dtype in FLOATS]:
        return "float64" if integers or sizes else _widest(weak_floats), Strength.WEAK
    if integers:
        return _widest(integers + sizes), Strength.STRONG
    if sizes:
        return "int64", Strength.SIZE
    return (_widest(weak), Strength.WEAK) if weak else ("bool", Strength.STRONG)


def to_float(element: Element) -> Element:
    """The type of a function such as exp or mean of a value of this type."""
    return element if element[0] in FLOATS else ("float64", Strength.WEAK)


def yields_to(element: Element, dtype: str) -> bool:
    """Whether a value of this type is weak enough to be stored as `dtype` without being asked."""
    return element[1] is not Strength.STRONG and promote([element, (dtype, Strength.STRONG)])[0] == dtype


def fits(number: int, dtype: str) -> bool:
    limits = np.iinfo(dtype)
    return limits.min <= number <= limits.max


def computed_in(dtype: str) -> str:
    return "float32" if dtype in HALVES else dtype


def extremes(dtype: str) -> tuple[float, float]:
    """The lowest and the highest value."""
    if dtype in FLOATS:
        return -math.inf, math.inf
    return (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)

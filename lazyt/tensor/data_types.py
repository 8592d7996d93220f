"""The Array API's questions about dtypes. A dtype is a NumPy dtype or its name, and the two compare equal."""

import sys
from typing import Any, NamedTuple

import numpy as np

from lazyt.core import dtypes
from lazyt.core.dtypes import FLOATS, INTEGERS, Strength
from lazyt.tensor.convert import is_python_number

DTYPES = {name: np.dtype(name) for name in dtypes.ITEMSIZE if name != "bfloat16"}  # which is slow to import

_KINDS = {
    "bool": ("bool",),
    "signed integer": tuple(name for name in INTEGERS if name.startswith("i")),
    "unsigned integer": tuple(name for name in INTEGERS if name.startswith("u")),
    "integral": INTEGERS,
    "real floating": FLOATS,
    "complex floating": (),
    "numeric": INTEGERS + FLOATS,
}


class FloatLimits(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype


class IntegerLimits(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: np.dtype


def _name(x: Any) -> str:
    """Of a dtype, or of an array's."""
    return dtypes.canonical(x if isinstance(x, type) else getattr(x, "dtype", x))


def finfo(type: Any, /) -> FloatLimits:
    """The limits of a float dtype, or of an array's, as Python numbers."""
    if (name := _name(type)) not in FLOATS:
        raise ValueError(f"finfo takes a float dtype, not {name}: use iinfo for integers")
    found: Any = sys.modules["ml_dtypes"].finfo(name) if name == "bfloat16" else np.finfo(name)
    numbers = map(float, (found.eps, found.max, found.min, found.smallest_normal))
    return FloatLimits._make((found.bits, *numbers, np.dtype(name)))


def iinfo(type: Any, /) -> IntegerLimits:
    """The limits of an integer dtype, or of an array's."""
    if (name := _name(type)) not in INTEGERS:
        raise ValueError(f"iinfo takes an integer dtype, not {name}: use finfo for floats")
    found = np.iinfo(name)
    return IntegerLimits(found.bits, found.max, found.min, DTYPES[name])


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as "integral" or "real floating", or a tuple of these."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str) and kind not in dtypes.ITEMSIZE:
        if kind not in _KINDS:
            raise ValueError(f"there is no kind of dtype {kind!r}; the kinds are {', '.join(_KINDS)}")
        return _name(dtype) in _KINDS[kind]
    return _name(dtype) == _name(kind)


def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    """The dtype in which these arrays, dtypes and Python numbers are combined."""
    if all(map(is_python_number, arrays_and_dtypes)):
        raise ValueError("result_type needs at least one array or dtype")
    elements = [dtypes.of_python(x) if is_python_number(x) else (_name(x), Strength.STRONG) for x in arrays_and_dtypes]
    return np.dtype(dtypes.promote(elements)[0])


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion takes the dtype or array `from_` to the dtype `to`."""
    return result_type(from_, to) == _name(to)

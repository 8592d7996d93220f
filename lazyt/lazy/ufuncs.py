"""NumPy's ufuncs as functions of symbolic variables, with exactly NumPy's dtypes."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyt import tensor
from lazyt.core.dtypes import Strength
from lazyt.core.expr import Variable

_NUMPY_ALIASES = {"fabs": "absolute", "float_power": "power", "degrees": "rad2deg", "radians": "deg2rad"}
_SCIPY_NAMES = {name: name for name in ("erf", "erfc", "erfinv", "gammaln", "psi")} | {"expit": "sigmoid"}


def unsupported(name: str) -> TypeError:
    return TypeError(f"lazyt has no {name}: call it on np.asarray(...) of a lazy array, which computes the array")


def namesake(ufunc: np.ufunc) -> Callable[..., Variable]:
    """The function of `lazyt.tensor` that does what `ufunc` does."""
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        found = getattr(tensor, _NUMPY_ALIASES.get(name, name), None)
    elif getattr(sys.modules.get("scipy.special"), name, None) is ufunc and name in _SCIPY_NAMES:
        found = getattr(tensor, _SCIPY_NAMES[name])
    else:
        found = None
    if found is None or ufunc.nout != 1:
        raise unsupported(f"ufunc {name}")
    return found


@functools.lru_cache(512)
def symbolic_form(ufunc: np.ufunc) -> Callable[..., Variable]:
    """`namesake(ufunc)`, working in the dtypes that NumPy would choose."""
    function = namesake(ufunc)

    def typed(*operands: Any) -> Variable:
        *working, result = ufunc.resolve_dtypes((*map(_dtype_for_numpy, operands), None))
        converted = [_as(x, dtype) if isinstance(x, Variable) else x for x, dtype in zip(operands, working)]
        return _as(function(*converted), result)

    return typed


def _dtype_for_numpy(x: Any) -> Any:
    if not isinstance(x, Variable):
        return np.dtype(bool) if isinstance(x, bool) else type(x)
    if x.type.strength is Strength.WEAK:
        return float if x.dtype == "float64" else int
    return np.dtype(x.dtype)


def _as(x: Variable, dtype: np.dtype) -> Variable:
    return x if dtype.kind == "O" else tensor.cast(x, dtype)

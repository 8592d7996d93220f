"""Elementwise maths, comparisons and casts, under both Theano's and NumPy's names."""

import builtins
import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable
from lazyt.core.scalar_ops import apply, polygamma_name
from lazyt.tensor.convert import as_operand, as_tensor_variable
from lazyt.tensor.inspection import check_device

# fmt: off
__all__ = [
    "abs", "abs_", "absolute", "acos", "acosh", "add", "and_", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctan2", "arctanh", "asin", "asinh", "astype", "atan", "atan2", "atanh", "bitwise_and", "bitwise_invert",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "cast", "ceil", "clip",
    "conj", "conjugate", "copy", "copysign", "cos", "cosh", "deg2rad", "digamma", "divide", "eq", "equal", "erf",
    "erfc", "erfinv", "exp", "exp2", "expm1", "fill", "floor", "floor_div", "floor_divide", "fmod", "gammaln", "ge",
    "greater", "greater_equal", "gt", "hypot", "imag", "int_div", "inv", "invert", "iround", "isclose", "isfinite",
    "isinf", "isnan", "largest", "le", "left_shift", "less", "less_equal", "log", "log1p", "log2", "log10",
    "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "maximum", "minimum", "mod", "mul",
    "multiply", "neg", "negative", "neq", "nextafter", "not_equal", "or_", "polygamma", "positive", "pow", "power",
    "psi", "rad2deg", "real", "reciprocal", "remainder", "right_shift", "rint", "round", "second", "sgn", "sigmoid",
    "sign", "signbit", "sin", "sinh", "smallest", "softplus", "sqr", "sqrt", "square", "sub", "subtract", "switch",
    "tan", "tanh", "true_div", "true_divide", "trunc", "where", "xor",
]
# fmt: on


def _named(function: Callable[..., Variable], name: str) -> Callable[..., Variable]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Elementwise {name}."
    return function


def _unary(name: str) -> Callable[..., Variable]:
    return _named(lambda x: apply(name, as_operand(x)), name)


def _binary(name: str) -> Callable[..., Variable]:
    return _named(lambda x, y: apply(name, as_operand(x), as_operand(y)), name)


def _variadic(name: str) -> Callable[..., Variable]:
    return _named(lambda x, *others: as_tensor_variable(functools.reduce(_binary(name), others, x)), name)


add = _variadic("add")
mul = multiply = _variadic("multiply")
largest, smallest = map(_variadic, ["maximum", "minimum"])
sub = subtract = _binary("subtract")
true_div = true_divide = divide = _binary("divide")
int_div = floor_div = floor_divide = _binary("floor_divide")
mod = remainder = _binary("remainder")
pow = power = _binary("power")
neg = negative = _unary("negative")
abs_ = abs = absolute = _unary("absolute")
sgn = sign = _unary("sign")
maximum, minimum, arctan2, hypot, fmod = map(_binary, ["maximum", "minimum", "arctan2", "hypot", "fmod"])
floor, ceil, trunc, rint = map(_unary, ["floor", "ceil", "trunc", "rint"])
sqrt, sigmoid, softplus, erf, erfc = map(_unary, ["sqrt", "sigmoid", "softplus", "erf", "erfc"])
erfinv, gammaln = map(_unary, ["erfinv", "gammaln"])
psi = digamma = _unary("psi")
logaddexp, copysign = map(_binary, ["logaddexp", "copysign"])
exp, exp2, expm1 = map(_unary, ["exp", "exp2", "expm1"])
log, log2, log10, log1p = map(_unary, ["log", "log2", "log10", "log1p"])
sin, cos, tan, arcsin, arccos, arctan = map(_unary, ["sin", "cos", "tan", "arcsin", "arccos", "arctan"])
sinh, cosh, tanh, arcsinh, arccosh, arctanh = map(_unary, ["sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"])

eq = equal = _binary("equal")
neq = not_equal = _binary("not_equal")
lt = less = _binary("less")
le = less_equal = _binary("less_equal")
gt = greater = _named(lambda x, y: less(y, x), "greater")
ge = greater_equal = _named(lambda x, y: less_equal(y, x), "greater_equal")

and_ = bitwise_and = _binary("bitwise_and")
or_ = bitwise_or = _binary("bitwise_or")
xor = bitwise_xor = _binary("bitwise_xor")
bitwise_not = invert = _unary("invert")
left_shift, right_shift = map(_binary, ["left_shift", "right_shift"])
logical_and = _named(lambda x, y: cast(x, "bool") & cast(y, "bool"), "logical_and")
logical_or = _named(lambda x, y: cast(x, "bool") | cast(y, "bool"), "logical_or")
logical_xor = _named(lambda x, y: cast(x, "bool") ^ cast(y, "bool"), "logical_xor")
logical_not = _named(lambda x: ~cast(x, "bool"), "logical_not")


def cast(x: Any, dtype: Any) -> Variable:
    """`x` as `dtype`. A float that is NaN or outside an integer dtype's range gives an unspecified integer."""
    x, dtype = as_tensor_variable(x), dtypes.canonical(dtype)
    if dtype in dtypes.HALVES and x.type.strength is not dtypes.Strength.STRONG:
        x = prim.elementwise("cast", [x], x.dtype)  # a weak value is not rounded where it meets a half
    return x if x.type.element == (dtype, dtypes.Strength.STRONG) else prim.elementwise("cast", [x], dtype)


def astype(x: Any, dtype: Any, *, copy: bool = True, device: Any = None) -> Variable:
    """`cast`. Without `copy`, a lazy array that has the dtype is returned as it is."""
    check_device(device)
    return cast(x, dtype)


def where(condition: Any, x: Any, y: Any) -> Variable:
    """`x` where `condition` holds and `y` elsewhere. Both are computed; only the one taken gets a gradient."""
    return apply("where", *map(as_operand, (condition, x, y)))


def clip(x: Any, min: Any = None, max: Any = None) -> Variable:
    """`x` limited to [min, max]; either bound may be None."""
    x = as_tensor_variable(x) if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def round(x: Any, mode: str = "half_to_even") -> Variable:
    """The nearest whole number; `mode` is "half_to_even" or "half_away_from_zero"."""
    x = as_tensor_variable(x)
    if mode not in ("half_to_even", "half_away_from_zero"):
        raise ValueError(f'mode must be "half_to_even" or "half_away_from_zero", not {mode!r}')
    if mode == "half_to_even" or x.dtype not in dtypes.FLOATS:
        return rint(x)
    whole = trunc(x)
    return where(builtins.abs(x - whole) >= 0.5, whole + sign(x), whole)


def polygamma(n: int, x: Any) -> Variable:
    """The `n`th derivative of `psi`. A pole where the function changes sign gives NaN, except at a signed zero."""
    if not isinstance(n, numbers.Integral):
        raise TypeError(f"the order of polygamma must be an integer known when the graph is built, got {n!r}")
    return apply(polygamma_name(int(n)), as_operand(x))


def copy(x: Any, name: str | None = None) -> Variable:
    """A new variable with the value of `x`."""
    result = prim.identity(as_tensor_variable(x))
    result.name = name
    return result


def square(x: Any) -> Variable:
    """`x` times itself."""
    return multiply(x := as_tensor_variable(x), x)


def reciprocal(x: Any) -> Variable:
    """1 / x."""
    return divide(1, x)


def isnan(x: Any) -> Variable:
    """Whether each element is NaN."""
    return not_equal(x := as_tensor_variable(x), x)


def isinf(x: Any) -> Variable:
    """Whether each element is an infinity."""
    return equal(absolute(x), math.inf)


def isfinite(x: Any) -> Variable:
    """Whether each element is neither NaN nor an infinity."""
    return less(absolute(x), math.inf)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Variable:
    """Whether |a - b| <= atol + rtol * |b|. An infinity is close only to itself."""
    a, b = multiply(a, 1.0), multiply(b, 1.0)
    is_close = ((absolute(a - b) <= atol + rtol * absolute(b)) & isfinite(b)) | equal(a, b)
    return is_close | (isnan(a) & isnan(b)) if equal_nan else is_close


def iround(x: Any, mode: str = "half_to_even") -> Variable:
    """`round`, as int64."""
    return cast(round(x, mode), "int64")


def fill(model: Any, value: Any) -> Variable:
    """`value`, broadcast together with `model`."""
    return prim.broadcast(value := as_tensor_variable(value), prim.sizes(equal(model, value)))


def deg2rad(x: Any) -> Variable:
    """Degrees as radians."""
    return multiply(x, math.pi / 180)


def rad2deg(x: Any) -> Variable:
    """Radians as degrees."""
    return multiply(x, 180 / math.pi)


def signbit(x: Any) -> Variable:
    """Whether the sign bit is set, as it is for -0.0."""
    return less(copysign(1, x), 0)


def nextafter(x1: Any, x2: Any) -> Variable:
    """The float next to `x1` in the direction of `x2`."""
    result = apply("nextafter", as_operand(x1), as_operand(x2))
    if result.dtype in dtypes.HALVES:
        raise TypeError(f"nextafter takes float32 or float64, as {result.dtype} is computed in float32")
    return result


def real(x: Any) -> Variable:
    """The values of `x`, as lazyt has no complex dtypes."""
    return copy(x)


def imag(x: Any) -> Variable:
    """Zeros, as lazyt has no complex dtypes."""
    return prim.filled_like(as_tensor_variable(x), 0)


conj = conjugate = real
acos, asin, atan, atan2, acosh, asinh, atanh = arccos, arcsin, arctan, arctan2, arccosh, arcsinh, arctanh
bitwise_invert, bitwise_left_shift, bitwise_right_shift = invert, left_shift, right_shift
switch, sqr, inv, positive, second = where, square, reciprocal, copy, fill

"""The table of elementwise operations: each one's type rule, derivative and spellings."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS, Element, Strength
from lazyt.core.expr import Op, Variable, describe

Operand = Variable | bool | int | float

HIGHEST_POLYGAMMA = 170  # beyond it the factorial in every term overflows


class Typing(Enum):
    SAME = auto()  # works in the promoted type and gives it
    SIGNED = auto()  # the same, but refuses bools
    NUMERIC = auto()  # the same, but bools count as int8
    BITWISE = auto()  # the same, but refuses floats
    SHIFT = auto()  # refuses floats, and bools count as int8
    FLOAT = auto()  # integers become floats first
    TEST = auto()  # gives bools


@dataclass(frozen=True)
class ScalarOp:
    """`derivative(g, result, *operands)` multiplies `g` by each partial derivative, so it serves both modes.

    It is None where the result is piecewise constant. `cost` is in additions. `library` is the function's name in
    both C's maths library and CUDA's libdevice.
    """

    numpy: Callable[..., Any]
    typing: Typing
    derivative: Callable[..., Sequence[Variable | None]] | None = None
    cost: int = 1
    library: str | None = None


def apply(name: str, *operands: Operand) -> Variable:
    """Record an elementwise operation, with the conversions and leading axes that its operands need."""
    typing = OPS[name].typing
    dtype, strength = _working_type(name, operands[1:] if name == "where" else operands)
    ndim = max(x.ndim if isinstance(x, Variable) else 0 for x in operands)
    converted = []
    for k, x in enumerate(operands):
        x = convert(x, ("bool", Strength.STRONG) if name == "where" and k == 0 else (dtype, strength))
        converted.append(prim.pad_left(x, ndim) if x.ndim else x)
    if typing is Typing.TEST:
        return prim.elementwise(name, converted, "bool")
    return prim.elementwise(name, converted, dtype, strength)


def promoted(operands: Sequence[Operand]) -> Element:
    return dtypes.promote([x.type.element if isinstance(x, Variable) else dtypes.of_python(x) for x in operands])


def convert(x: Operand, element: Element) -> Variable:
    """`x` in the type that promotion chose."""
    if _overflows(x, element[0]):
        raise OverflowError(
            f"the integer {_literal(x)} does not fit {element[0]}: cast the array to a wider dtype first"
        )
    return prim.cast(x, *element) if isinstance(x, Variable) else prim.constant(x, *element)


def _literal(x: Operand) -> Any:
    if isinstance(x, Variable):
        return prim.known_value(x) if x.type.strength is Strength.WEAK else None
    return x


def _overflows(x: Operand, dtype: str) -> bool:
    return dtype in dtypes.INTEGERS and isinstance(number := _literal(x), int) and not dtypes.fits(number, dtype)


def _typed(x: Operand) -> str:
    return f"{describe(x)} is {x.dtype}" if isinstance(x, Variable) else f"{x!r} is a {type(x).__name__}"


def _working_type(name: str, operands: Sequence[Operand]) -> Element:
    typing = OPS[name].typing
    element = promoted(operands)
    dtype = element[0]
    if typing is Typing.FLOAT:
        return dtypes.to_float(element)
    if typing is Typing.TEST and any(_overflows(x, dtype) for x in operands):
        return "float64" if dtypes.ITEMSIZE[dtype] == 8 else "int64", Strength.STRONG
    if dtype in FLOATS and typing in (Typing.BITWISE, Typing.SHIFT):
        floats = [x for x in operands if promoted([x])[0] in FLOATS]
        if floats:
            raise TypeError(f"{name} takes integers or bools, but {_typed(floats[0])}")
        raise TypeError(f"{name} has no integer dtype to work in: {' and '.join(map(_typed, operands))}")
    if dtype == "bool" and typing is Typing.SIGNED:
        raise TypeError(
            f"{name} is not defined for bools, and {_typed(operands[0])}: use ~ or ^, or cast to an integer"
        )
    if dtype == "bool" and typing in (Typing.NUMERIC, Typing.SHIFT):
        return "int8", Strength.WEAK
    return element


def _split(g: Variable, first: Variable) -> tuple[Variable, Variable]:
    return apply("where", first, g, 0), apply("where", first, 0, g)


def _known_through_casts(x: Variable) -> Any:
    casts = []
    while x.op is Op.ELEMENTWISE and x.attr == "cast":
        casts.append(x.dtype)
        x = x.operands[0]
    if (number := prim.known_value(x)) is None:
        return None
    with np.errstate(all="ignore"):
        return functools.reduce(np.ndarray.astype, reversed(casts), np.array(number)).item()


def _power_derivative(g: Variable, z: Variable, x: Variable, y: Variable) -> tuple[Variable, Variable]:
    # x ** 0 is flat in x, and 0 ** y is flat in y, though the plain formulas give 0 * inf there.
    if (exponent := _known_through_casts(y)) is None:
        by_base = g * (y * x ** apply("where", apply("equal", y, 0) & apply("equal", x, 0), 1, y - 1))
    elif exponent in (0, 1):
        by_base = g * exponent
    else:
        by_base = g * exponent * (x if exponent == 2 else x ** (exponent - 1))
    return by_base, g * z * apply("log", apply("where", apply("equal", x, 0), 1, x))


def _logaddexp_derivative(g: Variable, z: Variable, x: Variable, y: Variable) -> tuple[Variable, Variable]:
    # Only infinite ties are set aside, as finite ones have a second derivative.
    gap = apply("where", apply("equal", x, y) & apply("equal", abs(x), math.inf), 0, x - y)
    return g * apply("sigmoid", gap), g * apply("sigmoid", -gap)


def _library(numpy: Callable[..., Any], name: str, derivative: Callable[..., Any], cost: int = 20) -> ScalarOp:
    return ScalarOp(numpy, Typing.FLOAT, derivative, cost, name)


def _gaussian(x: Variable) -> Variable:
    return 2 / math.sqrt(math.pi) * apply("exp", -x * x)


def _from_torch(name: str, *operands: Any) -> np.ndarray:
    """A function of `torch.special`, in float64. Importing lazyt does not import torch."""
    import torch

    return getattr(torch.special, name)(*(torch.from_numpy(np.array(x, "float64")) for x in operands)).numpy()


def _numpy_polygamma(order: int, x: Any) -> np.ndarray:
    """From Hurwitz's zeta at positive points: torch's trigamma lacks digits, and its zeta takes -x steps below 0."""

    def zeta(q: np.ndarray) -> np.ndarray:
        return np.where(q == np.inf, 0, q ** -(order + 1.0) + _from_torch("zeta", order + 1, abs(q) + 1))

    x, sign = np.asarray(x, "float64"), (-1) ** (order + 1)
    reflected = zeta(x - np.floor(x)) + sign * zeta(np.ceil(x) - x) - sign * zeta(1 - x)
    return sign * float(math.factorial(order)) * np.where(x < 0, reflected, zeta(x))


def polygamma_name(order: int) -> str:
    """Each order is an operation of its own, because its kernel is built from the number."""
    if not 0 <= order <= HIGHEST_POLYGAMMA:
        raise ValueError(f"the order of polygamma must be from 0 to {HIGHEST_POLYGAMMA}, not {order}")
    return f"polygamma{order}" if order else "psi"


def polygamma_order(name: str) -> int | None:
    return 0 if name == "psi" else int(name.removeprefix("polygamma")) if name.startswith("polygamma") else None


def _polygamma(order: int) -> ScalarOp:
    numpy = functools.partial(_numpy_polygamma, order) if order else functools.partial(_from_torch, "psi")
    return ScalarOp(numpy, Typing.FLOAT, lambda g, z, x: (g * apply(polygamma_name(order + 1), x),), 150)


OPS: dict[str, ScalarOp] = {
    "add": ScalarOp(np.add, Typing.SAME, lambda g, z, x, y: (g, g)),
    "subtract": ScalarOp(np.subtract, Typing.SIGNED, lambda g, z, x, y: (g, -g)),
    "multiply": ScalarOp(np.multiply, Typing.SAME, lambda g, z, x, y: (g * y, g * x)),
    "divide": ScalarOp(np.divide, Typing.FLOAT, lambda g, z, x, y: (g / y, -(g / y) * z), 4),
    "floor_divide": ScalarOp(np.floor_divide, Typing.NUMERIC, None, 30),
    "remainder": ScalarOp(np.remainder, Typing.NUMERIC, lambda g, z, x, y: (g, -g * (x // y)), 30),
    "power": ScalarOp(np.power, Typing.NUMERIC, _power_derivative, 40, "pow"),
    "negative": ScalarOp(np.negative, Typing.SIGNED, lambda g, z, x: (-g,)),
    "absolute": ScalarOp(np.absolute, Typing.SAME, lambda g, z, x: (g * apply("sign", x),)),
    "sign": ScalarOp(np.sign, Typing.SIGNED, None, 2),
    "maximum": ScalarOp(np.maximum, Typing.SAME, lambda g, z, x, y: _split(g, x >= y), 2),
    "minimum": ScalarOp(np.minimum, Typing.SAME, lambda g, z, x, y: _split(g, x <= y), 2),
    "where": ScalarOp(np.where, Typing.SAME, lambda g, z, c, x, y: (None, *_split(g, c))),
    "cast": ScalarOp(np.asarray, Typing.SAME, lambda g, z, x: (g,)),
    "floor": ScalarOp(np.floor, Typing.SAME),
    "ceil": ScalarOp(np.ceil, Typing.SAME),
    "trunc": ScalarOp(np.trunc, Typing.SAME),
    "rint": ScalarOp(np.round, Typing.SAME),
    "equal": ScalarOp(np.equal, Typing.TEST),
    "not_equal": ScalarOp(np.not_equal, Typing.TEST),
    "less": ScalarOp(np.less, Typing.TEST),
    "less_equal": ScalarOp(np.less_equal, Typing.TEST),
    "bitwise_and": ScalarOp(np.bitwise_and, Typing.BITWISE),
    "bitwise_or": ScalarOp(np.bitwise_or, Typing.BITWISE),
    "bitwise_xor": ScalarOp(np.bitwise_xor, Typing.BITWISE),
    "invert": ScalarOp(np.invert, Typing.BITWISE),
    "left_shift": ScalarOp(np.left_shift, Typing.SHIFT),
    "right_shift": ScalarOp(np.right_shift, Typing.SHIFT),
    "sqrt": ScalarOp(np.sqrt, Typing.FLOAT, lambda g, z, x: (0.5 * g / z,), 4),
    "sigmoid": ScalarOp(
        lambda x: 1 / (1 + np.exp(-x)), Typing.FLOAT, lambda g, z, x: (g * z * apply("sigmoid", -x),), 25
    ),
    "softplus": ScalarOp(lambda x: np.logaddexp(0, x), Typing.FLOAT, lambda g, z, x: (g * apply("sigmoid", x),), 45),
    "exp": _library(np.exp, "exp", lambda g, z, x: (g * z,)),
    "exp2": _library(np.exp2, "exp2", lambda g, z, x: (g * z * math.log(2),)),
    "expm1": _library(np.expm1, "expm1", lambda g, z, x: (g * apply("exp", x),)),
    "log": _library(np.log, "log", lambda g, z, x: (g / x,)),
    "log2": _library(np.log2, "log2", lambda g, z, x: (g / (x * math.log(2)),)),
    "log10": _library(np.log10, "log10", lambda g, z, x: (g / (x * math.log(10)),)),
    "log1p": _library(np.log1p, "log1p", lambda g, z, x: (g / (1 + x),)),
    "sin": _library(np.sin, "sin", lambda g, z, x: (g * apply("cos", x),)),
    "cos": _library(np.cos, "cos", lambda g, z, x: (-g * apply("sin", x),)),
    "tan": _library(np.tan, "tan", lambda g, z, x: (g * (1 + z * z),)),
    "arcsin": _library(np.arcsin, "asin", lambda g, z, x: (g / apply("sqrt", (1 - x) * (1 + x)),)),
    "arccos": _library(np.arccos, "acos", lambda g, z, x: (-g / apply("sqrt", (1 - x) * (1 + x)),)),
    "arctan": _library(np.arctan, "atan", lambda g, z, x: (g / (1 + x * x),)),
    "arctan2": _library(np.arctan2, "atan2", lambda g, z, y, x: (g * x / (x * x + y * y), -g * y / (x * x + y * y))),
    "hypot": _library(np.hypot, "hypot", lambda g, z, x, y: (g * x / z, g * y / z)),
    "sinh": _library(np.sinh, "sinh", lambda g, z, x: (g * apply("cosh", x),)),
    "cosh": _library(np.cosh, "cosh", lambda g, z, x: (g * apply("sinh", x),)),
    "tanh": _library(np.tanh, "tanh", lambda g, z, x: (g * (1 - z * z),)),
    "arcsinh": _library(np.arcsinh, "asinh", lambda g, z, x: (g / apply("hypot", x, 1),)),
    "arccosh": _library(np.arccosh, "acosh", lambda g, z, x: (g / (apply("sqrt", x - 1) * apply("sqrt", x + 1)),)),
    "arctanh": _library(np.arctanh, "atanh", lambda g, z, x: (g / ((1 - x) * (1 + x)),)),
    "erf": _library(np.vectorize(math.erf, [float]), "erf", lambda g, z, x: (g * _gaussian(x),)),
    "erfc": _library(np.vectorize(math.erfc, [float]), "erfc", lambda g, z, x: (-g * _gaussian(x),)),
    "fmod": ScalarOp(np.fmod, Typing.NUMERIC, lambda g, z, x, y: (g, -g * apply("rint", (x - z) / y)), 20, "fmod"),
    "copysign": ScalarOp(
        np.copysign, Typing.FLOAT, lambda g, z, x, y: (g * apply("sign", x) * apply("sign", z), None), 3
    ),
    "nextafter": ScalarOp(np.nextafter, Typing.FLOAT, lambda g, z, x, y: (g, None), 8),
    "gammaln": _library(
        functools.partial(_from_torch, "gammaln"), "lgamma", lambda g, z, x: (g * apply("psi", x),), 150
    ),
    "erfinv": ScalarOp(
        functools.partial(_from_torch, "erfinv"), Typing.FLOAT, lambda g, z, x: (g / _gaussian(z),), 150
    ),
    "logaddexp": ScalarOp(np.logaddexp, Typing.FLOAT, _logaddexp_derivative, 50),
    **{polygamma_name(order): _polygamma(order) for order in range(HIGHEST_POLYGAMMA + 1)},
}

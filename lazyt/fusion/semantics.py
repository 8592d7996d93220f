"""NumPy's meaning of each elementwise operation, in terms of the few that renderers implement.

Renderers get: add, subtract, multiply, maximum and minimum (which keep NaN) on numbers; divide, negative, absolute,
sqrt, floor, ceil, trunc, rint and library functions on floats; truncating quotient and rem by a safe divisor, and
shifts by less than the width, on integers; bitwise operations; comparisons of numbers; where; bitcast; and cast,
never to bool.
"""

from collections.abc import Callable

from lazyt.core.dtypes import FLOATS, HALVES, ITEMSIZE
from lazyt.core.scalar_ops import polygamma_order
from lazyt.fusion import special
from lazyt.fusion.kernel import COMPARISONS, Value, compute, const, make, where

_ON_BOOLS = {"add": "bitwise_or", "maximum": "bitwise_or", "multiply": "bitwise_and", "minimum": "bitwise_and"}


def elementwise(name: str, dtype: str, *operands: Value) -> Value:
    """`dtype` is the result's."""
    kind = operands[-1].dtype
    if name == "cast":
        return _cast(operands[0], dtype)
    if name == "where":
        return where(*operands)
    if kind == "bool" and name in COMPARISONS:
        return compute(name, *(x.to("int8") for x in operands))
    if kind == "bool" and name in _ON_BOOLS:
        return compute(_ON_BOOLS[name], *operands)
    if (order := polygamma_order(name)) is not None:
        return special.polygamma(order, *operands)
    expansion = (_ON_FLOATS if kind in FLOATS else _ON_INTEGERS).get(name)
    return expansion(*operands) if expansion else compute(name, *operands)


def _cast(x: Value, dtype: str) -> Value:
    """Renderers hold a bfloat16 as the upper half of a float32's bits."""
    if x.dtype == "bfloat16":
        bits = make("bitcast", "uint16", (x,)).to("uint32")
        return make("bitcast", "float32", (compute("left_shift", bits, 16),)).to(dtype)
    if dtype in HALVES:
        x = _rounded_to_odd(x) if (x.dtype, dtype) == ("float64", "float16") else x.to("float32")
    if dtype != "bfloat16":
        return x.to(dtype)
    bits = make("bitcast", "uint32", (x,))
    to_even = compute("right_shift", bits, 16) & const(1, "uint32")
    rounded = compute("right_shift", where(x.equals(x), bits + to_even + 0x7FFF, 0x7FC00000), 16)
    return make("bitcast", dtype, (rounded.to("uint16"),))


def _rounded_to_odd(x: Value) -> Value:
    """A float32 whose last bit says that more was dropped, so that rounding it again meets no false tie."""
    narrow = x.to("float32")
    gain = compute("absolute", narrow.to(x.dtype)) - compute("absolute", x)
    bits = where(gain > 0, _bits(narrow) - 1, _bits(narrow))
    return make("bitcast", "float32", (where((gain > 0) | (gain < 0), bits | const(1, "int32"), bits),))


def _is_signed(x: Value) -> bool:
    return x.dtype.startswith("int")


def _sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, x)) if x.dtype in FLOATS or _is_signed(x) else where(x > 0, 1, x)


def _sigmoid(x: Value) -> Value:
    small = compute("exp", -compute("absolute", x))
    return where(x >= 0, 1, small) / (small + 1)


def _softplus(x: Value) -> Value:
    return compute("maximum", x, 0) + compute("log1p", compute("exp", -compute("absolute", x)))


def _logaddexp(x: Value, y: Value) -> Value:
    gap = where(x.equals(y), 0, compute("absolute", x - y))  # equal infinities have no difference
    return compute("maximum", x, y) + compute("log1p", compute("exp", -gap))


def _bits(x: Value) -> Value:
    return make("bitcast", f"int{8 * ITEMSIZE[x.dtype]}", (x,))


def _copysign(x: Value, y: Value) -> Value:
    sign = const(-(2 ** (8 * ITEMSIZE[x.dtype] - 1)), _bits(x).dtype)
    return make("bitcast", x.dtype, (_bits(x) ^ ((_bits(x) ^ _bits(y)) & sign),))


def _nextafter(x: Value, y: Value) -> Value:
    """Floats of one sign are in the order of their bits. A zero first takes the sign of `y`."""
    bits = _bits(where(x.equals(0), _copysign(x, y), x))
    is_inwards = ((x > 0) & (y < x)) | ((x < 0) & (x < y))
    moved = make("bitcast", x.dtype, (where(is_inwards, bits - 1, bits + 1),))
    return where((x < y) | (y < x), moved, where(x.equals(x), y, x))


def _gammaln(x: Value) -> Value:
    """The libraries' float32 routines stray past 4 ulp."""
    return compute("gammaln", x.to("float64")).to(x.dtype)


def _crosses_zero(rest: Value, divisor: Value) -> Value:
    """Whether truncating division rounded up, where flooring would not."""
    return rest.differs(0) & ((rest < 0) ^ (divisor < 0))


def _float_remainder(x: Value, y: Value) -> Value:
    rest = compute("fmod", x, y)
    signed_zero = where(y < 0, const(-0.0, x.dtype), 0)
    return where(rest.equals(0), signed_zero, where(_crosses_zero(rest, y), rest + y, rest))


def _float_floor_divide(x: Value, y: Value) -> Value:
    rest = compute("fmod", x, y)
    quotient = (x - rest) / y
    quotient = where(_crosses_zero(rest, y), quotient - 1, quotient)
    floor = compute("floor", quotient)
    nearest = where(quotient - floor > 0.5, floor + 1, floor)
    return where(y.equals(0), x / y, where(quotient.equals(0), x / y * 0, nearest))


def _safe_divisor(y: Value) -> Value:
    """Hardware traps on x / 0 and on the most negative integer / -1."""
    return where(y.equals(0) | y.equals(-1) if _is_signed(y) else y.equals(0), 1, y)


def _integer_remainder(x: Value, y: Value) -> Value:
    rest = compute("rem", x, _safe_divisor(y))
    return where(_crosses_zero(rest, y), rest + y, rest) if _is_signed(x) else rest


def _integer_floor_divide(x: Value, y: Value) -> Value:
    quotient = compute("quotient", x, _safe_divisor(y))
    if _is_signed(x):
        rounded_up = _crosses_zero(x - quotient * _safe_divisor(y), y)
        quotient = where(y.equals(-1), -x, where(rounded_up, quotient - 1, quotient))
    return where(y.equals(0), 0, quotient)


def _integer_power(x: Value, y: Value) -> Value:
    """Square and multiply. A negative exponent gives the true result rounded towards zero."""
    bits = abs(y.attr).bit_length() if y.op == "const" else 8 * ITEMSIZE[y.dtype] - _is_signed(y)
    result, square = const(1, x.dtype), x
    for bit in range(min(bits, 8 * ITEMSIZE[y.dtype] - _is_signed(y))):
        result = where((y & const(1 << bit, y.dtype)).differs(0), result * square, result)
        square = square * square
    return where((y < 0) & x.differs(1) & x.differs(-1), 0, result) if _is_signed(y) else result


def _shift(op: str) -> Callable[[Value, Value], Value]:
    def shifted(x: Value, count: Value) -> Value:
        in_range = (count >= 0) & (count < 8 * ITEMSIZE[x.dtype])
        all_out = -(x < 0).to(x.dtype) if op == "right_shift" and _is_signed(x) else 0
        return where(in_range, compute(op, x, where(in_range, count, 0)), all_out)

    return shifted


_ON_FLOATS: dict[str, Callable[..., Value]] = {
    "sign": _sign,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "logaddexp": _logaddexp,
    "copysign": _copysign,
    "nextafter": _nextafter,
    "gammaln": _gammaln,
    "erfinv": special.erfinv,
    "remainder": _float_remainder,
    "floor_divide": _float_floor_divide,
}

_ON_INTEGERS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(["floor", "ceil", "trunc", "rint"], lambda x: x),
    "sign": _sign,
    "negative": lambda x: -x,
    "absolute": lambda x: where(x < 0, -x, x) if _is_signed(x) else x,
    "invert": lambda x: x ^ (-1 if _is_signed(x) else 256 ** ITEMSIZE[x.dtype] - 1),
    "fmod": lambda x, y: compute("rem", x, _safe_divisor(y)),
    "remainder": _integer_remainder,
    "floor_divide": _integer_floor_divide,
    "power": _integer_power,
    "left_shift": _shift("left_shift"),
    "right_shift": _shift("right_shift"),
}

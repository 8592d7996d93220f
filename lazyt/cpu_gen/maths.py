"""The hottest elementary functions as kernel arithmetic. Inline, they spill no registers and overlap with their neighbours."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from lazyt.fusion.kernel import Value, compute, const, make, where


class Format(NamedTuple):
    bits: str
    mantissa: int
    bias: int
    exp_terms: int  # of the Taylor series on [-ln(2) / 2, ln(2) / 2]
    log_terms: int  # of the series of artanh on [-0.172, 0.172]


FORMATS = {"float32": Format("uint32", 23, 127, 7, 4), "float64": Format("uint64", 52, 1023, 13, 10)}
# The head has few enough digits that its product with any exponent is exact.
LN2_HEAD = {"float32": round(math.log(2) * 2**13) / 2**13, "float64": round(math.log(2) * 2**40) / 2**40}
LN2_TAIL = {dtype: float(Decimal(2).ln() - Decimal(head)) for dtype, head in LN2_HEAD.items()}


def _bits(x: Value) -> Value:
    return make("bitcast", FORMATS[x.dtype].bits, (x,))


def _from_bits(bits: Value, dtype: str) -> Value:
    return make("bitcast", dtype, (bits,))


def _bits_of(number: float, dtype: str) -> int:
    return int(np.array(number, dtype).view(FORMATS[dtype].bits))


def _fma(x: Value | float, y: Value | float, z: Value | float) -> Value:
    return compute("multiply_add", x, y, z)


def _series(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first. Pairing the terms halves the chain of dependent operations."""
    pairs = [_fma(x, high, low) for low, high in zip(coefficients[::2], coefficients[1::2])]
    *lower, result = pairs + [const(top, x.dtype) for top in coefficients[2 * len(pairs) :]]
    for pair in reversed(lower):
        result = _fma(result, x * x, pair)
    return result


def _at_most(x: Value, bound: float) -> Value:
    return where(x > bound, bound, x)  # keeps NaN


def _reduced_exp(x: Value) -> tuple[Value, Value]:
    """The integer n, wrapping if negative, and q such that exp(x) = 2**n * (1 + q)."""
    form = FORMATS[x.dtype]
    shift = 1.5 * 2.0**form.mantissa  # adding it rounds to an integer, which then sits in the low bits
    shifted = _fma(x, 1 / math.log(2), shift)
    n = shifted - shift
    r = _fma(n, -LN2_TAIL[x.dtype], _fma(n, -LN2_HEAD[x.dtype], x))
    series = _series(r, [1 / math.factorial(k) for k in range(2, form.exp_terms + 1)])
    return _bits(shifted) - _bits_of(shift, x.dtype), _fma(r * r, series, r)


def _power_of_two(biased: Value, dtype: str) -> Value:
    return _from_bits(compute("left_shift", biased, FORMATS[dtype].mantissa), dtype)


def exp(x: Value) -> Value:
    form = FORMATS[x.dtype]
    limit = (form.bias + form.mantissa + 2) * math.log(2)
    n, q = _reduced_exp(_at_most(where(x < -limit, -limit, x), limit))
    # Scaling in two halves reaches both subnormal results and overflow.
    both = n + 2 * form.bias
    half = compute("right_shift", both, 1)
    first = _power_of_two(half, x.dtype)
    return _fma(q, first, first) * _power_of_two(both - half, x.dtype)


def tanh(x: Value) -> Value:
    form = FORMATS[x.dtype]
    size = compute("absolute", x)
    n, q = _reduced_exp(_at_most(size + size, form.mantissa))
    scale = _power_of_two(n + form.bias, x.dtype)
    expm1 = _fma(q, scale, scale - 1)
    return _from_bits(_bits(expm1 / (expm1 + 2)) | (_bits(x) ^ _bits(size)), x.dtype)


def _log_of_normal(x: Value, extra_exponent: Value | float, correction: Value | float) -> Value:
    """With x = 2**n * (1 + f) and s = f / (2 + f), log(1 + f) is 2 artanh(s)."""
    dtype, form = x.dtype, FORMATS[x.dtype]
    low, shift = _bits_of(math.sqrt(0.5), dtype), 2.0**form.mantissa
    moved = _bits(x) + (_bits_of(1, dtype) - low)
    biased = compute("right_shift", moved, form.mantissa) + _bits_of(shift, dtype)
    n = _from_bits(biased, dtype) - (shift + form.bias) + extra_exponent
    f = _from_bits(compute("bitwise_and", moved, 2**form.mantissa - 1) + low, dtype) - 1
    s = f / (f + 2)
    series = _series(s * s, [2 / (2 * k + 3) for k in range(form.log_terms)])
    small = _fma(s, _fma(s * s, series, -f), _fma(n, LN2_TAIL[dtype], correction))
    return _fma(n, LN2_HEAD[dtype], f + small)


def _with_log_limits(x: Value, ordinary: Value) -> Value:
    return where(x > 0, where(x < math.inf, ordinary, x), where(x.equals(0), const(-math.inf, x.dtype), math.nan))


def log(x: Value) -> Value:
    digits = FORMATS[x.dtype].mantissa
    is_subnormal = x < float(np.finfo(x.dtype).tiny)
    normal = where(is_subnormal, x * 2.0**digits, x)
    return _with_log_limits(x, _log_of_normal(normal, where(is_subnormal, const(-digits, x.dtype), 0), 0))


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return where(x.equals(0), x, _with_log_limits(rounded, _log_of_normal(rounded, -0.0, lost)))


INLINE: dict[str, Callable[[Value], Value]] = {"exp": exp, "tanh": tanh, "log": log, "log1p": log1p}

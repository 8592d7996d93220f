"""The hottest elementary functions as kernel arithmetic. Inline, they spill no registers and overlap with others."""

import functools
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from lazyt.cpu_gen.builder import Function, Module, Register, constant, suffix
from lazyt.cpu_gen.operations import operation
from lazyt.fusion.kernel import Value, compute, const, make, ordered_values, where
from lazyt.fusion.special import PI


class Format(NamedTuple):
    bits: str
    mantissa: int
    bias: int
    exp_terms: int  # of the Taylor series on [-ln(2) / 2, ln(2) / 2]
    log_terms: int  # of the series of artanh on [-0.172, 0.172]
    sine_terms: int  # after the first, of the Taylor series of sin and cos on [-pi / 4, pi / 4]
    quadrant_bits: int  # angles of more quarter turns than this can count go to the library


FORMATS = {"float32": Format("uint32", 23, 127, 7, 4, 4, 12), "float64": Format("uint64", 52, 1023, 13, 10, 8, 22)}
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


def _nearest_multiple(x: Value, unit: float) -> tuple[Value, Value]:
    """The whole number nearest x / unit, as a float and as an integer that wraps if negative."""
    shift = 1.5 * 2.0 ** FORMATS[x.dtype].mantissa  # adding it rounds to an integer, which then sits in the low bits
    shifted = _fma(x, 1 / unit, shift)
    return shifted - shift, _bits(shifted) - _bits_of(shift, x.dtype)


def _reduced_exp(x: Value) -> tuple[Value, Value]:
    """The integer n, wrapping if negative, and q such that exp(x) = 2**n * (1 + q)."""
    form = FORMATS[x.dtype]
    n, integer = _nearest_multiple(x, math.log(2))
    r = _fma(n, -LN2_TAIL[x.dtype], _fma(n, -LN2_HEAD[x.dtype], x))
    series = _series(r, [1 / math.factorial(k) for k in range(2, form.exp_terms + 1)])
    return integer, _fma(r * r, series, r)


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


def _quarter_turn(form: Format) -> list[float]:
    """pi / 2 as a sum. All parts but the last are short enough that their products with a quadrant are exact."""
    parts, rest = [], PI / 2
    for _ in range(3):
        unit = Fraction(2) ** (math.frexp(rest)[1] - (form.mantissa + 1 - form.quadrant_bits))
        parts.append(round(rest / unit) * unit)
        rest -= parts[-1]
    return [float(part) for part in (*parts, rest)]


def _sine_bits(size: Value, quarter_turns: int) -> Value:
    """The bits of sin(size + quarter_turns * pi / 2). Only the last few steps differ between sin and cos."""
    form = FORMATS[size.dtype]
    n, quadrant = _nearest_multiple(size, math.pi / 2)
    r = size
    for part in _quarter_turn(form):
        r = _fma(n, -part, r)
    taylor = [(-1) ** (k // 2) / math.factorial(k) for k in range(2, 2 * form.sine_terms + 2)]
    sine, cosine = _fma(r * r * r, _series(r * r, taylor[1::2]), r), _fma(r * r, _series(r * r, taylor[::2]), 1)
    quadrant += quarter_turns
    sign = compute("left_shift", compute("right_shift", quadrant, 1), np.finfo(size.dtype).bits - 1)
    return _bits(where(compute("bitwise_and", quadrant, 1).equals(0), sine, cosine)) ^ sign


def _unless_huge(name: str, x: Value, bits: Value) -> Value:
    is_huge = compute("absolute", x) > 1.5 * 2.0 ** FORMATS[x.dtype].quadrant_bits
    return make(f"rarely_{name}", x.dtype, (is_huge, x, _from_bits(bits, x.dtype)))


def sin(x: Value) -> Value:
    size = compute("absolute", x)
    return _unless_huge("sin", x, _sine_bits(size, 0) ^ (_bits(x) ^ _bits(size)))


def cos(x: Value) -> Value:
    return _unless_huge("cos", x, _sine_bits(compute("absolute", x), 1))


INLINE: dict[str, Callable[[Value], Value]] = {f.__name__: f for f in (exp, tanh, log, log1p, sin, cos)}


def call(f: Function, op: str, x: Register, inline: bool) -> Register:
    """Each function is written once for a module."""
    name = f"{op}.{suffix(x.dtype, x.lanes)}{'.inline' * inline}"
    if name not in f.module.functions:
        f.module.functions[name] = _definition(op, name, x.dtype, x.lanes, inline)
        f.module.declarations |= f.module.functions[name].module.declarations
    return f.call(name, [x], x.dtype, x.lanes)


@functools.cache
def _definition(op: str, name: str, dtype: str, lanes: int, inline: bool) -> Function:
    f = Module().function(name, [], "alwaysinline" if inline else "noinline")
    f.parameters.append(Register("%x", dtype, lanes))
    known = {(x := make("parameter", dtype)): f.parameters[0]}
    for part in ordered_values([result := INLINE[op](x)]):
        if part.op == "const":
            known[part] = constant(part.attr, part.dtype)
        elif part is not x:
            known[part] = operation(f, part.op, part.dtype, [known[operand] for operand in part.operands])
    f.result = known[result]
    return f

"""Special functions that C's maths library or libdevice lacks, as kernel arithmetic. They work in float64."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from lazyt.fusion.kernel import Value, compute, const, where

PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494")
PSI_ROOT = Fraction("1.46163214496836234126265954232572132846819620400644")


class Effort(NamedTuple):
    """How much work the precision of a result needs."""

    shift: int  # steps of the recurrence from x to x + 1, before the asymptotic series takes over
    terms: int  # of that series
    refinements: int  # of erfinv's first guess


EFFORTS = {"float32": Effort(6, 4, 1), "float64": Effort(10, 10, 2)}


def _horner(x: Value, coefficients: Sequence[Fraction]) -> Value:
    """Lowest power first."""
    result = const(float(coefficients[-1]), x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + float(coefficient) if coefficient else result * x
    return result


def _power(x: Value, exponent: int) -> Value:
    result = x if exponent else const(1, x.dtype)
    for bit in f"{exponent:b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    return result


def _over(numerator: float, x: Value) -> Value:
    return compute("divide", numerator, x)


def erfinv(x: Value) -> Value:
    size = compute("absolute", x.to("float64"))
    # y**2 tends to w * pi / 4 for small w and to w - log(w) / 2 for large. This joins the two, within 0.04.
    w = -compute("log1p", -(size * size))
    y = compute("sqrt", w - compute("log1p", w * (w * 0.48 + (4 - math.pi))) * 0.25)
    for _ in range(EFFORTS[x.dtype].refinements):
        # Near 1 only the complement has the digits. What follows is erfinv's Taylor series about erf(y).
        residual = where(size < 0.53, size - compute("erf", y), compute("erfc", y) + (size - 1))
        square = y * y
        t = residual * compute("exp", square) * (math.sqrt(math.pi) / 2)
        y += t + t * t * (y + t * (square * (4 / 3) + 1 / 3 + t * y * (square * 2 + 7 / 6)))
    y = where(size.equals(1), math.inf, y).to(x.dtype)
    return where(x > 0, y, where(x < 0, -y, x))


@functools.cache
def _bernoulli(n: int) -> Fraction:
    return -sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction()) / (n + 1) if n else Fraction(1)


def _asymptotic_series(order: int, terms: int) -> list[Fraction]:
    """The coefficients of 1 / y, 1 / y**2, ... in y**order * |polygamma(order, y)| / order!, by Euler-Maclaurin.

    For order 0 they are those of log(y) - psi(y).
    """
    return [(-1) ** k * _bernoulli(k) * math.comb(order + k - 1, order) / k for k in range(1, 2 * terms + 1)]


def _psi_by_recurrence(x: Value, effort: Effort) -> Value:
    """psi(x) - psi(root), with x - root taken out of each term so that nothing cancels."""
    distance = x - float(PSI_ROOT) - float(PSI_ROOT - Fraction(float(PSI_ROOT)))
    t, t_at_root = _over(1, x + effort.shift), 1 / (PSI_ROOT + effort.shift)
    divided = _asymptotic_series(0, effort.terms)
    for k in reversed(range(len(divided) - 1)):  # synthetic division by t - t_at_root
        divided[k] += divided[k + 1] * t_at_root
    slope = _horner(t, [coefficient * t_at_root for coefficient in divided]) * t
    for k in reversed(range(effort.shift)):
        slope += _over(float(1 / (PSI_ROOT + k)), x + k if k else x)
    return where(x.equals(math.inf), x, distance * slope + compute("log1p", distance * float(t_at_root)))


def _polygamma_by_recurrence(order: int, x: Value, effort: Effort) -> Value:
    def scaled_power(t: Value, exponent: int) -> Value:
        # In two halves, as the power alone may underflow where its product with the factorial does not.
        scale = float((-1) ** (order + 1) * math.factorial(order))
        return _power(t, exponent // 2) * scale * _power(t, exponent - exponent // 2)

    t = _over(1, x + effort.shift)
    tail = scaled_power(t, order) * _horner(t, [Fraction(1, order), *_asymptotic_series(order, effort.terms)])
    first, *rest = (scaled_power(_over(1, x + k if k else x), order + 1) for k in range(effort.shift))
    return functools.reduce(Value.__add__, reversed(rest)) + tail + first  # the two that may dominate round last


def _cotangent_derivative(order: int, x: Value) -> Value:
    """The derivative of that order of u = pi cot(pi x). It is a polynomial in u, since u' = -(pi**2 + u**2)."""
    fraction = x - compute("rint", x)
    size = compute("absolute", fraction)
    tangent = compute("tan", where(size < 0.25, size, -size + 0.5) * math.pi)
    u = where(size < 0.25, _over(math.pi, tangent), tangent * math.pi)
    coefficients, zeros = [Fraction(0), Fraction(1)], [Fraction(0)] * 2
    for n in range(1, order + 1):  # divided by order!, to stay in range
        slopes = [k * coefficient for k, coefficient in enumerate(coefficients)][1:]
        coefficients = [-(PI**2 * a + b) / n for a, b in zip(slopes + zeros, zeros + slopes)]
    result = _horner(where(fraction < 0, -u, u), coefficients) * float(math.factorial(order))
    return result if order % 2 else where(size.equals(0), math.nan, result)  # such a pole has no one sign


def polygamma(order: int, x: Value) -> Value:
    """The derivative of that order of psi, which is itself order 0."""
    wide, effort = x.to("float64"), EFFORTS[x.dtype]
    is_reflected = wide <= -0.5
    right = where(is_reflected, -wide + 1, wide)
    direct = _polygamma_by_recurrence(order, right, effort) if order else _psi_by_recurrence(right, effort)
    reflected = (-direct if order % 2 else direct) - _cotangent_derivative(order, wide)
    return where(is_reflected, reflected, direct).to(x.dtype)

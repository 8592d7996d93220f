"""Binomial, Poisson and multinomial draws, in a time that does not grow with the counts.

Small means invert the distribution function. Large ones use Hörmann's transformed rejection (BTRS and PTRS, 1993).
"""

from collections.abc import Callable

from lazyt.core import loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable
from lazyt.random.distributions import Shape, bernoulli, categorical, weights
from lazyt.random.philox import branched, fraction, unit, words
from lazyt.tensor import elementwise as ew
from lazyt.tensor.shaping import moveaxis, shape_padright

LARGE_MEAN = 10  # from which the rejection methods hold
INVERSION_STEPS = 48  # a count with a smaller mean is above this once in 1e17
MOST_TRIALS = 64  # each succeeds seven times in ten or more

Curve = Callable[[Variable], Variable]


def _parameter(x: Variable, is_valid: Variable, message: str) -> Variable:
    return prim.checked(ew.cast(prim.stop_gradient(x), "float64"), ~is_valid, ValueError, message)


def _by_inversion(state: Variable, shape: Shape, at_zero: Variable, ratio: Curve) -> Variable:
    """`ratio(k)` is the probability of k + 1 over that of k."""
    builder = loop.LoopBuilder(prim.fixed_size(INVERSION_STEPS))
    starts = (prim.constant(0, "float64"), unit(branched(state, 0), shape), at_zero)
    count, rest, mass = (builder.carry(prim.broadcast(start, shape)) for start in starts)
    following = [count + ((rest > mass) & (mass > 0)), rest - mass, mass * ratio(builder.step)]
    return loop.results(builder.close(following, [])).finals[0]


def _by_rejection(
    state: Variable, shape: Shape, is_wanted: Variable, a: Variable, b: Variable, centre: Variable, log_height: Curve
) -> Variable:
    """`a`, `b` and `centre` shape the hat function, and `log_height(k)` is the probability of k on its scale."""
    builder = loop.LoopBuilder(prim.fixed_size(MOST_TRIALS))
    count, is_open = (builder.carry(prim.broadcast(start, shape)) for start in (ew.floor(centre), is_wanted))
    u, v = (fraction(word, 32, "float64") for word in words(branched(state, builder.step + 1), shape))
    margin = 0.5 - abs(u - 0.5)
    trial = ew.floor((2 * a / margin + b) * (u - 0.5) + centre)
    is_accepted = is_open & (trial >= 0) & (ew.log(v / (a / (margin * margin) + b)) <= log_height(trial))
    still_open = is_open & ~is_accepted
    node = builder.close([ew.where(is_accepted, trial, count), still_open], [], ~still_open.any())
    return loop.results(node).finals[0]


def poisson(state: Variable, shape: Shape, mean: Variable) -> Variable:
    """Counts with this mean."""
    mean = _parameter(mean, (mean >= 0) & ew.isfinite(mean), "poisson needs a finite lam that is not negative")
    b = 0.931 + 2.53 * ew.sqrt(mean)
    offset = mean + ew.log(1.1239 + 1.1328 / (b - 3.4))

    def log_height(k: Variable) -> Variable:
        return k * ew.log(mean) - ew.gammaln(k + 1) - offset

    large = _by_rejection(state, shape, mean >= LARGE_MEAN, 0.02483 * b - 0.059, b, mean + 0.43, log_height)
    return ew.where(mean >= LARGE_MEAN, large, _by_inversion(state, shape, ew.exp(-mean), lambda k: mean / (k + 1)))


def binomial(state: Variable, shape: Shape, n: Variable, p: Variable) -> Variable:
    """The successes in `n` trials of probability `p`."""
    if prim.known_value(n) == 1:
        return bernoulli(state, shape, p)
    n = _trials(n)
    return _binomial(state, shape, n, _parameter(p, (p >= 0) & (p <= 1), "binomial needs p between 0 and 1"))


def _trials(n: Variable) -> Variable:
    return ew.floor(_parameter(n, (n >= 0) & ew.isfinite(n), "the number of trials n must be finite and not negative"))


def _binomial(state: Variable, shape: Shape, n: Variable, p: Variable) -> Variable:
    rare = ew.minimum(p, 1 - p)
    mean, odds, spread = n * rare, rare / (1 - rare), ew.sqrt(n * rare * (1 - rare))
    b = 1.15 + 2.53 * spread

    def log_mass(k: Variable) -> Variable:
        return k * ew.log(odds) - ew.gammaln(k + 1) - ew.gammaln(ew.maximum(n - k + 1, 0))  # -inf beyond n

    offset = log_mass(ew.floor((n + 1) * rare)) + ew.log((2.83 + 5.1 / b) * spread)
    a = 0.0248 * b + 0.01 * rare - 0.0873
    large = _by_rejection(state, shape, mean >= LARGE_MEAN, a, b, mean + 0.5, lambda k: log_mass(k) - offset)
    small = _by_inversion(state, shape, ew.exp(n * ew.log1p(-rare)), lambda k: odds * (n - k) / (k + 1))
    count = ew.where(mean >= LARGE_MEAN, large, ew.minimum(small, n))
    return ew.where(p > 0.5, n - count, count)


def multinomial(state: Variable, shape: Shape, n: Variable, p: Variable) -> Variable:
    """How many of `n` trials fall in each class, along a last axis that follows `shape`."""
    classes = prim.size(p, p.ndim - 1)
    if prim.known_value(n) == 1:
        return ew.equal(shape_padright(categorical(state, shape, p)), prim.iota(classes))
    p = moveaxis(weights(p), -1, 0)
    shares = ew.where(p > 0, ew.minimum(p / p[::-1].cumsum(0)[::-1], 1), 0)  # of what the earlier classes leave
    builder = loop.LoopBuilder(classes)
    left = builder.carry(prim.broadcast(_trials(n), shape))
    taken = _binomial(branched(state, builder.step), shape, left, builder.item(shares))
    return moveaxis(loop.results(builder.close([left - taken], [taken])).histories[0], 0, -1)

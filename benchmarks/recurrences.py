"""Loops from other fields, over a range of batches, states, lengths, tap depths and dtypes."""

import functools
from collections.abc import Callable

import numpy as np

from benchmarks.workloads import Array, Dialect, Workload, normal, sigmoid

Rng = np.random.Generator


def biquad(rng: Rng, channels: int, length: int, dtype: str = "float32") -> Workload:
    """Audio: a resonant filter for each channel."""

    def fn(d: Dialect, gain: Array, x: Array) -> Array:
        zero = d.xp.zeros_like(gain)
        return d.scan(lambda x, y2, y1: [gain * x + 1.25 * y1 - 0.75 * y2], [(zero, zero)], [x])[0]

    gain, signal = normal(rng, channels, dtype=dtype), normal(rng, length, channels, dtype=dtype)
    return Workload("value", fn, [gain], [signal], is_affine=True)


def holt_winters(rng: Rng, series: int, length: int, period: int) -> Workload:
    """Forecasting: exponential smoothing with a season that looks `period` steps back."""

    def fn(d: Dialect, alpha: Array, gamma: Array, seasons: Array, y: Array) -> Array:
        def step(y: Array, level: Array, loss: Array, season: Array) -> list[Array]:
            miss = y - level - season
            return [level + alpha * miss, loss + miss * miss, season + gamma * miss]

        zero = d.xp.zeros_like(alpha)
        return d.xp.sum(d.delayed_scan(step, [zero, zero], seasons, [y], period)[1])

    params = [np.full(series, 0.25), np.full(series, 0.125), normal(rng, period, series, dtype="float64")]
    return Workload("grad", fn, params, [normal(rng, length, series, dtype="float64")])


def spiking(rng: Rng, batch: int, neurons: int, length: int) -> Workload:
    """Neuroscience: leaky neurons with smooth spikes, coupled all to all."""

    def fn(d: Dialect, weights: Array, current: Array) -> Array:
        def step(current: Array, voltage: Array) -> list[Array]:
            spikes = sigmoid(d.xp, 2 * (voltage - 1))
            return [0.75 * voltage * (1 - spikes) + spikes @ weights + current]

        return d.scan(step, [d.xp.zeros_like(current[0])], [current])[0][-1]

    weights = normal(rng, neurons, neurons, scale=0.5 / neurons**0.5)
    return Workload("value", fn, [weights], [normal(rng, length, batch, neurons)])


def viterbi(rng: Rng, states: int, length: int) -> Workload:
    """Sequence analysis: the best path's score, in max-plus algebra."""

    def fn(d: Dialect, moves: Array, scores: Array) -> Array:
        (best,) = d.scan(lambda s, b: [d.xp.max(b[:, None] + moves, axis=0) + s], [scores[0]], [scores])
        return best[-1]

    return Workload("value", fn, [normal(rng, states, states)], [normal(rng, length, states)])


def lorenz(rng: Rng, members: int, length: int) -> Workload:
    """Weather: an ensemble whose state is one array with three columns."""

    def fn(d: Dialect, start: Array, rho: Array) -> Array:
        def step(s: Array) -> list[Array]:
            x, y, z = s[:, 0], s[:, 1], s[:, 2]
            return [s + d.xp.stack([10 * (y - x), x * (rho - z) - y, x * y - 2.5 * z], axis=1) / 512]

        return d.xp.mean(d.scan(step, [start], n_steps=length)[0][-1] ** 2)

    return Workload("grad", fn, [normal(rng, members, 3, dtype="float64"), np.array(12.0)], [])


def heston(rng: Rng, paths: int, length: int) -> Workload:
    """Finance: an option's price and sensitivities under stochastic volatility."""

    def fn(d: Dialect, kappa: Array, theta: Array, xi: Array, first: Array, second: Array) -> Array:
        def step(dw: Array, dz: Array, price: Array, variance: Array) -> list[Array]:
            root = d.xp.sqrt(variance * variance + 0.0009765625)
            moved = variance + kappa * (theta - variance) / length + xi * root * dz
            return [price * d.xp.exp(root * dw - 0.5 * root * root / length), moved]

        one = d.xp.ones_like(first[0])
        return d.xp.mean(d.xp.maximum(d.scan(step, [one, one * theta], [first, second])[0][-1] - 1, 0))

    noise = [normal(rng, length, paths, scale=length**-0.5) for _ in range(2)]
    return Workload("grad", fn, [np.array(x, "float32") for x in (1.5, 0.2, 0.3)], noise)


def gru(rng: Rng, batch: int, n: int, length: int, dtype: str = "float32") -> Workload:
    """Language: a gated cell, with a loss on every step."""

    def fn(d: Dialect, wx: Array, gates: Array, wh: Array, x: Array) -> Array:
        def step(x: Array, h: Array) -> list[Array]:
            fed = x @ wx
            opened = sigmoid(d.xp, fed[:, : 2 * n] + h @ gates)
            keep, reset = opened[:, :n], opened[:, n:]
            return [keep * h + (1 - keep) * d.xp.tanh(fed[:, 2 * n :] + (reset * h) @ wh)]

        return d.xp.mean(d.scan(step, [d.xp.zeros_like((x[0] @ wx)[:, :n])], [x])[0] ** 2)

    params = [normal(rng, *shape, scale=shape[0] ** -0.5, dtype=dtype) for shape in [(16, 3 * n), (n, 2 * n), (n, n)]]
    return Workload("grad", fn, params, [normal(rng, length, batch, 16, dtype=dtype)])


def wave(rng: Rng, points: int, length: int) -> Workload:
    """Seismology: how a string's energy depends on the wave speed along it."""

    def fn(d: Dialect, speed: Array, start: Array) -> Array:
        def step(before: Array, u: Array) -> list[Array]:
            bend = d.xp.concatenate([u[:1], u[:-1]]) + d.xp.concatenate([u[1:], u[-1:]]) - 2 * u
            return [2 * u - before + speed * bend]

        return d.xp.sum(d.scan(step, [(start, start)], n_steps=length)[0][-1] ** 2)

    return Workload("grad", fn, [np.full(points, 0.25)], [normal(rng, points, dtype="float64")])


def pagerank(rng: Rng, pages: int) -> Workload:
    """Networks: a matrix times a vector, until nothing changes."""

    def fn(d: Dialect, links: Array) -> Array:
        def step(rank: Array) -> tuple[list[Array], Array]:
            new = 0.875 * (links @ rank) + 0.125
            return [new], d.xp.sum(d.xp.abs(new - rank)) < 1e-6

        return d.loop_until(step, [d.xp.zeros_like(links[0])], 10_000)[0]

    links = rng.random((pages, pages))
    return Workload("value", fn, [links / links.sum(0)], [])


def egarch(rng: Rng, length: int) -> Workload:
    """Econometrics: one nonlinear state, with the likelihood added up in the step."""

    def fn(d: Dialect, omega: Array, alpha: Array, beta: Array, returns: Array) -> Array:
        def step(r: Array, level: Array, cost: Array) -> list[Array]:
            z = r * d.xp.exp(-0.5 * level)
            return [omega + alpha * d.xp.abs(z) + beta * level, cost + level + 4 * d.xp.log1p(z * z / 6)]

        zero = d.xp.zeros_like(omega)
        return d.scan(step, [zero, zero], [returns])[1][-1]

    return Workload("grad", fn, [np.array(x) for x in (-0.1, 0.15, 0.9)], [normal(rng, length, dtype="float64")])


def riccati(rng: Rng, n: int, length: int) -> Workload:
    """Control: the cost-to-go of a linear regulator, with a solve in each step."""

    def fn(d: Dialect, a: Array, b: Array, one: Array) -> Array:
        def step(p: Array) -> list[Array]:
            return [one + a.T @ p @ (a - b @ d.solve(one + b.T @ p @ b, b.T @ p @ a))]

        return d.xp.sum(d.scan(step, [one], n_steps=length)[0][-1])

    return Workload("grad", fn, [normal(rng, n, n, scale=0.7 / n**0.5, dtype="float64") for _ in range(2)], [np.eye(n)])


CASES: dict[Callable[..., Workload], list[tuple]] = {
    biquad: [(1, 10), (1, 1_000_000), (7, 100_000, "float64"), (4096, 1000)],
    holt_winters: [(1, 100_000, 365), (33, 3650, 365), (1024, 1000, 12)],
    spiking: [(1, 100, 1000), (1, 1024, 100), (5, 33, 1000), (512, 256, 50)],
    viterbi: [(3, 100_000), (45, 2000), (1024, 20)],
    lorenz: [(1, 10_000), (4096, 200)],
    heston: [(3, 10_000), (4096, 252)],
    gru: [(1, 7, 1000), (1, 200, 200), (17, 50, 100, "float64"), (4096, 16, 10), (32, 1024, 10)],
    wave: [(31, 10_000), (1024, 1000)],
    pagerank: [(10,), (1000,)],
    egarch: [(10_000,), (1_000_000,)],
    riccati: [(3, 1000), (20, 100), (100, 20)],
}  # fmt: skip


def _sized(make: Callable[..., Workload], sizes: tuple, rng: Rng) -> Workload:
    return make(rng, *sizes)


RECURRENCES = {
    "-".join([make.__name__, *map(str, sizes)]): functools.partial(_sized, make, sizes)
    for make, cases in CASES.items()
    for sizes in cases
}

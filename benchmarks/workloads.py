"""The workloads that lazyt's speed is judged on. `d` is a dialect (dialects.py).

kind: "value" computes fn; "grad" adds its gradient for every param; "hessian" gives the first
param's Hessian; "train" is one Adam step on params kept on the device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any  # an array or symbolic variable of whichever library runs the workload
Dialect = Any


@dataclass
class Workload:
    kind: str
    fn: Callable
    params: list[np.ndarray]
    data: list[np.ndarray]
    torch_layer: Callable | None = None
    is_affine: bool = False  # its loop is elementwise, and affine in its state


def normal(rng: np.random.Generator, *shape: int, scale: float = 1.0, dtype: str = "float32") -> np.ndarray:
    return np.asarray(scale * rng.standard_normal(shape), dtype)


def logsumexp(xp: Any, x: Array, axis: int) -> Array:
    top = xp.max(x, axis=axis, keepdims=True)
    return xp.sum(top, axis=axis) + xp.log(xp.sum(xp.exp(x - top), axis=axis))


def sigmoid(xp: Any, x: Array) -> Array:
    return 0.5 + 0.5 * xp.tanh(0.5 * x)


# Fusion: large arrays, no loops.


def elementwise_chain(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, x: Array, y: Array) -> Array:
        return d.xp.tanh(x * y + 0.5) * d.xp.exp(-x * x) + d.xp.log1p(y * y)

    return Workload("value", fn, [normal(rng, 4_000_003), normal(rng, 4_000_003)], [])


def softmax_xent(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, logits: Array, labels: Array) -> Array:
        return d.xp.mean(logsumexp(d.xp, logits, 1) - logits[d.xp.arange(logits.shape[0]), labels])

    return Workload("grad", fn, [normal(rng, 4096, 1000)], [rng.integers(0, 1000, 4096)])


def layernorm(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, x: Array, gain: Array, bias: Array, weight: Array) -> Array:
        centred = x - d.xp.mean(x, axis=1, keepdims=True)
        scale = d.xp.sqrt(d.xp.mean(centred * centred, axis=1, keepdims=True) + 0.0009765625)
        return d.xp.mean((centred / scale * gain + bias) * weight)

    params = [normal(rng, 4096, 768), normal(rng, 768), normal(rng, 768)]
    return Workload("grad", fn, params, [normal(rng, 4096, 768)])


def pairwise_energy(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, x: Array) -> Array:
        offsets = x[:, None, :] - x[None, :, :]
        return d.xp.mean(1 / d.xp.sqrt(d.xp.sum(offsets * offsets, axis=2) + 0.125))

    return Workload("grad", fn, [normal(rng, 1500, 3)], [])


# Small: call overhead decides, as in a scalar gradient descent or inside an MCMC sampler.


def scalar_descent(rng: np.random.Generator) -> Workload:
    return Workload("train", lambda d, w, x: (1 - x * w) ** 2, [normal(rng)], [normal(rng)])


def varying_intercepts(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, alpha: Array, beta: Array, log_sigma: Array, county: Array, x: Array, y: Array) -> Array:
        z = (y - alpha[county] - beta * x) * d.xp.exp(-log_sigma)
        return d.xp.sum(-0.5 * z * z - log_sigma) - 0.5 * d.xp.sum(alpha * alpha)

    params = [normal(rng, *shape, dtype="float64") for shape in [(85,), (), ()]]
    data = [rng.integers(0, 85, 919), normal(rng, 919, dtype="float64"), normal(rng, 919, dtype="float64")]
    return Workload("grad", fn, params, data)


def rosenbrock_hessian(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, x: Array) -> Array:
        return d.xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return Workload("hessian", fn, [normal(rng, 100, dtype="float64")], [])


# Loops: scan, taps and until.


def garch(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, omega: Array, alpha: Array, beta: Array, r: Array) -> Array:
        (var,) = d.scan(lambda r, v: [omega + alpha * r * r + beta * v], [d.xp.ones_like(omega)], [r[:-1]])
        return d.xp.sum(d.xp.log(var) + r[1:] ** 2 / var)

    params = [np.asarray(x) for x in (0.1, 0.15, 0.7)]
    return Workload("grad", fn, params, [normal(rng, 10_000, dtype="float64")], is_affine=True)


def ar2_taps(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, a1: Array, a2: Array, noise: Array) -> Array:
        zero = d.xp.zeros_like(a1)
        (y,) = d.scan(lambda e, y2, y1: [a1 * y1 + a2 * y2 + e], [(zero, zero)], [noise])
        return d.xp.mean(y * y)

    params = [normal(rng, 256, scale=0.1), normal(rng, 256, scale=0.1)]
    return Workload("grad", fn, params, [normal(rng, 2000, 256)], is_affine=True)


def hmm_forward(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, log_trans: Array, means: Array, obs: Array) -> Array:
        def step(y: Array, log_alpha: Array) -> list[Array]:
            return [logsumexp(d.xp, log_alpha[:, None] + log_trans, 0) - 0.5 * (y - means) ** 2]

        (log_alpha,) = d.scan(step, [d.xp.zeros_like(means)], [obs])
        return logsumexp(d.xp, log_alpha[-1], 0)

    params = [normal(rng, 16, 16, dtype="float64"), normal(rng, 16, dtype="float64")]
    return Workload("grad", fn, params, [normal(rng, 2000, dtype="float64")])


def kalman(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, a: Array, h: Array, q: Array, r: Array, obs: Array) -> Array:
        def step(y: Array, mean: Array, cov: Array, cost: Array) -> list[Array]:
            mean, cov = a @ mean, a @ cov @ a.T + q
            miss, s = y - h @ mean, h @ cov @ h.T + r
            gain = d.solve(s, h @ cov).T
            return [mean + gain @ miss, cov - gain @ h @ cov, cost + d.xp.sum(miss * d.solve(s, miss))]

        return d.scan(step, [d.xp.zeros_like(a[0]), q, d.xp.zeros_like(a[0, 0])], [obs])[2][-1]

    params = [normal(rng, 4, 4, scale=0.3, dtype="float64"), normal(rng, 2, 4, dtype="float64")]
    return Workload("grad", fn, params, [np.eye(4), np.eye(2), normal(rng, 1000, 2, dtype="float64")])


def rk4_ensemble(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, x0: Array, v0: Array, damping: Array) -> Array:
        def force(x: Array, v: Array) -> Array:
            return -d.xp.sin(x) - damping * v

        def step(x: Array, v: Array, dt: float = 0.015625) -> list[Array]:
            a1 = force(x, v)
            a2 = force(x + dt / 2 * v, v + dt / 2 * a1)
            a3 = force(x + dt / 2 * (v + dt / 2 * a1), v + dt / 2 * a2)
            a4 = force(x + dt * (v + dt / 2 * a2), v + dt * a3)
            return [x + dt * v + dt * dt * (a1 + a2 + a3) / 6, v + dt * (a1 + 2 * a2 + 2 * a3 + a4) / 6]

        return d.xp.mean(d.scan(lambda x, v: step(x, v), [x0, v0], n_steps=500)[0][-1] ** 2)

    params = [normal(rng, 1024, scale=0.5), normal(rng, 1024, scale=0.5), np.full(1024, 0.125, "float32")]
    return Workload("grad", fn, params, [])


def jacobi_until(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, source: Array) -> Array:
        def step(u: Array) -> tuple[list[Array], Array]:
            new = 0.498046875 * (d.xp.concatenate([u[-1:], u[:-1]]) + d.xp.concatenate([u[1:], u[:1]])) + source
            return [new], d.xp.max(d.xp.abs(new - u)) < 1e-8

        return d.loop_until(step, [d.xp.zeros_like(source)], 100_000)[0]

    return Workload("value", fn, [normal(rng, 512, dtype="float64")], [])


def rnn_train(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, wx: Array, wh: Array, wy: Array, x: Array, y: Array) -> Array:
        (h,) = d.scan(lambda x, h: [d.xp.tanh(x @ wx + h @ wh)], [d.xp.zeros_like(x[0] @ wx)], [x])
        return d.xp.mean((h[-1] @ wy - y) ** 2)

    params = [normal(rng, *shape, scale=0.12) for shape in [(8, 64), (64, 64), (64,)]]
    return Workload("train", fn, params, [normal(rng, 200, 16, 8), normal(rng, 16)])


def lstm_train(rng: np.random.Generator, n: int = 128) -> Workload:
    def fn(d: Dialect, wx: Array, wh: Array, bias: Array, wy: Array, x: Array, y: Array) -> Array:
        def step(x: Array, h: Array, c: Array) -> list[Array]:
            z = x @ wx + h @ wh + bias
            i, f, o = (sigmoid(d.xp, z[:, k * n : (k + 1) * n]) for k in range(3))
            c = f * c + i * d.xp.tanh(z[:, 3 * n :])
            return [o * d.xp.tanh(c), c]

        zero = d.xp.zeros_like((x[0] @ wx)[:, :n])
        return d.xp.mean((d.scan(step, [zero, zero], [x])[0][-1] @ wy - y) ** 2)

    def layer(torch: Any, wx: Array, wh: Array, bias: Array, wy: Array, x: Array, y: Array) -> Array:
        weights = [torch.cat([w.t()[: 2 * n], w.t()[3 * n :], w.t()[2 * n : 3 * n]]) for w in (wx, wh, bias)]
        zero = x.new_zeros(1, x.shape[1], n)
        h = torch.lstm(x, (zero, zero), [*weights, torch.zeros_like(bias)], True, 1, 0.0, True, False, False)[1]
        return ((h[0] @ wy - y) ** 2).mean()

    params = [normal(rng, *shape, scale=0.08) for shape in [(32, 4 * n), (n, 4 * n), (4 * n,), (n,)]]
    return Workload("train", fn, params, [normal(rng, 100, 32, 32), normal(rng, 32)], layer)


# Dense: matrix products decide.


def mlp_train(rng: np.random.Generator) -> Workload:
    def fn(d: Dialect, w1: Array, b1: Array, w2: Array, b2: Array, x: Array, labels: Array) -> Array:
        logits = d.xp.tanh(x @ w1 + b1) @ w2 + b2
        return d.xp.mean(logsumexp(d.xp, logits, 1) - logits[d.xp.arange(x.shape[0]), labels])

    params = [normal(rng, *shape, scale=0.04) for shape in [(784, 500), (500,), (500, 10), (10,)]]
    return Workload("train", fn, params, [normal(rng, 128, 784), rng.integers(0, 10, 128)])


WORKLOADS = {make.__name__: make for make in [
    elementwise_chain, softmax_xent, layernorm, pairwise_energy,
    scalar_descent, varying_intercepts, rosenbrock_hessian,
    garch, ar2_taps, hmm_forward, kalman, rk4_ensemble, jacobi_until, rnn_train, lstm_train,
    mlp_train,
]}  # fmt: skip

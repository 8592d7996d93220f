"""Random recurrences over a batch of lanes, written once for lazyt and for a plain Python loop on torch."""

import numpy as np
import torch

import lazyt
import lazyt.tensor as T

# Each term is made from the step's arguments `s`. These keep the step affine in its state.
AFFINE = [
    lambda xp, s: s.h * s.gain,
    lambda xp, s: s.old * xp.cos(s.x),
    lambda xp, s: -s.h / (2 + s.x * s.x),
    lambda xp, s: xp.where(s.x > 0, s.old, s.gain),
    lambda xp, s: xp.exp(-s.x * s.x) * s.gain,
    lambda xp, s: s.x * (s.t % 3),
]
OTHERS = [
    lambda xp, s: xp.tanh(s.h @ s.w),
    lambda xp, s: xp.tanh(s.x @ s.w + s.old @ s.w.T),
    lambda xp, s: s.x @ s.w,
    lambda xp, s: xp.sin(s.h * s.old + s.gain),
    lambda xp, s: xp.softmax(s.h, -1),
    lambda xp, s: xp.concatenate([s.h[:, 1:], s.old[:, :1]], 1),
    lambda xp, s: s.h.mean(0)[None] * s.x,
    lambda xp, s: s.table[s.t % 3] * s.h,
    lambda xp, s: s.table[s.code] * s.old,
    lambda xp, s: xp.cumsum(s.h, 1) / 8,
    lambda xp, s: s.choose(s.x.sum() > 0, xp.sin(s.h), s.old * s.gain),
]


class Step:
    def __init__(self, **arguments):
        vars(self).update(arguments)


class Recurrence:
    def __init__(self, rng, is_affine, **fixed):
        self.lanes, self.width = rng.choice([1, 2, 5, 11]), rng.choice([1, 3, 6, 19])
        self.length, self.depth = rng.choice([1, 4, 7, 13]), rng.choice([2, 3] if is_affine else [2, 3, 6])
        self.terms = rng.sample(range(len(AFFINE) + (not is_affine) * len(OTHERS)), rng.randint(1, 4))
        self.last_step = None if is_affine or rng.random() < 0.6 else rng.randrange(self.length + 2)
        self.reads_history, self.with_gradient = rng.random() < 0.6, rng.random() < 0.6
        vars(self).update(fixed)
        data, shape = np.random.default_rng(rng.randrange(2**32)), (self.lanes, self.width)
        shapes = [(self.length, *shape), (self.depth, *shape), (self.width,), (self.width,) * 2, (3, self.width)]
        self.inputs = [data.normal(size=shape) / 2 for shape in shapes]
        self.codes = data.integers(-3, 3, (self.length, self.lanes))

    def __repr__(self):
        return repr({name: value for name, value in vars(self).items() if name not in ("inputs", "codes")})

    def _step(self, xp, total, **arguments):
        terms = [[*AFFINE, *OTHERS][k](xp, Step(**arguments)) for k in self.terms]
        new = sum(terms, arguments["x"]) / 2
        return new, total + (new * arguments["x"]).sum(0) / 3

    def _results(self, history, totals):
        outputs = [history if self.reads_history else history[-1], totals[-1]]
        return outputs, sum((output * output).sum() for output in outputs)

    def compiled(self):
        xs, past, gain, w, table = inputs = [T.tensor("float64", [False] * x.ndim) for x in self.inputs]
        codes = T.lmatrix()

        def step(x, code, t, old, h, total):
            arguments = dict(x=x, code=code, t=t, old=old, h=h, gain=gain, w=w, table=table)  # noqa: C408
            new = self._step(T, total, choose=lazyt.ifelse, **arguments)
            return new if self.last_step is None else (new, lazyt.until(t + 0 * new[0].sum() >= self.last_step))

        states = [{"initial": past, "taps": [-self.depth, -1]}, T.zeros_like(gain)]
        outputs, cost = self._results(*lazyt.scan(step, [xs, codes, T.arange(xs.shape[0])], states)[0])
        outputs += T.grad(cost, inputs, disconnected_inputs="ignore") if self.with_gradient else []
        return lazyt.function([*inputs, codes], outputs, on_unused_input="ignore")

    def looped(self):
        xs, past, gain, w, table = inputs = [torch.tensor(x, requires_grad=True) for x in self.inputs]
        history, totals = list(past), [torch.zeros_like(gain)]
        for t, (x, code) in enumerate(zip(xs, torch.tensor(self.codes))):
            arguments = dict(x=x, code=code, t=t, old=history[-self.depth], h=history[-1], gain=gain, w=w, table=table)  # noqa: C408
            new, total = self._step(torch, totals[-1], choose=torch.where, **arguments)
            history, totals = [*history, new], [*totals, total]
            if t == self.last_step:
                break
        outputs, cost = self._results(torch.stack(history[self.depth :]), totals)
        outputs += torch.autograd.grad(cost, inputs, materialize_grads=True) if self.with_gradient else []
        return [output.detach().numpy() for output in outputs]

    def check(self):
        """Gives the plan."""
        f = self.compiled()
        for got, want in zip(f(*self.inputs, self.codes), self.looped(), strict=True):
            np.testing.assert_allclose(got, want, 1e-9, 1e-10, strict=True)
        return str(f.explain(*self.inputs, self.codes))

"""One small vocabulary over lazyt and its peers, so each workload's maths is written once.

A dialect has `xp` (the array namespace), `scan`, `loop_until`, `solve` and `compile`.
`compile(workload)` returns a no-argument callable that does one full call and waits for it.
After a training workload is compiled, `moments()` gives Adam's first moments, which show its gradients.
"""

import importlib
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from benchmarks.workloads import Array, Workload

Call = Callable[[], list[Array]]


class Unsupported(Exception):
    """The library has no fair way to run this workload on this device."""


class TheanoStyle:
    """lazyt and PyTensor: the same symbolic program, with sizes unknown at compile time."""

    def __init__(self, package: str, device: str) -> None:
        self.lib = importlib.import_module(package)
        self.xp = importlib.import_module(f"{package}.tensor")
        self.device = device
        if package == "lazyt":
            importlib.import_module("torch")  # imports stay out of every library's first-result time
            self.lib.config.device = device
        elif device != "cpu":
            raise Unsupported

    def scan(self, step: Callable, init: list, sequences: Sequence = (), n_steps: int | None = None) -> list[Array]:
        """Run `step(*items, *state) -> state`; give each state's history.

        A tuple in `init` holds taps, oldest first.
        """
        info = [
            {"initial": self.xp.stack(list(x)), "taps": list(range(-len(x), 0))} if isinstance(x, tuple) else x
            for x in init
        ]
        out, _ = self.lib.scan(step, sequences=list(sequences), outputs_info=info, n_steps=n_steps)
        return out if isinstance(out, list) else [out]

    def delayed_scan(
        self, step: Callable, init: list[Array], past: Array, sequences: Sequence, depth: int
    ) -> list[Array]:
        """Like `scan`, with one more state that a step sees `depth` steps later. Gives the others' last values."""
        info = [*init, {"initial": past, "taps": [-depth]}]
        return [x[-1] for x in self.lib.scan(step, sequences=list(sequences), outputs_info=info)[0][:-1]]

    def loop_until(self, step: Callable, init: list[Array], max_steps: int) -> list[Array]:
        """Run `step(*state) -> (state, done)`; give the last state."""
        until = getattr(self.lib, "until", None) or importlib.import_module("pytensor.scan").until

        def body(*state: Array) -> tuple:
            new, done = step(*state)
            return new, until(done)

        out, _ = self.lib.scan(body, outputs_info=init, n_steps=max_steps)
        return [x[-1] for x in (out if isinstance(out, list) else [out])]

    def solve(self, a: Array, b: Array) -> Array:
        return self.xp.linalg.solve(a, b)

    def build(self, w: Workload) -> tuple[Callable, list[np.ndarray]]:
        """Give the compiled function and the arguments to call it with."""
        T, lib = self.xp, self.lib

        def symbol(a: np.ndarray) -> Array:
            return T.TensorType(str(a.dtype), (False,) * a.ndim)()

        data = [symbol(a) for a in w.data]
        params = [lib.shared(a) if w.kind == "train" else symbol(a) for a in w.params]
        out, updates = w.fn(self, *params, *data), []
        self.moments = lambda: [m.get_value() for m, _ in updates[1::3]]
        if w.kind == "value":
            outs = [out]
        elif w.kind == "hessian":
            outs = [lib.gradient.hessian(out, params[0])]
        elif w.kind == "grad":
            outs = [out, *lib.grad(out, params)]
        else:
            outs = [out]
            for p, g, a in zip(params, lib.grad(out, params), w.params):
                m, v = lib.shared(np.zeros_like(a)), lib.shared(np.zeros_like(a))
                updates += zip((p, m, v), adam(T, p, m, v, g, a.dtype.type))
        inputs, args = (data, w.data) if w.kind == "train" else (params + data, w.params + w.data)
        return lib.function(inputs, outs, updates=updates), args

    def compile(self, w: Workload) -> Call:
        f, args = self.build(w)
        if self.device != "cuda":
            return lambda: f(*args)
        import torch

        args = [torch.as_tensor(a, device="cuda") for a in args]
        return lambda: (f(*args), torch.cuda.synchronize())[0]


class Jax:
    def __init__(self, device: str, unroll: int = 1) -> None:
        import jax

        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_platforms", device)
        jax.config.update("jax_default_matmul_precision", "highest")
        self.jax, self.xp, self.unroll = jax, jax.numpy, unroll

    def scan(self, step: Callable, init: list, sequences: Sequence = (), n_steps: int | None = None) -> list[Array]:
        def body(windows: list[tuple], items: tuple) -> tuple:
            new = step(*items, *(x for window in windows for x in window))
            return [(*window[1:], x) for window, x in zip(windows, new)], new

        windows = [x if isinstance(x, tuple) else (x,) for x in init]
        return self.jax.lax.scan(body, windows, tuple(sequences), length=n_steps, unroll=self.unroll)[1]

    def delayed_scan(
        self, step: Callable, init: list[Array], past: Array, sequences: Sequence, depth: int
    ) -> list[Array]:
        def body(carry: tuple, items: tuple) -> tuple:
            state, ring, slot = carry
            *state, newest = step(*items, *state, ring[slot])
            return (state, ring.at[slot].set(newest), (slot + 1) % depth), None

        return self.jax.lax.scan(body, (init, past, 0), tuple(sequences))[0][0]

    def loop_until(self, step: Callable, init: list[Array], max_steps: int) -> list[Array]:
        return self.jax.lax.while_loop(
            lambda c: ~c[1] & (c[2] < max_steps), lambda c: (*step(*c[0]), c[2] + 1), (init, False, 0)
        )[0]

    def solve(self, a: Array, b: Array) -> Array:
        return self.xp.linalg.solve(a, b)

    def compile(self, w: Workload) -> Call:
        jax = self.jax
        params, data = jax.device_put((w.params, w.data))

        def value(params: list[Array], data: list[Array]) -> Array:
            return w.fn(self, *params, *data)

        def grad(params: list[Array], data: list[Array]) -> list[Array]:
            out, grads = jax.value_and_grad(value)(params, data)
            return [out, *grads]

        def train(state: list[tuple], data: list[Array]) -> tuple:
            out, *grads = grad([s[0] for s in state], data)
            return out, [adam(self.xp, *s, g, g.dtype.type) for s, g in zip(state, grads)]

        if w.kind == "train":
            f = jax.jit(train, donate_argnums=0)
            state = [(p, self.xp.zeros_like(p), self.xp.zeros_like(p)) for p in params]
            self.moments = lambda: [s[1] for s in state]

            def call() -> list[Array]:
                out, state[:] = f(state, data)
                return [out.block_until_ready()]

            return call
        f = jax.jit(
            {
                "value": lambda p, d: [value(p, d)],
                "grad": grad,
                "hessian": lambda p, d: [jax.hessian(value)(p, d)[0][0]],
            }[w.kind]
        )
        return lambda: [x.block_until_ready() for x in f(params, data)]


class JaxAssociative(Jax):
    """An affine step is a small matrix for each lane, and `associative_scan` multiplies those in parallel."""

    def scan(self, step: Callable, init: list, sequences: Sequence = (), n_steps: int | None = None) -> list[Array]:
        (taps,) = (x if isinstance(x, tuple) else (x,) for x in init)
        zero, order = self.xp.zeros_like(taps[0]), range(len(taps))

        def affine_map(*items: Array) -> tuple[list, list]:
            offset, linear = self.jax.linearize(lambda *old: [*old[1:], *step(*items, *old)], *[zero] * len(taps))
            return [linear(*(zero + (i == j) for i in order)) for j in order], offset

        def times(columns: list, vector: Sequence[Array]) -> list[Array]:
            return [sum(columns[j][i] * vector[j] for j in order) for i in order]

        def compose(first: tuple, then: tuple) -> tuple[list, list]:
            offset = [a + b for a, b in zip(times(then[0], first[1]), then[1])]
            return [times(then[0], column) for column in first[0]], offset

        columns, offset = self.jax.lax.associative_scan(compose, self.jax.vmap(affine_map)(*sequences))
        return [times(columns, taps)[-1] + offset[-1]]

    def compile(self, w: Workload) -> Call:
        if not w.is_affine:
            raise Unsupported
        return super().compile(w)


class TorchCompile:
    """Loop-free workloads only: torch.compile unrolls Python loops."""

    def __init__(self, device: str) -> None:
        import torch

        torch.set_default_device(device if device == "cuda" else None)
        self.torch, self.device = torch, device
        self.xp = SimpleNamespace(**vars(torch) | {"max": torch.amax})

    def scan(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported

    loop_until = delayed_scan = scan

    def load(self, w: Workload) -> tuple[list[Array], list[Array]]:
        """Put the params, Adam's state and the data on the device."""
        torch = self.torch
        params, data = ([torch.tensor(a, device=self.device) for a in group] for group in (w.params, w.data))
        self.state = [(p, torch.zeros_like(p), torch.zeros_like(p)) for p in params]
        return params, data

    def update(self, grads: Sequence[Array]) -> None:
        for s, g in zip(self.state, grads):
            for old, new in zip(s, adam(self.xp, *s, g, float)):
                old.copy_(new)

    def moments(self) -> list[Array]:
        return [s[1] for s in self.state]

    def eager(self, w: Workload) -> Call:
        torch = self.torch
        params, data = self.load(w)

        def value(params: list[Array]) -> Array:
            return w.fn(self, *params, *data)

        def grad() -> list[Array]:
            grads, out = torch.func.grad_and_value(value)(params)
            return [out, *grads]

        def train() -> list[Array]:
            out, *grads = grad()
            self.update(grads)
            return [out]

        def hessian() -> list[Array]:
            return [torch.func.hessian(lambda p: value([p, *params[1:]]))(params[0])]

        value(params)  # refuse a loop here, outside the compiler
        return {"value": lambda: [value(params)], "grad": grad, "train": train, "hessian": hessian}[w.kind]

    def compile(self, w: Workload) -> Call:
        f = self.torch.compile(self.eager(w), mode="reduce-overhead" if self.device == "cuda" else None)
        return f if self.device == "cpu" else lambda: (f(), self.torch.cuda.synchronize())[0]


class TorchGraph(TorchCompile):
    """Python loops of eager operations. On a GPU the second call is captured as a CUDA graph, and then replayed."""

    def scan(self, step: Callable, init: list, sequences: Sequence = (), n_steps: int | None = None) -> list[Array]:
        windows, rows = [x if isinstance(x, tuple) else (x,) for x in init], []
        for items in zip(*sequences) if sequences else [()] * n_steps:
            rows.append(step(*items, *(x for window in windows for x in window)))
            windows = [(*window[1:], x) for window, x in zip(windows, rows[-1])]
        return [self.torch.stack(history) for history in zip(*rows)]

    def solve(self, a: Array, b: Array) -> Array:
        return self.torch.linalg.solve_ex(a, b).result  # `solve` reads a flag back, which a capture forbids

    def compile(self, w: Workload) -> Call:
        cuda, f = self.torch.cuda, self.eager(w)
        if self.device == "cpu":
            return f

        def calls() -> Iterator[list[Array]]:
            graph, aside = cuda.CUDAGraph(), cuda.Stream()
            cuda.synchronize()
            with cuda.stream(aside):
                results = f()
            cuda.synchronize()
            yield results
            with cuda.graph(graph, stream=aside):
                results = f()
            while True:
                graph.replay()
                cuda.synchronize()
                yield results

        return calls().__next__


class TorchLayer(TorchCompile):
    """Workloads that torch has a hand-tuned layer for: oneDNN on the CPU, cuDNN on a GPU."""

    def compile(self, w: Workload) -> Call:
        if w.torch_layer is None:
            raise Unsupported
        torch = self.torch
        torch.backends.cudnn.allow_tf32 = False
        params, data = self.load(w)
        for p in params:
            p.requires_grad_()

        def train() -> list[Array]:
            out = w.torch_layer(torch, *params, *data)
            grads = torch.autograd.grad(out, params)
            with torch.no_grad():
                self.update(grads)
            return [out.detach().cpu()]

        return train


def adam(xp: Any, p: Array, m: Array, v: Array, g: Array, real: type) -> tuple[Array, Array, Array]:
    m = real(0.9) * m + real(0.1) * g
    v = real(0.999) * v + real(0.001) * g * g
    return p - real(1e-4) * m / (xp.sqrt(v) + real(1e-6)), m, v


DIALECTS = {
    "lazyt": lambda device: TheanoStyle("lazyt", device),
    "pytensor": lambda device: TheanoStyle("pytensor", device),
    "jax": Jax,
    "jax-unroll8": lambda device: Jax(device, unroll=8),
    "jax-associative": JaxAssociative,
    "torch.compile": TorchCompile,
    "torch.graph": TorchGraph,
    "torch.nn": TorchLayer,
}


def package_of(library: str) -> str:
    """The package that a key of `DIALECTS` needs."""
    return library.partition(".")[0].partition("-")[0]

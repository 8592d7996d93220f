"""Kernel throughput in GB/s, beside the device's measured copy bandwidth.

A kernel is credited with reading each input and writing each output once. Its time is that of a whole call,
which allocates its output; the copy goes into memory that exists already. Results must agree with NumPy's.
"""

import argparse
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import lazyt
import lazyt.tensor as T
from benchmarks import machine, table
from benchmarks.measure import agrees, median_seconds, on_host

DEFAULT_SIDE = {"cpu": 4096, "cuda": 8192}  # 64 MiB and 256 MiB an array, to overflow the caches
CUDA_BURST = 10  # calls queued for each synchronisation, so that the time is the kernels' and not the wait's

Formula = Callable[..., Any]  # takes NumPy or lazyt.tensor, and then the arrays


def chain(xp: Any, x: Any, y: Any) -> Any:
    return xp.tanh(x * y + 0.5) * xp.exp(-x * x) + xp.log1p(y * y)


def softmax(xp: Any, x: Any) -> Any:
    weights = xp.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def layer_norm(xp: Any, x: Any, gain: Any, bias: Any) -> Any:
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / xp.sqrt((centred * centred).mean(axis=1, keepdims=True) + 1e-5) * gain + bias


def cases(side: int) -> Iterator[tuple[str, Formula, list[np.ndarray]]]:
    rng = np.random.default_rng(0)

    def uniform(*shape: int) -> np.ndarray:
        return rng.random(shape, np.float32)

    square, odd, vector = uniform(side, side), uniform(side + 3, side - 1), uniform(side * side + 3)
    yield "add a scalar", lambda xp, x: x + 1, [square]
    yield "elementwise chain", chain, [vector, uniform(len(vector))]
    yield "full sum", lambda xp, x: x.sum(), [vector]
    for matrix in (square, odd):
        rows, columns = matrix.shape
        yield "row sum", lambda xp, x: x.sum(axis=1), [matrix]
        yield "column sum", lambda xp, x: x.sum(axis=0), [matrix]
        yield "row softmax", softmax, [matrix]
        yield "layer norm", layer_norm, [matrix, uniform(columns), uniform(columns)]
        yield "transpose", lambda xp, x: x.T, [matrix]
        yield "gather of rows", lambda xp, x, order: x[order], [matrix, rng.permutation(rows)]


def gigabytes_per_second(call: Callable[[], object], nbytes: int, device: str, duration: float) -> float:
    def burst() -> None:
        for _ in range(CUDA_BURST):
            call()
        torch.cuda.synchronize()

    seconds = median_seconds(burst, duration) / CUDA_BURST if device == "cuda" else median_seconds(call, duration)
    return nbytes / seconds / 1e9


def copy_bandwidth(side: int, device: str, duration: float) -> float:
    source, target = torch.ones(side, side, device=device), torch.zeros(side, side, device=device)
    return gigabytes_per_second(lambda: target.copy_(source), source.nbytes + target.nbytes, device, duration)


def kernel_throughput(formula: Formula, arrays: list[np.ndarray], device: str, duration: float) -> float:
    inputs = [T.TensorType(str(array.dtype), (False,) * array.ndim)() for array in arrays]
    function = lazyt.function(inputs, formula(T, *inputs))
    args = [torch.as_tensor(array, device=device) for array in arrays] if device == "cuda" else arrays
    result = on_host(function(*args))
    if not agrees([result], [formula(np, *arrays)]):
        raise AssertionError("the result differs from NumPy's")
    nbytes = result.nbytes + sum(array.nbytes for array in arrays)
    return gigabytes_per_second(lambda: function(*args), nbytes, device, duration)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    machine.add_device_option(parser)
    parser.add_argument("--side", type=int, help=f"arrays have about SIDE x SIDE elements (default: {DEFAULT_SIDE})")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to time each kernel")
    args = parser.parse_args(argv)
    lazyt.config.device = args.device
    side = args.side or DEFAULT_SIDE[args.device]

    table.print_header(machine.describe(args.device), "Kernel", "float32 input", "GB/s", "Share of copy")
    copy = copy_bandwidth(side, args.device, args.seconds)
    table.print_row("torch `copy_`", f"{side} x {side}", f"{copy:,.1f}", "100%")
    failed = False
    for name, formula, arrays in cases(side):
        shape = " x ".join(map(str, arrays[0].shape))
        try:
            rate = kernel_throughput(formula, arrays, args.device, args.seconds)
        except Exception:
            traceback.print_exc()
            table.print_row(name, shape, "FAILED", "-")
            failed = True
        else:
            table.print_row(name, shape, f"{rate:,.1f}", f"{rate / copy:.0%}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

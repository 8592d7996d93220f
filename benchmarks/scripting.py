"""What lazy arrays and `jit` cost: the overhead on tiny arrays, and a large expression beside NumPy and numexpr.

A lazy time covers recording ten operations, running their cached code and waiting for the result, on arrays
that were wrapped beforehand. NumPy and numexpr run on the CPU. Results must agree with NumPy's.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import lazyt
from benchmarks import machine, table
from benchmarks.measure import agrees, median_seconds, on_host

TINY = 8
FOR_NUMEXPR = "tanh(x * y + half) * exp(-x * x) + log1p(y * y)"  # a literal 0.5 would widen float32 there


def ten_operations(x: Any, y: Any) -> Any:
    return np.tanh(x * y + 0.5) * np.exp(-x * x) + np.log1p(y * y)


def contenders(x: np.ndarray, y: np.ndarray, device: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    yield "NumPy", lambda: ten_operations(x, y)
    if machine.is_installed("numexpr"):
        import numexpr

        yield "numexpr", lambda: numexpr.evaluate(FOR_NUMEXPR, {"x": x, "y": y, "half": x.dtype.type(0.5)})

    def finished(call: Callable[[], Any]) -> Callable[[], Any]:
        return (lambda: (call(), torch.cuda.synchronize())[0]) if device == "cuda" else call

    lazy_x, lazy_y = lazyt.asarray(x), lazyt.asarray(y)
    yield "lazy arrays", finished(lambda: lazyt.eval(ten_operations(lazy_x, lazy_y)))
    args = [torch.as_tensor(array, device=device) for array in (x, y)] if device == "cuda" else [x, y]
    jitted = lazyt.jit(ten_operations)
    yield "`lazyt.jit`", finished(lambda: jitted(*args))
    inputs = [lazyt.tensor.vector(dtype=x.dtype.name) for _ in args]
    function = lazyt.function(inputs, ten_operations(*inputs))
    yield "`lazyt.function`", finished(lambda: function(*args))


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    machine.add_device_option(parser)
    parser.add_argument("--size", type=int, default=10_000_000, help="the number of elements in the large arrays")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each row")
    args = parser.parse_args(argv)
    lazyt.config.device = args.device
    rng = np.random.default_rng(0)

    caption = machine.describe(args.device, ["numexpr"] if machine.is_installed("numexpr") else [])
    table.print_header(caption, "Ten operations by", "Elements", "dtype", "Microseconds", "Speed over NumPy")
    failed = False
    for size, dtype in [(TINY, "float32"), (args.size, "float32"), (args.size, "float64")]:
        x, y = rng.random((2, size), dtype)
        expected, times = ten_operations(x, y), {}
        for name, call in contenders(x, y, args.device):
            if agrees([on_host(call())], [expected]):
                times[name] = median_seconds(call, args.seconds)
                cells = f"{times[name] * 1e6:,.1f}", f"{times['NumPy'] / times[name]:.2f}x"
            else:
                cells, failed = ("FAILED", "-"), True
            table.print_row(name, f"{size:,}", dtype, *cells)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

"""Time each family of operations beside NumPy and torch, over sizes, shapes, strides and dtypes.

The ratio is the quicker peer's time, plus an allowance for the call, over lazyt's. Results must agree with NumPy's.
"""

import argparse
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

import lazyt
import lazyt.tensor as T
from benchmarks import machine, table
from benchmarks.measure import median_seconds
from lazyt.core.dtypes import FLOATS, ITEMSIZE, canonical
from lazyt.host.interchange import to_numpy, to_torch

ALLOWANCE = 3e-6  # seconds
GOAL = 0.8
SETTLE = 0.15  # seconds, for which the threads of NumPy's BLAS spin after a product
SIZES = [10**power for power in range(1, 9)]
WIDE_SIZES = [10**2, 10**4, 10**6]  # at which every dtype is timed
MOST_SIZE = {"matmul": 10**7, "sort": 10**7, "argsort": 10**6}
MOST_INTEGER_PRODUCT = 10**4


class Case(NamedTuple):
    """`formula` takes lazyt.tensor or NumPy, then an array of each of `operands`."""

    operands: str  # x: data; i: row numbers; t: data with the axes of x in reverse; v: a row
    formula: Callable[..., Any]
    on_torch: Callable[..., Any] | None = None  # where it spells the formula differently


def _added_at(xp: Any, x: Any, i: Any, y: Any) -> Any:
    if xp is T:
        return T.inc_subtensor(x[i], y)
    np.add.at(out := x.copy(), i, y)
    return out


CASES = {
    "add": Case("xx", lambda xp, x, y: x + y),
    "add a row": Case("xv", lambda xp, x, row: x + row),
    "exp": Case("x", lambda xp, x: xp.exp(x)),
    "where": Case("xx", lambda xp, x, y: xp.where(x > y, x, y)),
    "sum": Case("x", lambda xp, x: x.sum()),
    "sum 0": Case("x", lambda xp, x: x.sum(0)),
    "sum -1": Case("x", lambda xp, x: x.sum(-1)),
    "max 0": Case("x", lambda xp, x: x.max(0), lambda x: x.amax(0)),
    "max -1": Case("x", lambda xp, x: x.max(-1), lambda x: x.amax(-1)),
    "argmax -1": Case("x", lambda xp, x: x.argmax(-1)),
    "cumsum 0": Case("x", lambda xp, x: x.cumsum(0)),
    "cumsum -1": Case("x", lambda xp, x: x.cumsum(-1)),
    "gather": Case("xi", lambda xp, x, i: x[i]),
    "scatter": Case("xix", _added_at, lambda x, i, y: x.index_add(0, i, y)),
    "concat 0": Case("xx", lambda xp, x, y: xp.concatenate([x, y], 0)),
    "concat -1": Case("xx", lambda xp, x, y: xp.concatenate([x, y], -1)),
    "matmul": Case("xt", lambda xp, x, y: y @ x),
    "matvec": Case("xv", lambda xp, x, row: x @ row),
    "sort": Case("x", lambda xp, x: xp.sort(x), lambda x: x.sort().values),
    "argsort": Case("x", lambda xp, x: xp.argsort(x, kind="stable"), lambda x: x.argsort(stable=True)),
}


def _odd_square(size: int) -> tuple[int, int]:
    side = math.isqrt(size) | 1
    return side, size // side


# The shape for a size, and a view with that shape of an array that `fill` makes.
LAYOUTS: dict[str, tuple[Callable[[int], tuple[int, ...]], Callable[..., np.ndarray]]] = {
    "vector": (lambda size: (size + 1,), lambda fill, shape: fill(shape)),
    "matrix": (_odd_square, lambda fill, shape: fill(shape)),
    "n x 3": (lambda size: (size // 3, 3), lambda fill, shape: fill(shape)),
    "transposed": (_odd_square, lambda fill, shape: fill(shape[::-1]).T),
    "every other": (_odd_square, lambda fill, shape: fill((*shape[:-1], 2 * shape[-1]))[..., ::2]),
}


def operands(case: Case, layout: str, size: int, dtype: str) -> list[np.ndarray]:
    dtype, rng, (shape_for, view) = canonical(dtype), np.random.default_rng(0), LAYOUTS[layout]
    shape = shape_for(size)

    def fill(whole: tuple[int, ...]) -> np.ndarray:
        values = rng.random(whole, np.float32)
        return (values > 0.5 if dtype == "bool" else values if dtype in FLOATS else values * 100).astype(dtype)

    makers = {
        "x": lambda: view(fill, shape),
        "t": lambda: view(fill, shape[::-1]),
        "v": lambda: fill(shape[-1:]),
        "i": lambda: rng.integers(0, shape[0], shape[0]),
    }
    return [makers[letter]() for letter in case.operands]


def points(names: list[str], layouts: list[str], sizes: list[int], dtypes: list[str]) -> Iterator[tuple]:
    for name in names:
        for layout, size, dtype in ((a, b, c) for a in layouts for b in sizes for c in dtypes):
            is_repeat = layout == "vector" and (name.endswith(" 0") or name in ("sum -1", "matmul", "add a row"))
            is_wide = dtype == "float32" or (size in WIDE_SIZES and layout in ("vector", "matrix"))
            most = MOST_SIZE.get(name, size) if dtype in FLOATS or name != "matmul" else MOST_INTEGER_PRODUCT
            if is_wide and not is_repeat and size <= most and (dtype in FLOATS or name != "exp"):
                yield name, layout, size, dtype


def times(name: str, arrays: list[np.ndarray], device: str, duration: float) -> list[float]:
    """For lazyt, NumPy and torch. A peer that lacks the operation, or the device, takes for ever."""
    case = CASES[name]
    inputs = [T.TensorType(array.dtype, (False,) * array.ndim)() for array in arrays]
    f, tensors = lazyt.function(inputs, case.formula(T, *inputs)), [to_torch(x).to(device) for x in arrays]
    ours = functools.partial(f, *(arrays if device == "cpu" else tensors))
    is_half = arrays[0].dtype.name.endswith("float16")
    exact = [x.astype("float32") if is_half and x.dtype == arrays[0].dtype else x for x in arrays]
    with np.errstate(over="ignore"):
        got = to_numpy(ours())
        want = np.asarray(case.formula(np, *exact)).astype(got.dtype)
    if not np.allclose(got.reshape(-1)[:10_000].astype(float), want.reshape(-1)[:10_000].astype(float), 1e-2):
        raise AssertionError("the result differs from NumPy's")
    on_torch = functools.partial(case.on_torch or functools.partial(case.formula, torch), *tensors)
    on_numpy = functools.partial(case.formula, np, *arrays)

    def seconds(call: Callable[[], object]) -> float:
        time.sleep(SETTLE if name in ("matmul", "matvec") and arrays[0].size > 5000 else 0)
        try:
            call()
        except (NotImplementedError, RuntimeError):
            return math.inf
        return median_seconds(call if device == "cpu" else lambda: (call(), torch.cuda.synchronize()), duration)

    with np.errstate(all="ignore"):
        return [seconds(ours), seconds(on_numpy) if device == "cpu" else math.inf, seconds(on_torch)]


def _ratio(seconds: list[float]) -> float:
    return (min(seconds[1:]) + ALLOWANCE) / seconds[0]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    machine.add_device_option(parser)
    parser.add_argument("names", nargs="*", default=list(CASES), help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--layouts", nargs="+", default=list(LAYOUTS), choices=list(LAYOUTS))
    parser.add_argument("--sizes", nargs="+", default=SIZES, type=lambda text: int(float(text)))
    parser.add_argument("--dtypes", nargs="+", default=list(ITEMSIZE), choices=list(ITEMSIZE))
    parser.add_argument("--seconds", type=float, default=0.01, help="how long to time each library at each point")
    parser.add_argument("--below", type=float, default=math.inf, help="print only the ratios below this")
    args = parser.parse_args(argv)
    if unknown := set(args.names) - set(CASES):
        parser.error(f"no operation is named {unknown.pop()!r}")
    lazyt.config.device = args.device
    columns = "Operation", "Layout", "Elements", "Dtype", "lazyt us", "NumPy us", "torch us", "Ratio"
    table.print_header(machine.describe(args.device), *columns)
    ratios = []
    for name, layout, size, dtype in points(args.names, args.layouts, args.sizes, args.dtypes):
        arrays = operands(CASES[name], layout, size, dtype)
        found = times(name, arrays, args.device, args.seconds)
        if _ratio(found) < GOAL:  # for longer, in case two threads had been sharing a core
            found = list(map(min, found, times(name, arrays, args.device, 10 * args.seconds)))
        ratios.append(_ratio(found))
        if ratios[-1] < args.below:
            table.print_row(name, layout, f"{size:,}", dtype, *(f"{t * 1e6:,.1f}" for t in found), f"{ratios[-1]:.2f}")
    worst, median, low = min(ratios), np.median(ratios), sum(ratio < GOAL for ratio in ratios)
    print(f"\n{len(ratios):,} points: median {median:.2f}x, worst {worst:.2f}x, {low} below {GOAL}x.")
    return 0


if __name__ == "__main__":
    sys.exit(main())

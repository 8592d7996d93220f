"""The combining functions that generated kernels pass to `tl.reduce`. Triton's own max and min skip NaN."""
# mypy: disallow-untyped-defs=False

import triton
import triton.language as tl


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor):
    return a * b

"""Helpers for generated kernels: Triton's own max and min skip NaN, and its integer division truncates."""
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


@triton.jit
def floor_divide(a: tl.tensor, b: tl.tensor):
    divisor = tl.where(b == 0, 1, b)
    quotient = a // divisor
    rest = a - quotient * divisor
    return tl.where(b == 0, 0, tl.where((rest != 0) & ((rest ^ divisor) < 0), quotient - 1, quotient))

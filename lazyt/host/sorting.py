"""Sorting along the last axis on the host, into `out`. NaN goes last."""

import numpy as np
import torch

LEAST_FOR_MORE_CALLS = 2**12  # elements
LEAST_FOR_THREADS = 2**16


def sort(out: np.ndarray, x: np.ndarray) -> None:
    if _suits_radix_sort(x):
        torch.sort(torch.from_numpy(x), out=(torch.from_numpy(out), torch.empty(0, dtype=torch.int64)))
    else:
        out[...] = x
        out.sort(kind="stable" if x.itemsize == 1 else None)  # which is a radix sort too


def argsort(out: np.ndarray, x: np.ndarray) -> None:
    """Stable."""
    if _suits_radix_sort(x) or (x.itemsize == 8 and x.ndim > 1 and x.size >= LEAST_FOR_THREADS):
        torch.argsort(torch.from_numpy(x), stable=True, out=torch.from_numpy(out))
    elif x.size >= LEAST_FOR_MORE_CALLS and x.itemsize == 4 and x.shape[-1] <= 2**32:
        # NumPy's vector sort is many times quicker than its stable one, and with their places no two keys are equal.
        np.left_shift(_as_int32(x), 32, out, dtype=np.int64)
        out |= np.arange(x.shape[-1])
        out.sort()
        out &= 0xFFFFFFFF
    else:
        out[...] = x.argsort(kind="stable")


def _suits_radix_sort(x: np.ndarray) -> bool:
    """torch has a parallel one for a long vector of signed integers."""
    return x.size >= LEAST_FOR_THREADS and x.ndim == 1 and x.dtype.kind == "i"


def _as_int32(x: np.ndarray) -> np.ndarray:
    """In the same order, and with the same ties."""
    bits = x.view(np.int32)
    if x.dtype.kind != "f":
        return bits if x.dtype.kind == "i" else bits ^ np.int32(-(2**31))
    sizes = np.minimum(bits & 0x7FFFFFFF, 0x7F800001)  # one NaN, above infinity
    return np.where(x < 0, -sizes, sizes)

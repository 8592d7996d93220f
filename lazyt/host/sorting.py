"""Sorting along the last axis on the host, into `out`. NaN goes last."""

import numpy as np
import torch

LEAST_FOR_MORE_CALLS = 2**12  # elements
LEAST_FOR_THREADS = 2**13
LEAST_FOR_RADIX_SORT = 2**16
SHORTEST_COUNTED_ROW = 256


def sort(out: np.ndarray, x: np.ndarray) -> None:
    if x.ndim == 1 and (values := _narrow_range(x, x.size)):
        counts = np.bincount(_offsets(x, values))
        out[...] = np.repeat(np.arange(len(values)).astype(x.dtype) + x.dtype.type(values.start), counts)
    elif _suits_radix_sort(x) and x.dtype.kind == "i":
        torch.sort(torch.from_numpy(x), out=(torch.from_numpy(out), torch.empty(0, dtype=torch.int64)))
    else:
        out[...] = x
        out.sort(kind="stable" if x.itemsize == 1 and x.shape[-1] >= SHORTEST_COUNTED_ROW else None)


def argsort(out: np.ndarray, x: np.ndarray) -> None:
    """Stable."""
    if x.itemsize > (1 if _suits_radix_sort(x) else 2) and (values := _narrow_range(x, 2 ** (4 * x.itemsize))):
        x = _offsets(x, values)  # a radix sort takes a pass for each byte
    if _suits_radix_sort(x) or (x.itemsize == 8 and x.ndim > 1 and x.size >= LEAST_FOR_THREADS):
        torch.argsort(torch.from_numpy(_signed(x)), stable=True, out=torch.from_numpy(out))
    elif x.size >= LEAST_FOR_MORE_CALLS and x.itemsize == 4 and x.shape[-1] <= 2**32:
        # NumPy's vector sort is many times quicker than its stable one, and with their places no two keys are equal.
        np.left_shift(_as_int32(x), 32, out, dtype=np.int64)
        out |= np.arange(x.shape[-1])
        out.sort()
        out &= 0xFFFFFFFF
    else:
        out[...] = x.argsort(kind="stable")


def _narrow_range(x: np.ndarray, most: int) -> range | None:
    """That has all of many integers, such as labels, if it is no longer than `most`."""
    if x.dtype.kind not in "iu" or x.size < LEAST_FOR_MORE_CALLS:
        return None
    low, high = int(x.min()), int(x.max())
    return range(low, high + 1) if high - low < min(most, 2**16) else None


def _offsets(x: np.ndarray, values: range) -> np.ndarray:
    narrow = np.uint8 if len(values) <= 2**8 else np.uint16
    return x.astype(narrow) - x.dtype.type(values.start).astype(narrow)  # both wrap alike


def _suits_radix_sort(x: np.ndarray) -> bool:
    """torch has a parallel one for a long vector of integers."""
    return x.size >= LEAST_FOR_RADIX_SORT and x.ndim == 1 and x.dtype.kind in "iu"


def _signed(x: np.ndarray) -> np.ndarray:
    """In the same order, and with the same ties."""
    if x.dtype.kind != "u":
        return x
    bits = x.view(f"i{x.itemsize}")
    return bits ^ np.iinfo(bits.dtype).min


def _as_int32(x: np.ndarray) -> np.ndarray:
    """In the same order, and with the same ties."""
    if x.dtype.kind != "f":
        return _signed(x)
    sizes = np.minimum(x.view(np.int32) & 0x7FFFFFFF, 0x7F800001)  # one NaN, above infinity
    return np.where(x < 0, -sizes, sizes)

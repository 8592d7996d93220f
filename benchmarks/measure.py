"""Timing a call, and checking that what it gave is right."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

FEWEST_SAMPLES = 5


def median_seconds(call: Callable[[], object], duration: float) -> float:
    """Repeat `call`, which must be warm and wait for its own result, for about `duration` seconds."""
    samples: list[float] = []
    stop = time.perf_counter() + duration
    while len(samples) < FEWEST_SAMPLES or time.perf_counter() < stop:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def on_host(array: Any) -> np.ndarray:
    """A NumPy copy of any library's array."""
    return np.asarray(array.cpu() if hasattr(array, "cpu") else array).copy()


def agrees(values: Sequence[np.ndarray], reference: Sequence[np.ndarray]) -> bool:
    """Compares norms, because libraries sum in different orders and single elements may cancel."""
    return len(values) == len(reference) and all(
        a.shape == b.shape and np.linalg.norm(a - b) <= (1e-3 if b.dtype == "float32" else 1e-7) * np.linalg.norm(b)
        for a, b in zip(values, reference)
    )

"""Aligned memory. That of a large result is used again once its array is gone, since fresh pages fault."""

import collections
import math
import weakref

import numpy as np

from lazyt.host.capacity import check_room

CACHE_LINE = 64
LEAST_RECYCLED_BYTES = 2**17  # malloc itself recycles less
MOST_SPARE_BYTES = 2**30
MOST_SPARES = 32

_spares: collections.deque[np.ndarray] = collections.deque(maxlen=MOST_SPARES)  # the latest is on the right


def aligned(nbytes: int) -> np.ndarray:
    memory = np.empty(check_room(nbytes) + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:nbytes]


def recycled(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    memory = _take(math.prod(shape) * dtype.itemsize)
    # Behind a memoryview, it is this array and not `memory` that every later view keeps alive.
    lease = np.frombuffer(memory.data, dtype)
    weakref.finalize(lease, _give_back, memory).atexit = False
    return lease.reshape(shape)


def _take(nbytes: int) -> np.ndarray:
    """Only by steps that are atomic, as other threads and finalisers use the spares too."""
    others = []
    try:
        while len(memory := _spares.pop()) != nbytes:
            others.append(memory)
    except IndexError:
        memory = aligned(nbytes)
    _spares.extend(reversed(others))
    return memory


def _give_back(memory: np.ndarray) -> None:
    _spares.append(memory)
    if sum(map(len, _spares.copy())) > MOST_SPARE_BYTES:
        _spares.clear()

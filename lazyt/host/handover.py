"""Holds the results of the user's operations until a call has made room for them."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from lazyt.host import forks

MOST_STALE_BYTES = 2**25  # nothing collects an output that the graph does not use, so old ones are dropped
ENTRY_BYTES = 512  # beside the data


class Handover:
    def __init__(self) -> None:
        self._held: OrderedDict[tuple[int, int], np.ndarray] = OrderedDict()
        self._bytes, self._tickets, self._lock = 0, itertools.count(1), threading.Lock()

    def leave(self, results: Sequence[np.ndarray]) -> int:
        """The ticket by which to collect them."""
        with self._lock:
            while self._bytes > MOST_STALE_BYTES:
                self._remove(next(iter(self._held)))
            ticket = next(self._tickets)
            for k, result in enumerate(results):
                self._held[ticket, k] = result
                self._bytes += result.nbytes + ENTRY_BYTES
            return ticket

    def collect(self, ticket: int, index: int) -> np.ndarray | None:
        """None if the result has been collected or dropped."""
        with self._lock:
            return self._remove((ticket, index)) if (ticket, index) in self._held else None

    def _remove(self, key: tuple[int, int]) -> np.ndarray:
        result = self._held.pop(key)
        self._bytes -= result.nbytes + ENTRY_BYTES
        return result


HANDOVER = Handover()
forks.awaited_by_fork(HANDOVER._lock)

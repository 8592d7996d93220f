"""A short search for a large kernel's number of warps, which changes no bit of an elementwise result."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol

from lazyt.host import cache
from lazyt.triton_gen.writer import Source

LEAST_PROGRAMS = 2048  # fewer are over too soon to tell
TRIALS = 3


class Device(Protocol):
    def launcher(self, source: Source) -> Callable[..., None]: ...

    def seconds(self, action: Callable[[], object]) -> float: ...

    def model(self) -> str: ...


class Tuned:
    """Launches a kernel that may be run again, trying each choice the first time that it meets a class of sizes."""

    def __init__(self, source: Source, device: Device) -> None:
        self.source, self.device = source, device
        self.best: dict[int, Callable[..., None]] = {}

    def __call__(self, programs: int, *arguments: Any) -> None:
        size_class = programs.bit_length() // 2 if programs >= LEAST_PROGRAMS else -1
        if size_class not in self.best:
            warps = self.source.warps
            if size_class >= 0:
                key = self.device.model(), self.source, size_class
                (warps,) = cache.fetch(key, lambda: bytes([self._fastest(programs, *arguments)]))
            self.best[size_class] = self._launcher(warps)
        self.best[size_class](programs, *arguments)

    def _launcher(self, warps: int) -> Callable[..., None]:
        return self.device.launcher(dataclasses.replace(self.source, warps=warps))

    def _fastest(self, *arguments: Any) -> int:
        def seconds(warps: int) -> float:
            launch = functools.partial(self._launcher(warps), *arguments)
            return min(self.device.seconds(launch) for _ in range(TRIALS))

        return min({max(self.source.warps // 2, 1), self.source.warps, 2 * self.source.warps}, key=seconds)

"""Where one call's buffers are. All memory whose size is known is allocated before any kernel runs."""

import math
from collections.abc import Mapping, Sequence

import torch

from lazyt.core.dtypes import ITEMSIZE
from lazyt.fusion.index import Index, Symbol
from lazyt.fusion.kernel import Buffer
from lazyt.fusion.schedule import Program
from lazyt.host.capacity import check_room
from lazyt.host.interchange import span_of

ALIGNMENT = 256  # bytes, which cuBLAS's quickest kernels want


def empty(shape: Sequence[int], dtype: str, device: torch.device) -> torch.Tensor:
    nbytes = math.prod(shape) * ITEMSIZE[dtype]
    if device.type == "cpu" or nbytes >= 2**62:
        check_room(nbytes)
    try:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=device)
    except RuntimeError as error:
        if device.type == "cpu" or isinstance(error, torch.OutOfMemoryError):
            raise MemoryError(f"{device} has no room for {nbytes:,} more bytes") from error
        raise


class Layout:
    """At one call's sizes: the bytes in an arena of each temporary, and of the `extra` buffers with their counts."""

    def __init__(self, program: Program, extra: Mapping[Buffer, Index], values: Mapping[Symbol, int]) -> None:
        self.spans: dict[Buffer, slice] = {}
        self.nbytes, slots = 0, dict[int, slice]()
        for buffer, slot in program.slots.items():
            self.spans[buffer] = slots[slot] = slots.get(slot) or self._span(buffer, buffer.count.evaluate(values))
        self.spans |= {buffer: self._span(buffer, count.evaluate(values)) for buffer, count in extra.items()}
        self.results = {
            result.buffer: [size.evaluate(values) for size in result.shape]
            for result in program.results
            if result.is_preallocated
        }

    def _span(self, buffer: Buffer, count: int) -> slice:
        span = slice(self.nbytes, self.nbytes + max(count, 0) * ITEMSIZE[buffer.dtype])
        self.nbytes = -(-span.stop // ALIGNMENT) * ALIGNMENT
        return span


class Memory(dict[Buffer, torch.Tensor]):
    """A flat tensor for each buffer, made when first asked for: a call that is replayed asks for none."""

    def __init__(self, layout: Layout, arena: torch.Tensor, given: Mapping[Buffer, torch.Tensor]) -> None:
        self.layout, self.arena = layout, arena
        self.whole = {**given, **{buffer: self._empty(buffer, shape) for buffer, shape in layout.results.items()}}

    def _empty(self, buffer: Buffer, shape: Sequence[int]) -> torch.Tensor:
        return empty(shape, buffer.dtype, self.arena.device)

    def __missing__(self, buffer: Buffer) -> torch.Tensor:
        if buffer in self.whole:
            self[buffer] = self.whole[buffer].as_strided([len(span_of(self.whole[buffer]))], [1])
        else:
            self[buffer] = self.arena[self.layout.spans.get(buffer, slice(0))].view(getattr(torch, buffer.dtype))
        return self[buffer]

    def reserve(self, buffer: Buffer, count: int) -> None:
        if count > len(old := self[buffer]):
            size = max(count, 2 * len(old)) if buffer.grows else count
            self[buffer] = self.whole[buffer] = self._empty(buffer, [size])
            if buffer.grows:
                self[buffer][: len(old)].copy_(old)

    def addresses(self) -> tuple[int, ...]:
        return self.arena.data_ptr(), *map(torch.Tensor.data_ptr, self.whole.values())

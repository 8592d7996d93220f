"""What is known of a value before it is computed: its shape and dtype."""

import functools
from typing import Any

import numpy as np

from lazyt.core.dtypes import Strength
from lazyt.core.expr import TensorType


class Kind:
    """Hashed by identity, for speed: get one from `kind_of`. Kinds of one `signature` can share compiled code."""

    __slots__ = ("dtype", "integers", "shape", "signature", "type")

    def __init__(self, shape: tuple[int, ...], dtype: str, strength: Strength = Strength.STRONG) -> None:
        self.type = TensorType(dtype, [size == 1 for size in shape], strength)
        self.shape, self.dtype = shape, np.dtype(self.type.dtype)
        self.signature = f"{strength.value} {self.type}"
        # The Python integers that can meet this kind as run-time arguments, which are int64.
        limits = np.iinfo(self.dtype if self.dtype.kind in "iu" else np.int64)
        self.integers = range(limits.min, min(limits.max + 1, 2**63))


@functools.lru_cache(4096)
def kind_of(shape: tuple[int, ...], dtype: Any) -> Kind:
    """The kind of an array, given its NumPy or torch dtype."""
    return Kind(tuple(shape), str(dtype).removeprefix("torch."))


BOOL = Kind((), "bool")
INT = Kind((), "int64", Strength.WEAK)
FLOAT = Kind((), "float64", Strength.WEAK)

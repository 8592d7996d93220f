"""NumPy arrays and torch tensors: each as the other, in the same memory where that can be, and their layouts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from lazyt.core.dtypes import canonical

if TYPE_CHECKING:
    from torch import Tensor


def to_numpy(array: np.ndarray | Tensor) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    import torch

    if array.dtype is torch.bfloat16:  # neither library knows the other's
        return array.detach().view(torch.int16).numpy(force=True).view(canonical("bfloat16"))
    return array.numpy(force=True)


def to_torch(array: np.ndarray | Tensor) -> Tensor:
    if not isinstance(array, np.ndarray):
        return array
    import torch

    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def strides_of(array: np.ndarray | Tensor) -> tuple[int, ...] | None:
    """In elements, or None for a contiguous array."""
    if isinstance(array, np.ndarray):
        return None if array.flags.c_contiguous else tuple([stride // array.itemsize for stride in array.strides])
    return None if array.is_contiguous() else array.stride()


def permuted(array: np.ndarray | Tensor, axes: list[int]) -> np.ndarray | Tensor:
    return array.transpose(axes) if isinstance(array, np.ndarray) else array.permute(axes)


def span_of(array: np.ndarray | Tensor) -> range:
    """The elements from the lowest that `array` has to the highest, counted from its first."""
    if (strides := strides_of(array)) is None:
        return range(math.prod(array.shape))
    reaches = [stride * (size - 1) for stride, size in zip(strides, array.shape)]
    return range(sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + 1)

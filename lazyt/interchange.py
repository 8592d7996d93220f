"""Between NumPy arrays and torch tensors, in the same memory where that can be. Neither knows the other's bfloat16."""

from __future__ import annotations

from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


def to_numpy(array: np.ndarray | Tensor) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    import torch

    if array.dtype is torch.bfloat16:
        return array.detach().view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
    return array.numpy(force=True)


def to_torch(array: np.ndarray | Tensor) -> Tensor:
    if not isinstance(array, np.ndarray):
        return array
    import torch

    if array.dtype.type is ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)

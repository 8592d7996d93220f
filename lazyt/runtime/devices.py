"""Choosing a back end, and moving arrays to and from the form that it takes."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from lazyt.core.settings import config
from lazyt.fusion.backends import Array, Backend
from lazyt.fusion.hints import TINY
from lazyt.host.interchange import span_of, strides_of, to_numpy, to_torch

if TYPE_CHECKING:
    import torch


def current_backend() -> Backend:
    import torch

    name = config.device
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("cuda"):
        if int(name.partition(":")[2] or 0) >= torch.cuda.device_count():
            raise RuntimeError(
                f"lazyt's device is {name!r}, but torch sees {torch.cuda.device_count()} GPUs: "
                "set LAZYT_DEVICE or lazyt.config.device to 'cpu' or 'auto'"
            )
        name = f"cuda:{torch.cuda.current_device()}" if name == "cuda" else name
    return backend_named(name)


@functools.cache
def backend_named(name: str) -> Backend:
    if name == "cpu":
        from lazyt.cpu_gen.backend import CpuBackend

        return CpuBackend()
    from lazyt.triton_gen.backend import CudaBackend, InterpretBackend

    return InterpretBackend() if name == "interpret" else CudaBackend(int(name.partition(":")[2]))


def as_tensor(data: Any, device: torch.device) -> torch.Tensor:
    """An array or tensor as a contiguous tensor on `device`, in the same memory where that can be."""
    if isinstance(data, np.ndarray):
        data = np.require(data, data.dtype.name, ["C", "A", "W", "E"])
        # An axis of size 1 may run backwards in a contiguous array, which torch refuses.
        data = to_torch(data.copy() if min(data.strides, default=0) < 0 else data)
    tensor = data.detach().to(device).resolve_neg().contiguous()
    return tensor.clone() if tensor.is_cuda and tensor.data_ptr() % 16 else tensor


def to_backend(data: Any, backend: Backend) -> Array:
    if backend.uses_numpy and isinstance(data, np.ndarray):
        dtype = np.dtype(data.dtype.name)  # in the host's byte order, and by its usual type code
        return np.require(data, dtype, ["C", "A", "E"]).view(dtype)
    tensor = as_tensor(data, backend.device)
    return to_numpy(tensor) if backend.uses_numpy else tensor


def as_argument(data: Any, backend: Backend) -> Array:
    """As `to_backend`, but not copying for the sake of strides that kernels read at full speed."""
    strides = strides_of(data)
    if strides is None or min(abs(stride) for stride, size in zip(strides, data.shape) if size > 1) > TINY:
        return to_backend(data, backend)
    if isinstance(data, np.ndarray):
        is_plain = data.flags.aligned and data.dtype is np.dtype(data.dtype.name)
        return data.view(type=np.ndarray) if is_plain and backend.uses_numpy else to_backend(data, backend)
    if data.device != backend.device or data.is_neg() or data.data_ptr() % 16:
        return to_backend(data, backend)
    return to_numpy(data) if backend.uses_numpy else data.detach()


def overlap(a: Array, b: Array) -> bool:
    if isinstance(a, np.ndarray):
        return np.may_share_memory(a, b)
    a_end, b_end = (x.data_ptr() + len(span_of(x)) * x.itemsize for x in (a, b))
    return a.data_ptr() < b_end and b.data_ptr() < a_end


def copy_of(array: Array) -> Array:
    return array.copy() if isinstance(array, np.ndarray) else array.clone()

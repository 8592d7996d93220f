"""The library routines that graphs call on torch tensors: convolutions, half products, factorisations and sorting.

Only collectives and the user's own may raise. A factorisation that fails gives NaN, and the graph decides what
follows. Several results are flattened and joined into one.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
from torch import Tensor, linalg

from lazyt.core.collectives import DeviceRoutine
from lazyt.core.library_calls import CONVOLUTIONS, FILTERS, IMAGES, OUTPUTS, SORTS, Sliding, margin, other_convolutions
from lazyt.core.primitives import Call
from lazyt.host import sorting
from lazyt.host.interchange import to_numpy, to_torch


def run(call: Call, *memory: Tensor | np.ndarray) -> None:
    """The first array takes the result."""
    if call.name in SORTS and not call.python and not getattr(memory[0], "is_cuda", False):
        getattr(sorting, call.name)(*map(to_numpy, memory))
        return
    out, *arrays = map(to_torch, memory)
    if isinstance(call.python, DeviceRoutine):
        call.python.fill(out, arrays)
    elif call.python is not None:
        out.copy_(to_torch(call.python.run(tuple(out.shape), arrays)))
    elif call.name in CONVOLUTIONS:
        (sliding,) = call.options
        assert isinstance(sliding, Sliding)
        _convolve(call.name, {call.name: out, **dict(zip(other_convolutions(call.name), arrays))}, sliding)
    elif call.name == "matmul":
        _half_product(out, *arrays)
    elif out.numel():
        out.copy_(_ROUTINES[call.name](*arrays, *call.options))


@contextmanager
def _overridden(wanted: list[tuple[object, str, object]]) -> Iterator[None]:
    """Each of `wanted` is a group of torch's settings, the name of one, and its value."""
    changes = [(owner, name, new) for owner, name, new in wanted if getattr(owner, name) != new]
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in changes]
    try:
        for setting in changes:
            setattr(*setting)
        yield
    finally:
        for setting in before:
            setattr(*setting)


def _exact_convolutions(is_cuda: bool) -> AbstractContextManager[None]:
    """By default cuDNN rounds float32 to tf32, and picks algorithms whose results differ from run to run."""
    cudnn, library = torch.backends.cudnn, torch.backends.cudnn if is_cuda else torch.backends.mkldnn
    repeatable: list[tuple[object, str, object]] = [(cudnn, "deterministic", True), (cudnn, "benchmark", False)]
    return _overridden([(library.conv, "fp32_precision", "ieee"), *repeatable * is_cuda])


def _half_product(out: Tensor, a: Tensor, b: Tensor) -> None:
    """By default cuBLAS may add up parts of the result in half precision."""
    setting = f"allow_{'fp16' if out.dtype is torch.float16 else 'bf16'}_reduced_precision_reduction"
    with _overridden([(torch.backends.cuda.matmul, setting, False)]):
        torch.mm(a, b, out=out)


def _convolve(name: str, arrays: dict[str, Tensor], sliding: Sliding) -> None:
    """Fill `arrays[name]`. The backward routine reads only the shape of the array that it differentiates for."""
    images, filters, outputs = (arrays[role] for role in CONVOLUTIONS)
    if not all(array.numel() for array in arrays.values()):
        arrays[name].zero_()
        return
    stride, padding, dilation = sliding
    margins = [margin(mode, (size - 1) * gap + 1) for mode, size, gap in zip(padding, filters.shape[2:], dilation)]
    options = stride, margins, dilation, False, [0] * len(stride), images.shape[1] // filters.shape[1]
    with _exact_convolutions(images.is_cuda):
        if name == OUTPUTS:
            result = torch.convolution(images, filters, None, *options)
        else:
            wanted = [name == IMAGES, name == FILTERS, False]
            gradients = torch.ops.aten.convolution_backward(outputs, images, filters, None, *options, wanted)
            result = gradients[wanted.index(True)]
    arrays[name].copy_(result)


def _unless(has_failed: Tensor, result: Tensor) -> Tensor:
    return result.masked_fill_(has_failed.view(*has_failed.shape, *[1] * (result.ndim - has_failed.ndim)), math.nan)


def _joined(a: Tensor, parts: tuple[Tensor, ...]) -> Tensor:
    return torch.cat([part.unsqueeze(-1).flatten(a.ndim - 2) for part in parts], -1)


def _of_finite(factorise: Callable[[Tensor], tuple[Tensor, ...]]) -> Callable[[Tensor], Tensor]:
    """The iterative routines raise on NaN and inf."""

    def routine(a: Tensor) -> Tensor:
        is_finite = a.isfinite()
        return _unless(~is_finite.all((-2, -1)), _joined(a, factorise(a.where(is_finite, 0))))

    return routine


def _solve(a: Tensor, b: Tensor) -> Tensor:
    factors, pivots, info = linalg.lu_factor_ex(a)
    return _unless(info != 0, linalg.lu_solve(factors, pivots, b))


def _solve_triangular(a: Tensor, b: Tensor, upper: bool) -> Tensor:
    return _unless((a.diagonal(0, -2, -1) == 0).any(-1), linalg.solve_triangular(a, b, upper=upper))


def _cholesky(a: Tensor) -> Tensor:
    factor, info = linalg.cholesky_ex(a)
    return _unless(info != 0, factor)


_ROUTINES: dict[str, Callable[..., Tensor]] = {
    "solve": _solve,
    "solve_lower": lambda a, b: _solve_triangular(a, b, upper=False),
    "solve_upper": lambda a, b: _solve_triangular(a, b, upper=True),
    "cholesky": _cholesky,
    "det": linalg.det,
    "slogdet": lambda a: _joined(a, linalg.slogdet(a)),
    "eigh": _of_finite(linalg.eigh),
    "svd": _of_finite(lambda a: linalg.svd(a, full_matrices=False)),
    "full_svd": _of_finite(linalg.svd),
    "singular_values": _of_finite(lambda a: (linalg.svdvals(a),)),
    "qr": lambda a: _joined(a, linalg.qr(a)),
    "full_qr": lambda a: _joined(a, linalg.qr(a, "complete")),
    "sort": lambda x: x.sort().values,
    "argsort": lambda x: x.argsort(stable=True),
}

"""The library routines that graphs call: factorisations and sorting, on the last axes of torch tensors.

None raises. A factorisation that fails gives NaN, and the graph decides what follows. Several results are flattened
and joined into one.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, linalg

from lazyt.primitives import Call


def run(call: Call, out: Tensor, *arrays: Tensor) -> None:
    if out.numel():
        out.copy_(_ROUTINES[call.name](*arrays, *call.options))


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


def _sort(x: Tensor) -> Tensor:
    return x.sort().values if x.is_cuda else torch.from_numpy(np.sort(x.numpy()))


def _argsort(x: Tensor) -> Tensor:
    return x.argsort(stable=True) if x.is_cuda else torch.from_numpy(np.argsort(x.numpy(), kind="stable"))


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
    "sort": _sort,
    "argsort": _argsort,
}

"""Pooling under its older name."""

from typing import Any

from lazyt.core.expr import Variable
from lazyt.tensor.signal.pool import pool_2d


def max_pool_2d(
    input: Any, ds: Any, ignore_border: bool | None = False, st: Any = None, padding: Any = (0, 0), mode: str = "max"
) -> Variable:
    """See `pool_2d`."""
    return pool_2d(input, ds, ignore_border, st, padding, mode)

"""Theano's names for the linear algebra that it took from NumPy."""
# ruff: noqa: F401

import functools
from typing import Any

from lazyt.core.expr import Variable
from lazyt.tensor.diagonals import diag, diagonal, trace
from lazyt.tensor.linalg import det, eigh, inv, matrix_power, norm, pinv, qr, svd
from lazyt.tensor.products import dot

matrix_inverse, extract_diag, alloc_diag = inv, diagonal, diag


def matrix_dot(*args: Any) -> Variable:
    """The product of several matrices, from left to right."""
    return functools.reduce(dot, args)

"""Convolution under its older signature."""

from typing import Any

from lazyt.core.expr import Variable
from lazyt.tensor.nnet import abstract_conv

_TUNING = frozenset({"unroll_batch", "unroll_kern", "unroll_patch", "verbose", "version", "direction_hint", "openmp"})


def conv2d(
    input: Any,
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    **tuning: Any,
) -> Variable:
    """`nnet.conv2d`. The keywords that tuned Theano's C code have no effect."""
    if unknown := tuning.keys() - _TUNING:
        raise TypeError(f"conv.conv2d does not take {', '.join(sorted(unknown))}: see nnet.conv2d")
    return abstract_conv.conv2d(input, filters, image_shape, filter_shape, border_mode, subsample)

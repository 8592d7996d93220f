"""Convolutions and their transposes.

Images are (batch, channels, *space) and filters are (filters, channels in a group, *space).
"""

import operator
from typing import Any

import numpy as np

from lazyt.core import dtypes
from lazyt.core.expr import Variable, describe
from lazyt.tensor.convert import as_tensor_variable, constant
from lazyt.tensor.nnet.geometry import get_conv_output_shape  # noqa: F401
from lazyt.tensor.nnet.operators import (
    AbstractConv2d,
    AbstractConv2d_gradInputs,
    AbstractConv2d_gradWeights,
    AbstractConv3d,
    AbstractConv3d_gradInputs,
    AbstractConv3d_gradWeights,
)
from lazyt.tensor.shaping import concatenate


def conv2d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    image_shape: Any = None,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Each image convolved with each filter, or correlated without `filter_flip`.

    `border_mode` is "valid", "half", "full", a count of zeros, or a count or a (before, after) pair for each axis.
    The shapes are optional and are checked; `image_shape` is the old name of `input_shape`.
    """
    if image_shape is not None and input_shape is not None:
        raise ValueError("give either input_shape or its old name image_shape, not both")
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    return AbstractConv2d(input_shape if image_shape is None else image_shape, filter_shape, *options)(input, filters)


def conv3d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """As `conv2d`, over three axes."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups
    return AbstractConv3d(input_shape, filter_shape, *options)(input, filters)


def conv2d_grad_wrt_inputs(
    output_grad: Any,
    filters: Any,
    input_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """The gradient of `conv2d` for its images. The first two entries of `input_shape` may be None."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    return AbstractConv2d_gradInputs(input_shape, filter_shape, *options)(filters, output_grad, input_shape[-2:])


def conv2d_grad_wrt_weights(
    input: Any,
    output_grad: Any,
    filter_shape: Any,
    input_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """The gradient of `conv2d` for its filters. The first two entries of `filter_shape` may be None."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    return AbstractConv2d_gradWeights(input_shape, filter_shape, *options)(input, output_grad, filter_shape[-2:])


def conv3d_grad_wrt_inputs(
    output_grad: Any,
    filters: Any,
    input_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """The gradient of `conv3d` for its images. The first two entries of `input_shape` may be None."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups
    return AbstractConv3d_gradInputs(input_shape, filter_shape, *options)(filters, output_grad, input_shape[-3:])


def conv3d_grad_wrt_weights(
    input: Any,
    output_grad: Any,
    filter_shape: Any,
    input_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """The gradient of `conv3d` for its filters. The first two entries of `filter_shape` may be None."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups
    return AbstractConv3d_gradWeights(input_shape, filter_shape, *options)(input, output_grad, filter_shape[-3:])


def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    input_dilation: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """The transpose of the `conv2d` that takes `output_shape` to the shape of `input`, with stride `input_dilation`."""
    options = border_mode, input_dilation, filter_flip, filter_dilation, num_groups, unshared
    return AbstractConv2d_gradInputs(output_shape, filter_shape, *options)(filters, input, output_shape[-2:])


def bilinear_upsampling(
    input: Any, ratio: int, batch_size: Any = None, num_input_channels: Any = None, use_1D_kernel: bool = True
) -> Variable:
    """Images with `ratio` times the rows and columns, interpolated linearly. The other arguments have no effect."""
    x = as_tensor_variable(input)
    if x.ndim != 4 or operator.index(ratio) < 1:
        raise ValueError(f"upsampling takes 4 dimensions and a positive ratio, but got {describe(x)} and {ratio}")
    # Element i lands at i * ratio + (ratio - 1) // 2, and the edges repeat.
    offsets = (np.arange(ratio) - (ratio - 1) // 2) / ratio
    dtype, _ = dtypes.to_float(x.type.element)
    weights = [constant(w, dtype=dtype) for w in (np.maximum(-offsets, 0), 1 - abs(offsets), np.maximum(offsets, 0))]
    for _ in range(2):
        x = x.mT
        rows = concatenate([x[..., :1], x[..., :-1]], 3), x, concatenate([x[..., 1:], x[..., -1:]], 3)
        before, own, after = (row[..., None] * weight for row, weight in zip(rows, weights))
        x = (before + own + after).flatten(4)
    return x

"""Convolution of images that have no channels."""

from typing import Any

from lazyt.core.expr import Variable, describe
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tensor.nnet import conv
from lazyt.tensor.shaping import expand_dims, squeeze


def conv2d(
    input: Any,
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    **tuning: Any,
) -> Variable:
    """A matrix or a stack of them, convolved with another. The result has an axis for each stack."""
    arrays = as_tensor_variable(input), as_tensor_variable(filters)
    for x in arrays:
        if x.ndim not in (2, 3):
            raise TypeError(f"signal.conv2d takes 2 or 3 dimensions, but {describe(x)} has {x.ndim}")
    images, kernels = (expand_dims(x, (0, 1) if x.ndim == 2 else 1) for x in arrays)
    of_images, of_kernels = (
        None if shape is None else (shape[0] if len(shape) == 3 else None, 1, *shape[-2:])
        for shape in (image_shape, filter_shape)
    )
    result = conv.conv2d(images, kernels, of_images, of_kernels, border_mode, subsample, **tuning)
    return squeeze(result, [axis for axis, x in enumerate(arrays) if x.ndim == 2])

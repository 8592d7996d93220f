"""Cross-entropies. The stability rewrites see a softmax or a sigmoid through them."""

from typing import Any

from lazyt.core.dtypes import INTEGERS
from lazyt.core.expr import Variable, describe
from lazyt.core.library_calls import along_last_axis
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import as_tensor_variable


def binary_crossentropy(output: Any, target: Any) -> Variable:
    """Elementwise, between the probabilities `output` and `target`."""
    output, target = as_tensor_variable(output), as_tensor_variable(target)
    return -(target * ew.log(output) + (1 - target) * ew.log(1 - output))


def sigmoid_binary_crossentropy(output: Any, target: Any) -> Variable:
    """`binary_crossentropy(sigmoid(output), target)`."""
    output, target = as_tensor_variable(output), as_tensor_variable(target)
    return target * ew.softplus(-output) + (1 - target) * ew.softplus(output)


def categorical_crossentropy(coding_dist: Any, true_dist: Any) -> Variable:
    """For each distribution along the last axis. `true_dist` has distributions too, or the index of a class."""
    predicted, target = as_tensor_variable(coding_dist), as_tensor_variable(true_dist)
    if target.ndim == predicted.ndim:
        return -(target * ew.log(predicted)).sum(-1)
    return crossentropy_categorical_1hot(predicted, target)


def crossentropy_categorical_1hot(coding_dist: Any, true_one_of_n: Any) -> Variable:
    """Minus the logarithm of the probability at each index."""
    predicted, target = as_tensor_variable(coding_dist), as_tensor_variable(true_one_of_n)
    if target.ndim != predicted.ndim - 1 or target.dtype not in INTEGERS:
        raise TypeError(
            f"the targets for {describe(predicted)} must be distributions with {predicted.ndim} dimensions or "
            f"integers with {predicted.ndim - 1}, but {describe(target)} is {target.type}"
        )
    *rows, _ = along_last_axis(predicted, target)
    return -ew.log(predicted[*(row.dimshuffle(*range(target.ndim)) for row in rows), target])

"""Activation functions."""

from typing import Any

from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe
from lazyt.tensor import elementwise as ew
from lazyt.tensor import reductions
from lazyt.tensor.convert import as_operand, as_tensor_variable, is_python_number
from lazyt.tensor.creation import arange
from lazyt.tensor.products import batched_dot, dot, tensordot

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def hard_sigmoid(x: Any) -> Variable:
    """0.2 x + 0.5, clipped to [0, 1]."""
    return ew.clip(as_tensor_variable(x) * 0.2 + 0.5, 0, 1)


def ultra_fast_sigmoid(x: Any) -> Variable:
    """Theano's approximation of `sigmoid` in three pieces, which is within 0.03 of it."""
    x = as_tensor_variable(x)
    distance = abs(x) / 2
    far = ew.where(distance >= 3, 0.99505475368673, 0.935409070603099 + 0.0458812946797165 * (distance - 1.7))
    return 0.5 + 0.5 * ew.where(distance < 1.7, 1.5 * softsign(x / 2), ew.sign(x) * far)


def softsign(x: Any) -> Variable:
    """x / (1 + |x|)."""
    x = as_tensor_variable(x)
    return x / (1 + abs(x))


def relu(x: Any, alpha: Any = 0) -> Variable:
    """`x` where it is positive and `alpha * x` elsewhere. The slope at 0 is the mean of the two."""
    x, alpha = as_tensor_variable(x), as_operand(alpha)
    if is_python_number(alpha) and alpha == 0:
        return ew.maximum(x, 0) * ew.where(ew.equal(x, 0), 0.5, 1)
    return x * ew.where(x > 0, 1, ew.where(x < 0, alpha, (1 + alpha) / 2))


def elu(x: Any, alpha: Any = 1) -> Variable:
    """`x` where it is positive and `alpha * (exp(x) - 1)` elsewhere."""
    x = as_tensor_variable(x)
    return ew.where(x > 0, x, ew.expm1(x) * alpha)


def selu(x: Any) -> Variable:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return SELU_SCALE * elu(x, SELU_ALPHA)


def _rows(x: Any, operation: str) -> Variable:
    x = as_tensor_variable(x)
    if x.ndim not in (1, 2):
        raise ValueError(
            f"nnet.{operation} takes a vector or a matrix, but {describe(x)} has {x.ndim} dimensions: "
            "T.softmax and T.log_softmax take any rank and axis"
        )
    return prim.pad_left(x, 2)


def softmax(c: Any) -> Variable:
    """The softmax of each row. A vector gives a matrix of one row."""
    return reductions.softmax(_rows(c, "softmax"))


def logsoftmax(c: Any) -> Variable:
    """The logarithm of `softmax`, which stays finite where that rounds to zero."""
    return reductions.log_softmax(_rows(c, "logsoftmax"))


def h_softmax(
    x: Any,
    batch_size: Any,
    n_outputs: Any,
    n_classes: Any,
    n_outputs_per_class: Any,
    W1: Any,
    b1: Any,
    W2: Any,
    b2: Any,
    target: Any = None,
) -> Variable:
    """A softmax over classes, times one over the outputs in each class. `W2` and `b2` have a first axis of classes.

    It gives the probability of every output, or with `target` only of that one for each row.
    """
    W2, b2 = as_tensor_variable(W2), as_tensor_variable(b2)
    of_class = softmax(dot(x, W1) + b1)
    if target is None:
        joint = of_class[:, :, None] * reductions.softmax(tensordot(x, W2, ([1], [1])) + b2)
        return joint.reshape((batch_size, n_classes * n_outputs_per_class))[:, :n_outputs]
    rows, (classes, members) = arange(batch_size), divmod(as_tensor_variable(target).flatten(), n_outputs_per_class)
    return of_class[rows, classes] * softmax(batched_dot(x, W2[classes]) + b2[classes])[rows, members]

"""Activations, losses, convolutions and batch normalisation."""
# ruff: noqa: F401

from lazyt.tensor.elementwise import sigmoid, softplus
from lazyt.tensor.nnet import abstract_conv, bn, conv
from lazyt.tensor.nnet.abstract_conv import conv2d, conv2d_transpose, conv3d
from lazyt.tensor.nnet.activations import (
    elu,
    h_softmax,
    hard_sigmoid,
    logsoftmax,
    relu,
    selu,
    softmax,
    softsign,
    ultra_fast_sigmoid,
)
from lazyt.tensor.nnet.bn import batch_normalization
from lazyt.tensor.nnet.confusion import confusion_matrix
from lazyt.tensor.nnet.losses import (
    binary_crossentropy,
    categorical_crossentropy,
    crossentropy_categorical_1hot,
    sigmoid_binary_crossentropy,
)

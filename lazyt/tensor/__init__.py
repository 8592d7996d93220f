"""The array vocabulary, with Theano's and NumPy's names side by side. Import it as `T`."""
# ruff: noqa: F401, F403

from math import e, inf, nan, pi

from lazyt.expr import TensorType, Variable
from lazyt.tensor import linalg
from lazyt.tensor import placeholders as _placeholders
from lazyt.tensor.convert import as_tensor_variable, constant
from lazyt.tensor.creation import alloc, arange, eye, full, full_like, ones, ones_like, zeros, zeros_like
from lazyt.tensor.einsum import einsum
from lazyt.tensor.elementwise import *
from lazyt.tensor.indexing import inc_subtensor, set_subtensor, subtensor, take
from lazyt.tensor.linalg import norm
from lazyt.tensor.ordering import argsort, cumprod, cumsum, sort
from lazyt.tensor.placeholders import tensor
from lazyt.tensor.products import batched_dot, dot, matmul, outer, tensordot
from lazyt.tensor.reductions import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    log_softmax,
    logsumexp,
    max,
    max_and_argmax,
    mean,
    min,
    prod,
    softmax,
    std,
    sum,
    var,
)
from lazyt.tensor.shaping import (
    addbroadcast,
    broadcast_to,
    concat,
    concatenate,
    dimshuffle,
    expand_dims,
    flatten,
    join,
    moveaxis,
    patternbroadcast,
    permute_dims,
    ravel,
    reshape,
    shape,
    shape_padaxis,
    shape_padleft,
    shape_padright,
    size,
    squeeze,
    stack,
    swapaxes,
    transpose,
    unbroadcast,
)

# isort: split
from lazyt.autodiff.matrices import hessian, jacobian
from lazyt.autodiff.products import Lop, Rop, grad
from lazyt.verify import verify_grad

globals().update(_placeholders.CONSTRUCTORS)

TensorVariable = Variable
as_tensor = as_tensor_variable
newaxis = None

"""The array vocabulary, with Theano's and NumPy's names side by side. Import it as `T`.

It is also an Array API namespace, without complex dtypes and FFT.
"""
# ruff: noqa: F401, F403

import sys as _sys
from math import e, inf, nan, pi

from lazyt.core.expr import TensorType, Variable
from lazyt.tensor import data_types, inspection, lifting, linalg
from lazyt.tensor import placeholders as _placeholders
from lazyt.tensor.convert import as_tensor_variable, constant
from lazyt.tensor.creation import (
    alloc,
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    meshgrid,
    mgrid,
    ogrid,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from lazyt.tensor.data_types import can_cast, finfo, iinfo, isdtype, result_type
from lazyt.tensor.diagonals import diag, diagonal, identity_like, trace, tri, tril, triu
from lazyt.tensor.einsum import einsum
from lazyt.tensor.elementwise import *
from lazyt.tensor.importing import asarray, from_dlpack
from lazyt.tensor.indexing import inc_subtensor, set_subtensor, subtensor, take, take_along_axis
from lazyt.tensor.linalg import norm
from lazyt.tensor.ordering import argsort, cumprod, cumsum, cumulative_prod, cumulative_sum, diff, sort
from lazyt.tensor.placeholders import tensor
from lazyt.tensor.products import batched_dot, dot, matmul, outer, tensordot, vecdot
from lazyt.tensor.reductions import (
    all,
    allclose,
    amax,
    amin,
    any,
    argmax,
    argmin,
    count_nonzero,
    cov,
    log_softmax,
    logsumexp,
    max,
    max_and_argmax,
    mean,
    min,
    prod,
    ptp,
    softmax,
    std,
    sum,
    var,
)
from lazyt.tensor.repeating import repeat, roll, tile
from lazyt.tensor.searching import (
    bincount,
    choose,
    compress,
    flatnonzero,
    inverse_permutation,
    nonzero,
    nonzero_values,
    permute_row_elements,
    ravel_multi_index,
    searchsorted,
    unique,
    unravel_index,
)
from lazyt.tensor.sets import isin, unique_all, unique_counts, unique_inverse, unique_values
from lazyt.tensor.shaping import (
    addbroadcast,
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    concat,
    concatenate,
    dimshuffle,
    expand_dims,
    flatten,
    flip,
    horizontal_stack,
    join,
    matrix_transpose,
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
    split,
    squeeze,
    stack,
    stacklists,
    swapaxes,
    transpose,
    unbroadcast,
    unstack,
    vertical_stack,
)
from lazyt.tensor.static import NotScalarConstantError, get_scalar_constant_value, get_vector_length, specify_shape

# isort: split
from lazyt.autodiff.matrices import hessian, jacobian
from lazyt.autodiff.products import Lop, Rop, grad
from lazyt.tensor import extra_ops, nlinalg, nnet, opt, shared_randomstreams, signal, slinalg, xlogx
from lazyt.verify import verify_grad

globals().update(_placeholders.CONSTRUCTORS | data_types.DTYPES)

TensorVariable = Variable
as_tensor = as_tensor_variable
newaxis = None

__array_api_version__ = inspection.API_VERSIONS[-1]
__array_namespace_info__ = inspection.NamespaceInfo

for _module in (linalg, signal.conv, signal.pool):
    lifting.lift(_module, defined_in=_module.__name__)
for _module in (_sys.modules[__name__], linalg, nlinalg, slinalg, extra_ops, nnet, xlogx):
    lifting.lift(_module)

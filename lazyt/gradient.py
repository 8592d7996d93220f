"""Everything about derivatives, under Theano's import path."""
# ruff: noqa: F401

from lazyt.autodiff.custom import custom_gradient, disconnected_grad, grad_clip, grad_scale, undefined_grad, zero_grad
from lazyt.autodiff.matrices import hessian, hessian_vector_product, jacobian
from lazyt.autodiff.products import DisconnectedType, Lop, Rop, grad
from lazyt.core.errors import DisconnectedInputError, GradientError, NullTypeGradError
from lazyt.verify import verify_grad

"""Theano's programming model, compiled to fused Triton and CPU kernels."""

from lazyt import scan_module, tensor
from lazyt.autodiff.reverse import grad
from lazyt.errors import DisconnectedInputError, MissingInputError, UnusedInputError
from lazyt.expr import Variable
from lazyt.runtime.function import Function, function
from lazyt.runtime.shared import SharedVariable, shared
from lazyt.scan import scan, until
from lazyt.settings import config

__version__ = "0.1.0"
__all__ = [
    "DisconnectedInputError",
    "Function",
    "MissingInputError",
    "SharedVariable",
    "UnusedInputError",
    "Variable",
    "config",
    "function",
    "grad",
    "scan",
    "scan_module",
    "shared",
    "tensor",
    "until",
]

"""Theano's programming model, compiled to fused Triton and CPU kernels."""
# ruff: noqa: F401

from lazyt import tensor  # isort: skip  # first, as everything else is built on it
from lazyt import gradient, graph_tools, ifelse, printing, sandbox, scan_module
from lazyt.autodiff.products import Lop, Rop, grad
from lazyt.autodiff.vmap import vmap
from lazyt.core.errors import DisconnectedInputError, MissingInputError, UnusedInputError
from lazyt.core.expr import Variable
from lazyt.core.settings import config
from lazyt.graph_tools import clone
from lazyt.host import forks
from lazyt.inspection.nans import NanGuardError, NanGuardMode
from lazyt.lazy import LazyArray, asarray, eval
from lazyt.op_from_graph import OpFromGraph
from lazyt.printing import debugprint, pp
from lazyt.runtime.function import Function, function
from lazyt.runtime.in_out import In, Out, Param
from lazyt.runtime.shared import SharedVariable, shared
from lazyt.scan_module import foldl, foldr, map, reduce, scan, scan_checkpoints, until
from lazyt.storage import load, save
from lazyt.tracing.gradients import value_and_grad
from lazyt.tracing.jit import jit
from lazyt.user_ops import Apply, Op, as_op

__version__ = "0.1.0"

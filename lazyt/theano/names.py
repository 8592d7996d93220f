"""Each of Theano's modules, and what its names stand for."""

import collections
from types import ModuleType
from typing import Any

import numpy as np

import lazyt
from lazyt import graph_tools, tensor, user_ops
from lazyt.core import errors
from lazyt.tensor import nnet, signal
from lazyt.theano import extras, flags
from lazyt.updates import Updates

Names = dict[str, Any]


def _public(module: ModuleType) -> Names:
    """Without submodules, which have entries of their own, and without what annotations import."""
    return {
        name: value
        for name, value in vars(module).items()
        if not (name.startswith("_") or isinstance(value, ModuleType))
        and getattr(value, "__module__", None) not in ("typing", "collections.abc", "__future__")
    }


def _some(module: ModuleType, names: str) -> Names:
    return {name: getattr(module, name) for name in names.split()}


_FLAGS = _some(flags, "config change_flags")
_MODES = _some(extras, "Mode get_mode") | {
    "get_default_mode": extras.get_mode,
    "FAST_RUN": extras.Mode(),
    "FAST_COMPILE": extras.Mode(),
}
_OPS = _some(user_ops, "Op Apply") | {"PureOp": user_ops.Op}
_AS_OP = _some(user_ops, "as_op FromFunctionOp")
_NODES = {"Variable": lazyt.Variable, "Constant": extras.Constant, "Apply": user_ops.Apply}
_GRAPH = _NODES | _some(graph_tools, "ancestors inputs is_same_graph")
_IN_OUT = _some(lazyt, "In Out Param")
_FUNCTION = _some(lazyt, "function Function UnusedInputError")
_SHARED = _some(lazyt, "shared SharedVariable")
_TENSOR_SHARED = dict.fromkeys(["TensorSharedVariable", "ScalarSharedVariable"], lazyt.SharedVariable)
_TENSOR = _public(tensor) | _OPS | {"TensorConstant": extras.Constant, "Constant": extras.Constant}
_TENSOR |= {"config": flags.config, "shared": lazyt.shared, "TensorType": extras.TensorType}
_NNET = _public(nnet) | {"relu": extras.relu}
_SCAN_UTILS = _some(graph_tools, "clone equal_computations") | {"until": lazyt.until}
_MISSING_INPUT = _some(errors, "MissingInputError")
_TOP = "scan map reduce foldl foldr scan_checkpoints clone grad Rop Lop pp OpFromGraph function shared"

MODULES: dict[str, Names] = {
    "theano": {
        **_some(lazyt, _TOP),
        **_some(tensor, "dot get_scalar_constant_value"),
        **(_FLAGS | _OPS | _AS_OP | _NODES | _IN_OUT),
        "Mode": extras.Mode,
        "OrderedUpdates": Updates,
        "dprint": lazyt.debugprint,
        "_asarray": np.asarray,
        "__version__": "1.0.5",
    },
    "theano.compat": {"OrderedDict": collections.OrderedDict, "izip": zip, "imap": map},
    "theano.compat.python2x": {"OrderedDict": collections.OrderedDict},
    "theano.compile": _FUNCTION | _SHARED | _IN_OUT | _MODES | _AS_OP | _some(lazyt, "OpFromGraph"),
    "theano.compile.builders": _some(lazyt, "OpFromGraph"),
    "theano.compile.function_module": _FUNCTION,
    "theano.compile.io": _IN_OUT,
    "theano.compile.mode": _MODES,
    "theano.compile.nanguardmode": _some(lazyt, "NanGuardMode"),
    "theano.compile.ops": _AS_OP,
    "theano.compile.sharedvalue": _SHARED,
    "theano.configdefaults": _FLAGS,
    "theano.configparser": _FLAGS,
    "theano.gof": _OPS | _NODES | _MISSING_INPUT,
    "theano.gof.fg": _MISSING_INPUT,
    "theano.gof.graph": _GRAPH,
    "theano.gof.op": _OPS,
    # Programs ask these whether to use Theano's GPU operations, and otherwise take the portable ones.
    "theano.gpuarray": {"pygpu_activated": False},
    "theano.gpuarray.dnn": dict.fromkeys(["dnn_present", "dnn_available"], lambda *context: False),
    "theano.gradient": {
        **_public(lazyt.gradient),
        **_some(user_ops, "grad_undefined grad_not_implemented"),
        "consider_constant": lazyt.gradient.zero_grad,
    },
    "theano.ifelse": _some(lazyt.ifelse, "ifelse"),
    "theano.printing": _some(lazyt.printing, "Print pp debugprint pydotprint") | {"pprint": lazyt.pp},
    "theano.sandbox": {},
    "theano.sandbox.rng_mrg": _some(lazyt.sandbox.rng_mrg, "MRG_RandomStreams"),
    "theano.scalar": _some(extras, "upcast"),
    "theano.scan_module": _public(lazyt.scan_module) | _SCAN_UTILS,
    "theano.scan_module.scan_utils": _SCAN_UTILS,
    "theano.tensor": _TENSOR,
    "theano.tensor.basic": _TENSOR,
    "theano.tensor.extra_ops": _public(tensor.extra_ops),
    "theano.tensor.nlinalg": _public(tensor.nlinalg),
    "theano.tensor.nnet": _NNET,
    "theano.tensor.nnet.abstract_conv": _public(nnet.abstract_conv),
    "theano.tensor.nnet.bn": _public(nnet.bn),
    "theano.tensor.nnet.conv": _some(nnet.conv, "conv2d"),
    "theano.tensor.nnet.nnet": _NNET,
    "theano.tensor.nnet.sigm": _NNET,
    "theano.tensor.opt": _some(tensor.opt, "Assert assert_op assert_"),
    "theano.tensor.shared_randomstreams": _public(tensor.shared_randomstreams),
    "theano.tensor.sharedvar": _TENSOR_SHARED | _SHARED,
    "theano.tensor.signal": {},
    "theano.tensor.signal.conv": _some(signal.conv, "conv2d"),
    "theano.tensor.signal.downsample": _public(signal.downsample),
    "theano.tensor.signal.pool": _public(signal.pool),
    "theano.tensor.slinalg": _public(tensor.slinalg),
    "theano.tensor.sort": _some(tensor, "sort argsort"),
    "theano.tensor.subtensor": _some(tensor, "set_subtensor inc_subtensor take"),
    "theano.tensor.type": _some(extras, "TensorType"),
    "theano.tensor.var": _some(tensor, "TensorVariable") | {"TensorConstant": extras.Constant},
    "theano.tensor.xlogx": _public(tensor.xlogx),
    "theano.updates": {"OrderedUpdates": Updates},
    "theano.version": {"version": "1.0.5"},
}

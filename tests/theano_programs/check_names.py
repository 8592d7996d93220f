"""The names and keywords that real Theano programs use. `test_theano.py` runs this under `lazyt.theano`."""

import importlib
import inspect
import operator

import pytest
import theano
import theano.tensor as T

# For each module, its names; the keywords of a function follow it in brackets.
NAMES = {
    "theano": """
        function(inputs,outputs,updates,givens,allow_input_downcast,on_unused_input,name,profile,mode)
        shared(value,name,borrow,broadcastable) grad(cost,wrt,known_grads,consider_constant)
        scan(fn,sequences,outputs_info,non_sequences,n_steps,truncate_gradient,go_backwards,name,strict,allow_gc,profile)
        pp Param(default) In(value) Out(borrow) Variable clone(replace,share_inputs) OpFromGraph Op Apply
        config.floatX config.device config.mode config.warn change_flags""",
    "theano.compile": "SharedVariable",
    "theano.compile.mode": "get_default_mode",
    "theano.compile.ops": "as_op(itypes,otypes,infer_shape)",
    "theano.gof": "Variable Op Apply",
    "theano.gof.graph": "inputs ancestors is_same_graph",
    "theano.gradient": "jacobian(expression,wrt) hessian(cost,wrt) grad_clip grad_undefined",
    "theano.ifelse": "ifelse",
    "theano.printing": "Print debugprint pydotprint",
    "theano.compile.nanguardmode": "NanGuardMode",
    "theano.sandbox.rng_mrg": "MRG_RandomStreams(seed)",
    "theano.scalar": "upcast",
    "theano.scan_module": "until",
    "theano.scan_module.scan_utils": "equal_computations",
    "theano.tensor": """
        grad(cost,wrt,consider_constant) Rop Lop Variable TensorVariable TensorType(dtype,broadcastable,name)
        scalar(name,dtype) vector(name,dtype) matrix(name,dtype) tensor3(name,dtype) tensor4(name,dtype)
        ivector(name) iscalar lscalar dmatrix fmatrix ftensor4 fscalar dscalar dvector imatrix bcol vectors matrices
        constant(name,dtype) as_tensor_variable
        sqrt exp log tanh cast(dtype) maximum eq sqr switch clip neq ge floor add gt log2 round mul
        abs_ ceil expm1 inv isnan minimum mod square
        argmax(axis,keepdims) mean(axis,keepdims) sum(axis,keepdims) prod(axis) any(axis) max(axis) min(axis)
        argsort(axis) dot arange(dtype) ones_like zeros(dtype) flatten(outdim,ndim) alloc concatenate(axis) stack ones
        zeros_like(dtype) eye reshape diag unbroadcast addbroadcast patternbroadcast
        shape_padleft shape_padright shape_padaxis batched_dot tensordot(axes) tile repeat set_subtensor inc_subtensor
        """,
    "theano.tensor.extra_ops": "repeat to_one_hot",
    "theano.tensor.nlinalg": "matrix_inverse det",
    "theano.tensor.nnet": """
        sigmoid softmax categorical_crossentropy hard_sigmoid relu softplus binary_crossentropy confusion_matrix
        conv2d(input,filters,filter_shape,input_shape,image_shape,subsample,border_mode,filter_flip)
        conv3d(input,filters,filter_shape,input_shape,subsample,border_mode,filter_flip)""",
    "theano.tensor.nnet.abstract_conv": """
        AbstractConv2d_gradInputs(imshp,kshp,subsample,border_mode,filter_flip)
        AbstractConv2d_gradWeights(imshp,kshp,subsample,border_mode,filter_flip)
        AbstractConv3d_gradInputs(imshp,kshp,subsample,border_mode,filter_flip)""",
    "theano.tensor.nnet.bn": "batch_normalization_train",
    "theano.tensor.nnet.conv": "conv2d(input,filters,image_shape,filter_shape,border_mode)",
    "theano.tensor.nnet.nnet": "softmax",
    "theano.tensor.nnet.sigm": "sigmoid",
    "theano.tensor.shared_randomstreams": "RandomStreams(seed)",
    "theano.tensor.signal": "pool",
    "theano.tensor.signal.downsample": "max_pool_2d(input,ds,ignore_border)",
    "theano.tensor.signal.pool": """
        pool_2d(input,ws,ds,ignore_border,stride,st,pad,padding,mode)
        pool_3d(input,ws,ds,ignore_border,stride,st,pad,padding,mode)""",
    "theano.tensor.slinalg": "cholesky solve",
    "theano.tensor.xlogx": "xlogy0",
}


def assert_has(owner, entries):
    for entry in entries.split():
        name, _, keywords = entry.rstrip(")").partition("(")
        value = operator.attrgetter(name)(owner)
        if keywords:
            assert set(keywords.split(",")) <= set(inspect.signature(value).parameters), entry


@pytest.mark.parametrize("path", NAMES)
def test_module(path):
    module = importlib.import_module(path)
    assert_has(module, NAMES[path])
    parent, _, child = path.rpartition(".")
    space = {}
    exec(f"import {path}; dotted = {path}; import {path} as renamed; from {path} import *", space)
    assert space["dotted"] is space["renamed"] is module
    assert all(entry.split("(")[0].split(".")[0] in space for entry in NAMES[path].split())
    if parent:
        exec(f"from {parent} import {child} as taken", space)
        assert space["taken"] is module


def test_methods():
    assert_has(
        T.matrix(),
        """shape size T dot sum mean max reshape flatten dimshuffle astype eval argmax ndim dtype name type
        broadcastable var nonzero transpose norm std all""",
    )
    assert_has(theano.shared(0.0), "get_value(borrow) set_value(borrow)")
    assert_has(theano.function([], T.constant(1)), "maker.fgraph.outputs")
    for streams in (theano.sandbox.rng_mrg.MRG_RandomStreams(), T.shared_randomstreams.RandomStreams()):
        assert_has(streams, "binomial(size,n,p,dtype) uniform(size,low,high,dtype) normal(size,avg,std,dtype)")
        assert_has(streams, "multinomial(pvals) seed(seed)")

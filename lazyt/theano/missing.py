"""What to use in place of the parts of Theano that lazyt lacks."""

import re

# The first pattern that is found in a dotted name applies.
_ADVICE = {
    r"sparse": "it has no sparse matrices; use dense ones, or integer indexing and inc_subtensor",
    r"cuda|gpu|dnn": "operations are the same on every device; set device=cuda, and use theano.tensor and its nnet",
    r"\bCOp\b|ParamsType|c_?linker|cmodule|\.(Unary|Binary)?ScalarOp|elemwise|\.cc\b": (
        "it runs no C operations; write an expression, which is fused, or a theano.Op with a perform method"
    ),
    r"opt(imizer|db|imize)?\b|_opt\b|FunctionGraph|toolbox|\.fg\b|\.owner|toposort": (
        "its graphs and rewrites are its own; use theano.clone to substitute, theano.gof.graph.ancestors to walk a "
        "graph, and f.explain(...) to see the kernels"
    ),
    r"\.(eig|lstsq)$": "use eigh for symmetric matrices, pinv for least squares, or wrap NumPy's with theano.as_op",
    r"raw_random": "use theano.tensor.shared_randomstreams.RandomStreams",
    r"d3viz": "use theano.printing.pydotprint or f.explain(...)",
    r"typed_list": "use a Python list of variables, or a padded tensor with a mask",
    r"\.(c|z)(scalar|vector|matrix|tensor\d)|complex|\.fft": "it has no complex numbers; keep the two parts apart",
    r"": "compose it from theano.tensor, or wrap a NumPy function with theano.as_op",
}


def explanation(name: str) -> str:
    advice = next(advice for pattern, advice in _ADVICE.items() if re.search(pattern, name, re.IGNORECASE))
    return f"lazyt, which stands in for Theano here, has no {name}: {advice}"

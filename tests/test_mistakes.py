"""A newcomer's likeliest mistakes: each message says what, where, and what to write instead."""

import math

import numpy as np
import pytest

import lazyt
import lazyt.tensor as T
from lazyt import DisconnectedInputError, MissingInputError, UnusedInputError, function, jit, scan, until
from lazyt.tensor.shared_randomstreams import RandomStreams

HERE = "test_mistakes.py:"
x, y, m, d = T.fvector("x"), T.fvector("y"), T.fmatrix("m"), T.dvector("d")
a, k, n = T.fscalar("a"), T.lscalar("k"), T.lvector("n")
images, filters = T.ftensor4("images"), T.ftensor4("filters")
UNPACK, ORDER = "outputs, updates =", "then the past outputs"


def ones(*shape):
    return np.ones(shape, "float32")


def w():
    return lazyt.shared(ones(3), "w")


def copying():
    return scan(lambda v: v, x)


def leaked_from_a_step():
    leaked = []
    scan(lambda v: leaked.append(v * 2) or v, x)
    return function([x], leaked[0])


def trained_on_doubles():
    state = w()
    return function([d], updates={state: scan(lambda v, h: h + v, d, state)[0][-1]})


def tapped(initial, *taps):
    return {"initial": initial, "taps": list(taps)}


WITH_SCAN = {
    "step given second": (lambda: scan(x, lambda v: v), TypeError, ["first argument", "'x'"]),
    "too few parameters": (lambda: scan(lambda v: v, x, a), TypeError, ["2 arguments", "row of 'x'", "'a'", ORDER]),
    "too many parameters": (lambda: scan(lambda v, c: v, x), TypeError, ["1 argument ", "'c'", ORDER]),
    "one parameter for two taps": (lambda: scan(lambda v, h: h, x, tapped(y, -2, -1)), TypeError, ["'y'", "each tap"]),
    "swapped index": (lambda: scan(lambda h, i: h + m[i], n, x), TypeError, ["row of 'n' as h", "'x' as i"]),
    "weights as a state": (lambda: scan(lambda v, W: v, x, m), ValueError, ["0 dimensions", "'m' as W", ORDER]),
    "zero for a vector": (lambda: scan(lambda v, h: v + h, m, 0), ValueError, ["1 dimension,", "zeros_like", HERE]),
    "scalar for two taps": (lambda: scan(T.add, None, tapped(a, -2, -1), n_steps=3), ValueError, ["'a'", "T.stack"]),
    "fractional tap": (lambda: scan(T.exp, None, tapped(y, -1.5), n_steps=3), TypeError, ["taps", "-1.5"]),
    "taps of nothing": (lambda: scan(T.exp, {"taps": [0]}), TypeError, ["input=array"]),
    "list as a sequence": (lambda: scan(T.exp, [1, 2, 3]), ValueError, ["several sequences", "np.array"]),
    "output left out": (lambda: scan(T.add, x, [a, None]), ValueError, ["1 output,", "describes 2", "None"]),
    "outputs in a dict": (lambda: scan(lambda v: {"h": v}, x), TypeError, ["dict", "as a list"]),
    "update of a placeholder": (lambda: scan(lambda v: (v, [(a, v)]), x), TypeError, ["'a'", "lazyt.shared"]),
    "whole shape as n_steps": (lambda: scan(T.exp, x, n_steps=x.shape), ValueError, ["n_steps", "shape[0]"]),
    "pair summed": (lambda: copying().sum(), AttributeError, [UNPACK]),
    "pair scaled": (lambda: copying() * 2, TypeError, [UNPACK]),
    "pair compiled": (lambda: function([x], copying()), TypeError, [UNPACK]),
    "pair as a cost": (lambda: T.grad(copying(), x), TypeError, [UNPACK]),
    "last of the pair": (lambda: T.sum(copying()[-1]), TypeError, [UNPACK]),
    "row of the updates": (lambda: copying()[-1][0], KeyError, [UNPACK]),
    "bare condition": (lambda: scan(lambda v, h: (h, h > v), x, a), ValueError, ["until(condition)"]),
    "until of a function": (lambda: until(lambda: a > 0), TypeError, ["not a function"]),
    "until of a vector": (lambda: scan(lambda v: (v, until(v > 0)), m), ValueError, ["comparison", "T.all"]),
    "until without a limit": (lambda: scan(lambda h: (h, until(h > 0)), None, a), ValueError, ["n_steps", "until"]),
    "if in a step": (lambda: scan(lambda v: v if v > 0 else -v, x), TypeError, ["comparison", HERE, "T.switch"]),
    "math in a step": (lambda: scan(lambda v: math.exp(v), x), TypeError, ["'x'", "T.exp"]),
    "list indexed in a step": (lambda: scan(lambda i: [x, y][i], n), TypeError, ["'n'", "T.stack(items)[i]"]),
    "array indexed in a step": (lambda: scan(lambda i: ones(3)[i], n), TypeError, ["'n'", "T.constant(array)[i]"]),
    "value leaked from a step": (leaked_from_a_step, MissingInputError, ["inside that step", HERE]),
    "float64 data": (trained_on_doubles, TypeError, ["'w' is float64, not float32", "come from 'd'", HERE]),
    "state of another size": (
        lambda: scan(T.add, m, T.zeros(2))[0].eval({m: ones(2, 3)}),
        ValueError,
        ["axis 1 of 'm' has size 3", "(an initial state) has size 2", HERE],
    ),
    "state that grows": (
        lambda: scan(lambda v, h: T.concatenate([h, v]), m, x)[0].eval({m: ones(2, 3), x: ones(3)}),
        ValueError,
        ["'x' has size 3", "size 6", "set_subtensor", HERE],
    ),
    "too few rows": (
        lambda: scan(T.add, None, tapped(y, -3, -1), n_steps=2)[0].eval({y: ones(2)}),
        ValueError,
        ["3 rows", "'y' has 2", HERE],
    ),
}
ELSEWHERE = {
    "len": (lambda: len(x), TypeError, ["'x'", "shape[0]"]),
    "range": (lambda: range(k), TypeError, ["'k'", "n_steps"]),
    "for": (lambda: list(x), TypeError, ["'x'", "lazyt.scan"]),
    "int": (lambda: int(a), TypeError, ["'a'", "T.cast"]),
    "format": (lambda: f"{a:.3f}", TypeError, ["'a'", ".eval()"]),
    "item": (lambda: a.item(), AttributeError, ["'a'", ".eval()"]),
    "get_value": (lambda: x.get_value(), AttributeError, ["'x'", "not a shared variable"]),
    "builtin max": (lambda: max(a, 0), TypeError, ["T.maximum"]),
    "T.max of two": (lambda: T.max(x, y), TypeError, ["'y'", "T.maximum"]),
    "np.zeros": (lambda: np.zeros((k, 2)), TypeError, ["'k'", "T.zeros"]),
    "np.array": (lambda: np.array([a, a]), TypeError, ["'a'", "T.stack"]),
    "sizes of a placeholder": (lambda: T.matrix((2, 3)), TypeError, ["(2, 3)", "name"]),
    "spread shape": (lambda: T.zeros(2, 3), TypeError, ["one tuple, (2, 3)"]),
    "array as a shape": (lambda: T.zeros(x), TypeError, ["'x'", ".shape"]),
    "divided size": (lambda: x.reshape((k / 2, 2)), TypeError, ["integer", "//"]),
    "eval of an array": (lambda: x.eval(ones(3)), TypeError, ["dict"]),
    "missing input": (lambda: function([x], y), MissingInputError, ["'y'", HERE]),
    "unused input": (lambda: function([x, y], x), UnusedInputError, ["'y'", HERE]),
    "float64 argument": (lambda: x.eval({x: np.ones(3)}), TypeError, ["'x'", HERE, "allow_input_downcast"]),
    "no keepdims": (lambda: (m / m.sum(1)).eval({m: ones(2, 3)}), ValueError, ["axis 1 of 'm'", "keepdims", HERE]),
    "two lengths of index": (lambda: m[n, n[1:]].eval({m: ones(3, 3), n: [0, 1]}), ValueError, ["axis 0 of 'n'", HERE]),
    "list as an update": (lambda: function([x], updates={w(): [x]}), TypeError, ["'w'", "a list", HERE]),
    "given of another rank": (lambda: function([m], x, givens={x: m}), TypeError, ["'x'", "'m'", HERE]),
    "gradient of a vector": (lambda: T.grad(x, x), TypeError, ["'x'", "T.jacobian"]),
    "gradient of a function": (lambda: T.grad(T.sum, x), TypeError, ["value_and_grad"]),
    "gradient for a part": (lambda: T.grad(x.sum(), x[0]), DisconnectedInputError, ["very same object", HERE]),
    "gradient for an integer": (lambda: lazyt.value_and_grad(lambda v: v * v)(3), TypeError, ["'v'", "int64"]),
    "if under jit": (lambda: jit(lambda v: v if v > 0 else -v)(1.0), TypeError, ["T.where", HERE]),
    "range under jit": (lambda: jit(lambda count: range(count))(2), TypeError, ["'count'", "static_argnames"]),
    "vmap of a scalar": (lambda: lazyt.vmap(T.add)(x, 2.0), ValueError, ["argument 1", "in_axes"]),
    "lazy lengths": (lambda: lazyt.asarray(ones(3)) + ones(2), ValueError, ["(3,)", "(2,)"]),
    "channels": (
        lambda: T.nnet.conv2d(images, filters).eval({images: ones(1, 3, 5, 5), filters: ones(2, 2, 3, 3)}),
        ValueError,
        ["3 channels", "take 2", HERE],
    ),
    "images of two axes": (lambda: T.nnet.conv2d(m, filters), TypeError, ["'m'", "4 dimensions"]),
    "NumPy's order of a draw": (lambda: RandomStreams(0).normal(0, 1), TypeError, ["size", "avg=0"]),
    "percent as a probability": (lambda: RandomStreams(0).binomial((2,), p=50), ValueError, ["between 0 and 1", "50"]),
    "negative std": (lambda: RandomStreams(0).normal((2,), std=-1), ValueError, ["std", "-1"]),
    "bounds reversed": (lambda: RandomStreams(0).random_integers((2,), k, 0).eval({k: 1}), ValueError, ["low", HERE]),
}
MISTAKES = WITH_SCAN | ELSEWHERE


@pytest.mark.parametrize("name", MISTAKES)
def test_message(cpu, name):
    mistake, error, words = MISTAKES[name]
    with pytest.raises(error) as caught:
        mistake()
    message = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", [])])
    assert not [word for word in words if word not in message], message


def test_parameters_named_after_each_others_arguments_are_a_warning():
    with pytest.warns(UserWarning, match="h_tm1 and x_t look swapped") as caught:
        scan(lambda h_tm1, x_t: h_tm1 / 2 + x_t, x, T.fscalar("h0"))
    assert caught[0].filename == __file__


def test_explanations_do_not_fool_duck_typing():
    assert not any(hasattr(x, name) for name in ("get_value", "item", "tolist"))
    assert isinstance(copying(), tuple) and not hasattr(copying(), "shape")
    assert f"{x}" == "x"

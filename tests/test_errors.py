"""Bad input gets an exception of the right type that names the variable and the cause."""

import numpy as np
import pytest
import torch

import lazyt
import lazyt.tensor as T
from lazyt import MissingInputError, UnusedInputError, function, scan, until

x, y, m, p = T.dvector("x"), T.dvector("y"), T.dmatrix("m"), T.dmatrix("p")
a, k, n = T.dscalar("a"), T.lscalar("k"), T.lvector("n")


def w():
    return lazyt.shared(np.zeros(2), "w")


def assert_names(caught, words):
    assert not [word for word in words if word not in str(caught.value)], str(caught.value)


WHEN_BUILT = {
    "inputs not in a list": (lambda: function(x, x), TypeError, ["list"]),
    "missing input": (lambda: function([x], x + y), MissingInputError, ["'y'"]),
    "missing input of a step": (lambda: function([x], scan(lambda v: v * a, x)[0]), MissingInputError, ["'a'"]),
    "repeated input": (lambda: function([x, x], x), UnusedInputError, ["'x'", "twice"]),
    "shared input": (lambda: function([s := w()], s), TypeError, ["'w'", "shared"]),
    "bad policy": (lambda: function([x], x, on_unused_input="no"), ValueError, ["on_unused_input", "'no'"]),
    "update of a placeholder": (lambda: function([x], updates={x: x}), TypeError, ["'x'", "shared"]),
    "update of another rank": (lambda: function([m], updates={w(): m}), TypeError, ["'w'", "2 dimensions"]),
    "narrower update": (lambda: function([], updates={w(): T.zeros(2)}), TypeError, ["'w'", "float32", "float64"]),
    "two updates": (lambda: function([x], updates=[(s := w(), x), (s, x)]), ValueError, ["'w'", "twice"]),
    "bare pair": (lambda: function([x], updates=(w(), x)), TypeError, ["updates", "pairs"]),
    "given of another dtype": (lambda: function([n], x, givens={x: n}), TypeError, ["'x'", "int64"]),
    "given for an input": (lambda: function([x, y], x, givens={x: y}), RuntimeError, ["'x'", "givens"]),
    "too many indices": (lambda: x[0, 0], IndexError, ["'x'", "too many"]),
    "float index": (lambda: x[a], TypeError, ["'x'", "'a'", "integers"]),
    "float bound": (lambda: x[:a], TypeError, ["'a'", "integer"]),
    "zero step": (lambda: x[::0], ValueError, ["step", "zero"]),
    "write to a whole": (lambda: T.set_subtensor(x, 1), TypeError, ["indexed"]),
    "write of higher rank": (lambda: T.set_subtensor(x[1:], m), TypeError, ["'x'", "2-dimensional"]),
    "write of floats": (lambda: T.inc_subtensor(n[0], 0.5), TypeError, ["'n'", "int64"]),
    "axis out of range": (lambda: x.sum(1), ValueError, ["axis 1", "'x'"]),
    "repeated axis": (lambda: m.sum((0, -2)), ValueError, ["repeated"]),
    "dropped axis": (lambda: m.dimshuffle(0), ValueError, ["'m'", "axis 1"]),
    "join of two ranks": (lambda: T.concatenate([x, m]), TypeError, ["'x'", "'m'"]),
    "scalar product": (lambda: a @ x, ValueError, ["'a'", "scalar"]),
    "bits of a float": (lambda: x & n, TypeError, ["'x'", "float64"]),
    "unknown dtype": (lambda: T.vector(dtype="complex64"), TypeError, ["complex64"]),
    "text operand": (lambda: x + "1", TypeError, ["'1'"]),
    "vector cost": (lambda: T.grad(x, x), TypeError, ["'x'", "scalar"]),
    "gradient for data": (lambda: T.grad(a, 2.0), TypeError, ["symbolic"]),
    "no length": (lambda: scan(lambda h: h, None, a), ValueError, ["n_steps"]),
    "float n_steps": (lambda: scan(lambda h: h, None, a, n_steps=2.5), ValueError, ["n_steps", "2.5"]),
    "scalar sequence": (lambda: scan(lambda v: v, a), ValueError, ["'a'", "scalar"]),
    "future tap": (lambda: scan(lambda v, h: h, x, {"initial": y, "taps": [0]}), ValueError, ["negative"]),
    "misspelt key": (lambda: scan(lambda v, h: h, x, {"init": a}), ValueError, ["'init'", "'initial'"]),
    "state of another rank": (lambda: scan(lambda v, h: h + v, m, a), ValueError, ["'a'", "1 dimension"]),
    "too many outputs": (lambda: scan(lambda v, h: (h, v), x, a), ValueError, ["2 outputs", "outputs_info"]),
    "until not last": (lambda: scan(lambda v: (until(v > 0), v), x), ValueError, ["until", "last"]),
    "vector condition": (lambda: until(x > 0), ValueError, ["scalar"]),
    "strict": (lambda: scan(lambda v: v * w(), x, strict=True), MissingInputError, ["'w'", "non_sequences"]),
    "unknown device": (lambda: setattr(lazyt.config, "device", "gpu"), ValueError, ["'gpu'", "cuda"]),
}


@pytest.mark.parametrize("name", WHEN_BUILT)
def test_when_built(name):
    build, error, words = WHEN_BUILT[name]
    with pytest.raises(error) as caught:
        build()
    assert_names(caught, words)


three, two, wide, flat = [1, 2, 3], [1, 2], np.ones((2, 3)), np.ones((1, 3))
deep = {"initial": x, "taps": [-7]}
WHEN_CALLED = {
    "wrong rank": (x, {x: wide}, TypeError, ["'x'", "(2, 3)"]),
    "ragged": (m, {m: [three, two]}, TypeError, ["'m'"]),
    "none": (x, {x: None}, TypeError, ["'x'", "None"]),
    "symbolic argument": (x, {x: y}, TypeError, ["'x'", "givens"]),
    "row of two rows": (row := T.drow("row"), {row: wide}, TypeError, ["'row'", "size 1"]),
    "unequal lengths": (x + y, {x: three, y: two}, ValueError, ["'x'", "'y'", "3", "2", "test_errors.py"]),
    "mismatch under a shape": ((x + y).sum() * 0, {x: three, y: two}, ValueError, ["'x'", "'y'"]),
    "unknown axis of 1": (m + p, {m: flat, p: wide}, ValueError, ["'m'", "addbroadcast"]),
    "false promise": (T.addbroadcast(m, 0), {m: wide}, ValueError, ["'m'", "axis 0"]),
    "inner sizes": (m @ p, {m: wide, p: wide}, ValueError, ["'m'", "'p'"]),
    "join": (T.concatenate([m, p], 1), {m: wide, p: flat}, ValueError, ["'m'", "'p'"]),
    "stack": (T.stack([x, y]), {x: three, y: two}, ValueError, ["axis 0 of 'x'", "'y'"]),
    "reshape": (x.reshape((2, 2)), {x: three}, ValueError, ["'x'", "reshape"]),
    "reshape with -1": (x.reshape((2, -1)), {x: three}, ValueError, ["'x'", "reshape"]),
    "negative size": (T.zeros(k), {k: -1}, ValueError, ["negative"]),
    "empty max": (x.max(), {x: []}, ValueError, ["'x'", "empty"]),
    "empty argmin": (x.argmin(), {x: []}, ValueError, ["'x'", "empty"]),
    "fixed index": (x[3], {x: three}, IndexError, ["'x'", "index 3"]),
    "zero step": (x[::k], {x: three, k: 0}, ValueError, ["'k'", "zero"]),
    "write of another length": (T.set_subtensor(x[:2], y), {x: three, y: three}, ValueError, ["'y'"]),
    "negative n_steps": (scan(lambda h: h + 1, None, a, n_steps=k)[0], {a: 0, k: -2}, ValueError, ["n_steps", "-2"]),
    "short sequence": (scan(lambda v: v, x, n_steps=k)[0], {x: two, k: 3}, ValueError, ["n_steps", "'x'"]),
    "too few rows": (scan(lambda h: h, None, deep, n_steps=2)[0], {x: two}, ValueError, ["'x'", "7 rows"]),
    "state that shrinks": (scan(lambda h: h[1:], None, x, n_steps=2)[0], {x: three}, ValueError, ["'x'", "step"]),
    "ragged history": (scan(lambda i: x[:i], n)[0], {x: three, n: two}, ValueError, ["step"]),
    "index in a step": (scan(lambda i, h: h + x[i], n, 0)[0], {x: two, n: two}, IndexError, ["'x'", "index 2"]),
}


@pytest.mark.parametrize("name", WHEN_CALLED)
def test_when_called(device, name):
    out, given, error, words = WHEN_CALLED[name]
    f = function(list(given), out)
    for _ in range(2):  # a failure must not be remembered as a plan
        with pytest.raises(error) as caught:
            f(*given.values())
        assert_names(caught, words)


@pytest.mark.parametrize(
    "build",
    [
        lambda: x + y,
        lambda: T.log(1 + T.exp(x * y)),
        lambda: x[x.shape[0] + 1],
        lambda: T.grad((x * x * y).sum(), x),
        lambda: scan(lambda v, h: h + v * y, x, x)[0],
    ],
    ids=["plain", "rewritten", "index", "gradient", "step"],
)
def test_a_call_names_the_line_that_built_the_expression(cpu, build):
    f = function([x, y], build(), on_unused_input="ignore")
    with pytest.raises((ValueError, IndexError), match=rf"test_errors\.py:{build.__code__.co_firstlineno}\b"):
        f(three, two)


def test_sizes_are_checked_at_every_call(device):
    f = function([x, y], x + y)
    assert [f(v, v).tolist() for v in (two, three)] == [[2, 4], [2, 4, 6]]
    with pytest.raises(ValueError, match="'y'"):
        f(three, two)
    assert f(two, two).tolist() == [2, 4]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([two], {}, "missing.*'y'"),
        ([two] * 3, {}, "takes 2.*got 3"),
        ([two], {"z": two}, "no input named 'z'"),
        ([two], {"x": two}, "two values for 'x'"),
    ],
)
def test_wrong_argument_lists(args, kwargs, message):
    with pytest.raises(TypeError, match=message):
        function([x, y], x + y)(*args, **kwargs)


def test_a_missing_gpu_is_an_error_and_not_a_fallback(monkeypatch):
    monkeypatch.setattr(lazyt.config, "device", f"cuda:{torch.cuda.device_count()}")
    with pytest.raises(RuntimeError, match="LAZYT_DEVICE"):
        function([x], x)

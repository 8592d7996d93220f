"""Programs whose float32 inputs are stored as bfloat16. They must give NumPy's float32 results, rounded once."""

import ml_dtypes
import numpy as np

import lazyt
import lazyt.tensor as T
from property.calls import laid_out
from property.checks import assert_same_values, chosen_outputs, rounding_error
from property.namespaces import LAZYT

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def _like(x, model):
    """A cast to bfloat16 would round where NumPy's run does not."""
    return x if x.dtype == model.dtype else x.astype("float32" if model.dtype == "bfloat16" else model.dtype)


def _widening(write):
    return lambda x, key, value: write(_like(x, value) if x.dtype == "bfloat16" else x, key, value)


NAMESPACE = LAZYT | {"like": _like, "put": _widening(LAZYT["put"]), "add_at": _widening(LAZYT["add_at"])}


def _assert_rounded(program, term, got, want):
    """Rounding keeps order, so the error allowed in float32 bounds the result with no further tolerance."""
    assert (want.dtype, want.shape) == (np.float32, got.shape), term
    error = 0 if term.exact else rounding_error(program)
    got, low, high = (np.asarray(x).astype(BFLOAT16).astype("float32") for x in (got, want - error, want + error))
    np.testing.assert_array_equal(got, np.where(np.isnan(got), low, np.clip(got, low, high)), term.text)


def check_bfloat16(program, fenced):
    """Some inputs are shared variables, which are updated with a result that fits them."""
    rng, terms, leaves, arguments = program.rng, chosen_outputs(program), {}, {}
    for name, x in program.inputs.items():
        x, pattern = x.astype(BFLOAT16) if x.dtype == "float32" and rng.random() < 0.9 else x, [n == 1 for n in x.shape]
        if x.dtype == BFLOAT16 and rng.random() < 0.3:
            leaves[name] = lazyt.shared(fenced(x), borrow=True, broadcastable=pattern)
        else:
            leaves[name], arguments[name] = T.tensor(x.dtype, pattern, name), fenced(laid_out(rng, x))
    widened = {name: x.astype(program.inputs[name].dtype) for name, x in arguments.items()}
    if not (program := program.rerun(program.inputs | widened)):
        return False
    outputs, updates, stored = program.run(NAMESPACE, leaves, [term.text for term in terms]), {}, []
    for name, x in leaves.items():
        shape = program.inputs[name].shape
        alike = [(t, y) for t, y in zip(terms, outputs) if (y.dtype, program.value(t).shape) == (x.dtype, shape)]
        if alike and name not in arguments:
            term, new = rng.choice(alike)
            updates[x] = T.patternbroadcast(new, x.broadcastable)
            stored.append(term)
    f = lazyt.function([leaves[name] for name in arguments], outputs, updates=updates, on_unused_input="ignore")
    for term, got in zip(terms + stored, [*f(*arguments.values()), *(x.get_value() for x in updates)], strict=True):
        if got.dtype == BFLOAT16:
            _assert_rounded(program, term, got, program.value(term))
        else:
            assert_same_values([program], [term], [got], [program.value(term)])
    return True

import itertools
import random

import numpy as np
import pytest
import torch
from hypothesis import given, note, settings
from hypothesis import strategies as st

import lazyt
import lazyt.tensor as T
from property.forms import forced
from property.recurrences import Recurrence

# What shows in a plan that has the form.
SIGNS = {
    "host-driven": "loop of",
    "replayed": "replayed",
    "resident": "resident",
    "in chunks": "loop of",
    "parallel in time": "kernel",
}
EXAMPLES = {"cpu": 20, "interpret": 5, "cuda": 10}


@pytest.mark.parametrize("form", SIGNS)
def test_a_loop_form_equals_a_python_loop(device, form):
    if device == "cpu" and form in ("replayed", "parallel in time"):
        pytest.skip("a form for GPUs")
    plans = []

    @settings(max_examples=EXAMPLES[device])
    @given(st.randoms(use_true_random=True))
    def run(rng):
        note(recurrence := Recurrence(rng, is_affine=form == "parallel in time"))
        with forced(form), forced(rng.choice(["plain", "as if large"])):
            plans.append(recurrence.check())

    run()
    assert any(SIGNS[form] in plan for plan in plans)


@pytest.mark.parametrize("reads_history", [False, True])
def test_taps_share_one_history_in_tiles(device, reads_history):
    recurrence = Recurrence(
        random.Random(0), is_affine=False, lanes=11, width=19, length=7, terms=[0, 1, 9], last_step=None
    )
    recurrence.reads_history, recurrence.with_gradient = reads_history, True
    with forced("resident"), forced("as if large"):
        assert "independent" in recurrence.check()


def test_a_history_that_tiles_and_a_product_both_read(device):
    def cost(xp, loop, xs, w):
        history = loop(lambda x, h: xp.tanh(x + (h * xp.sin(h + x)) @ w + h @ w.T), xs)
        return (history * history).sum()

    def stepped(step, xs):
        return torch.stack(list(itertools.accumulate(xs, lambda h, x: step(x, h), initial=0 * xs[0]))[1:])

    inputs = [T.dtensor3("xs"), T.dmatrix("w")]
    data = [
        torch.tensor(np.random.default_rng(0).normal(size=n) / 4, requires_grad=True) for n in [(6, 7, 16), (16, 16)]
    ]
    ours = cost(T, lambda step, xs: lazyt.scan(step, xs, T.zeros_like(xs[0]))[0], *inputs)
    with forced("resident"), forced("as if large"):
        got = lazyt.function(inputs, [ours, *T.grad(ours, inputs)])(*(x.detach().numpy() for x in data))
    want = cost(torch, stepped, *data)
    for a, b in zip(got, [want.detach(), *torch.autograd.grad(want, data)]):
        np.testing.assert_allclose(a, b, 1e-9, 1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_composed_steps_do_not_overflow_where_single_steps_would_not(device, dtype):
    """The gains multiply to infinity while the state is still zero."""
    gain, push = T.vector(dtype=dtype), T.vector(dtype=dtype)
    states, _ = lazyt.scan(lambda a, b, x: a * x + b, [gain, push], T.zeros((), dtype))
    gains, pushes = np.r_[np.full(40, 1e38), np.full(24, 0.5)], np.r_[np.zeros(40), np.ones(24)]
    with forced("parallel in time"):
        got = lazyt.function([gain, push], states)(gains.astype(dtype), pushes.astype(dtype))
    assert np.array_equal(got, np.r_[np.zeros(40), 2 - 0.5 ** np.arange(24)])

import numpy as np
import pytest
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
        with forced(form):
            plans.append(recurrence.check())

    run()
    assert any(SIGNS[form] in plan for plan in plans)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_composed_steps_do_not_overflow_where_single_steps_would_not(device, dtype):
    """The gains multiply to infinity while the state is still zero."""
    gain, push = T.vector(dtype=dtype), T.vector(dtype=dtype)
    states, _ = lazyt.scan(lambda a, b, x: a * x + b, [gain, push], T.zeros((), dtype))
    gains, pushes = np.r_[np.full(40, 1e38), np.full(24, 0.5)], np.r_[np.zeros(40), np.ones(24)]
    with forced("parallel in time"):
        got = lazyt.function([gain, push], states)(gains.astype(dtype), pushes.astype(dtype))
    assert np.array_equal(got, np.r_[np.zeros(40), 2 - 0.5 ** np.arange(24)])

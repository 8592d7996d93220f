import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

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

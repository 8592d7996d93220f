import pytest
from hypothesis import assume, given, note, settings
from hypothesis import strategies as st

from property.checks import check_gradient, check_values, draw

# Examples, and the most elements in an array. Interpreting and compiling a Triton kernel is slow.
EFFORT = {"cpu": (40, 200_000), "interpret": (10, 25_000), "cuda": (20, 200_000)}


@pytest.mark.parametrize("with_scan", [False, True], ids=["graph", "scan"])
@pytest.mark.parametrize("check", [check_values, check_gradient])
def test_random_program(device, check, with_scan):
    examples, most_elements = EFFORT[device]

    @settings(max_examples=examples)
    @given(st.randoms(use_true_random=True))
    def run(rng):
        program = draw(rng, most_elements, with_scan, smooth=check is check_gradient)
        note(repr(program))
        assume(check(program))

    run()

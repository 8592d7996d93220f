import pytest
from hypothesis import assume, given, note, settings
from hypothesis import strategies as st

from property import checks

# What is tested here is decided before any back end sees the graph, and compiling Triton kernels is slow.
EXAMPLES = {"cpu": 4, "interpret": 1, "cuda": 2}
MOST_ELEMENTS = 400


@pytest.mark.parametrize("with_scan", [False, True], ids=["graph", "scan"])
@pytest.mark.parametrize(
    "check",
    [
        checks.check_second_derivative,
        checks.check_adjoint,
        checks.check_rewrites,
        checks.check_vmap,
        checks.check_vmap_of_gradient,
        checks.check_gradient_of_vmap,
    ],
)
def test_random_program(device, check, with_scan):
    @settings(max_examples=EXAMPLES[device])
    @given(st.randoms(use_true_random=True))
    def run(rng):
        rng.seed(f"{check.__name__} {rng.random()}")  # so that each check meets other programs
        program = checks.draw(rng, MOST_ELEMENTS, with_scan, smooth=check is not checks.check_vmap)
        note(repr(program))
        assume(program.terms and check(program))

    run()

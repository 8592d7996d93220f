"""All that a seed stands for: a program, the check that it meets, the planner's form, and the guard zones."""

import random

from property import checks
from property.bfloat16 import check_bfloat16
from property.calls import check_calls
from property.forms import forced
from property.guards import guarded
from property.vocabulary import EVERYTHING, MATRICES, with_ragged_lanes, with_sizes_from_the_device

MOST_LINES = 5
SHARE_OF_SCANS = 0.08
LOOP_FORMS = ("plain", "host-driven", "replayed", "resident", "in chunks", "parallel in time")
# Those that compile one function are drawn most.
WEIGHTS = {
    checks.check_values: 40,
    check_calls: 8,
    checks.check_gradient: 6,
    check_bfloat16: 4,
    checks.check_vmap: 3,
    checks.check_vmap_of_gradient: 0.5,
    checks.check_gradient_of_vmap: 0.5,
}
_ON_WHOLE_NUMBERS = (checks.check_values, check_calls, check_bfloat16, checks.check_vmap)
_UNBATCHED = (checks.check_values, check_calls, check_bfloat16, checks.check_gradient)
# The most elements in an array, in each form.
SIZES = {"cpu": {"as if large": 3000, "plain": 200_000}, "interpret": {"as if large": 300, "plain": 3000}}


class Trial:
    def __init__(self, seed, device, check=None, most_lines=None, scans=None):
        rng = random.Random(seed)
        self.check = check or rng.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]
        self.form, self.faults_after = rng.choice(["as if large", "as if large", "plain"]), rng.random() < 0.7
        most_elements = SIZES.get(device, SIZES["cpu"])[self.form] if self.check in _UNBATCHED else 300
        style = rng.choice([EVERYTHING, EVERYTHING, MATRICES])
        style = with_sizes_from_the_device(style) if self.check in _UNBATCHED else with_ragged_lanes(style)
        if self.check is check_bfloat16:
            style = style._replace(dtypes=style.dtypes + ("float32",) * 30)
        with_scan = rng.random() < (SHARE_OF_SCANS if scans is None else scans)
        self.loop_form = rng.choice(LOOP_FORMS) if with_scan else "plain"
        self.program = checks.draw(
            rng,
            most_elements,
            with_scan,
            smooth=self.check not in _ON_WHOLE_NUMBERS,
            style=style._replace(most_lines=most_lines or MOST_LINES),
        )
        self.seed = seed

    def __repr__(self):
        return f"seed {self.seed}: {self.check.__name__}, {self.form}, {self.loop_form} loops{self.program!r}"

    def run(self):
        """Gives whether the check could judge the program."""
        program = self.program
        if not program.terms:
            return False
        with forced(self.form), forced(self.loop_form), guarded(self.faults_after) as fences:
            if self.check in (check_calls, check_bfloat16):
                return self.check(program, fences.copy)
            program.inputs = {name: fences.copy(x) for name, x in program.inputs.items()}
            return self.check(program)

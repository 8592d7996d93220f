"""What the benchmarks' workloads would launch on an H100. Planning and compiling need no GPU."""

import numpy as np
import pytest

from benchmarks.dialects import TheanoStyle
from benchmarks.workloads import WORKLOADS
from lazyt.triton_gen.compiler import compile_kernel

pytestmark = pytest.mark.usefixtures("cpu")


def plan_for(name, repeats=1):
    """With the time axis, which is the longest first axis among the data, `repeats` times as long."""
    workload = WORKLOADS[name](np.random.default_rng(0))
    f, args = TheanoStyle("lazyt", "cpu").build(workload)
    longest = max(workload.data, key=len, default=None)
    return f.explain(*(np.concatenate([x] * repeats) if x is longest else x for x in args), target="sm_90")


@pytest.mark.parametrize(
    "name", ["garch", "ar2_taps", "hmm_forward", "kalman", "rk4_ensemble", "jacobi_until", "rnn_train"]
)
def test_a_loop_whose_state_fits_is_resident(name):
    plan = plan_for(name)
    assert plan.launches <= 40 and plan_for(name, repeats=8).launches <= 40
    assert [kernel.spill_bytes for kernel in plan.kernels] == [0] * len(plan.kernels)
    assert not any("tf32" in compile_kernel(kernel._code, 90).asm["ptx"] for kernel in plan.kernels)


def test_a_larger_loop_takes_two_launches_a_step_each_way():
    short, long = plan_for("lstm_train"), plan_for("lstm_train", repeats=2)
    chunks = 2 * 7  # each ends with a launch that advances the step counter
    assert "replayed" in str(short) and long.launches - short.launches <= 4 * 100 + chunks


@pytest.mark.parametrize(
    ("name", "most_bytes"),
    [
        ("elementwise_chain", 1.5 * 3 * 4 * 4_000_003),
        ("softmax_xent", 1.5 * 2 * 4 * 4096 * 1000),
        ("layernorm", 1.5 * 3 * 4 * 4096 * 768),
        ("pairwise_energy", 1e6),
    ],
)
def test_a_fused_workload_moves_little_more_than_its_arguments_and_results(name, most_bytes):
    plan = plan_for(name)
    assert plan.bytes_moved <= most_bytes and not any(kernel.spill_bytes for kernel in plan.kernels)

"""A quick share of what `python -m property` runs, and proof that its guards see what they are for."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lazyt
import lazyt.tensor as T
from lazyt.cpu_gen.render import KernelFunction
from lazyt.triton_gen.render import KernelWriter
from property import checks
from property.bfloat16 import check_bfloat16
from property.forms import forced
from property.guards import guarded
from property.trials import Trial
from property.vector_units import host_has_avx2

SEEDS = {"cpu": 50, "interpret": 8, "cuda": 20}


def _python(*arguments):
    tests = Path(__file__).parents[1]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [tests, tests.parent]))}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def test_seeded_trials(device):
    judged = 0
    for seed in range(SEEDS[device]):
        print(trial := Trial(seed, device))
        judged += trial.run()
    assert judged > 0.8 * SEEDS[device]


def test_seeded_trials_in_bfloat16(device):
    trials = [Trial(seed, device, check_bfloat16) for seed in range(SEEDS[device] // 2)]
    assert sum(trial.run() for trial in trials) > 0.7 * len(trials)


def test_seeded_trials_with_a_mask_for_each_lane(cpu, monkeypatch):
    shapes, stacked = [], checks._Batch.stacked

    def noting_shapes(batch):
        shapes.extend({row.shape for row in rows} for rows in zip(*batch.results))
        return stacked(batch)

    monkeypatch.setattr(checks._Batch, "stacked", noting_shapes)
    for seed in range(8):
        print(trial := Trial(seed, "cpu", checks.check_vmap, most_lines=3))
        trial.run()
    assert max(map(len, shapes)) > 1


@pytest.mark.skipif(not host_has_avx2(), reason="needs a processor with AVX2")
def test_seeded_trials_for_avx2():
    done = _python("-m", "property", "--avx2", "--seed=100", "--count=25")
    assert done.returncode == 0 and "25 programs from seed 100" in done.stdout, done.stdout + done.stderr


def _double(fences):
    x = T.fvector("x")
    return lazyt.function([x], 2 * x)(fences.copy(np.ones(37, "float32")))


def test_guards_see_a_stray_write_on_the_cpu(cpu, monkeypatch):
    monkeypatch.setattr(KernelFunction, "_in_range", lambda *_: None)
    with pytest.raises(AssertionError, match="outside a buffer"), guarded(faults_after=False) as fences:
        monkeypatch.setattr(fences, "copy", lambda x: np.ones(2 * len(x), x.dtype)[: len(x)])
        _double(fences)


def test_guards_see_a_stray_read_on_the_interpreter(monkeypatch):
    monkeypatch.setattr(lazyt.config, "device", "interpret")
    monkeypatch.setattr(KernelWriter, "mask", lambda *_: "")
    with pytest.raises(Exception, match="load outside a buffer"), guarded() as fences:
        _double(fences)


def test_a_crash_is_named_and_the_run_goes_on():
    script = """
import sys, numpy as np
from property import __main__, guards, trials
def run(trial):
    memory = guards.Fences(faults_after=True).memory(8)
    return np.lib.stride_tricks.as_strided(memory, [8 + (trial.seed == 1)]).all()
trials.Trial.run = run
sys.exit(__main__.main())
"""
    done = _python("-c", script, "--count=3")
    assert f"CRASHED seed 1: exit code {-signal.SIGSEGV}" in done.stdout
    assert "'passed': 2" in done.stdout and done.returncode == 1


def test_a_narrowed_last_lane_is_stored_at_its_own_width(cpu):
    a, v = T.imatrix(), T.ivector()
    whole = np.zeros(34, "int32")
    out = lazyt.shared(whole[:33], borrow=True)
    rolled = T.roll(a, 0, axis=0)
    with forced("as if large"):
        lazyt.function([a, v], rolled @ np.ones((33, 9), "float32"), updates={out: rolled @ v})(
            -np.ones((33, 33), "int32"), np.ones(33, "int32")
        )
    assert whole.tolist() == [-33] * 33 + [0]

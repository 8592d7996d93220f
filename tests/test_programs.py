"""The example and the benchmarks run. Nothing here depends on how fast."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import lazyt

sys.path.insert(0, str(Path(__file__).parent.parent))  # benchmarks/ is not installed with the library

from benchmarks import gpu, machine, peers, throughput
from benchmarks.dialects import Unsupported
from benchmarks.isolation import Measurement


def test_the_example_trains_and_shows_its_kernels(device):
    steps = 2 if device == "interpret" else 200
    command = [sys.executable, str(gpu.ROOT / "examples" / "train_rnn.py"), "--steps", str(steps)]
    done = subprocess.run(command, env=os.environ | {"LAZYT_DEVICE": device}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    losses = [float(loss) for loss in re.findall(r"^step +\d+ +loss (\S+)", done.stdout, re.MULTILINE)]
    assert len(losses) >= 2 and np.isfinite(losses).all()
    assert device == "interpret" or losses[-1] < losses[0] / 2
    assert f"plan for {device}" in done.stdout
    assert ("@triton.jit" in done.stdout) == machine.is_installed("triton")


def test_throughput_gives_a_row_for_every_kernel(monkeypatch, capsys):
    monkeypatch.setattr(lazyt.config, "device", "cpu")  # so that main's own setting is undone
    assert throughput.main(["--device", "cpu", "--side", "16", "--seconds", "0"]) == 0
    output = capsys.readouterr().out
    assert f"lazyt {lazyt.__version__}" in output
    assert output.count("% |") == 1 + len(list(throughput.cases(16)))


def test_peers_runs_without_jax_and_says_so(monkeypatch, capsys):
    monkeypatch.setattr(machine, "is_installed", lambda package: package != "jax")
    assert peers.main(["scalar_descent", "--device", "cpu", "--seconds", "0"]) == 0
    output = capsys.readouterr().out
    assert "Not installed: jax" in output
    assert re.search(r"\| scalar_descent \| .* us .*, unchecked \|", output)


@pytest.mark.parametrize(
    ("outcome", "text", "speed_up"),
    [
        (Measurement(1.0, [np.ones(3)], 1.0), "2.00x", 2.0),
        (Measurement(1.0, [np.zeros(3)], 1.0), "WRONG", None),
        (Measurement(1.0, [np.full(3, np.nan)], 1.0), "WRONG", None),
        (Measurement(1.0, [np.ones(3, "float32")], 1.0), "WRONG", None),
        (NotImplementedError(), "FAILED", None),
    ],
)
def test_peers_credits_only_right_results(outcome, text, speed_up, capsys):
    outcomes = {"lazyt": outcome, "jax": Measurement(1.0, [np.ones(3)], 2.0), "torch.nn": Unsupported()}
    assert peers.report_workload("sum", outcomes) == (speed_up, [] if speed_up else ["sum on lazyt"])
    assert f"| {text} |" in capsys.readouterr().out


def test_the_gpu_command_refuses_without_a_gpu(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="2"):
        gpu.main(["--report", str(tmp_path / "report.md")])
    assert "sees no GPU" in capsys.readouterr().err


def test_the_gpu_budgets_leave_time_to_start_and_stop():
    assert sum(stage.budget for stage in gpu.stages("cuda", "lazyt")) + 2 * gpu.GRACE_SECONDS <= 8 * 60 - 20


def test_the_gpu_report_keeps_the_output_of_stages_that_fail(tmp_path):
    plan = [
        gpu.Stage("Hangs", ["-c", "import time; print('partial'); time.sleep(60)"], 2),
        gpu.Stage("Fails", ["-c", "raise SystemExit('reason')"], 60),
        gpu.Stage("Passes", ["-c", "print('table')"], 60),
    ]
    report = tmp_path / "report.md"
    assert not gpu.write_report(report, "# Heading", plan)
    lines = set(report.read_text().splitlines())
    assert lines >= {"## Hangs: timed out", "## Fails: failed with exit code 1", "## Passes: passed"}
    assert lines >= {"partial", "reason", "table"}


def test_importing_lazyt_loads_nothing_slow():
    script = "import sys, lazyt; print(*{'torch', 'triton', 'llvmlite', 'ml_dtypes'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""

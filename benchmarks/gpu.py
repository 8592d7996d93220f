"""Do everything that needs a GPU in under 8 minutes: the tests, then the benchmarks. Writes one Markdown report.

`--device cpu` rehearses it on a machine with no GPU.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks import machine

ROOT = Path(__file__).parent.parent
MOST_WORKERS = 16  # each holds a CUDA context
PEERS = "lazyt,jax,jax-associative,torch.graph,torch.nn"
GRACE_SECONDS = 5  # for an interrupted stage to print what it has, such as pytest's failures


@dataclass
class Stage:
    title: str
    arguments: list[str]  # to Python
    budget: float  # seconds, to which earlier stages add what they leave
    prints_markdown: bool = True


def stages(device: str, libs: str) -> list[Stage]:
    """The budgets, with the grace periods and starting up, must come to under 480 seconds."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = str(min(cores, MOST_WORKERS))
    in_parallel = ["-n", workers] if machine.is_installed("xdist") else []
    peers = ["--device", device, "--libs", libs, "--jobs", workers, "--seconds", "0.2"]
    return [
        Stage("Tests", ["-m", "pytest", "-q", "--tb=short", "--devices", device, *in_parallel], 210, False),
        Stage("Throughput", ["-m", "benchmarks.throughput", "--device", device], 70),
        Stage("Peers", ["-m", "benchmarks.peers", *peers], 170),
    ]


def run_until(deadline: float, arguments: list[str]) -> tuple[str, str, str]:
    """Gives the outcome, stdout and stderr. Files take the output, since a pipe would wait on a stray child."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        command = [sys.executable, "-u", *arguments]
        process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=errors, process_group=0)
        try:
            code = process.wait(deadline - time.monotonic())
            outcome = f"failed with exit code {code}" if code else "passed"
        except subprocess.TimeoutExpired:
            outcome = "timed out"
        finally:
            _stop_group(process)
        output.seek(0)
        errors.seek(0)
        return outcome, output.read().strip(), errors.read().strip()


def _stop_group(process: subprocess.Popen) -> None:
    """Workers that outlived their stage would hold the GPU, and slow the next one."""
    for stop in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, stop)
            process.wait(GRACE_SECONDS)


def _fenced(text: str) -> str:
    return f"````text\n{text}\n````" if text else ""


def write_report(report: Path, heading: str, plan: list[Stage]) -> bool:
    """Run the stages, saving the report after each one. Says whether they all passed."""
    parts, deadline, all_passed = [heading], time.monotonic(), True
    report.write_text(heading)  # a bad path should fail now, not after the first stage
    for stage in plan:
        deadline += stage.budget
        outcome, output, errors = run_until(deadline, stage.arguments)
        all_passed &= outcome == "passed"
        parts += [f"## {stage.title}: {outcome}", f"`python {' '.join(stage.arguments)}`"]
        parts += [output if stage.prints_markdown else _fenced(output), _fenced(errors)]
        report.write_text("\n\n".join(filter(None, parts)) + "\n")
        print(f"{stage.title}: {outcome}", flush=True)
    return all_passed


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    machine.add_device_option(parser, default="cuda")
    parser.add_argument("--report", type=Path, default="gpu-report.md", help="the file to write (default: %(default)s)")
    parser.add_argument("--libs", default=PEERS, help="passed to benchmarks.peers (default: %(default)s)")
    args = parser.parse_args(argv)
    title = "lazyt on a GPU" if args.device == "cuda" else "lazyt on the CPU: a rehearsal, with no GPU results"
    passed = write_report(args.report, f"# {title}\n\n{machine.describe(args.device)}", stages(args.device, args.libs))
    print(f"Wrote {args.report}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

"""Time lazyt beside its peers on the same workloads, each in a process of its own with empty caches.

Results must agree with JAX's, so JAX runs whenever it is installed. PyTensor and torch.compile are slow to compile.
"""

import argparse
import statistics
import sys
from itertools import product

from benchmarks import machine, table
from benchmarks.dialects import DIALECTS, Unsupported, package_of
from benchmarks.isolation import Measurement, measure_all
from benchmarks.measure import agrees
from benchmarks.recurrences import RECURRENCES
from benchmarks.workloads import WORKLOADS

FAILURES = ("FAILED", "WRONG")
LEGEND = (
    "A cell is the median call, then the time from building the graph to the first result. "
    "The speed-up is the fastest peer's call over lazyt's. A dash is a workload that the library is not run on."
)


def cell(library: str, outcome: Measurement | Exception, reference: Measurement | Exception | None) -> str:
    if isinstance(outcome, Exception):
        return "-" if isinstance(outcome, Unsupported) else "FAILED"
    text = f"{outcome.median * 1e6:,.1f} us ({outcome.first_result:.2f} s)"
    if not isinstance(reference, Measurement):
        return f"{text}, unchecked"
    # A peer may widen a result, but lazyt must give JAX's dtypes.
    retyped = library == "lazyt" and any(a.dtype != b.dtype for a, b in zip(outcome.values, reference.values))
    return text if agrees(outcome.values, reference.values) and not retyped else "WRONG"


def report_workload(name: str, outcomes: dict[str, Measurement | Exception]) -> tuple[float | None, list[str]]:
    """Print a row. Gives lazyt's speed-up, if there is one to give, and the failures."""
    cells = {library: cell(library, outcome, outcomes.get("jax")) for library, outcome in outcomes.items()}
    medians, failures = {}, []
    for library, outcome in outcomes.items():
        if cells[library] in FAILURES:
            reason = f"{outcome!r:.300}" if isinstance(outcome, Exception) else "the results differ from JAX's"
            print(f"{name} on {library}: {reason}", file=sys.stderr)
            failures.append(f"{name} on {library}")
        elif isinstance(outcome, Measurement):
            medians[library] = outcome.median
    ours = medians.pop("lazyt", None)
    speed_up = min(medians.values()) / ours if ours and medians else None
    table.print_row(name, *cells.values(), f"{speed_up:.2f}x" if speed_up else "-")
    return speed_up, failures


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--recurrences", action="store_true", help="run the loops of recurrences.py instead")
    machine.add_device_option(parser)
    parser.add_argument("--libs", default="lazyt,jax", help=f"any of {','.join(DIALECTS)} (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each cell")
    parser.add_argument("--jobs", type=int, default=1, help="cells to compile at once; each is still timed alone")
    args = parser.parse_args(argv)
    known = RECURRENCES if args.recurrences else WORKLOADS
    args.names, args.libs = args.names or list(known), args.libs.split(",")
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"no workload is named {unknown[0]!r}; there are {', '.join(known)}")
    if unknown := [library for library in args.libs if library not in DIALECTS]:
        parser.error(f"no library is named {unknown[0]!r}; there are {', '.join(DIALECTS)}")
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    return args


def main(argv: list[str] | None = None) -> int:
    args = parse_arguments(argv)
    wanted = list(dict.fromkeys([*args.libs, "jax"]))
    libraries = [library for library in wanted if machine.is_installed(package_of(library))]
    notes = [machine.describe(args.device, map(package_of, libraries)), LEGEND]
    if missing := [library for library in wanted if library not in libraries]:
        notes.append(f"Not installed: {', '.join(missing)}.")
    if args.jobs > 1:
        notes.append(f"{args.jobs} cells compiled at once, which lengthens the time to the first result.")
    table.print_header("\n\n".join(notes), "Workload", *libraries, "Speed-up")

    outcomes = measure_all(list(product(args.names, libraries)), args.device, args.seconds, args.jobs)
    rows = [report_workload(name, {library: next(outcomes) for library in libraries}) for name in args.names]
    if speed_ups := [speed_up for speed_up, _ in rows if speed_up]:
        mean, worst = statistics.geometric_mean(speed_ups), min(speed_ups)
        print(
            f"\nSpeed-up on {len(speed_ups)} of {len(rows)} workloads: geometric mean {mean:.2f}x, worst {worst:.2f}x."
        )
    if failures := [failure for _, failed in rows for failure in failed]:
        print(f"\nFailed: {', '.join(failures)}.")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())

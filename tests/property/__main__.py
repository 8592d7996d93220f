"""Runs seeded random programs: `PYTHONPATH=tests python -m property --count 20000`.

They run in a child process, so that one which crashes or hangs is named and the rest still run.
"""

import argparse
import collections
import contextlib
import faulthandler
import multiprocessing
import signal
import sys
import tempfile
import traceback

MOST_SECONDS = 300  # for one program


def _work(options, seeds, cache, outcomes):
    from property.vector_units import use_avx2

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # or a check could take it for a failure
    if options.avx2:
        use_avx2()
    import lazyt
    from property.trials import WEIGHTS, Trial

    lazyt.config.device, lazyt.config.cache_dir = options.device, cache
    check = options.check and {check.__name__: check for check in WEIGHTS}[f"check_{options.check}"]
    faulthandler.enable()
    for seed in seeds:
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
        trial = Trial(seed, options.device, check, options.lines, options.scans)
        if options.count == 1:
            print(trial, flush=True)
        try:
            outcomes.send("passed" if trial.run() else "not judged")
        except Exception:
            print(f"FAILED {trial}\n{traceback.format_exc(-4)}", flush=True)
            outcomes.send("failed")


def _outcomes(options, cache):
    context, seeds = multiprocessing.get_context("fork"), range(options.seed, options.seed + options.count)
    while seeds:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(options, seeds, cache, sender), daemon=True)
        child.start()
        sender.close()
        while seeds:
            seed, seeds = seeds[0], seeds[1:]
            try:
                yield receiver.recv()
            except EOFError:
                child.join()
                print(f"CRASHED seed {seed}: exit code {child.exitcode}", flush=True)
                yield "crashed"
                break
        child.join()


def main():
    parser = argparse.ArgumentParser(prog="python -m property", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--count", type=int, default=1000, help="1 also prints the program")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--lines", type=int, help="the most operations in a program, from 3")
    parser.add_argument("--scans", type=float, help="the share of programs that have a scan")
    parser.add_argument("--check", help="only this one, such as values, calls, gradient, vmap or bfloat16")
    parser.add_argument("--avx2", action="store_true", help="generate CPU code for AVX2, whatever else the host has")
    options, counts = parser.parse_args(), collections.Counter()
    with tempfile.TemporaryDirectory() as cache, contextlib.suppress(KeyboardInterrupt):
        for outcome in _outcomes(options, cache):
            counts[outcome] += 1
    print(f"{counts.total()} programs from seed {options.seed}: {dict(counts)}")
    return bool(counts["failed"] + counts["crashed"])


if __name__ == "__main__":
    sys.exit(main())

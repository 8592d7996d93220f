"""Measuring one workload on one library, in a fresh process with empty compile caches."""

import multiprocessing
import os
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from benchmarks.dialects import DIALECTS, Call
from benchmarks.measure import median_seconds, on_host
from benchmarks.recurrences import RECURRENCES
from benchmarks.workloads import WORKLOADS

CACHE_VARIABLES = ["LAZYT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR"]

_compiled: Call  # a worker keeps its workload here between `_compile` and `_time`


@dataclass
class Measurement:
    first_result: float  # seconds, from building the graph
    values: list[np.ndarray]
    median: float  # seconds a call


def measure_all(
    cells: Sequence[tuple[str, str]], device: str, duration: float, jobs: int
) -> Iterator[Measurement | Exception]:
    """The outcome for each (workload, library), in order. `jobs` compile at once; then each is timed alone."""
    spawn = multiprocessing.get_context("spawn")
    for start in range(0, len(cells), jobs):
        with ExitStack() as stack:
            workers = {}
            for workload, library in cells[start : start + jobs]:
                cache = stack.enter_context(tempfile.TemporaryDirectory())
                worker = stack.enter_context(ProcessPoolExecutor(1, spawn))
                workers[worker.submit(_compile, workload, library, device, cache)] = worker
            wait(workers)
            outcomes = [_outcome(compiling, worker, duration) for compiling, worker in workers.items()]
        yield from outcomes


def _outcome(compiling: Future, worker: ProcessPoolExecutor, duration: float) -> Measurement | Exception:
    try:
        return Measurement(*compiling.result(), worker.submit(_time, duration).result())
    except Exception as error:
        return error


def _compile(name: str, library: str, device: str, cache: str) -> tuple[float, list[np.ndarray]]:
    global _compiled
    warnings.simplefilter("ignore")
    os.environ.update(dict.fromkeys(CACHE_VARIABLES, cache), PYTENSOR_FLAGS=f"base_compiledir={cache}")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or the first JAX process takes most of the GPU's memory
    workload, dialect = (WORKLOADS | RECURRENCES)[name](np.random.default_rng(0)), DIALECTS[library](device)
    start = time.perf_counter()
    _compiled = dialect.compile(workload)
    _compiled()
    first_result = time.perf_counter() - start
    _compiled()  # the third call is the one checked, so that a training step's updates are checked too
    results = [*_compiled(), *(dialect.moments() if workload.kind == "train" else [])]
    return first_result, [on_host(result) for result in results]


def _time(duration: float) -> float:
    return median_seconds(_compiled, duration)

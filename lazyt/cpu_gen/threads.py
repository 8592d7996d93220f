"""Runs a generated function on the threads of torch's OpenMP pool."""

import os
from collections.abc import Sequence

from lazyt.cpu_gen import jit
from lazyt.cpu_gen.builder import Function, Register, constant

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def call_in_parallel(
    f: Function,
    name: str,
    arguments: Sequence[Register],
    wanted: Register,
    threads: Register | None,
    returns: str | None = None,
) -> None:
    """Call `name(*arguments, worker, workers)` once for each of at most `wanted` workers."""
    alone = [*arguments, constant(0), constant(1)]
    if threads is None or not jit.address_of("GOMP_parallel"):
        f.call(name, alone, returns)
        return
    workers = f.minimum(wanted, threads)
    with f.when(f.less(workers, 2)):
        f.call(name, alone, returns)
    with f.when(f.less(1, workers)):
        packed = f.allocate("int64", count=len(arguments) + 1)
        for k, argument in enumerate([*arguments, workers]):
            f.store(argument, f.offset(packed, k))
        # Always the whole team: changing its size makes the runtime end and start threads.
        team = f.convert("trunc", threads, "int32")
        f.call("GOMP_parallel", [_worker(f, name, arguments, returns).pointer, packed, team, constant(0, "int32")])


def _worker(caller: Function, name: str, arguments: Sequence[Register], returns: str | None) -> Function:
    f = caller.module.function(f"worker{len(caller.module.functions)}", ["ptr"])
    *unpacked, wanted = (f.load(f.offset(f.parameters[0], k), x.dtype) for k, x in enumerate([*arguments, constant(0)]))
    number, team = (
        f.convert("sext", f.call(query, [], "int32"), "int64")
        for query in ("omp_get_thread_num", "omp_get_num_threads")
    )
    workers = f.minimum(wanted, team)
    with f.when(f.less(number, workers)):
        f.call(name, [*unpacked, number, workers], returns)
    return f

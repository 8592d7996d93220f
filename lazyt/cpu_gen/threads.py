"""Runs a generated function on the threads of torch's OpenMP pool."""

import os
from collections.abc import Sequence

from lazyt.cpu_gen import callbacks, jit
from lazyt.cpu_gen.builder import Function, Register, constant
from lazyt.cpu_gen.layout import PYTHON_ERROR

SPINS_BEFORE_SLEEP = 2**22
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


def shared_word(f: Function, pointer: Register) -> Register:
    return f.emit(f"load atomic volatile i64, {pointer} monotonic, align 8", "int64")


def with_a_vigil(tiles: Function) -> Function:
    """Only the calling thread can run signal handlers, so after its own tiles it polls until the others are done.

    The function takes a count of finished workers, then the parameters of `tiles`.
    """
    f = tiles.module.function(f"{tiles.name}.vigil", ["ptr", *(x.dtype for x in tiles.parameters)])
    finished, caller, status, *_, worker, workers = f.parameters
    f.call(tiles.name, f.parameters[1:])
    with f.when(f.less(0, worker)):
        f.emit(f"atomicrmw add {finished}, i64 1 monotonic", "int64")
        f.leave(constant(0))
    with f.loop(0, 2**62, after=(after := f.label())) as spins:
        f.branch(f.equal(shared_word(f, finished), f.subtract(workers, 1)), after)
        with f.when(f.less(SPINS_BEFORE_SLEEP, spins)):
            f.branch(f.binary("icmp ne", shared_word(f, status), 0), after)
            f.call("usleep", [constant(20, "int32")], "int32")
            with f.when(callbacks.has_raised(f, caller, callbacks.POLL)):
                f.store(PYTHON_ERROR, status)
    return f

"""The way from a running program back into Python: for its requests, and to run signal handlers.

An exception stays set on the thread until the entry returns. ctypes would print and drop one that its callback did
not catch, and a KeyboardInterrupt can come before any `try`.
"""

import functools
import time
from collections.abc import Callable

import numpy as np

from lazyt.cpu_gen import jit
from lazyt.cpu_gen.builder import Function, Module, Register, constant

ASK = "lazyt_ask"
POLL = -1  # in place of a request's number
NANOSECONDS_BETWEEN_POLLS = 10**8  # as each may wait for another thread to give up the GIL
_ANSWER, _NEXT_POLL = range(2)


def caller(answer: Callable[[int], None]) -> np.ndarray:
    """The words whose address a program gets. They do not keep `answer` alive."""
    return np.array([id(answer), 0], np.int64)


def has_raised(f: Function, caller: Register, k: int) -> Register:
    """Have Python answer request `k`. Nothing happens if `caller` is 0."""
    f.module.declarations[ASK] = f"declare i64 @{ASK}(i64, i64) nounwind"
    # A poll touches none of the program's memory. Unless LLVM knows that, it keeps no carry in a register.
    effects = "cold willreturn memory(inaccessiblemem: readwrite)" if k == POLL else ""
    return f.less(f.emit(f"call i64 @{ASK}({caller}, {constant(k)}) {effects}", "int64"), 0)


def now(f: Function) -> Register:
    """In nanoseconds."""
    reading = f.allocate("int64", count=2)
    f.call("clock_gettime", [constant(time.CLOCK_MONOTONIC, "int32"), reading], "int32")
    return f.add(f.multiply(f.load(reading), 10**9), f.load(f.offset(reading, 1)))


@functools.cache
def routine() -> jit.Code:
    return jit.routine(ASK, (), _compiled)


def _compiled() -> jit.Object:
    f = Module().function(ASK, ["int64", "int64"], exported=True)
    address, k = f.parameters

    def leave(gil: Register) -> None:
        is_set = f.binary("icmp ne", f.call("PyErr_Occurred", [], "int64"), 0)
        f.call("PyGILState_Release", [gil])
        f.leave(f.select(is_set, -1, 0))

    with f.when(f.equal(address, 0)):
        f.leave(constant(0))
    words = f.convert("inttoptr", address, "ptr")
    with f.when(f.equal(k, POLL)):
        with f.when(f.less(moment := now(f), f.load(due := f.offset(words, _NEXT_POLL)))):
            f.leave(constant(0))
        f.store(f.add(moment, NANOSECONDS_BETWEEN_POLLS), due)
        gil = f.call("PyGILState_Ensure", [], "int32")
        f.call("PyErr_CheckSignals", [], "int32")
        leave(gil)
    gil = f.call("PyGILState_Ensure", [], "int32")
    with f.when(f.binary("icmp ne", number := f.call("PyLong_FromLongLong", [k], "int64"), 0)):
        f.call("Py_DecRef", [f.call("PyObject_CallOneArg", [f.load(f.offset(words, _ANSWER)), number], "int64")])
        f.call("Py_DecRef", [number])
    leave(gil)
    return f.module.compiled()

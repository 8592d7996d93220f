"""The way from Python into a compiled program: a builtin function that checks the arguments in native code."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from lazyt.cpu_gen import jit
from lazyt.cpu_gen.builder import Module, Register, constant
from lazyt.fusion.backends import Call, Runner
from lazyt.host.interchange import span_of

# Words after the object header, as NumPy's C API lays out an array and a dtype.
_DATA, _NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS, _DTYPE_CODE = 0, 1, 2, 3, 5, 6, 1
_HEADER = object.__basicsize__
_CONTIGUOUS, _ALIGNED = 0x1, 0x100
_FAST_CALL = 0x80  # Python's flag for a builtin that takes its arguments as a C array

# The table has these words, then the fields of each argument, then the addresses that the program gets.
_WORDS = ("program", "caller", "arguments", "results", "always_finishes", "ndarray", "none")
_FIELDS = ("code", "ndim", "flags", "layout", "low", "high", "is_updated", "compared_bytes", "value", "last_address")
# The builtin's `self` is a tuple of these, then of a maker for each result, then of whatever must stay alive.
_TABLE, _THREADS, _FINISH, _MAKERS = range(4)

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def runner(
    call: Call,
    program: int,
    caller: int,
    makers: Sequence[Callable[[], np.ndarray]],
    fixed: Sequence[np.ndarray],
    finish: Callable[[int, list[np.ndarray]], list[np.ndarray]],
    always_finishes: bool,
) -> Runner:
    """Runs `program` on its arguments, new results from `makers`, and the `fixed` arrays.

    An exception from a callback is raised. Any other status than 0 goes to `finish`, with the results.
    """
    layouts = [np.array([array.shape, array.strides], np.int64) for array in call.arrays]
    words = [program, caller, len(call.arrays), len(makers), always_finishes, id(np.ndarray), id(None)]
    for k, (array, layout) in enumerate(zip(call.arrays, layouts)):
        code = f"{array.dtype.kind}{array.dtype.char}{array.dtype.byteorder}".encode()
        value = array.tobytes() if k in call.scalars else b""
        span, flags = span_of(array), array.flags.num & (_CONTIGUOUS | _ALIGNED)
        words += [_word(code), array.ndim, flags, layout.ctypes.data, span.start * array.itemsize]
        words += [span.stop * array.itemsize, k in call.updated, len(value), _word(value), 0]
    words += [0] * (len(call.arrays) + len(makers)) + [array.ctypes.data for array in fixed]
    state = np.array(words, np.int64), torch.get_num_threads, finish, *makers, layouts, fixed
    return _new_builtin(_method()[0].ctypes.data, state, None)


def _word(data: bytes) -> int:
    return int(np.frombuffer(data.ljust(8, b"\0"), np.int64)[0])


@functools.cache
def _method() -> tuple[np.ndarray, Any, Any]:
    """Python's description of the builtin, and what that points to."""
    code = jit.routine("enter", (), lambda: _Entry().f.module.compiled())
    name = ctypes.create_string_buffer(b"run")
    return np.array([ctypes.addressof(name), code.address, _FAST_CALL, 0], np.int64), name, code


class _Entry:
    def __init__(self) -> None:
        self.f = f = Module().function("enter", ["ptr", "ptr", "int64"], exported=True)
        self.state, objects, self.count = f.parameters
        self.table = self._member(self._item(_TABLE), _DATA, "ptr")
        self.addresses = f.offset(self.table, f.add(f.multiply(self.count, len(_FIELDS)), len(_WORDS)))
        self._refuse_unless(f.equal(self.count, self._word("arguments")))
        with f.loop(0, self.count) as k:
            self._check(k, f.load(f.offset(objects, k), "ptr"))
        self._check_overlaps()
        self._run(self._new_results())

    def _item(self, position: Register | int) -> Register:
        return self.f.call("PyTuple_GetItem", [self.state, self.f.add(position, 0)], "ptr")

    def _member(self, owner: Register, word: int, dtype: str = "int64") -> Register:
        return self.f.load(self.f.offset(owner, _HEADER + 8 * word, "uint8"), dtype)

    def _word(self, name: str, dtype: str = "int64") -> Register:
        return self.f.load(self.f.offset(self.table, _WORDS.index(name)), dtype)

    def _place(self, k: Register, name: str) -> Register:
        return self.f.offset(
            self.table, self.f.add(self.f.multiply(k, len(_FIELDS)), len(_WORDS) + _FIELDS.index(name))
        )

    def _field(self, k: Register, name: str, dtype: str = "int64") -> Register:
        return self.f.load(self._place(k, name), dtype)

    def _refuse_unless(self, condition: Register) -> None:
        f = self.f
        with f.when(f.binary("xor", condition, constant(True, "bool"))):
            f.call("Py_IncRef", [none := self._word("none", "ptr")])
            f.leave(f.convert("ptrtoint", none, "int64"))

    def _check(self, k: Register, array: Register) -> None:
        f = self.f

        def small(owner: Register, word: int) -> Register:
            return f.convert("zext", self._member(owner, word, "int32"), "int64")

        def has_same_bytes(a: Register, b: Register, count: Register) -> Register:
            return f.equal(f.call("memcmp", [a, b, count], "int32"), constant(0, "int32"))

        self._refuse_unless(f.equal(self._member(array, -1), self._word("ndarray")))
        code = f.binary("and", small(self._member(array, _DTYPE, "ptr"), _DTYPE_CODE), 0xFFFFFF)
        self._refuse_unless(f.equal(code, self._field(k, "code")))
        self._refuse_unless(f.equal(ndim := small(array, _NDIM), self._field(k, "ndim")))
        flags = f.binary("and", small(array, _FLAGS), _CONTIGUOUS | _ALIGNED)
        self._refuse_unless(f.equal(flags, self._field(k, "flags")))
        compared = {_SHAPE: (constant(0), ndim), _STRIDES: (ndim, f.select(f.equal(flags, _ALIGNED), ndim, 0))}
        for word, (start, count) in compared.items():
            with f.loop(0, count) as axis:
                expected = f.load(f.offset(self._field(k, "layout", "ptr"), f.add(start, axis)))
                self._refuse_unless(f.equal(f.load(f.offset(self._member(array, word, "ptr"), axis)), expected))
        data = self._member(array, _DATA, "ptr")
        with f.when(f.less(0, nbytes := self._field(k, "compared_bytes"))):
            self._refuse_unless(has_same_bytes(data, self._place(k, "value"), nbytes))
        f.store(data, f.offset(self.addresses, k))

    def _check_overlaps(self) -> None:
        """Updates are written in place. Arrays that have not moved since the last call were apart then."""
        f = self.f

        def extent(k: Register) -> tuple[Register, Register]:
            start = f.load(f.offset(self.addresses, k))
            return f.add(start, self._field(k, "low")), f.add(start, self._field(k, "high"))

        with f.loop(0, self.count) as k:
            start, end = extent(k)
            with f.when(f.binary("icmp ne", start, self._field(k, "last_address"))), f.loop(0, self.count) as other:
                its_start, its_end = extent(other)
                is_apart = f.binary("icmp sle", f.minimum(end, its_end), f.maximum(start, its_start))
                is_read_only = f.equal(f.add(self._field(k, "is_updated"), self._field(other, "is_updated")), 0)
                self._refuse_unless(f.binary("or", f.equal(k, other), f.binary("or", is_apart, is_read_only)))
        with f.loop(0, self.count) as k:
            f.store(extent(k)[0], self._place(k, "last_address"))

    def _made(self, value: Register, owned: Sequence[Register] = ()) -> Register:
        """An object from Python's API, which gives null with an exception set."""
        with self.f.when(self.f.equal(self.f.convert("ptrtoint", value, "int64"), 0)):
            for held in owned:
                self.f.call("Py_DecRef", [held])
            self.f.leave(constant(0))
        return value

    def _new_results(self) -> Register:
        f = self.f
        results = self._made(f.call("PyList_New", [self._word("results")], "ptr"))
        with f.loop(0, self._word("results")) as k:
            array = self._made(f.call("PyObject_CallNoArgs", [self._item(f.add(k, _MAKERS))], "ptr"), [results])
            f.store(self._member(array, _DATA, "ptr"), f.offset(self.addresses, f.add(self.count, k)))
            f.call("PyList_SetItem", [results, k, array], "int32")
        return results

    def _run(self, results: Register) -> None:
        f = self.f
        number = self._made(f.call("PyObject_CallNoArgs", [self._item(_THREADS)], "ptr"), [results])
        available = f.call("PyLong_AsLongLong", [number], "int64")
        f.call("Py_DecRef", [number])
        interpreter = f.call("PyEval_SaveThread", [], "ptr")
        program, caller = self._word("program", "ptr"), self._word("caller")
        status = f.emit(f"call i64 {program.name}({self.addresses}, {available}, {caller})", "int64")
        f.call("PyEval_RestoreThread", [interpreter])
        with f.when(f.equal(f.binary("or", status, self._word("always_finishes")), 0)):
            f.leave(f.convert("ptrtoint", results, "int64"))
        with f.when(f.binary("icmp ne", f.call("PyErr_Occurred", [], "int64"), 0)):
            f.call("Py_DecRef", [results])
            f.leave(constant(0))
        pair = self._made(f.call("PyTuple_New", [constant(2)], "ptr"), [results])
        f.call("PyTuple_SetItem", [pair, constant(1), results], "int32")
        f.call(
            "PyTuple_SetItem",
            [pair, constant(0), self._made(f.call("PyLong_FromLongLong", [status], "ptr"), [pair])],
            "int32",
        )
        finished = f.call("PyObject_CallObject", [self._item(_FINISH), pair], "int64")
        f.call("Py_DecRef", [pair])
        f.leave(finished)

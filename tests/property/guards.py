"""Makes stray reads and writes show, and reads of memory that nothing has written.

On the CPU each buffer lies against a page that faults, with a pattern on its other side. On the interpreter each
access is compared with the kernel's arguments. New memory holds the pattern, which is NaN as a float.
"""

import ctypes
import mmap
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import torch
from triton.runtime.interpreter import InterpreterBuilder

from lazyt.cpu_gen import backend, entry, steps
from lazyt.host.interchange import span_of
from lazyt.triton_gen import interpreter
from lazyt.triton_gen.memory import Memory

PATTERN = 0xFF
MOST_FENCES = 500  # that wait to be checked
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Fences:
    def __init__(self, faults_after):
        self.faults_after, self.margins = faults_after, []

    def memory(self, nbytes):
        page = mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, (nbytes // page + 3) * page), np.uint8)
        for guard in (whole[:page], whole[-page:]):
            assert _protect(guard.ctypes.data, page, 0) == 0
        usable = whole[page:-page]
        usable[:] = PATTERN
        start = len(usable) - nbytes if self.faults_after else 0
        if len(self.margins) > MOST_FENCES:
            self.check()
            del self.margins[: MOST_FENCES // 2]
        self.margins.append(usable[:start] if self.faults_after else usable[nbytes:])
        return usable[start : start + nbytes]

    def empty_like(self, array):
        """With the same strides."""
        span = span_of(array)
        memory, first = self.memory(len(span) * array.itemsize), -span.start * array.itemsize
        return np.ndarray(array.shape, array.dtype, memory, first, array.strides if array.size else None)

    def copy(self, array):
        (fenced := self.empty_like(array))[...] = array
        return fenced

    def check(self):
        assert all((margin == PATTERN).all() for margin in self.margins), "a write outside a buffer"


def _on_cpu(fences):
    bind, runner, frames = backend.Executable.bind, entry.runner, []

    def fenced_runner(call, program, ask, makers, fixed, *rest):
        *constants, frame, report = fixed
        frames.append(frame)
        makers = [lambda make=make: fences.empty_like(make()) for make in makers]
        return runner(call, program, ask, makers, [*map(fences.copy, constants), frame, report], *rest)

    def fenced_bind(executable, call):
        run, layout, frame = bind(executable, call), executable.layout, frames.pop()

        def with_temporaries_apart(*arrays):
            regions = [fences.memory(nbytes.evaluate(call.values)) for nbytes in layout.regions]
            arena = executable.workspace.report[layout.arena_word]
            frame[len(layout.symbols) :] = [region.ctypes.data - arena for region in regions]
            return run(*arrays)

        return with_temporaries_apart

    yield mock.patch.object(entry, "runner", fenced_runner)
    yield mock.patch.object(backend.Executable, "bind", fenced_bind)
    yield mock.patch.object(backend, "aligned", fences.memory)
    yield mock.patch.object(steps, "CACHE_LINE", 1)  # so that no padding hides a short overrun


def _on_interpreter():
    launcher, empty, spans = interpreter.launcher, Memory._empty, []

    def noting_launcher(source):
        launch = launcher(source)

        def noting(programs, *arguments):
            spans[:] = [(x.data_ptr(), x.data_ptr() + x.nbytes) for x in arguments if isinstance(x, torch.Tensor)]
            launch(programs, *arguments)

        return noting

    def checked(name, pointers_at, mask_at):
        access = getattr(InterpreterBuilder, name)

        def checking(builder, *operands):
            pointers, mask = np.broadcast_arrays(operands[pointers_at].data, operands[mask_at].data)
            if (used := pointers[mask.astype(bool)]).size:
                low, high = int(used.min()), int(used.max())
                assert any(start <= low and high < end for start, end in spans), f"{name} outside a buffer"
            return access(builder, *operands)

        return mock.patch.object(InterpreterBuilder, name, checking)

    def patterned(memory, buffer, shape):
        tensor = empty(memory, buffer, shape)
        tensor.view(-1).view(torch.uint8).fill_(PATTERN)
        return tensor

    yield mock.patch.object(interpreter, "launcher", noting_launcher)
    yield mock.patch.object(Memory, "_empty", patterned)
    yield checked("create_masked_load", 0, 1)
    yield checked("create_masked_store", 0, 2)
    yield checked("create_atomic_rmw", 1, 3)


@contextmanager
def guarded(faults_after=True):
    """Gives the fences, for the caller to put its arguments in. Functions must be compiled and called inside."""
    fences = Fences(faults_after)
    with ExitStack() as stack:
        for patch in (*_on_cpu(fences), *_on_interpreter()):
            stack.enter_context(patch)
        yield fences
    fences.check()

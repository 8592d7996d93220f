"""The host's vector unit and libraries, and compiling LLVM IR for it."""

import ctypes
import functools
import itertools
import pickle
import platform
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import torch

from lazyt.host import cache, forks

LIBRARIES_FOR_A_LINKER = 32


class VectorUnit(NamedTuple):
    bytes: int
    registers: int
    libmvec_letter: str | None  # names the instruction set in glibc's vector function ABI


@functools.cache
def vector_unit() -> VectorUnit:
    features = llvm.get_host_cpu_features()
    if features.get("avx512dq"):
        return VectorUnit(64, 32, "e")
    if features.get("avx2"):
        return VectorUnit(32, 16, "d")
    return VectorUnit(16, 16, "b") if features.get("sse2") else VectorUnit(16, 32, None)


def multiplies_bfloat16() -> bool:
    return llvm.get_host_cpu_features().get("avx512bf16", False)


@functools.cache
def _libraries() -> list[ctypes.CDLL]:
    # torch's library brings its OpenMP runtime, whose threads generated code shares instead of competing with.
    has_vector_maths = vector_unit().libmvec_letter and platform.libc_ver()[0] == "glibc"
    return [ctypes.CDLL(torch._C.__file__), *([ctypes.CDLL("libmvec.so.1")] if has_vector_maths else [])]


@functools.cache
def host() -> tuple[Any, ...]:
    """All that machine code depends on besides its source."""
    features = llvm.get_host_cpu_features().flatten()
    return llvmlite.__version__, torch.__version__, platform.libc_ver(), llvm.get_host_cpu_name(), features


@functools.cache
def address_of(symbol: str) -> int | None:
    found = (getattr(library, symbol) for library in _libraries() if hasattr(library, symbol))
    return next((ctypes.cast(function, ctypes.c_void_p).value for function in found), None)


@functools.cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), reloc="pic", codemodel="small"
    )


@functools.lru_cache(1)
def _linker(generation: int) -> Any:
    """A linker keeps some memory for each library that it has had, until it goes with the last of them."""
    return llvm.create_lljit_compiler(_machine(), use_jit_link=True)


forks.awaited_by_fork(llvm.ffi.lib._lock, is_innermost=True)  # llvmlite's own, which it also takes to unload code
_compiling = forks.awaited_by_fork(threading.Lock())
_library_numbers = itertools.count()


class Object(NamedTuple):
    """Machine code, and the names that it needs from libraries."""

    code: bytes
    imports: tuple[str, ...]


class Code:
    """Loaded machine code, which is unloaded with this object. It may call the `routines` by name."""

    def __init__(self, image: Object, entry: str, routines: Mapping[str, "Code"]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(image.code).add_current_process().export_symbol(entry)
        for name in image.imports:
            if address := routines[name].address if name in routines else address_of(name):
                builder.import_symbol(name, address)
        with _compiling:
            number = next(_library_numbers)
            self._library = builder.link(_linker(number // LIBRARIES_FOR_A_LINKER), f"lazyt{number}")
        self.address: int = self._library[entry]


def routine(name: str, settings: object, make: Callable[[], Object]) -> Code:
    """Code that depends on no graph, and is generated only if it is not on disk."""
    return Code(pickle.loads(cache.fetch((host(), name, settings), lambda: pickle.dumps(make()))), name, {})


@functools.lru_cache(256)
def compiled(source: str, unrolls: bool) -> bytes:
    with _compiling:
        return cache.fetch((host(), source, unrolls), lambda: _object_code(source, _machine(), unrolls))


def _object_code(source: str, machine: Any, unrolls: bool) -> bytes:
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    options.loop_unrolling = unrolls
    passes = llvm.create_pass_builder(machine, options)
    (manager := passes.getModulePassManager()).run(module, passes)
    # llvmlite's own `close` finds the empty method of another base class, and leaks every pass.
    llvm.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()
    return machine.emit_object(module)

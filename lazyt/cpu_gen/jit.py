"""The host's vector unit and libraries, and compiling LLVM IR for it."""

import ctypes
import ctypes.util
import functools
import itertools
import threading
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import torch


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


@functools.cache
def _libraries() -> list[ctypes.CDLL]:
    # torch's library brings its OpenMP runtime, whose threads generated code shares instead of competing with.
    vector_maths = ctypes.util.find_library("mvec") if vector_unit().libmvec_letter else None
    return [ctypes.CDLL(path) for path in (torch._C.__file__, vector_maths) if path]


@functools.cache
def address_of(symbol: str) -> int | None:
    found = (getattr(library, symbol) for library in _libraries() if hasattr(library, symbol))
    return next((ctypes.cast(function, ctypes.c_void_p).value for function in found), None)


@functools.cache
def _engine() -> tuple[Any, Any]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), reloc="pic", codemodel="small"
    )
    return machine, llvm.create_lljit_compiler(machine, use_jit_link=True)


_compiling = threading.Lock()
_library_numbers = itertools.count()


class Code:
    """Loaded machine code, which is unloaded with this object."""

    def __init__(self, source: str, entry: str, imports: dict[str, int]) -> None:
        with _compiling:
            machine, engine = _engine()
            builder = llvm.JITLibraryBuilder().add_object_img(_object_code(source, machine))
            for symbol, address in imports.items():
                builder.import_symbol(symbol, address)
            self._library = (
                builder.add_current_process().export_symbol(entry).link(engine, f"lazyt{next(_library_numbers)}")
            )
        self.address: int = self._library[entry]


def _object_code(source: str, machine: Any) -> bytes:
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)

"""Compiles Triton source to a cubin, which needs no GPU, and reads the result's use of resources."""

import functools
import linecache
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import ASTSource
from triton.language.extra import libdevice
from triton.runtime import jit

from lazyt.host import forks
from lazyt.triton_gen import combine
from lazyt.triton_gen.writer import Source

REGISTERS = 2**16  # in one multiprocessor
FILENAME = "<lazyt kernel>"
_REGISTRY = getattr(jit, "_triton_jit_function_registry", {})  # where newer Tritons keep a function of each name

# The interpreter patches Triton's language module, so nothing may compile while it runs.
TRITON_LOCK = forks.awaited_by_fork(threading.RLock())


@contextmanager
def defined(source: Source, library: Any = libdevice) -> Iterator[Any]:
    """The kernel as a Triton function. Triton reads its text back through `linecache`, which has it only in here."""
    namespace = {
        "__name__": __name__,
        "triton": triton,
        "tl": tl,
        "core": tl.core,
        "libdevice": library,
        "combine": combine,
    }
    with TRITON_LOCK:
        linecache.cache[FILENAME] = (len(source.text), None, source.text.splitlines(True), FILENAME)
        try:
            exec(compile(source.text, FILENAME, "exec"), namespace)
            yield namespace[source.name]
        finally:
            linecache.cache.pop(FILENAME, None)
            _REGISTRY.pop(f"{__name__}:{source.name}", None)


@functools.lru_cache(1024)
def compile_kernel(source: Source, capability: int) -> Any:
    """Buffers start on 16-byte boundaries. Operations round one by one and keep subnormals, as on the CPU."""
    aligned = {(k,): [["tt.divisibility", 16]] for k, (_, kind) in enumerate(source.signature) if kind.startswith("*")}
    options = {"num_warps": source.warps, "num_stages": 1, "enable_fp_fusion": False, "enable_reflect_ftz": False}
    options["maxnreg"] = min(255, REGISTERS // (32 * source.warps))  # or the assembler spills to gain occupancy
    with defined(source) as kernel:
        program = ASTSource(kernel, dict(source.signature), {}, aligned)
        return triton.compile(program, target=GPUTarget("cuda", capability, 32), options=options)


class Resources(NamedTuple):
    registers: int
    spill_bytes: int


def resources(source: Source, capability: int) -> Resources:
    """From the assembler's report, which tells spills from the stack memory that libdevice's sine declares."""
    ptx = compile_kernel(source, capability).asm["ptx"]
    architecture = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)[0]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [get_ptxas(capability).path, "-v", "--fmad=false", f"--gpu-name={architecture}", "kernel.ptx"]
        report = subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT, text=True)
    spills = re.findall(r"(\d+) bytes spill stores", report)
    return Resources(int(re.findall(r"Used (\d+) registers", report)[0]), sum(map(int, spills)))

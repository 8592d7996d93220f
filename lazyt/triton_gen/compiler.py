"""Compiles Triton source to a cubin, which needs no GPU, and reads the result's use of resources."""

import functools
import hashlib
import linecache
import re
import subprocess
import tempfile
import threading
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice

from lazyt.triton_gen import combine
from lazyt.triton_gen.writer import Source

# The interpreter patches Triton's language module, so nothing may compile while it runs.
TRITON_LOCK = threading.RLock()


def define(source: Source, library: Any = libdevice) -> Any:
    """The kernel as a Triton function. Triton reads its text back through `linecache`."""
    filename = f"<lazyt kernel {hashlib.sha256(source.text.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = (len(source.text), None, source.text.splitlines(True), filename)
    namespace = {
        "__name__": __name__,
        "triton": triton,
        "tl": tl,
        "core": tl.core,
        "libdevice": library,
        "combine": combine,
    }
    exec(compile(source.text, filename, "exec"), namespace)
    return namespace[source.name]


@functools.lru_cache(1024)
def compile_kernel(source: Source, capability: int) -> Any:
    """Buffers start on 16-byte boundaries. Operations round one by one and keep subnormals, as on the CPU."""
    aligned = {(k,): [["tt.divisibility", 16]] for k, (_, kind) in enumerate(source.signature) if kind.startswith("*")}
    options = {"num_warps": source.warps, "num_stages": 1, "enable_fp_fusion": False, "enable_reflect_ftz": False}
    with TRITON_LOCK:
        program = ASTSource(define(source), dict(source.signature), {}, aligned)
        return triton.compile(program, target=GPUTarget("cuda", capability, 32), options=options)


class Resources(NamedTuple):
    registers: int
    spill_bytes: int


def resources(source: Source, capability: int) -> Resources:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compile_kernel(source, capability).asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    return Resources(*map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0]))

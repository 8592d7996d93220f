"""Makes the CPU back end generate code for an older processor. It must happen before anything is compiled."""

import llvmlite.binding as llvm

from lazyt.cpu_gen import jit

_HASWELL = "64bit cx8 cx16 cmov fxsr mmx sse sse2 sse3 ssse3 sse4.1 sse4.2 popcnt avx avx2 fma f16c bmi bmi2 lzcnt"


def host_has_avx2():
    return bool(llvm.get_host_cpu_features().get("avx2"))


def use_avx2():
    assert host_has_avx2() and not jit.vector_unit.cache_info().currsize
    features = llvm.get_host_cpu_features()
    features.update({name: name in _HASWELL.split() for name in features})
    llvm.get_host_cpu_features, llvm.get_host_cpu_name = lambda: features, lambda: "haswell"
    assert jit.vector_unit().bytes == 32

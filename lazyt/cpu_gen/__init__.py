"""The CPU back end: a whole program as vector LLVM IR, compiled through llvmlite and entered once for each call."""

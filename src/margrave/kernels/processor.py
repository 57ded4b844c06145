"""The processor that kernels are compiled for: this one, unless Numba's variables name another."""

import os
from functools import cache

import llvmlite.binding as llvm

from margrave.errors import MargraveError

# A name implies its features; these are the ones that set the length of the registers.
_LEVELS = {"x86-64-v3": "avx2", "x86-64-v4": "avx512f"}


@cache
def target() -> tuple[str, str, str]:
    """The platform, the processor and its features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if not (name := os.environ.get("NUMBA_CPU_NAME")):
        name, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    elif needed := _LEVELS.get(name):
        if not llvm.get_host_cpu_features().get(needed):
            raise MargraveError(f"NUMBA_CPU_NAME is {name}, but this processor lacks {needed}")
        features = f"+{needed}"
    else:
        features = ""
    return llvm.get_process_triple(), name, os.environ.get("NUMBA_CPU_FEATURES", features)


def register_bytes() -> int:
    """The length of the processor's vector registers."""
    features = set(target()[2].split(","))
    return 64 if "+avx512f" in features else 32 if features & {"+avx", "+avx2"} else 16

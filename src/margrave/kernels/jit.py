"""The `kernel` and `inline` decorators.

Numba compiles a kernel once for each combination of argument types. The object code is cached,
and later processes load it without importing Numba, which would cost more time and memory than
most small jobs. The price is a narrow calling convention: arguments are C-contiguous arrays,
numbers and (named) tuples of these, the result is a number or None, and kernels allocate nothing.
Methods of named tuples are callable in kernels, so an argument's class selects its code.
"""

import ctypes
import struct
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, TypeVar, cast

import numpy as np

from margrave.kernels.simd import Vectors

Function = TypeVar("Function", bound=Callable[..., Any])

HELPERS: list[Callable[..., Any]] = []

# Numba's native convention: status = entry(result, exception, arguments...).
_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
_Outputs = ctypes.c_int64 * 2
_WORD, _DOUBLE = struct.Struct("q"), struct.Struct("d")
_RESULTS: dict[str, Callable[[Any], Any]] = {
    "n": lambda outputs: None,
    "i": lambda outputs: outputs[0],
    "f": lambda outputs: _DOUBLE.unpack_from(outputs)[0],
}


def inline(function: Function) -> Function:
    """Make a function callable from kernels, where it is always inlined."""
    HELPERS.append(function)
    return function


def kernel(function: Function) -> Function:
    """Compile a function on first use. Calls release the GIL."""
    entries: dict[tuple, tuple[Callable[..., int], Callable[[Any], Any]]] = {}

    def call(*arguments: Any) -> Any:
        words: list[bytes] = []
        signature = _describe(arguments, words)
        if signature not in entries:
            from margrave.kernels.cache import load

            address, result = load(function, signature)
            entries[signature] = _Entry(address), _RESULTS[result]
        entry, read_result = entries[signature]
        outputs = _Outputs()
        if entry(outputs, ctypes.byref(outputs, 8), b"".join(words)) > 0:
            raise IndexError(f"an index was out of bounds in the kernel {function.__name__}")
        return read_result(outputs)

    return cast(Function, update_wrapper(call, inline(function)))


def _describe(value: Any, words: list[bytes]) -> Any:
    """Append a value to the argument frame, and return a hashable description of its type."""
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise TypeError("kernels take C-contiguous arrays")
        words.append(_WORD.pack(id(value)))
        if type(value) is Vectors:
            return "vectors", value.dtype, value.ndim - 1, value.shape[-1]
        return "array", value.dtype, value.ndim
    if isinstance(value, tuple):
        return type(value), *[_describe(member, words) for member in value]
    if isinstance(value, float | np.floating):
        words.append(_DOUBLE.pack(value))
        return "float"
    if isinstance(value, bool | np.bool_):
        words.append(_WORD.pack(bool(value)))
        return "bool"
    words.append(_WORD.pack(value))
    return "int"

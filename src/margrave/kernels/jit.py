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
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np

from margrave.kernels.simd import Vectors

Function = TypeVar("Function", bound=Callable[..., Any])

HELPERS: list[Callable[..., Any]] = []

# Numba's native convention: status = entry(result, exception, arguments...).
_PROTOTYPE = ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p
_Holding, _Releasing = ctypes.PYFUNCTYPE(*_PROTOTYPE), ctypes.CFUNCTYPE(*_PROTOTYPE)
_SMALL_BYTES = 1 << 16  # work on less is over before another thread could take the GIL
_Outputs = ctypes.c_int64 * 2
_WORD, _DOUBLE = struct.Struct("q"), struct.Struct("d")
_FLOATS, _BOOLS, _SIZE = (float, np.floating), (bool, np.bool_), attrgetter("nbytes")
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
    """Compile a function on first use. Calls release the GIL, unless their arrays are small."""
    entries: dict[tuple, tuple[Any, Any, Callable[[Any], Any]]] = {}

    def call(*arguments: Any) -> Any:
        words: list[int] = []
        arrays: list[np.ndarray] = []
        signature = _describe(arguments, words, arrays)
        if (found := entries.get(signature)) is None:
            from margrave.kernels.cache import load

            address, result = load(function, signature)
            found = entries[signature] = _Holding(address), _Releasing(address), _RESULTS[result]
        holding, releasing, read_result = found
        entry = releasing if sum(map(_SIZE, arrays)) > _SMALL_BYTES else holding
        outputs = _Outputs()
        if entry(outputs, ctypes.byref(outputs, 8), struct.pack(f"{len(words)}q", *words)) > 0:
            raise IndexError(f"an index was out of bounds in the kernel {function.__name__}")
        return read_result(outputs)

    return cast(Function, update_wrapper(call, inline(function)))


def _describe(values: tuple, words: list[int], arrays: list[np.ndarray]) -> tuple:
    """Append values to the argument frame, and return a hashable description of their types."""
    described: list[Any] = [type(values)]
    for value in values:
        if isinstance(value, np.ndarray):
            if not value.flags.c_contiguous:
                raise TypeError("kernels take C-contiguous arrays")
            width = value.shape[-1] if type(value) is Vectors else None
            described.append(("array", value.dtype, value.ndim, width))
            words.append(id(value))
            arrays.append(value)
        elif isinstance(value, tuple):
            described.append(_describe(value, words, arrays))
        elif isinstance(value, _FLOATS):
            described.append("float")
            words += _WORD.unpack(_DOUBLE.pack(value))
        else:
            described.append("bool" if isinstance(value, _BOOLS) else "int")
            words.append(int(value))
    return tuple(described)

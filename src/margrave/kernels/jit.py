"""The `kernel` and `inline` decorators.

Numba compiles a kernel once for each combination of argument types. The object code is cached,
and later processes load it without importing Numba, which would cost more time and memory than
most small jobs. The price is a narrow calling convention: arguments are C-contiguous arrays,
numbers and (named) tuples of these, the result is a number or None, and kernels allocate nothing.
Methods of named tuples are callable in kernels, so an argument's class selects its code.
"""

import ctypes
import struct
from collections.abc import Callable, Iterator
from functools import update_wrapper
from itertools import islice
from typing import Any, TypeVar, cast

import numpy as np
from numpy import ndarray

from margrave.kernels.simd import Vectors

Function = TypeVar("Function", bound=Callable[..., Any])

HELPERS: list[Callable[..., Any]] = []

# Numba's native convention: status = entry(result, exception, arguments...).
_PROTOTYPE = ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p
_Holding, _Releasing = ctypes.PYFUNCTYPE(*_PROTOTYPE), ctypes.CFUNCTYPE(*_PROTOTYPE)
_SMALL_BYTES = 1 << 16  # work on less is over before another thread could take the GIL
_RESULTS: dict[str, Any] = {"n": None, "i": ctypes.c_int64 * 1, "f": ctypes.c_double * 1}
_UNREAD = (ctypes.c_int64 * 1)()  # takes the exception, and the result if there is none
_WORDS = {"array": "q", "int": "q", "float": "d", "bool": "?7x"}  # formats for `struct`


def inline(function: Function) -> Function:
    """Make a function callable from kernels, where it is always inlined."""
    HELPERS.append(function)
    return function


def kernel(function: Function) -> Function:
    """Compile a function on first use. Calls release the GIL, unless their arrays are small."""
    entries: dict[tuple, tuple] = {}

    def call(*arguments: Any) -> Any:
        kinds: list[Any] = [tuple, len(arguments)]
        words: list[Any] = []
        size = _flatten(arguments, kinds, words)
        if (found := entries.get(key := tuple(kinds))) is None:
            found = entries[key] = _load(function, kinds)
        holding, releasing, pack, result_type = found
        entry = releasing if size > _SMALL_BYTES else holding
        result = result_type() if result_type else _UNREAD
        if entry(result, _UNREAD, pack(*words)) > 0:
            raise IndexError(f"an index was out of bounds in the kernel {function.__name__}")
        return result[0] if result_type else None

    return cast(Function, update_wrapper(call, inline(function)))


def _flatten(values: tuple, kinds: list[Any], words: list[Any]) -> int:
    """Append values to the argument frame and their types to `kinds`; return the arrays' bytes.

    Every call pays for this, so it decides as little as it can.
    """
    size = 0
    for value in values:
        if (kind := type(value)) is int or kind is float:
            kinds.append(kind)
            words.append(value)
        elif isinstance(value, ndarray):
            width = value.shape[-1] if kind is Vectors else None
            kinds += ndarray, value.dtype, value.ndim, width, value.flags.c_contiguous
            words.append(id(value))
            size += value.nbytes
        elif isinstance(value, tuple):
            kinds += kind, len(value)
            size += _flatten(value, kinds, words)
        else:
            kinds.append(kind)
            words.append(value)
    return size


def _load(function: Callable[..., Any], kinds: list[Any]) -> tuple:
    from margrave.kernels.cache import load

    layout: list[str] = []
    address, result = load(function, _signature(iter(kinds), layout))
    pack = struct.Struct("".join(_WORDS[word] for word in layout)).pack
    return _Holding(address), _Releasing(address), pack, _RESULTS[result]


def _signature(kinds: Iterator[Any], layout: list[str]) -> Any:
    """The type of the next value, as the compiler takes it. Its words are added to `layout`."""
    kind = next(kinds)
    if issubclass(kind, tuple):
        return kind, *(_signature(kinds, layout) for _ in range(next(kinds)))
    if kind is ndarray:
        dtype, dimensions, width, contiguous = islice(kinds, 4)
        if not contiguous:
            raise TypeError("kernels take C-contiguous arrays")
        layout.append("array")
        return "array", dtype, dimensions, width
    if issubclass(kind, float | np.floating):
        layout.append("float")
    else:
        layout.append("bool" if issubclass(kind, bool | np.bool_) else "int")
    return layout[-1]

"""Allocating the arrays that kernels sweep."""

import math
import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from margrave.kernels.simd import PACK_BYTES

HUGE_PAGE = 2 << 20
_OWN_MAP = HUGE_PAGE // 4  # small pages for this much cost as long as one huge page
_SMALL = 1 << 16


def new_map(size: int) -> mmap.mmap:
    """Zeroed memory in huge pages. Faults on small ones cost as much as a sweep."""
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    try:
        memory = mmap.mmap(-1, size, **private)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size:,} bytes") from error
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # kernels may be built without huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def mapped(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that take memory only where they are written, and give it back when dropped."""
    count = math.prod(shape)
    if (size := count * np.dtype(dtype).itemsize) < _SMALL:
        return aligned_zeros(shape, dtype)
    return np.frombuffer(new_map(size), dtype, count).reshape(shape)


def release_pages(array: np.ndarray) -> None:
    """If an array is a read-only map of a file, let go of the pages that reading it brought in."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, memoryview) and owner.readonly and isinstance(owner.obj, mmap.mmap):
        owner.obj.madvise(mmap.MADV_DONTNEED)


def footprint(size: int) -> int:
    """The memory that `aligned_zeros` takes for so many bytes."""
    return size + -size % HUGE_PAGE if size >= _OWN_MAP else size


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size >= _OWN_MAP:
        boundary, memory = HUGE_PAGE, np.frombuffer(new_map(footprint(size) + HUGE_PAGE), np.uint8)
    else:
        boundary, memory = PACK_BYTES, np.zeros(size + PACK_BYTES, np.uint8)
    start = -memory.ctypes.data % boundary
    return memory[start : start + size].view(dtype).reshape(shape)

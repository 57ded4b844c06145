"""Allocating the arrays that kernels sweep."""

import math
import mmap
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from margrave.kernels.simd import PACK_BYTES

HUGE_PAGE = 2 << 20
_OWN_MAP = HUGE_PAGE // 4  # small pages for this much cost as long as one huge page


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

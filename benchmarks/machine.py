"""What this machine can do at most."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

SWEPT_BYTES = 512 << 20  # far more than any cache
REPEATS = 5


def memory_bandwidth(threads: int) -> float:
    """The bytes a second that so many threads read from memory together, at best."""
    parts = np.array_split(np.ones(SWEPT_BYTES // 4, np.uint32), threads)
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(REPEATS):
            start = time.perf_counter()
            list(pool.map(np.max, parts))  # vectorised, and releases the GIL
            times.append(time.perf_counter() - start)
    return SWEPT_BYTES / min(times)

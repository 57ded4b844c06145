"""Running kernels side by side. They release the GIL, so plain threads use every core."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_ENTRIES_PER_THREAD = 100_000  # about 100 µs of work, twice the time to wake a thread


def available_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process, since threads do not survive a fork. It grows on demand."""
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="margrave")


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """`function` of each item, in order. The calling thread is one of the `threads`."""
    if threads < 2 or len(items) < 2:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    waiting = list(range(len(items)))[::-1]

    def work() -> None:
        try:
            while True:
                try:
                    index = waiting.pop()
                except IndexError:
                    return
                results[index] = function(items[index])
        finally:
            waiting.clear()  # after an error or Ctrl-C, start nothing more

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(threads, len(items)) - 1)]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return [results[index] for index in range(len(items))]


def even_ranges(count: int, parts: int) -> list[tuple[int, int]]:
    """Split range(count) into `parts` (start, stop) pairs of nearly equal length."""
    return list(pairwise(count * part // parts for part in range(parts + 1)))


def useful_threads(threads: int, entries: int) -> int:
    """How many of `threads` earn their hand-over on a sweep of so many matrix entries."""
    return max(1, min(threads, entries // _ENTRIES_PER_THREAD))

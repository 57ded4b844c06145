"""Running kernels side by side. They release the GIL, so plain threads use every core."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from threading import Event
from typing import TypeVar

from margrave.containers import core_quotas

Item = TypeVar("Item")
Result = TypeVar("Result")

_ENTRIES_PER_THREAD = 100_000  # about 100 µs of work, twice the time to wake a thread


def available_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *core_quotas()])


@cache
def _pool(process_id: int, threads: int) -> ThreadPoolExecutor:
    """Pools are kept by process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, thread_name_prefix="margrave")


def parallel_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int,
    stop: Event | None = None,
) -> list[Result]:
    """`function` of each item, in order. Calls may nest: inner ones use whatever thread is idle.

    Long items watch `stop`, which is set on an error or Ctrl-C. The caller then only waits, which
    leaves its core to inner calls; otherwise it takes a share of the items itself.
    """
    if threads < 2 or len(items) < 2:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    waiting = list(range(len(items)))[::-1]

    def abandon() -> None:
        waiting.clear()
        if stop:
            stop.set()

    def work() -> None:
        while True:
            try:
                index = waiting.pop()
            except IndexError:
                return
            try:
                results[index] = function(items[index])
            except BaseException:
                abandon()
                raise

    pool = _pool(os.getpid(), threads)
    helpers = [pool.submit(work) for _ in range(min(threads, len(items)) - (stop is None))]
    try:
        if stop:
            wait(helpers)
        work()
    finally:
        abandon()
        helpers = [helper for helper in helpers if not helper.cancel()]
        wait(helpers)
    for helper in helpers:
        helper.result()
    return [results[index] for index in range(len(items))]


def read_ahead(read: Callable[[int], Result], count: int) -> Iterator[Result]:
    """`read` of 0 to `count` - 1. A thread reads the next while the last is in use."""
    with ThreadPoolExecutor(1, thread_name_prefix="margrave-read") as pool:
        coming = pool.submit(read, 0)
        for number in range(1, count):
            result = coming.result()
            coming = pool.submit(read, number)
            yield result
        yield coming.result()


def even_ranges(count: int, parts: int, step: int = 1) -> list[tuple[int, int]]:
    """Split range(count) into like (start, stop) pairs that start on multiples of `step`."""
    return list(pairwise([*(count * part // parts // step * step for part in range(parts)), count]))


def useful_threads(threads: int, entries: int) -> int:
    """How many of `threads` earn their hand-over on a sweep of so many matrix entries."""
    return max(1, min(threads, entries // _ENTRIES_PER_THREAD))

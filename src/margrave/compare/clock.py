"""The time of each pass, when groups of classes make their passes at different times.

Groups may run in step, one after another, or on threads of their own. Each moment is divided evenly
among the groups at work, and a group's part goes to the pass that it is making. The time after k
passes is all that went to passes up to k, so the last is the time of the whole run.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager


class PassClock:
    def __init__(self, threads: int, now: Callable[[], float] = time.perf_counter) -> None:
        self._threads, self._now, self._lock = threads, now, threading.Lock()
        self._making: dict[Hashable, int] = {}
        self._seconds: dict[float, float] = defaultdict(float)
        self._paused, self._since = 0, now()

    def mark(self, group: Hashable, making: int | None) -> None:
        """From now on a group is making this pass, or none."""
        with self._lock:
            self._charge()
            self._making.pop(group, None)
            if making is not None:
                self._making[group] = making

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out this thread's share of the time."""
        self._pause(1)
        try:
            yield
        finally:
            self._pause(-1)

    def stop(self) -> float:
        """The time of the whole run."""
        self._charge(idle=float("inf"))
        return sum(self._seconds.values())

    def after(self, passes: int) -> float:
        return sum(seconds for number, seconds in self._seconds.items() if number <= passes)

    def _pause(self, change: int) -> None:
        with self._lock:
            self._charge()
            self._paused += change

    def _charge(self, idle: float = 0) -> None:
        """Time in which no group is at work, such as that of reading, goes to the pass `idle`."""
        numbers: list[float] = [*self._making.values()] or [idle]
        since, self._since = self._since, self._now()
        counted = max(0, 1 - self._paused / min(self._threads, len(numbers)))
        for number in numbers:
            self._seconds[number] += (self._since - since) * counted / len(numbers)

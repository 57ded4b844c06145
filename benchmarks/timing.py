"""Interleaved repeats, and a watch on the rest of the machine."""

import time
from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

import psutil

MOST_REPEATS = 9
BLAS_REST = 0.15  # seconds; after a product, its threads spin and would slow the next entrant


class Timed(Protocol):
    @property
    def seconds(self) -> float: ...


Key = TypeVar("Key")
Result = TypeVar("Result", bound=Timed)


def interleave(
    entrants: Mapping[Key, Callable[[], Result]], budget: float, rest: float = 0
) -> dict[Key, list[Result]]:
    """Run the entrants in turn, round after round. Each stops once it has used `budget` seconds.

    Each run follows a pause of `rest` seconds.
    """
    results: dict[Key, list[Result]] = {key: [] for key in entrants}
    for _ in range(MOST_REPEATS):
        for key, run in entrants.items():
            if sum(result.seconds for result in results[key]) < budget:
                time.sleep(rest)
                results[key].append(run())
    return results


class Bystanders:
    """The processor time that other programs use from now on."""

    def __init__(self) -> None:
        self.start, self.before = time.perf_counter(), self._seconds()

    def disturbed(self) -> bool:
        """Whether they have taken more than a fifth of a core."""
        used = sum(now - self.before.get(pid, 0) for pid, now in self._seconds().items())
        return used > 0.2 * (time.perf_counter() - self.start)

    @staticmethod
    def _seconds() -> dict[int, float]:
        me = psutil.Process()
        ours = {me, *me.children(recursive=True)}
        return {
            process.pid: sum(times[:2])
            for process in psutil.process_iter(["cpu_times"])
            if process not in ours and (times := process.info["cpu_times"])
        }

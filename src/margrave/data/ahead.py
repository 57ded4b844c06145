"""Parsing ahead of a reader's consumer, with results and errors in the order of the file."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

Result = TypeVar("Result")


def results_of(
    jobs: Iterable[Callable[[], Result]], pool: Executor | None, most_pending: int
) -> Iterator[Result]:
    """The jobs' results in order. Without a pool, each is worked out when it is asked for."""
    if pool is None:
        yield from (job() for job in jobs)
        return
    pending: deque[Future[Result]] = deque()
    for future in _submitted(jobs, pool):
        pending.append(future)
        if len(pending) == most_pending:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _submitted(jobs: Iterable[Callable[[], Result]], pool: Executor) -> Iterator[Future[Result]]:
    """A failure to make the next job waits its turn, so that a fault in an earlier row is told."""
    try:
        yield from map(pool.submit, jobs)
    except Exception as error:
        failed: Future[Result] = Future()
        failed.set_exception(error)
        yield failed

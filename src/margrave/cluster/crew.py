"""The workers of one attempt: tasks that are pinned to them, sums as a tree, and noticing a loss.

Each worker keeps its state at a desk, which lasts as long as the client holds its lease. Dask ends
the leases of a client that is gone, so however a run ends, workers let go of its rows and files.
"""

import gc
import logging
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError, get_address_host

from margrave.cluster.connection import check_version, present_workers, version_probe
from margrave.errors import ClusterError
from margrave.progress import Progress

Result = TypeVar("Result")

_BRANCHES = 4  # of the trees that spread a request and sum its answers
_WATCH_SECONDS = 0.5
_MOST_LOSSES = 10


class WorkerLost(Exception):
    """A worker has gone, or what it held has."""


class Desk(Progress):
    """What a worker holds for a run. Reporting progress to it ends work that nobody awaits."""

    def __init__(self) -> None:
        self.held: Any = None
        self.closed = False

    def _check(self, *_: Any, **__: Any) -> None:
        if self.closed:
            raise WorkerLost

    reading = learning = training = _check


_DESKS: dict[str, Desk] = {}


class _Lease:
    """A Dask actor, since those are never moved or spilled."""

    def __init__(self, name: str) -> None:
        _DESKS[name] = Desk()
        weakref.finalize(self, _clear_desk, name)


def _clear_desk(name: str) -> None:
    if desk := _DESKS.pop(name, None):
        desk.closed, desk.held = True, None
        gc.collect()  # working files close when they are dropped


def _at_desk(name: str, call: Callable[..., Any], *inputs: Any) -> Any:
    if name not in _DESKS:
        raise WorkerLost
    return call(_DESKS[name], *inputs)


def _call(function: Callable[..., Any], arguments: tuple, desk: Desk, *inputs: Any) -> Any:
    return function(desk, *arguments, *inputs)


def _same(value: Any) -> Any:
    return value


def _nothing(*_: Any) -> None:
    pass


def _sum(*terms: Any) -> Any:
    if isinstance(terms[0], list | tuple):
        return [_sum(*column) for column in zip(*terms, strict=True)]
    return sum(terms[1:], terms[0])


def _array_bytes(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(_array_bytes, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0


@dataclass
class Traffic:
    """The client's exchanges with the workers, and the bytes of the arrays that were moved."""

    rounds: int = 0
    bytes: int = 0

    def count(self, message: Any, copies: int = 1) -> None:
        self.bytes += copies * _array_bytes(message)


class Crew:
    """Workers are numbered. A function that is sent to one gets its desk as the first argument."""

    def __init__(self, client: Client, traffic: Traffic) -> None:
        self.client, self.traffic = client, traffic
        self.addresses = present_workers(client)
        self.hosts = list(map(get_address_host, self.addresses))
        self._name, self._leases = uuid4().hex, list[Future]()
        self._awaited: list[Future] = []
        self._lost, self._closed = False, threading.Event()
        threading.Thread(target=self._watch, name="margrave-watch", daemon=True).start()

    def __len__(self) -> int:
        return len(self.addresses)

    def open(self) -> None:
        """Check every version, and give each worker a desk."""
        with _as_loss():
            check_version(self.client.run_on_scheduler(version_probe()), "the scheduler")
        everyone = range(len(self))
        versions = self._gather([self._pinned(at, version_probe()) for at in everyone])
        for address, version in zip(self.addresses, versions, strict=True):
            check_version(version, f"the worker {address}")
        self._leases = [self._pinned(at, _Lease, self._desk(at), actor=True) for at in everyone]
        self._gather([self._pinned(at, _nothing, self._leases[at]) for at in everyone])

    def close(self) -> None:
        self._closed.set()
        with suppress(Exception):  # without a scheduler, the leases have ended already
            self.client.cancel([*self._awaited, *self._leases])
        self._awaited, self._leases = [], []

    def submit(
        self, at: int, function: Callable[..., Any], *arguments: Any, after: Sequence[Future] = ()
    ) -> Future:
        """Start `function(desk, *arguments, *after)`. Dask looks into none of the arguments."""
        self.traffic.count(arguments)
        call = partial(_call, function, arguments)
        return self._pinned(at, partial(_at_desk, self._desk(at), call), *after)

    def results(self, futures: Sequence[Future]) -> Iterator[Any]:
        """One round's results, in order, so that the first error is the one raised."""
        self.traffic.rounds += 1
        self._awaited = list(futures)
        del futures
        while self._awaited:
            with _as_loss():
                result = self._awaited[0].result()
            del self._awaited[0]
            self.traffic.count(result)
            yield result

    def each(self, members: Sequence[int], function: Callable[..., Any], *arguments: Any) -> list:
        return list(self.results([self.submit(at, function, *arguments) for at in members]))

    def total(self, members: Sequence[int], function: Callable[..., Any], *arguments: Any) -> Any:
        """The sum of the members' results. The client sends one request and receives one sum."""
        level = list(zip(members, self._spread(members, function, arguments), strict=True))
        while len(level) > 1:
            groups = [level[at : at + _BRANCHES] for at in range(0, len(level), _BRANCHES)]
            level = [self._joined(*zip(*group, strict=True)) for group in groups]
        (total,) = self.results([level.pop()[1]])
        self.traffic.count(total, len(members) - 1)
        return total

    def _joined(self, members: Sequence[int], terms: Sequence[Future]) -> tuple[int, Future]:
        return members[0], self._pinned(members[0], _sum, *terms) if terms[1:] else terms[0]

    def _spread(
        self, members: Sequence[int], function: Callable[..., Any], arguments: tuple
    ) -> list[Future]:
        """Start a call on every member. Each takes it from its parent in a tree."""
        if len(members) <= 2:  # a relay would only add a step
            return [self.submit(at, function, *arguments) for at in members]
        self.traffic.count(arguments, len(members))
        relays = [self._pinned(members[0], partial(_same, partial(_call, function, arguments)))]
        parents = [max(place - 1, 0) // _BRANCHES for place in range(len(members))]
        for place in range(1, parents[-1] + 1):
            relays.append(self._pinned(members[place], _same, relays[parents[place]]))
        return [
            self._pinned(at, partial(_at_desk, self._desk(at)), relays[parent])
            for at, parent in zip(members, parents, strict=True)
        ]

    def _desk(self, at: int) -> str:
        return f"{self._name}-{at}"

    def _pinned(self, at: int, function: Any, *inputs: Any, **settings: Any) -> Future:
        if self._lost:
            raise WorkerLost
        key, workers = f"margrave-{uuid4().hex}", [self.addresses[at]]
        with _as_loss():
            return self.client.submit(function, *inputs, key=key, workers=workers, **settings)

    def _gather(self, futures: list[Future]) -> list[Any]:
        self._awaited = futures
        with _as_loss():
            return self.client.gather(futures)

    def _watch(self) -> None:
        """Dask would wait for ever for a pinned task's worker, so end the wait."""
        while not self._closed.wait(_WATCH_SECONDS):
            try:
                self._lost |= not self.client.nthreads().keys() >= set(self.addresses)
            except Exception:
                self._lost = True
            if self._lost:
                with suppress(Exception):
                    self.client.cancel(list(self._awaited))


@contextmanager
def _as_loss() -> Iterator[None]:
    try:
        yield
    except (CancelledError, KilledWorker, CommClosedError, ClosedClientError) as error:
        raise WorkerLost from error


class Attempts:
    """Does work with the workers at hand, and after a loss starts again with those that are left.

    `prepare` gives a new crew what the work needs.
    """

    def __init__(self, client: Client, prepare: Callable[[Crew], None]) -> None:
        self._client, self._prepare = client, prepare
        self._crew: Crew | None = None
        self.traffic, self.losses = Traffic(), 0

    def make(self, work: Callable[[Crew], Result]) -> Result:
        while self.losses <= _MOST_LOSSES:
            try:
                if self._crew is None:
                    self._crew = Crew(self._client, self.traffic)
                    self._crew.open()
                    self._prepare(self._crew)
                return work(self._crew)
            except WorkerLost:
                self.close()
                self.losses += 1
                present_workers(self._client)
                logging.getLogger("margrave").info("a worker was lost; going on without it")
        raise ClusterError(
            f"workers were lost {self.losses} times; if they ran out of memory, lower --memory"
        )

    def close(self) -> None:
        if self._crew is not None:
            self._crew.close()
        self._crew = None

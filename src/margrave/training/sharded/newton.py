"""Newton's method over shards. The client takes its steps, and the workers make its sums.

The objective, gradient, Hessian and its products are sums over rows, so the steps and the rounds
are those of one machine, however the rows are dealt. Each worker has a `PrimalTile` for each of
the client's tiles. Its weights stay zero, which leaves the penalty out of its sums.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from margrave.cluster.crew import Desk
from margrave.data.dataset import Dataset, JobSize, Shape, Sweeps
from margrave.solvers import plan
from margrave.solvers.derivatives import STIFFNESS
from margrave.solvers.diagonal import Diagonal, gather_diagonal
from margrave.solvers.hessian import Hessian
from margrave.solvers.primal import NewtonTile, PrimalTile
from margrave.solvers.problem import Problem
from margrave.threads import even_ranges, parallel_map
from margrave.training.sharded import ledger
from margrave.training.sharded.shard import Shard
from margrave.training.sharded.shards import Shards

_COPIES = 3  # of a tile's own memory on a worker: with the sums that it sends and receives
_NUMBERS = count()


class _Identity(NamedTuple):
    """What a worker needs to make its side of a tile."""

    number: int
    lanes: np.ndarray
    width: int
    C: float


class _Request(NamedTuple):
    """A call of a `_ShardTile`'s method, and a place for the sum of the results."""

    tile: _Identity
    controls: np.ndarray
    method: str
    arguments: tuple
    answer: list


class _ShardTile:
    def __init__(self, shard: Shard, problem: Problem, identity: _Identity) -> None:
        self._shard = shard
        self.tile = PrimalTile(replace(problem, C=identity.C), identity.lanes, identity.width)

    def measure(self, weights: np.ndarray) -> Sweeps[Any]:
        tile = self.tile
        tile.weights[:] = self._shard.taken(weights)
        losses = (yield from tile.measure()) - 0.5 * tile.inner(tile.weights, tile.weights)
        tile.weights.fill(0)
        return losses

    def differentiate(self, step: Any, stiffness: np.ndarray) -> Sweeps[Any]:
        gradient = self._vectors[0]
        sums = yield from self.tile.differentiate(step, stiffness, gradient)
        return *sums, self._shard.given(gradient)

    def multiply(self, vector: np.ndarray) -> Sweeps[Any]:
        product, own = self._vectors
        own[:] = self._shard.taken(vector)
        yield from self.tile.multiply(own, product)
        product -= own
        return self._shard.given(product)

    def along_line(self, step: np.ndarray, direction: np.ndarray | None) -> Sweeps[Any]:
        if direction is not None:
            self._vectors[1][:] = self._shard.taken(direction)
            direction = self._vectors[1]
        return (yield from self.tile.along_line(step, direction))

    def diagonal(self) -> Sweeps[Any]:
        curved = yield from gather_diagonal(self.tile, self._vectors[0])
        return curved, self._shard.given(self._vectors[0])

    def survey(self, floors: np.ndarray) -> Sweeps[Any]:
        self._hessian.floors = floors
        return (yield from self._hessian.survey())

    def grams(self, floors: np.ndarray, precision: Any, *lanes: np.ndarray) -> Sweeps[Any]:
        """The changes in some lanes' Hessians, as whole matrices by the whole's features."""
        hessian, given = self._hessian, self._shard.given
        hessian.floors, hessian.precision = floors, precision
        hessian.grams.fill(0)
        yield from hessian.add_changes(*lanes)
        uppers = (np.triu(hessian.grams[lane].sum(axis=0)) for lane in lanes[0])
        return [given(given(upper + np.triu(upper, 1).T).T) for upper in uppers]

    @cached_property
    def _vectors(self) -> list[np.ndarray]:
        return [self.tile.per_feature(), self.tile.per_feature()]

    @cached_property
    def _hessian(self) -> Hessian:
        return Hessian(self.tile)


class _ShardSide:
    def __init__(self, shard: Shard, problem: Problem) -> None:
        self._shard, self._threads = shard, shard.run.threads
        self._problem = replace(problem, threads=self._threads)
        self._tiles: dict[int, _ShardTile] = {}
        self._sample: Dataset | None = None

    def data(self, stride: int) -> Dataset:
        whole = self._shard.loaded.data
        self._sample = self._sample or whole.sample(stride) if stride > 1 else None
        return self._sample or whole

    def answer(self, stride: int, size: JobSize, requests: list[_Request]) -> list[Any]:
        """Tiles run in step, so one that asks nothing has ended."""
        problem, answers = replace(self._problem, data=self.data(stride)), [None] * len(requests)
        self._tiles = {r.tile.number: self._tiles.get(r.tile.number) for r in requests}  # type: ignore[misc]

        def job(at: int) -> Sweeps[None]:
            identity, controls, method, arguments, _ = requests[at]
            own = self._tiles[identity.number] or _ShardTile(self._shard, problem, identity)
            self._tiles[identity.number], own.tile.controls[:] = own, controls
            answers[at] = yield from getattr(own, method)(*arguments)

        problem.data.run(list(map(job, range(len(requests)))), size, self._threads)
        return answers


def _begin(desk: Desk, problem: Problem) -> None:
    desk.held.solving = _ShardSide(desk.held, problem)


def _size_of_sample(desk: Desk, stride: int) -> tuple[int, int]:
    shape = desk.held.solving.data(stride).shape
    return shape.rows, shape.entries


def _room_for(desk: Desk, stride: int, size: JobSize, threads: int) -> int:
    return desk.held.solving.data(stride).at_once(size, threads)


def _answer(desk: Desk, stride: int, size: JobSize, requests: list[_Request]) -> list[Any]:
    return desk.held.solving.answer(stride, size, requests)


class _Tile(NewtonTile):
    def __init__(self, problem: Problem, lanes: np.ndarray, width: int) -> None:
        super().__init__(problem, lanes, width)
        self._identity = _Identity(next(_NUMBERS), lanes, width, problem.C)
        self.anchors: Any = problem.loss.has_kink()  # the workers hold them

    def summed_up(self, method: str, *arguments: Any) -> Sweeps[Any]:
        request: Any = _Request(self._identity, self.controls, method, arguments, [])
        yield request
        return request.answer.pop()

    def measure(self) -> Sweeps[np.ndarray]:
        losses = yield from self.summed_up("measure", self.weights)
        return losses + 0.5 * self.inner(self.weights, self.weights)

    def differentiate(
        self, step: np.ndarray | float, stiffness: np.ndarray, gradient: np.ndarray
    ) -> Sweeps[tuple[np.ndarray, np.ndarray]]:
        losses, residual, pull = yield from self.summed_up("differentiate", step, stiffness)
        np.add(self.weights, pull, out=gradient)
        self.controls[STIFFNESS] = stiffness
        return losses + 0.5 * self.inner(self.weights, self.weights), residual

    def multiply(self, vector: np.ndarray, product: np.ndarray) -> Sweeps[None]:
        np.add(vector, (yield from self.summed_up("multiply", vector)), out=product)

    def along_line(self, step: np.ndarray, direction: np.ndarray | None) -> Sweeps[np.ndarray]:
        return np.array((yield from self.summed_up("along_line", step, direction)))

    def resume(self) -> None:
        """A run goes on from the problem's answers."""

    def remember(self) -> None:
        if self.weights.any():
            self.problem.answers.put(self.lanes.copy(), self.weights, np.arange(len(self.lanes)))
            self.problem.warm = True
            ledger.record(self.problem, self.lanes)

    def save(self, objectives: np.ndarray, bounds: np.ndarray) -> None:
        super().save(objectives, bounds)
        ledger.record(self.problem, self.lanes)


class _Diagonal(Diagonal):
    _tile: Any

    def gather(self, diagonal: np.ndarray) -> Sweeps[np.ndarray]:
        curved, diagonal[:] = yield from self._tile.summed_up("diagonal")
        return curved


class _Hessian(Hessian):
    _tile: Any

    def survey(self) -> Sweeps[np.ndarray]:
        return (yield from self._tile.summed_up("survey", self.floors))

    def add_changes(self, built: np.ndarray, restart: np.ndarray) -> Sweeps[None]:
        settings = self.floors, self.precision, built, restart
        changes = yield from self._tile.summed_up("grams", *settings)
        for lane, change in zip(built, changes, strict=True):
            self.grams[lane, 0, : len(change), : len(change)] += change


@dataclass
class ShardedDataset:
    """All shards, or one in every `stride` of their rows. The room is the client's."""

    shards: Shards
    shape: Shape
    room: int
    stride: int = 1
    _counts: dict[tuple, int] = field(default_factory=dict)

    def begin(self, problem: Problem) -> None:
        self._counts.clear()
        problem.newton_kit = plan.NewtonKit(_Tile, _Hessian, _Diagonal)
        self.shards.each(_begin, ledger.bare(problem))

    def state(self, *_: Any) -> None:
        """Row states are the workers'."""

    def sample(self, stride: int) -> "ShardedDataset":
        rows, entries = self.shards.total(_size_of_sample, stride)
        shape = replace(self.shape, rows=rows, entries=entries)
        return ShardedDataset(self.shards, shape, self.room, stride)

    def at_once(self, size: JobSize, threads: int) -> int:
        if (size, threads) not in self._counts:
            counts = self.shards.each(_room_for, self.stride, _on_worker(size), threads)
            self._counts[size, threads] = min(*counts, self.room // (_COPIES * size.own))
        return self._counts[size, threads]

    def run(self, jobs: Sequence[Any], size: JobSize, threads: int) -> None:
        """One round serves the next request of every job that there is room for."""
        turns = -(-len(jobs) // self.at_once(size, min(threads, len(jobs))))
        for start, stop in even_ranges(len(jobs), turns):
            running = jobs[start:stop]
            while True:
                requests = parallel_map(lambda job: next(job, None), running, threads)
                running = [job for job, request in zip(running, requests, strict=True) if request]
                if not (requests := [request for request in requests if request]):
                    break
                answers = self.shards.total(_answer, self.stride, _on_worker(size), requests)
                for request, answer in zip(requests, answers, strict=True):
                    request.answer.append(answer)

    def fingerprint(self) -> str:
        return self.shards.make(lambda _: ledger.fingerprint(self.shards))


def _on_worker(size: JobSize) -> JobSize:
    return size._replace(own=_COPIES * size.own)

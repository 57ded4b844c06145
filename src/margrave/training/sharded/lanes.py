"""Spreading lanes over workers: each gets all the rows, and solves its own lanes as one machine.

Dual descent needs every row between its steps. Across shards it crawls, however their changes
are combined, so where the rows fit in a worker it is quicker to copy them once than to sum.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from margrave.cluster.crew import Crew, Desk
from margrave.data.block import Block, padded, tagged, tags_of
from margrave.data.buffer import nonzeros
from margrave.data.dataset import ResidentDataset, Shape
from margrave.data.ingest import entry_bytes, in_best_layout
from margrave.data.tags import join_labels
from margrave.kernels.memory import aligned_zeros
from margrave.kernels.rows import DenseRows, SparseRows
from margrave.options import Options
from margrave.solvers import plan
from margrave.solvers.answers import WeightTable
from margrave.solvers.problem import Problem, relative_gaps
from margrave.solvers.tiling import DUAL_LANES, deal
from margrave.training.sharded import ledger
from margrave.training.sharded.shards import Shards

_ROW_BYTES = 48  # an offset, a class and a weight, received and joined
_COPIES = 3  # of the rows while they are exchanged: a worker's own, those received, and the whole


def has_room(shards: Shards, lanes: int, options: Options) -> bool:
    """Whether every worker can hold all the rows, and solve a group of lanes beside them."""
    shape, group = shards.shape, min(lanes, DUAL_LANES * shards.threads)
    solving = plan.resident_bytes(shape, group, options, shards.threads, shards.spare)
    rows = 8 * shape.entries + _ROW_BYTES * shape.rows
    resident = all(survey.resident for survey in shards.surveys) and shape.rows < 2**32
    return resident and max(_COPIES * rows, rows + solving) <= shards.spare


def solve(shards: Shards, crew: Crew, problem: Problem, options: Options) -> set[str]:
    """Solve the unsolved lanes. Returns the names of the solvers that worked on them."""
    lanes = ledger.unsolved(problem)
    lanes = lanes[np.argsort(-problem.positive_share[lanes], kind="stable")]
    groups, _ = deal(lanes, DUAL_LANES * shards.threads, 1, len(crew))
    busy = min(len(crew), len(groups))
    parts = [crew.submit(at, _export) for at in shards.holders]
    joined = [crew.submit(at, _join, shards.shape, after=parts) for at in range(busy)]
    crew.traffic.bytes += 8 * shards.shape.entries * busy * (len(parts) - 1) // len(parts)
    tasks = [
        crew.submit(
            number % busy, _solve, ledger.bare(problem), options, group, _start(problem, group),
            after=[joined[number % busy]],
        )
        for number, group in enumerate(groups)
    ]  # fmt: skip
    results, solvers = crew.results(tasks), set()
    del parts, joined, tasks  # Dask keeps what the client holds
    for group, (solver, weights, objectives, bounds, passes) in zip(groups, results, strict=True):
        problem.answers.put(group.copy(), np.ascontiguousarray(weights), np.arange(len(group)))
        problem.objectives[group], problem.bounds[group] = objectives, bounds
        gaps = relative_gaps(objectives, bounds)
        problem.report(
            group, gaps, passes - problem.passes[group], shards.shape.rows * passes.max()
        )
        ledger.record(problem, group)
        solvers.update(solver.split("+"))
    return solvers


def _start(problem: Problem, lanes: np.ndarray) -> np.ndarray | None:
    if not problem.warm:
        return None
    weights = np.zeros((problem.data.shape.features + 1, len(lanes)), np.float32)
    for slot, lane in enumerate(lanes):
        problem.answers.get(lane, weights[:, slot])
    return weights


def _export(desk: Desk) -> Any:
    """The shard's block, by the whole's features. The shard gives it up."""
    shard = desk.held
    block, places = shard.loaded.data.block, shard.by_feature(shard.shared[:-1])
    rows = nonzeros(block.rows) if isinstance(block.rows, DenseRows) else block.rows
    del shard.loaded
    return block._replace(rows=rows._replace(ids=places.take(rows.ids)))


def _join(desk: Desk, shape: Shape, *blocks: Any) -> None:
    shard = desk.held
    ids, values = (
        np.concatenate(arrays, out=aligned_zeros((sum(map(len, arrays)),), arrays[0].dtype))
        for arrays in zip(*((block.rows.ids, block.rows.values) for block in blocks), strict=True)
    )
    sparse = SparseRows(_offsets([block.rows.offsets for block in blocks]), ids, values)
    spare = shard.run.budget.spare
    rows = in_best_layout(sparse, shape.features, spare * 2 // 3, _ROW_BYTES) or sparse
    classes = padded(np.concatenate([block.classes[: block.length] for block in blocks]))
    weights = padded(np.concatenate([block.weights[: block.length] for block in blocks]))
    whole = Block(rows, shape.rows, classes, weights)
    if tags_of(blocks[0]):
        whole = tagged(whole, join_labels([block.tags for block in blocks]))
    shape = replace(shape, dense=isinstance(rows, DenseRows), entries=rows.values.size)
    shard.solving = ResidentDataset(
        whole, shape, spare - entry_bytes(rows) - _ROW_BYTES * shape.rows
    )


def _offsets(parts: list[np.ndarray]) -> np.ndarray:
    return np.append(0, np.cumsum(np.concatenate(list(map(np.diff, parts))), dtype=np.int64))


class _SomeLanes(WeightTable):
    """Answers for a few of a problem's lanes."""

    def __init__(self, features: int, lanes: np.ndarray) -> None:
        super().__init__(np.arange(features, dtype=np.uint32), len(lanes), -1)
        self._slots = np.zeros(lanes.max() + 1, np.int64)
        self._slots[lanes] = np.arange(len(lanes))

    def get(self, lane: int, out: np.ndarray) -> None:
        super().get(self._slots[lane], out)

    def put(self, lanes: np.ndarray, source: np.ndarray, slots: np.ndarray) -> None:
        super().put(self._slots[lanes], source, slots)


def _solve(
    desk: Desk, problem: Problem, options: Options, lanes: np.ndarray, start: Any, _: None
) -> tuple:
    shard = desk.held
    with shard.turn:  # a worker's threads share one group at a time, which the budget allows for
        whole, answers = shard.solving, _SomeLanes(shard.solving.shape.features, lanes)
        if start is not None:
            answers.put(lanes, np.ascontiguousarray(start), np.arange(len(lanes)))
        data = ResidentDataset(whole.block, whole.shape, whole.room - 2 * answers.resident_bytes)
        problem = replace(problem, data=data, answers=answers, progress=desk)
        solver = plan.solve(problem, options, np.sort(lanes))
    figures = problem.objectives[lanes], problem.bounds[lanes], problem.passes[lanes]
    return solver, np.vstack([answers.array(), answers.biases]), *figures

"""What outlasts workers and clients: each lane's weights so far, and its certificate once solved.

Duals and margins are never kept, so a run can go on with any workers and any dealing of the rows.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from margrave.cluster.crew import Desk
from margrave.data.block import tags_of
from margrave.data.buffer import nonzeros, row_range
from margrave.data.dataset import JobSize, Sweep, Sweeps, digest_of
from margrave.progress import Progress
from margrave.solvers.problem import Problem
from margrave.threads import even_ranges
from margrave.training.sharded.shards import Shards

_KIND = "lane"
_FIRST = np.zeros(1, np.int64)
_FIGURES = "objectives", "bounds", "passes"
_ENTRIES_AT_ONCE = 1 << 16


def bare(problem: Problem) -> Problem:
    """The problem without what only the client has."""
    nothing: Any = None
    dropped = dict.fromkeys(("data", "answers", "checkpoint", "newton_kit"), nothing)
    return replace(problem, progress=Progress(), **dropped)


def unsolved(problem: Problem) -> np.ndarray:
    return np.flatnonzero(np.isinf(problem.objectives))


def record(problem: Problem, lanes: np.ndarray) -> None:
    if problem.checkpoint:
        for lane in lanes:
            entry = _entry(problem, lane)
            problem.answers.get(lane, entry["weights"][:, 0])
            problem.checkpoint.save(_KIND, _FIRST + lane, entry, ())


def restore(problem: Problem) -> None:
    if problem.checkpoint:
        for lane in range(len(problem.positives)):
            entry = _entry(problem, lane)
            if problem.checkpoint.restore(_KIND, _FIRST + lane, entry, ()):
                problem.answers.put(_FIRST + lane, entry["weights"], _FIRST)
                problem.warm |= bool(np.isinf(problem.objectives[lane]))


def _entry(problem: Problem, lane: int) -> dict[str, np.ndarray]:
    """Views of a lane's figures, and room for its weights."""
    weights = np.zeros((problem.data.shape.features + 1, 1), np.float32)
    return {"weights": weights} | {n: getattr(problem, n)[lane : lane + 1] for n in _FIGURES}


def fingerprint(shards: Shards) -> str:
    """A digest of the rows, classes and weights, whatever their order."""
    return digest_of([np.array(shards.total(_sum_of_hashes) % 2**64, np.uint64)])


def _sum_of_hashes(desk: Desk) -> int:
    shard, sums = desk.held, []
    ids = shard.by_feature(shard.loaded.columns.ids).astype(np.uint64) << np.uint64(32)

    def visit(block: Any) -> None:
        for start, stop in even_ranges(
            block.length, 1 + block.rows.values.size // _ENTRIES_AT_ONCE
        ):
            rows = nonzeros(row_range(block.rows, start, stop))
            hashes = _by_row(ids[rows.ids] | rows.values.view(np.uint32), rows.offsets)
            if tags := tags_of(block):
                offsets = tags.offsets[start : stop + 1]
                classes = tags.classes[offsets[0] : offsets[-1]].astype(np.uint64)
                hashes = _mixed(hashes) + _by_row(classes, offsets - offsets[0])
            for column in [block.weights] if tags else [block.weights, block.classes]:
                hashes = _mixed(hashes) + column[start:stop].view(np.uint32)
            sums.append(int(_mixed(hashes).sum()))

    def job() -> Sweeps[None]:
        yield Sweep(visit)

    shard.loaded.data.run([job()], JobSize(1, 0), 1)
    return sum(sums)


def _by_row(words: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.diff(np.append(np.uint64(0), np.cumsum(_mixed(words)))[offsets])


def _mixed(words: np.ndarray) -> np.ndarray:
    for _ in range(3):
        words = (words + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        words ^= words >> np.uint64(32)
    return words

"""Ranking metrics. Each is its mean over all orders of tied rows (McSherry and Najork, 2008).

A row is relevant if its grade is above 0. Lower grades gain nothing, but still make pairs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import int64

from margrave.data.budget import Budget
from margrave.data.disk import Disk
from margrave.data.queries.index import Census, QueryIndex, index_queries
from margrave.data.queries.partition import Partition
from margrave.errors import OptionError
from margrave.kernels import simd
from margrave.kernels.jit import inline, kernel
from margrave.kernels.levels import add_at_level, clear_levels, sum_below
from margrave.kernels.simd import vectors
from margrave.metrics.cut_offs import checked_cut_offs
from margrave.options import EMPTY_QUERIES, GAINS

_EMPTY, _PAIRS, _ORDERED, _PRECISION, _RECIPROCAL, _NDCG = range(6)  # places among the totals
_ROW_BYTES = 256  # a row's record, indexing it, and what reading leaves behind


@dataclass(frozen=True)
class Conventions:
    k: Any = 10  # one cut-off for NDCG or several; kept as a tuple
    gain: str = GAINS[0]
    empty_queries: str = EMPTY_QUERIES[0]  # how a query without a relevant row counts

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", checked_cut_offs(self.k))
        for name, known in ("gain", GAINS), ("empty_queries", EMPTY_QUERIES):
            if (value := getattr(self, name)) not in known:
                raise OptionError(f"{name} must be one of {', '.join(known)}, not {value!r}")


@dataclass(frozen=True)
class RankEvaluation:
    """How well a ranker orders each query. A mean over nothing is None."""

    rows: int
    queries: int
    queries_without_relevant: int
    ndcg: dict[int, float | None]  # by cut-off
    map: float | None
    mrr: float | None
    pair_accuracy: float | None  # over the pairs of all queries; a tie counts half
    gain: str
    empty_queries: str
    unseen_feature_share: float

    def summary(self) -> dict[str, Any]:
        others = {name: value for name, value in vars(self).items() if name != "ndcg"}
        return (
            {f"ndcg@{k}": value for k, value in self.ndcg.items()} | others | {"ties": "averaged"}
        )


class _Ranked(NamedTuple):
    """One query's rows, by falling score."""

    scores: np.ndarray
    grades: np.ndarray
    levels: np.ndarray


@inline
def _tie_stop(scores: np.ndarray, start: int) -> int:
    stop = start + 1
    while stop < len(scores) and scores[stop] == scores[start]:
        stop += 1
    return stop


@inline
def _gain(grade: float, best: float, exponential: bool) -> float:
    """Exponential gains are scaled by 2^−best, which NDCG does not notice, so none overflows."""
    grade = max(grade, 0.0)
    return 2.0 ** (grade - best) - 2.0**-best if exponential else grade


@inline
def _ndcg(ranked: _Ranked, rising: np.ndarray, k: int, exponential: bool) -> float:
    found, ideal, start, best = 0.0, 0.0, 0, rising[-1]
    while start < min(k, len(rising)):
        stop, gains = _tie_stop(ranked.scores, start), 0.0
        for grade in ranked.grades[start:stop]:
            gains += _gain(grade, best, exponential)
        for place in range(start, min(stop, k)):
            discount = 1 / np.log2(place + 2.0)
            found += discount * gains / (stop - start)
            ideal += discount * _gain(rising[-1 - place], best, exponential)
        start = stop
    return found / ideal if ideal else 1.0


@inline
def _precision_and_reciprocal(ranked: _Ranked) -> tuple[float, float]:
    precision, reciprocal, earlier, start = 0.0, 0.0, 0, 0
    while start < len(ranked.scores):
        stop, relevant = _tie_stop(ranked.scores, start), 0
        for grade in ranked.grades[start:stop]:
            relevant += grade > 0
        tied, none_yet = stop - start, 0.0 if earlier else 1.0
        for at in range(tied if relevant else 0):
            hits = earlier + 1 + at * (relevant - 1) / max(tied - 1, 1)  # if this place has one
            precision += relevant / tied * hits / (start + at + 1)
            first_here = none_yet * min(relevant / (tied - at), 1.0)
            reciprocal, none_yet = reciprocal + first_here / (start + at + 1), none_yet - first_here
        earlier, start = earlier + relevant, stop
    return precision / earlier, reciprocal


@inline
def _pairs_and_ordered(ranked: _Ranked, higher: Any) -> tuple[float, float]:
    """Count each row's betters before and after its tie is added: the mean halves the tied."""
    clear_levels(higher)
    pairs, ordered, start, top = 0.0, 0.0, 0, len(higher) - 1
    while start < len(ranked.scores):
        stop = _tie_stop(ranked.scores, start)
        for level in ranked.levels[start:stop]:
            ordered += simd.total(sum_below(higher, top - level)) / 2
        for level in ranked.levels[start:stop]:
            add_at_level(higher, top - level, simd.like(higher, 1))
        for level in ranked.levels[start:stop]:
            ordered += simd.total(sum_below(higher, top - level)) / 2
        start = stop
    for level in ranked.levels:
        pairs += simd.total(sum_below(higher, top - level))
    return pairs, ordered


@kernel
def _add_queries(
    index: QueryIndex, rows: _Ranked, rising: np.ndarray, cutoffs: np.ndarray, exponential: bool,
    nodes: Any, totals: np.ndarray,
) -> None:  # fmt: skip
    for query in range(index.size()):
        start, stop = index.starts[query], index.starts[query + 1]
        ranked = _Ranked(rows.scores[start:stop], rows.grades[start:stop], rows.levels[start:stop])
        pairs, ordered = _pairs_and_ordered(ranked, nodes[: index.level_count(query)])
        totals[_PAIRS] += pairs
        totals[_ORDERED] += ordered
        if rising[stop - 1] <= 0:
            totals[_EMPTY] += 1
            continue
        precision, reciprocal = _precision_and_reciprocal(ranked)
        totals[_PRECISION] += precision
        totals[_RECIPROCAL] += reciprocal
        for at in range(len(cutoffs)):
            totals[_NDCG + at] += _ndcg(ranked, rising[start:stop], cutoffs[at], exponential)


class RankTally:
    """Gathers scored rows, on disk if they pass the budget, since a query may recur anywhere."""

    def __init__(self, conventions: Conventions, budget: Budget, disk: Disk) -> None:
        self.rows = 0
        self._conventions, self._disk, self._room = conventions, disk, budget.spare // 2
        self._held: list[np.ndarray] = []
        self._partition: Partition | None = None

    def add(self, records: np.ndarray) -> None:
        """Add rows whose `weight` is their score."""
        self.rows += len(records)
        self._held.append(records)
        if _ROW_BYTES * self.rows > self._room:
            self._partition = self._partition or Partition(self._disk, self._room // 4)
            while self._held:
                self._partition.add(self._held.pop(0))

    def result(self, unseen_feature_share: float) -> RankEvaluation:
        how, census = self._conventions, Census()
        totals, cutoffs = np.zeros(_NDCG + len(how.k)), np.array(how.k, int64)
        for records in self._blocks():
            index, scores, grades = index_queries(records), records["weight"], records["grade"]
            census.add(index, records["source"], None)
            order = np.lexsort((-scores, index.queries))
            ranked = _Ranked(scores[order], grades[order], index.levels[order])
            nodes, exponential = np.empty((index.levels.max() + 1, 1)), how.gain == "exponential"
            rising = grades[index.members]
            _add_queries(index, ranked, rising, cutoffs, exponential, vectors(nodes), totals)
        census.tell_of_recurring()
        empty = int(totals[_EMPTY])
        counted = census.queries - empty * (how.empty_queries == "skip")
        sums = totals[_PRECISION:] + empty * (how.empty_queries == "one")
        mean_precision, mrr, *ndcg = (_mean(total, counted) for total in sums)
        return RankEvaluation(
            self.rows, census.queries, empty, dict(zip(how.k, ndcg, strict=True)), mean_precision,
            mrr, _mean(totals[_ORDERED], totals[_PAIRS]), how.gain, how.empty_queries,
            unseen_feature_share,
        )  # fmt: skip

    def _blocks(self) -> Iterator[np.ndarray]:
        if not (partition := self._partition):
            return iter([np.concatenate(self._held)])
        return (records for records, _ in partition.blocks(_ROW_BYTES * partition.rows, self._room))


def _mean(total: float, count: float) -> float | None:
    return float(total / count) if count else None

"""Sums over a query's pairs, without listing them.

A pair (i, j) has grades yᵢ > yⱼ and the weight uᵢuⱼ. It is active while rᵢⱼ = 1 − sᵢ + sⱼ > 0, with
the scores s. Over the active pairs, and for any values v on the rows,

    loss = Σ uᵢuⱼ·rᵢⱼ²      pull = ½ ∂loss/∂s      bend = ½ (∂²loss/∂s²)·v

and a row's degree is the weight of its active pairs. A row needs only Σu, Σu·s and Σu·v of its
partners. Once the rows are sorted by score, its partners of higher grade lie in a prefix and those
of lower grade in a suffix, so two scans with sums by grade find them: O(n log n) for n rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from margrave.data.queries.index import QueryIndex
from margrave.kernels.jit import inline, kernel
from margrave.kernels.levels import add_at_level, clear_levels, sum_below
from margrave.kernels.memory import mapped
from margrave.kernels.simd import vectors
from margrave.solvers.ranking.ordering import sort_together

PULL, BEND, DEGREE = range(3)  # what `compare` writes for each row
SPACE_ROW_BYTES = 3 * 32 + 2 * 12 + 4


class Scores(NamedTuple):
    """The rows of a block at the scores `base + step·values`."""

    base: np.ndarray
    step: float
    values: np.ndarray
    weights: np.ndarray
    shifts: np.ndarray  # int32: members + shifts is the last order by score; zeros at first


class Space(NamedTuple):
    """Working space for one query, by place in its order of score."""

    scores: np.ndarray
    rows: np.ndarray
    spare_scores: np.ndarray
    spare_rows: np.ndarray
    levels: np.ndarray
    terms: np.ndarray  # u, u·s, u·v and a zero
    sums: np.ndarray  # of the partners' terms
    term_vectors: Any
    sum_vectors: Any
    nodes: Any

    @classmethod
    def of(cls, rows: int) -> "Space":
        """Only as much as the longest query needs is ever touched."""
        scores, numbers = mapped((2, rows), np.float64), mapped((3, rows), np.uint32)
        terms, sums, nodes = mapped((3, rows, 4), np.float64)
        sorting = scores[0], numbers[0], scores[1], numbers[1]
        return cls(*sorting, numbers[2], terms, sums, *map(vectors, (terms, sums, nodes)))


@inline
def _sort(members: np.ndarray, shifts: np.ndarray, given: Scores, space: Space) -> None:
    scores, rows = space.scores[: len(members)], space.rows
    for at in range(uint64(len(members))):
        rows[at] = row = uint64(int64(members[at]) + shifts[at])
        scores[at] = given.base[row] + given.step * given.values[row]
    sort_together(scores, rows, space.spare_scores, space.spare_rows)
    for at in range(uint64(len(members))):
        shifts[at] = int64(rows[at]) - int64(members[at])


@inline
def _sum_lower(count: int, by_level: Any, space: Space) -> None:
    """sums = the terms of each row's partners of lower grade."""
    clear_levels(by_level)
    scores, edge = space.scores, count - 1
    for at in range(count - 1, -1, -1):
        while edge >= 0 and scores[uint64(at)] - scores[uint64(edge)] < 1:
            add_at_level(by_level, space.levels[uint64(edge)], space.term_vectors[uint64(edge)])
            edge -= 1
        space.sum_vectors[uint64(at)] = sum_below(by_level, space.levels[uint64(at)])


@inline
def _add_higher(count: int, by_level: Any, space: Space) -> None:
    """sums += the terms of each row's partners of higher grade."""
    clear_levels(by_level)
    scores, edge, top = space.scores, 0, len(by_level) - 1
    for at in range(count):
        while edge < count and scores[uint64(edge)] - scores[uint64(at)] < 1:
            add_at_level(
                by_level, top - space.levels[uint64(edge)], space.term_vectors[uint64(edge)]
            )
            edge += 1
        space.sum_vectors[uint64(at)] += sum_below(by_level, top - space.levels[uint64(at)])


@inline
def _compare_sorted(
    count: int, by_level: Any, levels: np.ndarray, given: Scores, space: Space, wanted: int,
    out: np.ndarray,
) -> tuple[float, float, float]:  # fmt: skip
    # Only differences matter, and measuring from the middle row keeps their digits.
    middle_score, middle_value = space.scores[count // 2], given.values[space.rows[count // 2]]
    terms, sums, lower = space.terms, space.sums, space.spare_scores
    for at in range(uint64(count)):
        row = space.rows[at]
        terms[at, 0] = weight = given.weights[row]
        terms[at, 1] = weight * (space.scores[at] - middle_score)
        terms[at, 2] = weight * (given.values[row] - middle_value)
        space.levels[at] = levels[row]
    _sum_lower(count, by_level, space)
    for at in range(uint64(count)):
        lower[at] = sums[at, 0]
    _add_higher(count, by_level, space)
    loss = slope = curvature = 0.0
    for at in range(uint64(count)):
        row, weight, partners = space.rows[at], terms[at, 0], sums[at, 0]
        score, value = space.scores[at] - middle_score, given.values[row] - middle_value
        excess = 2 * lower[at] - partners  # of the lower partners' weight over the higher
        pull = weight * (partners * score - sums[at, 1] - excess)
        bend = weight * (partners * value - sums[at, 2])
        loss += weight * lower[at] + score * (pull - weight * excess)
        slope, curvature = slope + pull * value, curvature + bend * value
        out[row] = pull if wanted == PULL else bend if wanted == BEND else weight * partners
    return max(loss, 0.0), slope, curvature


@kernel
def compare(
    index: QueryIndex, first: int, stop: int, given: Scores, space: Space, wanted: int,
    out: np.ndarray, totals: np.ndarray,
) -> None:  # fmt: skip
    """Write what is `wanted` for the rows of some queries. Adds up loss, pull·v and bend·v."""
    for query in range(first, stop):
        start, end = index.starts[query], index.starts[query + 1]
        members, by_level = (
            index.members[start:end],
            space.nodes[: index.level_count(query)],
        )
        if len(by_level) == 1:
            for row in members:
                out[row] = 0
            continue
        _sort(members, given.shifts[start:end], given, space)
        found = _compare_sorted(end - start, by_level, index.levels, given, space, wanted, out)
        for at in range(3):
            totals[at] += found[at]

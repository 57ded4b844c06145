"""Preconditioners for ranking, made from each row's degree d (see `pairs`).

The Hessian is I + 2C·Σ uᵢuⱼ·(xᵢ − xⱼ)(xᵢ − xⱼ)ᵀ over the active pairs. Had a query's rows been
paired at random, with the same degrees, its term would be Σ dᵢ·(xᵢ − x̄)(xᵢ − x̄)ᵀ, with the mean x̄
weighted by d. That costs one term a row, and it bounds the true term to within a factor which
depends on how well the pairs connect the rows, and not on the scales of the features.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.dataset import Sweeps
from margrave.data.queries.index import QueryBlock, QueryIndex
from margrave.kernels import simd, symmetric
from margrave.kernels.jit import kernel
from margrave.kernels.memory import aligned_zeros, footprint
from margrave.kernels.rows import Rows
from margrave.kernels.simd import vectors
from margrave.solvers.diagonal import DIAGONAL_SHARE
from margrave.solvers.ranking.objective import RankTile

_STALE_LOSS = 0.5  # the share of the loss at which the degrees have changed too much
_STALE_PRODUCTS = 12  # in one step


class CentredRows(NamedTuple):
    """Rows less their query's mean, for `symmetric.add_gram`. Each thread needs its own."""

    rows: Rows
    by_query: QueryIndex
    degrees: np.ndarray
    mean: Any  # of the query that was last met
    query: np.ndarray  # its number

    def copy_to(self, row: Any, dense: np.ndarray) -> None:
        query, mean = np.int64(self.by_query.queries[row]), self.mean
        if query != self.query[0]:
            self.find_mean(query)
        self.rows.copy_to(row, dense)
        for feature in range(uint64(len(mean))):
            dense[feature] -= simd.total(mean[feature])

    def find_mean(self, query: Any) -> None:
        index, mean, total = self.by_query, self.mean, 0.0
        for feature in range(uint64(len(mean))):
            mean[feature] = simd.like(mean, 0)
        for row in index.members[index.starts[query] : index.starts[query + 1]]:
            self.rows.add_scaled(row, simd.like(mean, self.degrees[row]), mean)
            total += self.degrees[row]
        for feature in range(uint64(len(mean))):
            mean[feature] *= 1 / total
        self.query[0] = query

    def prefetch(self, row: Any) -> None:
        self.rows.prefetch(row)


def scatter_bytes(features: int, threads: int) -> int:
    size = symmetric.padded_size(features + 1)
    return footprint(8 * size * size * (threads + 1)) + threads * symmetric.panel_bytes(size)


class Scatter:
    """For few features: the whole matrix, factored, and kept for as long as it serves."""

    exact = False

    def __init__(self, tile: RankTile) -> None:
        self._tile, self._features = tile, tile.problem.data.shape.features
        size = symmetric.padded_size(self._features + 1)
        matrices = aligned_zeros((tile.parts + 1, size, size), np.float64)
        self._factor, self._grams = matrices[:1], matrices[1:]
        self._loss, self._products = np.inf, 0

    def update(self, live: np.ndarray) -> Sweeps[None]:
        tile = self._tile
        products, self._products = tile.products - self._products, tile.products
        if tile.loss < _STALE_LOSS * self._loss or products > _STALE_PRODUCTS:
            self._loss = tile.loss
            self._grams.fill(0)
            yield from tile.with_degrees(self._add)
            symmetric.factor_with_identity(self._grams, self._factor[0])

    def _add(self, block: QueryBlock, degrees: np.ndarray) -> None:
        def add(part: int, start: int, stop: int) -> None:
            chosen = block.by_query.members[start:stop]
            chosen = chosen[degrees[chosen] > 0]
            mean = vectors(aligned_zeros((self._features, 1), np.float64))
            rows: Any = CentredRows(block.rows, block.by_query, degrees, mean, np.full(1, -1))
            scales = 2 * self._tile.problem.C * degrees[chosen]
            symmetric.add_gram(
                self._grams[part], rows, chosen, scales, 0.0, self._features, np.float64
            )

        self._tile.over_rows(block, add)

    def solve(self, live: np.ndarray, given: np.ndarray, solved: np.ndarray) -> None:
        lanes, column = np.zeros(1, np.int64), np.empty(len(given))
        symmetric.solve_factored(self._factor, lanes, given, solved, column)


@kernel
def _add_squares(rows: Rows, start: int, stop: int, scales: np.ndarray, total: Any) -> None:
    for row in range(start, stop):
        scale = simd.like(total, scales[uint64(row)])
        first, end = rows.span(row)
        for position in range(first, end):
            feature, value = rows.entry(row, position)
            total[feature] += scale * value * value


class Diagonal:
    """For many features, whose means are small: a blend of I and the diagonal."""

    exact = False

    def __init__(self, tile: RankTile) -> None:
        self._tile, self._diagonal = tile, tile.per_feature()

    def update(self, live: np.ndarray) -> Sweeps[None]:
        tile = self._tile
        yield from tile.with_degrees(lambda block, _: tile.add_rows(block, _add_squares))
        self._diagonal.fill(1)
        tile.collect(2 * tile.problem.C * DIAGONAL_SHARE, self._diagonal)

    def solve(self, live: np.ndarray, given: np.ndarray, solved: np.ndarray) -> None:
        np.divide(given, self._diagonal, out=solved)

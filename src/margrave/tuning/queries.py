"""Cross-validation of a ranker. A fold is a set of whole queries, unless there is only one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from margrave.data.queries.index import QueryBlock, records_of
from margrave.errors import OptionError
from margrave.kernels.scoring import Scorer
from margrave.metrics.ranking import Conventions, RankTally
from margrave.model import Model
from margrave.training import ranking
from margrave.training.folds.dealing import Dealing
from margrave.training.folds.trials import stopped_short, trial
from margrave.training.run import Run
from margrave.tuning.measures import cutoff
from margrave.tuning.results import Point

_SCORING_SHARE = 4  # of the spare memory, one part in this many; the solver is idle by then
_BATCH_ROWS = 1 << 13


class QueryFolds:
    def __init__(
        self, run: Run, data: Any, y: Any, weights: Any, qid: Any, dealing: Dealing
    ) -> None:
        if dealing.given is not None:
            raise OptionError("folds must be a number for ranking, which deals out whole queries")
        self.run, self.loaded = run, ranking.load(run, data, y, weights, qid)
        self._scoring = run.budget.with_spare(run.budget.spare // _SCORING_SHARE)
        queries, self._dealing = self.loaded.census.queries, dealing
        self._by_query = queries > 1
        items = queries if self._by_query else self.loaded.data.shape.rows
        self.count, first, self._first_queries = min(dealing.folds, items), 0, {}
        for block in self.loaded.data.blocks(False):
            self._first_queries[block.first] = first
            first += block.by_query.size()

    def points(self, grid: list[float], metric: str) -> list[Point]:
        scores: dict[float, list[float | None]] = {C: [] for C in grid}
        short = set()
        for fold in range(self.count):
            loaded, start = self.loaded._replace(data=self._without(fold)), None
            for C in grid:
                start = ranking.fit(replace(trial(self.run, C=C), start=start), loaded)
                scores[C].append(self._score(start, fold, metric))
                if stopped_short(start):
                    short.add(C)
        return [Point.of(C, scores[C], {}, C not in short) for C in grid]

    def refit(self, C: float) -> Model:
        return ranking.fit(self.run.at(C), self.loaded)

    def _holds(self, fold: int, block: QueryBlock) -> np.ndarray:
        """Each block deals its own queries, so that nothing is kept for each of them."""
        if not self._by_query:
            return self._dealing.plain(block.length) == fold
        folds = self._dealing.plain(block.by_query.size(), self._first_queries[block.first])
        return (folds == fold)[block.by_query.queries]

    def _without(self, fold: int) -> Any:
        return self.loaded.data.viewed(
            lambda block, _: block._replace(weights=block.weights * ~self._holds(fold, block))
        )

    def _score(self, model: Model, fold: int, metric: str) -> float | None:
        tally = RankTally(Conventions(cutoff(metric) or 10), self._scoring, self.run.disk)
        for records in self._held_out(model, fold, metric):
            tally.add(records)
        return tally.result(0).summary()[metric] if tally.rows else None

    def _held_out(self, model: Model, fold: int, metric: str) -> Iterator[np.ndarray]:
        weights = np.zeros((self.loaded.data.shape.features, 1), np.float32)
        weights[self.loaded.columns.positions] = model.weights
        scorer = Scorer(weights, model.bias)
        for block in self.loaded.data.blocks(True):
            scores = scorer.scores(block.rows, self.run.threads)[:, 0]
            # Levels keep apart the grades that float32 would not.
            grades = block.by_query.levels if metric == "pair_accuracy" else block.grades
            every = np.flatnonzero(self._holds(fold, block) & (block.weights > 0))
            for start in range(0, len(every), _BATCH_ROWS):
                rows = every[start : start + _BATCH_ROWS]
                qids = block.by_query.queries[rows].astype(np.int64) + block.first
                yield records_of(grades[rows], qids, scores[rows])

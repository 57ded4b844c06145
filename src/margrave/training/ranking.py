"""Training a ranker to a certified optimum."""

from typing import Any

import numpy as np

from margrave.data.queries.dataset import StoredQueries
from margrave.data.queries.loading import QueryLoader, RankingSet
from margrave.model import Model
from margrave.solvers.ranking import plan
from margrave.training import exact
from margrave.training.run import Run
from margrave.training.weights import check_start, start_from


def train(run: Run, data: Any, y: Any, weights: Any, qid: Any) -> Model:
    return fit(run, load(run, data, y, weights, qid))


def load(run: Run, data: Any, y: Any, weights: Any, qid: Any) -> RankingSet:
    spare = run.budget.spare
    loader = QueryLoader(run.loader(), lambda features: plan.size(features, run.threads, spare))
    return loader.load(data, y, weights, qid)


def fit(run: Run, loaded: RankingSet) -> Model:
    spare = run.budget.spare
    answers = run.answers(loaded.columns.positions, 1, spare)
    problem = exact.pose(run, loaded.data, np.zeros(1, np.int64), np.ones(1), answers)
    if run.start:
        check_start(run.start, None, "rank")
        start_from(run.start, loaded.columns, problem, None)
    plan.solve(problem, spare)
    figures = {"queries": loaded.census.queries, "pairs": loaded.census.pairs}
    stored = isinstance(loaded.data, StoredQueries)
    certificate = exact.certify(run, problem, "newton", stored, figures)
    known, found = (loaded.width, loaded.columns.ids), (answers.array(), answers.biases)
    return Model.ranker(*known, *found, run.options.recorded(), certificate, loaded.text_format)

"""Training a ranker to a certified optimum."""

from typing import Any

import numpy as np

from margrave.data.queries.dataset import StoredQueries
from margrave.data.queries.loading import QueryLoader, RankingSet
from margrave.data.scaling import scaled
from margrave.model import Model
from margrave.solvers.ranking import plan
from margrave.training import exact
from margrave.training.run import Run
from margrave.training.weights import check_start, model_weights, start_from


def train(run: Run, data: Any, y: Any, weights: Any, qid: Any) -> Model:
    return fit(run, load(run, data, y, weights, qid))


def load(run: Run, data: Any, y: Any, weights: Any, qid: Any) -> RankingSet:
    spare = run.budget.spare
    loader = QueryLoader(run.loader(), lambda features: plan.size(features, run.threads, spare))
    return loader.load(data, y, weights, qid)


def fit(run: Run, loaded: RankingSet) -> Model:
    spare, data, scaling = run.budget.spare, loaded.data, None
    if run.options.scale:  # centres would cancel in every pair
        data, scaling = scaled(data, run.options.scale, False, run.threads)
    answers = run.answers(loaded.columns.positions, 1, spare)
    problem = exact.pose(run, data, np.zeros(1, np.int64), np.ones(1), answers)
    if run.start:
        check_start(run.start, None, "rank")
        start_from(run.start, loaded.columns, problem, scaling)
    plan.solve(problem, spare)
    figures = {"queries": loaded.census.queries, "pairs": loaded.census.pairs}
    stored = isinstance(loaded.data, StoredQueries)
    certificate = exact.certify(run, problem, "newton", stored, figures)
    known, found = (loaded.width, loaded.columns.ids), model_weights(problem, scaling)
    return Model.ranker(*known, *found, run.options.recorded(), certificate, loaded.text_format)

"""Options and data in, a model out: the one way to train."""

from typing import Any

from margrave.model import Model
from margrave.options import LEARNERS
from margrave.progress import Progress
from margrave.training import columns, task
from margrave.training.run import Run


def train(
    data: Any,
    y: Any = None,
    *,
    qid: Any = None,
    weights: Any = None,
    validation: Any = None,
    resume: Any = None,
    start: Model | None = None,
    cluster: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Model:
    """Train a linear classifier or ranker, by default to a certified optimum.

    `data` is one or more paths, `(X, y)`, or a matrix or frame with `y`. Files with qids are
    ranked unless `task` says otherwise, as is a matrix with a `qid` for each row. `weights` gives
    each row's weight, as an array or a file. The online solver takes `validation` data, to stop
    early, and a model or its path to `resume`. The others can `start` from a model's
    weights. `cluster` is a Dask scheduler's address, "local:N" or a Client; its workers read
    the paths, or take Dask arrays. The options are the fields of `Options`.
    Stopping short of `tol`, other than by `passes`, gives a `ConvergenceWarning`.
    """
    run = Run.of(options, progress or Progress(), validation, resume, cluster=cluster)
    run.start = start
    return carry_out(run, data, y, weights, qid)


def carry_out(run: Run, data: Any, y: Any, weights: Any, qid: Any = None) -> Model:
    """Train by the task and the solver that the run's options name, or that its data calls for."""
    data, y, weights, qid, names = columns.by_name(run, data, y, weights, qid)
    with run.checkpointing():
        if run.cluster is not None:
            from margrave.training.sharded import schemes

            model = schemes.train(run, data, y, weights, qid)
        else:
            model = _train(run, task.settle(run, data, y, weights, qid), y, weights, qid)
    task.question(run, model)
    return model.named(names)


def _train(run: Run, data: Any, y: Any, weights: Any, qid: Any) -> Model:
    if run.options.solver in LEARNERS:
        from margrave.training import sampled

        return sampled.train(run, data, y, weights, qid)
    if run.options.task == "rank":
        from margrave.training import ranking

        return ranking.train(run, data, y, weights, qid)
    if run.options.in_order:
        from margrave.training import in_order

        return in_order.train(run, data, y, weights)
    if run.options.solver == "online":
        from margrave.training import shuffled

        return shuffled.train(run, data, y, weights)
    if run.options.calibrate:
        from margrave.training import calibrated

        return calibrated.train(run, data, y, weights)
    from margrave.training import exact

    return exact.train(run, data, y, weights)

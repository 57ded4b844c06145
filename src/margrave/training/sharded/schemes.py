"""Training on a cluster: what can be done there, and by which scheme."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from margrave.cluster.connection import connected
from margrave.cluster.crew import Crew
from margrave.data.loading import TrainingSet
from margrave.errors import OptionError
from margrave.model import Model
from margrave.options import JOINT_LOSSES, LEARNERS, Options
from margrave.solvers import plan
from margrave.solvers.problem import Problem
from margrave.training import exact
from margrave.training.run import Run
from margrave.training.sharded import averaging, lanes, ledger
from margrave.training.sharded.newton import ShardedDataset
from margrave.training.sharded.shards import Shards


def train(run: Run, data: Any, y: Any, weights: Any, qid: Any) -> Model:
    _refuse_unsupported(run, qid)
    with (
        connected(run.cluster, run.options.threads) as client,
        closing(Shards(run, client, data, y, weights)) as shards,
    ):
        run.cluster = client  # for validation
        shards.load()
        model = (averaging.train if run.options.solver == "online" else _exact)(run, shards)
        return _with_traffic(model, shards)


def _refuse_unsupported(run: Run, qid: Any) -> None:
    options = run.options
    unsupported = {
        "ranking": options.task == "rank" or qid is not None,
        f"the solver {options.solver}": options.solver in (*LEARNERS, "block"),
        f"the loss {options.loss}": options.loss in JOINT_LOSSES,
        f"the penalty {options.penalty}": options.l1_share,
        "scale": options.scale,
        "calibrate": options.calibrate,
        "in_order": options.in_order,
        "resume": run.resumed,
        "start with the solver online": run.start and options.solver == "online",
    }
    for what, asked in unsupported.items():
        if asked:
            raise OptionError(f"{what} is not available on a cluster, only on one machine")


def _exact(run: Run, shards: Shards) -> Model:
    run.threads = shards.threads
    data: Any = ShardedDataset(shards, shards.shape, run.budget.spare)
    loaded = TrainingSet(data, shards.weighting, shards.columns, shards.width, shards.text_format)
    return exact.fit(run, loaded, partial(_solve, shards))


def _solve(shards: Shards, problem: Problem, options: Options) -> str:
    """After a loss, solved lanes stay solved and the others go on from their last weights."""
    data: Any = problem.data
    ledger.restore(problem)

    def attempt(crew: Crew) -> str:
        unsolved, problem.threads = ledger.unsolved(problem), shards.threads
        if not len(unsolved):
            return options.solver
        data.begin(problem)
        if _spreads_lanes(shards, problem, options):
            return "+".join(sorted(lanes.solve(shards, crew, problem, options)))
        return plan.solve(problem, replace(options, solver="newton"), unsolved)

    return shards.make(attempt)


def _spreads_lanes(shards: Shards, problem: Problem, options: Options) -> bool:
    has_room = lanes.has_room(shards, len(problem.positives), options)
    if options.solver == "dual" and not has_room:
        raise OptionError(
            "on a cluster the solver dual needs all the rows in each worker's memory; "
            "use the solver auto, or raise --memory"
        )
    if options.solver != "auto":
        return options.solver == "dual"
    return has_room and not plan.prefers_newton(problem)


def _with_traffic(model: Model, shards: Shards) -> Model:
    assert model.certificate is not None
    traffic = shards.traffic
    figures = {"rounds": traffic.rounds, "bytes_exchanged": traffic.bytes}
    figures |= {"shards": len(shards.holders), "workers_lost": shards.losses}
    read, written = shards.disk_traffic()
    certificate = replace(
        model.certificate,
        figures=model.certificate.figures | figures,
        out_of_core=not all(survey.resident for survey in shards.surveys),
        bytes_read=read,
        bytes_written=written,
    )
    return replace(model, certificate=certificate)

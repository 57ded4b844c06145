"""Estimators, further losses and tasks against their peers: `python -m benchmarks.tasks`.

Peers run in forks of this process, so scikit-learn and liblinear-official must be installed here.
"""

import math
import multiprocessing
import os
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import dump_svmlight_file

import margrave

from . import datasets, report
from .cases import QUALITY
from .ladders import CLEARLY_SLOWER
from .task_problems import DENSE, RESIDUAL_LOSSES, Peer, Problem
from .timing import BLAS_REST, interleave
from .workspace import BLAS_OVERRIDES, CORES, Workspace, argument_parser, log, peer_variables

RUNG = 10 ** (1 / 3)  # from one tolerance to the next
MOST_RUNGS = 15
DUMP_SPEEDUP = 10
THREE_SETS = "news20", "wordnet", "sensor-79k"


class Suite(NamedTuple):
    title: str
    speedup: float
    peers: Callable[[Problem], list[Peer]]
    problems: list[tuple[str, ...]]  # the arguments of `Problem`


SUITES = {
    "estimator": Suite(
        "`LinearClassifier.fit` against `LinearSVC.fit`", 10, Problem.linear_svc,
        [(name, "classify", "squared_hinge") for name in THREE_SETS],
    ),
    "softmax": Suite(
        "Softmax", 4, Problem.logistic_regression,
        [(name, "classify", "softmax") for name in THREE_SETS],
    ),
    "multilabel": Suite(
        "Multi-label", 6, Problem.liblinear,
        [(name, "multilabel", "squared_hinge") for name in ("bibtex", "delicious")],
    ),
    "l1": Suite(
        "L1 penalty", 2, Problem.liblinear,
        [(name, "classify", loss, "l1") for name in ("w8a", "a9a", "letter", "r52", "news20")
         for loss in ("squared_hinge", "logistic")],
    ),
    "crammer_singer": Suite(
        "Crammer-Singer", 2, Problem.liblinear,
        [(name, "classify", "crammer_singer") for name in ("letter", "r52", "news20", "wordnet")],
    ),
    "regress": Suite(
        "Regression on synthetic targets", 2, Problem.liblinear,
        [(name, "regress", loss) for name in THREE_SETS for loss in RESIDUAL_LOSSES],
    ),
}  # fmt: skip


class Fit(NamedTuple):
    seconds: float
    objective: float = math.inf  # if it was cut short


def timed(work: Callable[..., object], *arguments: Any, **options: Any) -> Callable[[], Fit]:
    def run() -> Fit:
        start = time.perf_counter()
        work(*arguments, **options)
        return Fit(time.perf_counter() - start)

    return run


def fit_ours(problem: Problem, **options: Any) -> Fit:
    kind: Any = margrave.LinearRegressor if problem.task == "regress" else margrave.LinearClassifier
    options |= {"penalty": problem.penalty} if problem.penalty != "l2" else {}
    estimator, data = kind(loss=problem.loss, n_jobs=CORES, **options), problem.data
    start = time.perf_counter()
    estimator.fit(*data)
    seconds = time.perf_counter() - start
    W = np.vstack([np.atleast_2d(estimator.coef_).T, estimator.intercept_])
    return Fit(seconds, problem.objective(W))


def fit_peer(problem: Problem, peer: Peer, tol: float, limit: float) -> Fit:
    def work(part: Callable[[float], np.ndarray], connection: Any) -> None:
        warnings.simplefilter("ignore")
        start = time.perf_counter()
        W = part(tol)
        connection.send((time.perf_counter() - start, W))

    context, deadline = multiprocessing.get_context("fork"), time.monotonic() + limit + 0.1
    pipes = [context.Pipe(False) for _ in peer.parts]
    pairs = zip(peer.parts, pipes, strict=True)
    workers = [context.Process(target=work, args=(part, end)) for part, (_, end) in pairs]
    try:
        for worker in workers:
            worker.start()
        if not all(pipe.poll(max(0, deadline - time.monotonic())) for pipe, _ in pipes):
            return Fit(limit)
        times, parts = zip(*(pipe.recv() for pipe, _ in pipes), strict=True)
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    W = np.empty((len(parts[0]), problem.targets.shape[1]))
    for at, part in enumerate(parts):
        W[:, at :: len(parts)] = part
    return Fit(max(times), problem.objective(W))


def loosest(problem: Problem, peer: Peer, enough: float, limit: float) -> tuple[float, Fit] | None:
    """The loosest tolerance that reaches `enough` within the limit, and its fit."""
    fits: dict[float, tuple[float, Fit]] = {}

    def reaches(rung: float) -> bool:
        tol = float(f"{peer.first * RUNG**rung:.2g}")
        fits[rung] = _, fit = tol, fit_peer(problem, peer, tol, limit)
        log(f"{problem.dataset} {problem.loss}: {peer.name} {tol:g}: {fit}, for {enough:.7g}")
        return fit.objective <= enough

    rung, best = 0, None
    while rung not in fits and len(fits) < MOST_RUNGS:
        best = rung if (reached := reaches(rung)) else best
        rung += 1 if reached or math.isinf(fits[rung][1].objective) else -1
    if best is None:
        return None
    looser = fits.get(best + 1, fits[best])[1]
    worth_halving = fits[best][1].seconds > 1.25 * looser.seconds
    return fits[best + 0.5] if worth_halving and reaches(best + 0.5) else fits[best]


class Winner(NamedTuple):
    peer: Peer
    tol: float
    fit: Fit
    run: Callable[[], Fit]

    @property
    def name(self) -> str:
        return f"{self.peer.name}, tol {self.tol:g}"


def quickest_peer(problem: Problem, peers: list[Peer], optimum: float, cap: float) -> Winner | None:
    best, limit = None, cap
    for peer in peers:
        problem.prepare(peer)
        if found := loosest(problem, peer, optimum * (1 + QUALITY), limit):
            tol, fit = found
            if not best or fit.seconds < best.fit.seconds:
                best = Winner(peer, tol, fit, partial(fit_peer, problem, peer, tol, cap))
                limit = min(cap, CLEARLY_SLOWER * fit.seconds)
    return best


def contest(problem: Problem, suite: Suite, cap: float, budget: float) -> list[str]:
    optimum = fit_ours(problem, tol=QUALITY / 20).objective
    entrants: dict[str, Callable[[], Fit]] = {"ours": partial(fit_ours, problem)}
    best = quickest_peer(problem, suite.peers(problem), optimum, cap)
    if best and best.fit.seconds < budget:  # a longer fit has just been timed once, which will do
        entrants["peer"] = best.run
    fit_ours(problem)  # loads the kernels
    runs = interleave(entrants, budget, BLAS_REST * (problem.dataset in DENSE))
    ours = median(fit.seconds for fit in runs["ours"])
    theirs = median(fit.seconds for fit in runs.get("peer", [best.fit])) if best else cap
    good = max(fit.objective for fit in runs["ours"]) <= optimum * (1 + QUALITY)
    return [
        datasets.title(problem.dataset),
        problem.loss,
        report.duration(ours),
        "> " * (not best) + report.duration(theirs),
        best.name if best else "none got there",
        report.ratio(theirs / ours, not best),
        report.verdict(f"{suite.speedup}x", good and theirs / ours >= suite.speedup),
    ]


def dumping(space: Workspace, name: str, budget: float) -> list[str]:
    data, path = Problem(space, name, "classify", "").data, str(space.output("dump.svm"))

    entrants = {
        dump: timed(dump, *data, path) for dump in (margrave.dump_svmlight, dump_svmlight_file)
    }
    entrants[margrave.dump_svmlight]()  # loads the kernels
    ours, theirs = (
        median(f.seconds for f in fits) for fits in interleave(entrants, budget).values()
    )
    verdict = report.verdict(f"{DUMP_SPEEDUP}x", theirs / ours >= DUMP_SPEEDUP)
    times = map(report.duration, (ours, theirs))
    return [datasets.title(name), *times, report.ratio(theirs / ours), verdict]


def main() -> None:
    if any(name in os.environ for name in BLAS_OVERRIDES):
        os.execve(sys.executable, sys.orig_argv, peer_variables())
    parser = argument_parser("benchmarks.tasks")
    add = parser.add_argument
    add("--suite", nargs="+", choices=[*SUITES, "dump"], default=[*SUITES, "dump"])
    add("--set", nargs="+")
    add("--cap", type=float, default=30, help="the seconds that no peer's fit may exceed")
    args = parser.parse_args()
    space = Workspace.of(args)
    header = ["Set", "Loss", "Margrave", "Fastest peer", "Its setting", "Speed-up", "Target"]
    for suite in (SUITES[name] for name in args.suite if name in SUITES):
        chosen = [each for each in suite.problems if not args.set or each[0] in args.set]
        rows = [contest(Problem(space, *each), suite, args.cap, args.budget) for each in chosen]
        print(report.table(suite.title, header, rows), flush=True)
    if "dump" in args.suite:
        rows = [dumping(space, name, args.budget) for name in ("news20", "letter")]
        header = ["Set", "Margrave", "scikit-learn", "Speed-up", "Target"]
        print(report.table("`dump_svmlight`", header, rows))


if __name__ == "__main__":
    main()

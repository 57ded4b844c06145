"""Tuning and calibration against scikit-learn and LIBLINEAR: `python -m benchmarks.tuning`.

Peers are timed once, and a slow one is stopped, which makes its ratio a lower bound.
"""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np

import margrave
from margrave.tuning import DEFAULT_GRID

from . import datasets, report
from .settings import LIBLINEAR_COMMAND
from .timing import interleave
from .workspace import CORES, Workspace, argument_parser, peer_variables

SETS = ("a9a", "news20", "wordnet")
OVER_SEARCH, OVER_LIBLINEAR, OVER_CALIBRATED = 15, 4, 8
MOST_DIFFERENCE = 0.002  # in accuracy, from separate fits


class Timed(NamedTuple):
    seconds: float
    result: Any  # None if it was stopped


def once(work: Callable[[], Any]) -> Timed:
    start = time.perf_counter()
    result = work()
    return Timed(time.perf_counter() - start, result)


def repeated(work: Callable[[], Any], budget: float) -> Timed:
    work()  # compiles
    runs = interleave({"ours": partial(once, work)}, budget)["ours"]
    return Timed(median(run.seconds for run in runs), runs[0].result)


def scikit_learn(space: Workspace, limit: float, *arguments: Any) -> Timed:
    command = [space.python("scikit-learn"), "-m", "benchmarks.peers.tuning", *arguments]
    with subprocess.Popen(
        command, 0, stdout=subprocess.PIPE, env=peer_variables(), process_group=0
    ) as peer:
        try:
            peer.stdout.readline()
            if not select.select([peer.stdout], [], [], limit)[0]:
                return Timed(limit, None)
            found = json.loads(peer.stdout.readline())
            return Timed(found["seconds"], found)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(peer.pid, signal.SIGKILL)


def command(arguments: list[Any], limit: float | None = None) -> Timed:
    run = partial(subprocess.run, arguments, check=True, stdout=subprocess.DEVNULL, timeout=limit)
    try:
        return once(run)
    except subprocess.TimeoutExpired as stopped:
        return Timed(stopped.timeout, None)


def cells(ours: Timed, theirs: Timed, ratio: float) -> list[str]:
    stopped = theirs.result is None
    shown = "> " * stopped + report.duration(theirs.seconds)
    return [report.duration(ours.seconds), shown, report.ratio(ratio, stopped)]


def separate_fits(X: Any, y: np.ndarray, C: float) -> float:
    """Margrave's accuracy on copies of the folds, for where scikit-learn's is not to be had."""
    from sklearn.model_selection import StratifiedKFold

    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)
    fits = ((margrave.train(X[rows], y[rows], C=C), test) for rows, test in folds)
    return np.mean([(model.predict(X[test]) == y[test]).mean() for model, test in fits])


def against_search(space: Workspace, name: str, args: Any) -> tuple[list[str], float, bool]:
    X, y = datasets.arrays(space, name)
    ours = repeated(partial(margrave.tune, X, y, grid=DEFAULT_GRID, threads=CORES), args.budget)
    theirs = scikit_learn(space, args.cap, "search", datasets.arrays_file(space, name))
    if theirs.result:
        scores = [point.score for point in ours.result.curve]
        difference = abs(np.subtract(scores, theirs.result["scores"])).max()
    else:
        difference = abs(ours.result.score - separate_fits(X, y, ours.result.C))
    verdict = report.verdict(f"{MOST_DIFFERENCE}", difference <= MOST_DIFFERENCE)
    ratio = theirs.seconds / ours.seconds
    line = [name, *cells(ours, theirs, ratio), f"{difference:.5f}", verdict]
    return line, ratio, theirs.result is None


def against_liblinear(space: Workspace, name: str, budget: float) -> list[str]:
    file, model = datasets.svmlight_file(space, name), space.output("tuned.model")
    tune = [sys.executable, "-m", "margrave", "tune", file, "-o", model, "-q", "--threads", CORES]
    ours = repeated(partial(command, list(map(str, tune))), budget)
    limit = max(10, 1.25 * OVER_LIBLINEAR * ours.seconds)
    theirs = command([LIBLINEAR_COMMAND, "-C", "-s", "2", "-B", "1", file], limit)
    ratio = theirs.seconds / ours.seconds
    verdict = report.verdict(f"{OVER_LIBLINEAR}x", ratio >= OVER_LIBLINEAR)
    return [name, *cells(ours, theirs, ratio), verdict]


def against_calibrated(space: Workspace, name: str, args: Any) -> list[str]:
    (X, y), test = datasets.arrays(space, name), datasets.svmlight_file(space, name, "test")
    ours = repeated(partial(margrave.train, X, y, calibrate=True, threads=CORES), args.budget)
    theirs = scikit_learn(space, 600, "calibrate", datasets.arrays_file(space, name), test)
    rows, labels = margrave.load_svmlight(test)
    rows = rows[:, 1:]  # as in the arrays, column j holds id j + 1
    rows.resize(len(labels), X.shape[1])
    losses = ours.result.evaluate(rows, labels).log_loss, theirs.result["log_loss"]
    ratio = theirs.seconds / ours.seconds
    met = ratio >= OVER_CALIBRATED and losses[0] <= losses[1]
    verdict = report.verdict(f"{OVER_CALIBRATED}x, and a log loss no higher", met)
    return [name, *cells(ours, theirs, ratio), *(f"{loss:.4f}" for loss in losses), verdict]


def main() -> None:
    parser = argument_parser("benchmarks.tuning")
    add, suites = parser.add_argument, ("search", "liblinear", "calibrate")
    add("--set", nargs="+", choices=SETS, default=SETS)
    add("--suite", nargs="+", choices=suites, default=suites)
    add("--cap", type=float, default=150, help="the seconds that GridSearchCV gets on a set")
    args = parser.parse_args()
    space, header = Workspace.of(args), ["Set", "Ours", "Theirs"]
    show = partial(print, flush=True)
    if "search" in args.suite:
        lines, ratios, stopped = zip(
            *(against_search(space, n, args) for n in args.set), strict=True
        )
        mean = geometric_mean(ratios)
        verdict = report.verdict(f"{OVER_SEARCH}x", mean >= OVER_SEARCH)
        verdict = f"{OVER_SEARCH}x: undecided" if any(stopped) and mean < OVER_SEARCH else verdict
        last = ["Geometric mean", "", "", report.ratio(mean, any(stopped)), "", verdict]
        title = "Five folds, ten values of C and the refit against GridSearchCV(LinearSVC)"
        show(report.table(title, [*header, "Speed", "Scores differ by", "Target"], [*lines, last]))
    if "liblinear" in args.suite:
        rows = [against_liblinear(space, name, args.budget) for name in args.set]
        title = "`margrave tune` against LIBLINEAR's `-C`, which has one thread, as whole commands"
        show(report.table(title, [*header, "Speed", "Target"], rows))
    if "calibrate" in args.suite:
        header += ["Speed", "Our log loss", "Theirs", "Target"]
        title = "Calibration against CalibratedClassifierCV(LinearSVC)"
        show(report.table(title, header, [against_calibrated(space, "news20", args)]))


if __name__ == "__main__":
    main()

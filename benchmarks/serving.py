"""Small calls and start-up against scikit-learn: `python -m benchmarks.serving`."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import SGDClassifier
from sklearn.svm import LinearSVC

import margrave

from . import datasets, report
from .shapes import SHAPES
from .timing import BLAS_REST, interleave
from .workspace import Workspace, argument_parser

SETS = ("news20", "r52", "letter", "connect-4", "a9a")
DENSE = ("letter", "connect-4")
CLASSES, NONZEROS, WIDTH = 50, 60, 50_000  # of the synthetic rows
ROWS = 300  # that are predicted, each in a call of its own
BATCH, BATCHES = 1000, 4
HEADER = ["Work", "Data", "Margrave", "scikit-learn", "Speed-up", "Target"]


class Round(NamedTuple):
    seconds: float
    each: float  # the median call


def calls(function: Callable[[Any], Any], inputs: Sequence[Any]) -> Round:
    times = []
    for given in inputs:
        start = time.perf_counter()
        function(given)
        times.append(time.perf_counter() - start)
    return Round(sum(times), median(times))


def medians(
    ours: Callable[[], Round], theirs: Callable[[], Round], budget: float, rest: float = 0
) -> list[float]:
    ours(), theirs()  # compiles, and fills the caches
    rounds = interleave({"ours": ours, "theirs": theirs}, budget, rest)
    return [median(result.each for result in results) for results in rounds.values()]


def line(work: str, data: str, times: list[float], target: int) -> list[str]:
    shown = (f"{1e6 * t:.3g} µs" if t < 1e-3 else report.duration(t) for t in times)
    gain = times[1] / times[0]
    return [work, data, *shown, report.ratio(gain), report.verdict(f"{target}x", gain >= target)]


def single_rows(X: Any) -> list[Any]:
    return [X[row : row + 1] for row in range(ROWS)]


def predict(name: str, X: Any, y: np.ndarray, budget: float) -> list[str]:
    """The time to predict does not depend on the fit, so a rough one serves."""
    fitted = (
        kind(tol=0.5).fit(X[:3000], y[:3000]) for kind in (margrave.LinearClassifier, LinearSVC)
    )
    times = medians(*(partial(calls, model.predict, single_rows(X)) for model in fitted), budget)
    return line("`predict`, one row", name, times, 3)


def predict_all(space: Workspace, name: str, budget: float) -> list[str]:
    """A whole matrix. `LinearSVC` gets the same weights, in float32, where it is quickest."""
    X, y = datasets.arrays(space, name)
    X = X.toarray() if SHAPES[name].dense else X
    ours, theirs = margrave.LinearClassifier(tol=0.5).fit(X, y), LinearSVC()
    theirs.classes_, theirs.intercept_ = ours.classes_, ours.intercept_.astype(np.float32)
    theirs.coef_ = np.asfortranarray(ours.coef_, np.float32)
    rounds = (partial(calls, model.predict, [X] * 3) for model in (ours, theirs))
    times = medians(*rounds, budget, BLAS_REST * SHAPES[name].dense)
    return line("`predict`, all rows", name, times, 2)


def partial_fit(name: str, X: Any, y: np.ndarray, budget: float) -> list[str]:
    """Each round has a new learner, whose first batch is not timed. Both may use every core."""
    batches = [(X[at : at + BATCH], y[at : at + BATCH]) for at in range(0, BATCH * BATCHES, BATCH)]

    def learn(make: Callable[[], Any]) -> Round:
        learner = make().partial_fit(*batches[0], classes=np.unique(y))
        return calls(lambda batch: learner.partial_fit(*batch), batches[1:])

    ours = partial(learn, margrave.OnlineClassifier)
    peers = (partial(learn, partial(SGDClassifier, n_jobs=jobs)) for jobs in (None, -1))
    times = min((medians(ours, peer, budget / 2) for peer in peers), key=lambda pair: pair[1])
    return line(f"`partial_fit`, {BATCH:,} rows", name, times, 3)


def real_set(space: Workspace, name: str) -> tuple[str, Any, np.ndarray]:
    """Shuffled rows in float64, as a vectoriser or a scaler gives them."""
    X, y = datasets.arrays(space, name)
    chosen = np.random.default_rng(0).permutation(len(y))[: BATCH * BATCHES]
    X, y = X[chosen].astype(np.float64), y[chosen]
    title = f"{name}, {'dense' if name in DENSE else 'sparse'}, {len(np.unique(y))} classes"
    return title, X.toarray() if name in DENSE else X, y


def synthetic(rows: int = 1000) -> tuple[Any, np.ndarray]:
    random = np.random.default_rng(0)
    ids = np.concatenate([random.choice(WIDTH, NONZEROS, replace=False) for _ in range(rows)])
    parts = random.random(len(ids)), ids, np.arange(rows + 1) * NONZEROS
    return sparse.csr_matrix(parts, (rows, WIDTH)), np.arange(rows) % CLASSES


def predict_one(model: margrave.Model, X: Any, y: np.ndarray, budget: float) -> list[str]:
    rows = single_rows(X)
    dicts = [dict(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in rows]
    theirs = partial(calls, LinearSVC(tol=0.5).fit(X, y).predict, rows)
    times = medians(partial(calls, model.predict_one, dicts), theirs, budget)
    return line("`predict_one`", f"synthetic, {CLASSES} classes, {NONZEROS} non-zeros", times, 10)


def start_up(model: margrave.Model, path: Path, budget: float) -> list[str]:
    model.save(path)
    run = partial(subprocess.run, check=True)
    ours = f"import margrave; margrave.load({str(path)!r}).predict_one({{1: 0.5}})"
    commands = ([sys.executable, "-c", code] for code in (ours, "import numpy"))
    times = medians(*(partial(calls, run, [command]) for command in commands), budget)
    cost, size = times[0] / times[1], f"{path.stat().st_size / 1e6:.0f} MB"
    verdict = report.verdict("2x at most", cost <= 2)
    return [size, *map(report.duration, times), report.ratio(cost), verdict]


def main() -> None:
    parser = argument_parser("benchmarks.serving", budget=0.4)
    add = parser.add_argument
    add("--set", nargs="*", choices=SETS, default=SETS)
    args = parser.parse_args()
    space = Workspace.of(args)
    sets = [real_set(space, name) for name in args.set]
    lines = [work(*data, args.budget) for work in (predict, partial_fit) for data in sets]
    X, y = synthetic()
    model = margrave.train(X, y)
    lines.append(predict_one(model, X, y, args.budget))
    print(report.table("Small calls against `LinearSVC` and `SGDClassifier`", HEADER, lines))
    lines = [predict_all(space, name, args.budget) for name in SHAPES]
    print(report.table("Whole matrices of the synthetic shapes", HEADER, lines))
    space.folder.mkdir(parents=True, exist_ok=True)
    started = start_up(model, space.folder / "serving.model", 5 * args.budget)
    header = ["Model", "Import, load and `predict_one`", "`import numpy`", "Ratio", "Target"]
    print(report.table("A new process", header, [started]))


if __name__ == "__main__":
    main()

"""The exact ranker's objective and its time by rows: `python -m benchmarks.ranking`."""

import time
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

import margrave

from . import datasets, report
from .timing import interleave
from .workspace import CORES, Workspace, argument_parser

SETS = ("mq2008-part", "lgbm-rank", "mslr-sample")
MOST_EXCESS = 1e-3  # of our objective over that of the listed pairs
MOST_GROWTH = 2  # of the time for each row, from a tenth of the rows to all
FEATURES = 46
# The rows, those of each query (all if None), and the grades (all distinct if None).
SHAPES = [(1_000_000, 100, 5), (100_000, None, 5), (100_000, None, None)]


class Fit(NamedTuple):
    seconds: float
    model: margrave.Model


def fit(X: Any, y: np.ndarray, qid: np.ndarray) -> Fit:
    start = time.perf_counter()
    model = margrave.train(X, y, qid=qid, threads=CORES)
    return Fit(time.perf_counter() - start, model)


def timed(data: tuple, budget: float) -> Fit:
    fit(*data)  # compiles
    runs = interleave({"ours": partial(fit, *data)}, budget)["ours"]
    return Fit(median(run.seconds for run in runs), runs[0].model)


def listed_pairs(X: Any, y: np.ndarray, qid: np.ndarray) -> np.ndarray:
    better, worse = np.nonzero((y[:, None] > y) & (qid[:, None] == qid))
    rows = X.toarray().astype(np.float64)
    return rows[better] - rows[worse]


def objective(pairs: np.ndarray, w: np.ndarray) -> float:
    return float(w @ w / 2 + np.square(np.maximum(1 - pairs @ w, 0)).sum())


def solve_listed(pairs: np.ndarray) -> np.ndarray:
    """SciPy's trust-region Newton method, in variables scaled by the first Hessian."""
    penalty = np.linalg.inv(np.linalg.cholesky(np.eye(pairs.shape[1]) + 2 * pairs.T @ pairs)).T
    scaled, curvature = pairs @ penalty, penalty.T @ penalty

    def gradient(v: np.ndarray) -> np.ndarray:
        return curvature @ v - 2 * np.maximum(1 - scaled @ v, 0) @ scaled

    def hessian(v: np.ndarray) -> np.ndarray:
        active = scaled[scaled @ v < 1]
        return curvature + 2 * active.T @ active

    found = minimize(
        lambda v: objective(pairs, penalty @ v), np.zeros(len(penalty)), method="trust-exact",
        jac=gradient, hess=hessian, tol=1e-3,
    )  # fmt: skip
    return penalty @ found.x


def against_pairs(space: Workspace, name: str, budget: float) -> list[str]:
    data = margrave.load_svmlight(datasets.svmlight_file(space, name), query_id=True)
    ours, pairs, start = timed(data, budget), listed_pairs(*data), time.perf_counter()
    theirs, seconds = objective(pairs, solve_listed(pairs)), time.perf_counter() - start
    found = objective(pairs, ours.model.coefficients()[0].astype(float))
    verdict = report.verdict(f"{MOST_EXCESS:.1%}", found <= (1 + MOST_EXCESS) * theirs)
    times = map(report.duration, (ours.seconds, seconds))
    return [name, f"{len(pairs):,}", f"{found:.7g}", f"{theirs:.7g}", *times, verdict]


def synthetic(rows: int, query_rows: int | None, grades: int | None) -> tuple:
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, FEATURES), np.float32)
    merit = X @ np.linspace(-0.3, 0.3, FEATURES, dtype=np.float32) + random.normal(size=rows)
    y = merit.argsort().argsort() * (grades or rows) // rows
    return X, y, np.arange(rows) // (query_rows or rows)


def growth(rows: int, query_rows: int | None, grades: int | None, budget: float) -> list[str]:
    tenth, whole = (timed(synthetic(n, query_rows, grades), budget) for n in (rows // 10, rows))
    proof, ratio = whole.model.certificate, whole.seconds / tenth.seconds
    met = bool(proof.converged) and ratio <= 10 * MOST_GROWTH
    sizes = (
        f"{n:,}" for n in (rows, proof.figures["queries"], grades or rows, proof.figures["pairs"])
    )
    times = map(report.duration, (tenth.seconds, whole.seconds))
    return [
        *sizes,
        *times,
        report.ratio(ratio),
        report.verdict(f"{10 * MOST_GROWTH}x at most", met),
    ]


def main() -> None:
    parser = argument_parser("benchmarks.ranking")
    add = parser.add_argument
    add("--set", nargs="*", choices=SETS, default=SETS)
    add("--scale", type=float, default=1, help="multiplies the numbers of synthetic rows")
    args = parser.parse_args()
    space = Workspace.of(args)
    header = ["Set", "Pairs", "Our objective", "Theirs", "Our time", "Theirs", "Target"]
    lines = [against_pairs(space, name, args.budget) for name in args.set]
    print(
        report.table("RankSVM against Newton's method on listed pairs", header, lines), flush=True
    )
    header = ["Rows", "Queries", "Grades", "Pairs", "A tenth", "All", "Growth", "Target"]
    lines = [growth(round(args.scale * rows), *rest, args.budget) for rows, *rest in SHAPES]
    print(report.table(f"RankSVM on synthetic rows of {FEATURES} features", header, lines))


if __name__ == "__main__":
    main()

"""One exact run past 2^31 non-zeros, from a pipe and out of core: `python -m benchmarks.huge`.

A batch of rows that comes k times has the optimum of that batch alone at k times the cost, which
SciPy finds. The first batch is repeated up to 2^31 non-zeros. Then comes a second one, with other
features, so the answer is wrong unless the rows beyond that count are learned too.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

import margrave

from . import report
from .workspace import argument_parser

BATCH_ROWS, ROW_ENTRIES, BATCH_FEATURES = 2000, 100, 499
LATE_SHARE = 0.05  # of the first batch's repeats, which the second gets
BATCH_COST = 0.01  # C times the first batch's repeats
MEMORY, TOLERANCE = 512 << 20, 1e-3


class Batch(NamedTuple):
    X: Any
    y: np.ndarray
    repeats: int

    def text(self) -> bytes:
        rows = zip(self.y, self.X.indices.reshape(BATCH_ROWS, -1), strict=True)
        return "".join(f"{y} {':1 '.join(map(str, ids))}:1\n" for y, ids in rows).encode()


def batch(number: int, repeats: int) -> Batch:
    random = np.random.default_rng(number)
    ids = np.sort(random.random((BATCH_ROWS, BATCH_FEATURES)).argsort()[:, :ROW_ENTRIES])
    scores = random.normal(size=BATCH_FEATURES)[ids].sum(axis=1) + random.normal(0, 5, BATCH_ROWS)
    offsets = np.arange(BATCH_ROWS + 1) * ROW_ENTRIES
    parts = np.ones(ids.size), ids.ravel() + number * BATCH_FEATURES, offsets
    X = sparse.csr_array(parts, (BATCH_ROWS, 2 * BATCH_FEATURES))
    return Batch(X, np.where(scores > np.median(scores), 1, -1), repeats)


def objective(weights: np.ndarray, batches: list[Batch], C: float) -> tuple[float, np.ndarray]:
    """½‖w‖² + C Σ max(0, 1 − y·w·x)² over all the repeats, and its gradient."""
    value, gradient = weights @ weights / 2, weights.copy()
    for X, y, repeats in batches:
        shortfalls = np.maximum(1 - y * (X @ weights), 0)
        value += C * repeats * (shortfalls @ shortfalls)
        gradient -= 2 * C * repeats * (X.T @ (y * shortfalls))
    return value, gradient


def train(batches: list[Batch], C: float, folder: Path) -> tuple[dict[str, Any], np.ndarray]:
    """The command's report, and the weights."""
    flags = (
        "--solver",
        "dual",
        "-C",
        C,
        "--tol",
        TOLERANCE,
        "--memory",
        MEMORY,
        "--work-dir",
        folder,
    )
    words = "train", "-", "-o", folder / "model", "--no-bias", "--json", "--quiet", *flags
    command = [sys.executable, "-m", "margrave", *map(str, words)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pipesize": 1 << 20}
    with subprocess.Popen(command, **pipes) as process:
        for each in batches:
            process.stdin.writelines([each.text()] * each.repeats)
        output, _ = process.communicate()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return json.loads(output), margrave.load(folder / "model").coefficients()[0].astype(float)


def measure(work: Path, share: float = 1.0) -> tuple[str, bool]:
    """The table, and whether every check holds."""
    repeats = int(share * 2**31 / (BATCH_ROWS * ROW_ENTRIES)) + 1
    batches = [batch(0, repeats), batch(1, int(LATE_SHARE * repeats) + 1)]
    C, rows = BATCH_COST / repeats, BATCH_ROWS * sum(each.repeats for each in batches)
    start = np.zeros(2 * BATCH_FEATURES)
    best = optimize.minimize(objective, start, (batches, C), "L-BFGS-B", True, tol=1e-14).fun
    work.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=work) as folder:
        started = time.perf_counter()
        run, weights = train(batches, C, Path(folder))
        seconds = time.perf_counter() - started
    reached, peak = objective(weights, batches, C)[0], run["peak_memory"]
    excess, error = reached / best - 1, abs(run["objective"] / reached - 1)
    checks = [
        ("Rows", f"{run['rows']:,}", f"{rows:,}", run["rows"] == rows),
        ("Objective, above SciPy's optimum", f"{excess:.1e}", f"{TOLERANCE}", excess <= TOLERANCE),
        ("Error of the reported objective", f"{error:.1e}", "1e-6", error <= 1e-6),
        ("Peak memory", f"{peak >> 20} MiB", f"{MEMORY >> 20} MiB", peak <= MEMORY),
    ]
    lines = [[name, found, report.verdict(target, met)] for name, found, target, met in checks]
    moved = f"{run['bytes_written'] / 1e9:.1f} GB and {run['bytes_read'] / 1e9:.1f} GB"
    lines += [["Written and read", moved, ""], ["Passes", f"{run['passes']} ({run['solver']})", ""]]
    lines += [["Time", report.duration(seconds), ""]]
    title = f"{rows * ROW_ENTRIES:,} non-zeros from a pipe (synthetic)"
    return report.table(title, ["", "Found", "Target"], lines), all(met for *_, met in checks)


def main() -> None:
    parser = argument_parser("benchmarks.huge", budget=None)
    add = parser.add_argument
    add("--share", type=float, default=1.0, help="of the full size")
    args = parser.parse_args()
    table, passed = measure(args.work.resolve(), args.share)
    print(table)
    sys.exit(not passed)


if __name__ == "__main__":
    main()

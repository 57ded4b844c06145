"""Training from CSV and Parquet, against pandas and LinearSVC: `python -m benchmarks.tables`."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
from pyarrow import csv, parquet

import margrave as library

from . import datasets, report
from .cases import QUALITY, Case
from .commands import Command, Contest, Quality, margrave, measure
from .objective import Objective
from .workspace import Workspace, argument_parser, log, peer_variables

CASE = Case("sensor-79k", "squared_hinge", 1.0)
VEHICLES = ("bus", "car", "truck")  # for the classes 1 to 3, which they sort like
FEATURES = 100
MEMORY = 512 << 20

# The loosest tolerance to try for each of LinearSVC's solvers, which goes down by STEP.
TOLERANCES, STEP, MOST_STEPS = {"primal": 0.1, "dual": 3.0}, 2**0.5, 30
SCRIPT = """
import sys
import numpy as np
import pandas as pd
from sklearn.svm import LinearSVC

table, output, engine, solver, tol = sys.argv[1:]
frame = (pd.read_parquet if table.endswith("parquet") else pd.read_csv)(table, engine=engine)
y = frame.pop("vehicle")
model = LinearSVC(dual=solver == "dual", tol=float(tol), random_state=0).fit(frame, y)
np.save(output, np.vstack([model.coef_.T, model.intercept_]))
"""


def csv_file(space: Workspace, name: str) -> Path:
    """The rows of a dense SVMlight set, digit for digit, under a header and with word labels."""

    def write(path: Path) -> None:
        names = ["vehicle", *(f"sensor_{number}" for number in range(1, FEATURES + 1))]
        with datasets.svmlight_file(space, name).open("rb") as lines, path.open("wb") as out:
            out.write(",".join(names).encode() + b"\n")
            while text := lines.read(1 << 18) + lines.readline():
                out.write(_as_csv(text))

    return space.file(f"{name}.csv", write)


def _as_csv(lines: bytes) -> bytes:
    text = np.frombuffer(b"\n" + lines, np.uint8).copy()
    at = np.flatnonzero(text == ord(":"))
    while len(at):  # blank each id out, from its colon back to the space before it
        text[at] = 0
        at = at[text[at - 1] != ord(" ")] - 1
    rows = text.tobytes().translate(bytes.maketrans(b" ", b","), b"\0").split(b"\n")[1:-1]
    for number, row in enumerate(rows):
        if row.count(b",") < FEATURES:  # a zero is left out
            label, *pairs = lines.split(b"\n")[number].split()
            values = dict(pair.split(b":") for pair in pairs)
            cells = (values.get(b"%d" % id_, b"0") for id_ in range(1, FEATURES + 1))
            rows[number] = b",".join([label, *cells])
    words = {b"%d" % number: word.encode() for number, word in enumerate(VEHICLES, 1)}
    return b"".join(words[row[:1]] + row[1:] + b"\n" for row in rows)


def parquet_file(space: Workspace, name: str) -> Path:
    """As pandas would write it: float64, with pyarrow's defaults."""
    return space.file(
        f"{name}.parquet",
        lambda path: parquet.write_table(csv.read_csv(csv_file(space, name)), path),
    )


class Judge:
    """Compares objectives with the optimum."""

    def __init__(self, space: Workspace) -> None:
        data = datasets.arrays(space, CASE.dataset)
        self.objective = Objective(data)
        self.optimum = self.objective.of_model(CASE, library.train(data.X, data.y, tol=1e-7))

    def quality(self, objective: float) -> Quality:
        excess = objective / self.optimum - 1
        return Quality(f"{excess:.3%} above the optimum", excess <= QUALITY)

    def of_model(self, path: Path) -> Quality:
        return self.quality(self.objective.of_model(CASE, library.load(path)))

    def of_weights(self, path: Path) -> Quality:
        return self.quality(self.objective(CASE, np.load(path)))


def script(space: Workspace, judge: Judge, table: Path, *setting: str | float) -> Command:
    engine, solver, tol = setting
    output = space.output("tables.npy")
    arguments = [sys.executable, "-c", SCRIPT, table, output, *map(str, setting)]
    name = f"pandas ({engine}) and LinearSVC ({solver}, tol {tol:.2g})"
    return Command(name, arguments, partial(judge.of_weights, output), peer_variables())


def tolerances(space: Workspace, judge: Judge) -> dict[str, float]:
    """Each solver's loosest tolerance that is good enough. Found once, and kept."""

    def loosest(solver: str) -> float:
        table = parquet_file(space, CASE.dataset)
        for tol in TOLERANCES[solver] / STEP ** np.arange(MOST_STEPS):
            quality = script(space, judge, table, "pyarrow", solver, tol)().quality
            log(f"{solver}, tol {tol:.2g}: {quality.text}")
            if quality.good:
                break
        return tol

    def search(path: Path) -> None:
        path.write_text(json.dumps({solver: loosest(solver) for solver in TOLERANCES}))

    return json.loads(space.file("tables-tolerances.json", search).read_text())


def contests(space: Workspace) -> list[Contest]:
    judge, model = Judge(space), space.output("tables.model")
    settings, check = tolerances(space, judge).items(), partial(judge.of_model, model)
    return [
        Contest(
            f"`train` on {datasets.title(CASE.dataset)} as {kind}",
            margrave("train", table, "--label", "vehicle", "-o", model, "-q", check=check),
            [script(space, judge, table, engine, *each) for engine in engines for each in settings],
            speedup=5,
        )
        for kind, table, engines in (
            ("CSV", csv_file(space, CASE.dataset), ("c", "pyarrow")),
            ("Parquet", parquet_file(space, CASE.dataset), ("pyarrow",)),
        )
    ]


def within_budget(space: Workspace) -> str:
    table, model = csv_file(space, "sensor-4m"), space.output("tables.model")
    options = "--label", "vehicle", "--memory", "512M", "--work-dir", space.folder
    outcome = margrave("train", table, *options, "-o", model, "-q")()
    proof = library.load(model).certificate
    line = [
        f"{table.stat().st_size / 1e9:.1f} GB",
        report.duration(outcome.seconds),
        f"{outcome.peak / 2**20:.0f} MiB",
        f"gap {proof.gap:.1e}",
        report.verdict("within budget", outcome.peak <= MEMORY and proof.converged),
    ]
    title = f"{datasets.title('sensor-4m')} as CSV, `--memory 512M`"
    return report.table(title, ["File", "Time", "Peak memory", "Result", "Target"], [line])


def main() -> None:
    parser = argument_parser("benchmarks.tables", budget=10)
    add = parser.add_argument
    add("--only", choices=("speed", "memory"), help="one of the two targets")
    args = parser.parse_args()
    space = Workspace.of(args)
    for contest in contests(space) if args.only != "memory" else ():
        print(measure(contest, args.budget), flush=True)
    if args.only != "speed":
        print(within_budget(space))


if __name__ == "__main__":
    main()

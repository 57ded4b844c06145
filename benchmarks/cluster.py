"""`--cluster` on this machine's cores: its scaling, its rounds, and a race with Spark MLlib."""

import json
import logging
import subprocess
import time
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import dask
import numpy as np
from distributed import Client, LocalCluster

import margrave
from margrave.cluster.connection import connected

from . import commands, datasets, report
from .arrays import Arrays
from .cases import QUALITY, Case
from .objective import Objective
from .timing import interleave
from .workspace import CORES, Workspace, argument_parser, log, peer_variables

SUITES = ("scaling", "spark", "rounds")
SMALL = {"text-518k": "text-15k", "sensor-4m": "sensor-79k"}  # which compile the same kernels
SPARK_ROWS = {"text-518k": 30_000, "sensor-4m": 200_000}
SHARDS = (2, 8, 32)
ROUNDS = [  # the set, whether its classes are merged into two, and the solver
    ("text-15k", False, "auto"),
    ("text-15k", True, "newton"),
    ("sensor-79k", False, "auto"),
]
QUIET = {  # or the monitors of so many workers would take most of the process's time
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "60s",
}
MIB = 1 << 20


class Fit(NamedTuple):
    seconds: float
    model: margrave.Model


def scaling(space: Workspace, name: str, budget: float) -> str:
    """Whole commands. Their clusters are running already, except that of `local:2`."""
    source, output = datasets.svmlight_file(space, name), space.output("cluster.margrave")
    warm_up = datasets.svmlight_file(space, SMALL.get(name, name))

    def measure(*options: str) -> tuple[float, margrave.Certificate]:
        commands.margrave("train", warm_up, "-o", output, "-q", *options)()
        with source.open("rb", buffering=0) as file:  # into the page cache
            while file.read(MIB):
                pass
        command = commands.margrave("train", source, "-o", output, "-q", *options)
        (runs,) = interleave({name: command}, budget).values()
        log(f"{name} {' '.join(options)}: {runs[0].seconds:.1f} s")
        return median(run.seconds for run in runs), margrave.load(output).certificate

    results = {"Two threads, no cluster": measure("--threads", str(CORES))}
    for workers, title in (1, "One worker"), (2, "Two workers"):
        with connected(f"local:{workers}", threads=1) as client:
            results[title] = measure("--cluster", client.scheduler.address)
    results["`local:2`, started and stopped"] = measure("--cluster", "local:2", "--threads", "1")
    plain, one, two, _ = (seconds for seconds, _ in results.values())
    good = all(certificate.gap <= QUALITY for _, certificate in results.values())
    lines = [[title, report.duration(s), *_cells(found)] for title, (s, found) in results.items()]
    header = ["Run", "Time", "Solver", "Gap", "Rounds", "Exchanged"]
    targets = [
        ["One worker over two", one / two, "at least 1.6x", one / two >= 1.6],
        ["Two workers over no cluster", two / plain, "at most 3x", two / plain <= 3],
    ]
    verdicts = [[a, report.ratio(b), report.verdict(c, good and met)] for a, b, c, met in targets]
    title = f"One-thread workers on {datasets.title(name)}"
    return report.table(title, header, lines) + (
        "\n" + report.table(f"{title}: targets", ["Times", "Ratio", "Target"], verdicts)
    )


def _cells(certificate: Any) -> list[str]:
    rounds, size = map(certificate.figures.get, ("rounds", "bytes_exchanged"))
    moved = [str(rounds), f"{size / MIB:,.1f} MiB"] if rounds else ["", ""]
    return [certificate.solver, f"{certificate.gap:.1e}", *moved]


def against_spark(space: Workspace, name: str, rows: int, budget: float) -> list[str]:
    """From a file to the weights, with both clusters running. Spark cannot penalise a bias."""
    file = space.file(f"{name}.{rows}", lambda path: _head(space, name, rows, path))
    case, options = Case(name, "logistic", 1.0), {"loss": "logistic", "bias": False}
    X, y = margrave.load_svmlight(file)
    data, best = Arrays.of(X[:, 1:], y), margrave.train(file, tol=1e-5, **options).certificate

    def fit() -> Fit:
        start = time.perf_counter()
        model = margrave.train(file, cluster=client, **options)
        return Fit(time.perf_counter() - start, model)

    with connected("local:2", threads=1) as client:
        fit()
        (fits,) = interleave({name: fit}, budget).values()
    plan = {"features": data.X.shape[1], "rows": best.rows, "C": case.C}
    plan |= {"labels": data.positives().tolist(), "goals": list(best.objectives * (1 + QUALITY))}
    plan_path, output = space.output("spark.json"), space.output("spark.npz")
    plan_path.write_text(json.dumps(plan))
    python, variables = space.python("pyspark"), peer_variables() | {"SPARK_LOCAL_IP": "127.0.0.1"}
    variables["PATH"] = f"{python.parent}:{variables['PATH']}"
    command = [python, "-m", "benchmarks.peers.spark", file, plan_path, output]
    subprocess.run(command, check=True, env=variables, cwd=output.parent)

    objective, spark = Objective(data), np.load(output)
    theirs = objective(case, np.pad(spark["weights"], ((0, 1), (0, 0)))) / best.objective - 1
    ours = objective.of_model(case, fits[0].model, first_id=1) / best.objective - 1
    seconds = median(fit.seconds for fit in fits)
    speedup = float(spark["seconds"]) / seconds
    return [
        f"{best.rows:,} rows of {datasets.title(name)}",
        f"{report.duration(seconds)} ({ours:+.3%})",
        f"{report.duration(float(spark['seconds']))} ({theirs:+.3%})",
        report.ratio(speedup),
        report.verdict("10x", ours <= QUALITY and speedup >= 10),
    ]


def _head(space: Workspace, name: str, rows: int, path: Path) -> None:
    with datasets.svmlight_file(space, name).open("rb") as lines, path.open("wb") as out:
        out.writelines(islice(lines, rows))


def rounds(space: Workspace) -> str:
    """Counts do not depend on the machine, so the workers are threads of this process."""
    found: dict[tuple, list] = {key: [] for key in ROUNDS}
    for count in SHARDS:
        settings = {"processes": False, "memory_limit": 0, "dashboard_address": "127.0.0.1:0"}
        settings |= {"silence_logs": logging.CRITICAL, "host": "127.0.0.1", "protocol": "tcp://"}
        with (
            dask.config.set(QUIET),
            LocalCluster(n_workers=count, threads_per_worker=1, **settings) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            for name, merged, solver in ROUNDS:
                file = _merged(space, name) if merged else datasets.svmlight_file(space, name)
                model = margrave.train(file, cluster=client, solver=solver, memory="2G")
                found[name, merged, solver].append(model.certificate)
                log(f"{name}, {count} shards: {model.certificate}")
    lines = []
    for (name, merged, _), certificates in found.items():
        counts = [certificate.figures["rounds"] for certificate in certificates]
        met = counts[-1] <= 3 * counts[0] and all(each.converged for each in certificates)
        cells = [" / ".join(_cells(certificate)[2:]) for certificate in certificates]
        title = datasets.title(name) + ", two classes" * merged
        lines.append([title, certificates[0].solver, *cells, report.verdict("at most 3x", met)])
    header = ["Set", "Solver", *(f"{count} shards" for count in SHARDS), "Target"]
    return report.table("Rounds and bytes to the certificate", header, lines)


def _merged(space: Workspace, name: str) -> Path:
    def write(path: Path) -> None:
        with datasets.svmlight_file(space, name).open("rb") as lines, path.open("wb") as out:
            for label, features in (line.split(b" ", 1) for line in lines):
                out.write((b"+1 " if int(label) <= 4 else b"-1 ") + features)

    return space.file(f"{name}.binary", write)


def main() -> None:
    parser = argument_parser("benchmarks.cluster")
    add = parser.add_argument
    add("--suite", nargs="+", choices=SUITES, default=SUITES)
    add("--set", nargs="+", choices=[*SMALL, *SMALL.values()], default=list(SMALL))
    add("--spark-rows", type=int, help="the rows of the race with Spark")
    args = parser.parse_args()
    space = Workspace.of(args)
    for name in args.set if "scaling" in args.suite else ():
        print(scaling(space, name, args.budget), flush=True)
    if "spark" in args.suite:
        sizes = {name: args.spark_rows or SPARK_ROWS.get(name, 10**5) for name in args.set}
        lines = [against_spark(space, name, rows, args.budget) for name, rows in sizes.items()]
        header = ["Data", "Two workers", "Spark `local[2]`", "Our speed-up", "Target"]
        title = "Logistic regression against Spark MLlib, with each one's distance from the optimum"
        print(report.table(title, header, lines), flush=True)
    if "rounds" in args.suite:
        print(rounds(space))


if __name__ == "__main__":
    main()

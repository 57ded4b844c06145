"""The table of docs/performance.md, from `margrave compare`: `python -m benchmarks.study`.

Margrave has its defaults. Vowpal Wabbit has the loss with which it is fastest, unless told.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from . import datasets, report
from .timing import Bystanders
from .workspace import CORES, Workspace, argument_parser, log

TARGET_SETS = "text-15k", "sensor-79k"
SETS = "wordnet", "r52", "connect-4", *TARGET_SETS
SPEEDUP = 5
HEADER = ["Set", "Method", "Best accuracy", "At pass", "In", "78 passes", "Against Vowpal Wabbit"]


def compare(space: Workspace, name: str, repeats: int, vw_loss: str) -> dict[str, Any]:
    """The command's figures, by method."""
    files = [datasets.svmlight_file(space, name, part) for part in ("train", "test")]
    flags = "--methods", "vw", f"--vw-options=--loss_function {vw_loss}", f"--repeats={repeats}"
    outputs = "--json", "--report", space.output(f"study-{name}.html")
    command = [sys.executable, "-m", "margrave", "compare", *files, f"--threads={CORES}"]
    result = json.loads(subprocess.check_output([*command, *flags, *outputs]))
    if result["failures"]:
        sys.exit(f"not every method ran: {result['failures']}")
    return result["methods"]


def lines(name: str, methods: dict[str, Any]) -> Iterator[list[str]]:
    for method, found in methods.items():
        best = max(found["curve"], key=lambda point: round(point["accuracy"], 4))
        early = f" (converged in {found['passes']})" * (found["passes"] < 78)
        speedup = methods["vw"]["seconds"] / found["seconds"]
        yield [
            datasets.title(name) * (method == "block"),
            "Vowpal Wabbit" if method == "vw" else f"`{method}`",
            f"{best['accuracy']:.2%}",
            str(min(best["passes"], found["passes"])),
            report.duration(best["seconds"]),
            report.duration(found["seconds"]) + early,
            report.ratio(speedup) * (method != "vw"),
        ]


def target(name: str, methods: dict[str, Any]) -> list[str]:
    seconds = [methods[method]["seconds"] for method in ("block", "online", "vw")]
    speedups = [seconds[-1] / ours for ours in seconds[:-1]]
    verdict = report.verdict(f"{SPEEDUP}x", min(speedups) >= SPEEDUP)
    cells = *map(report.duration, seconds), *map(report.ratio, speedups)
    return [datasets.title(name), *cells, verdict]


def main() -> None:
    parser = argument_parser("benchmarks.study", budget=None)
    add = parser.add_argument
    add("--set", nargs="+", choices=SETS, default=SETS)
    add("--repeats", type=int, default=1, help="the runs of each method")
    add("--vw-loss", choices=("hinge", "squared", "logistic"), default="hinge")
    args = parser.parse_args()
    space, others = Workspace.of(args), Bystanders()
    found = {name: compare(space, name, args.repeats, args.vw_loss) for name in args.set}
    table = [line for name, methods in found.items() for line in lines(name, methods)]
    print(report.table("Our figures", HEADER, table))
    if targets := [target(name, found[name]) for name in TARGET_SETS if name in found]:
        header = [
            "Set",
            "block",
            "online",
            "Vowpal Wabbit",
            "block's speed-up",
            "online's",
            "Target",
        ]
        print(report.table("78 passes, as `margrave compare` times them", header, targets))
    if others.disturbed():
        log("other programs were busy, so these times are unreliable")


if __name__ == "__main__":
    main()

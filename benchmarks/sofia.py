"""Margrave's `sofia-ml` against the original: `python -m benchmarks.sofia --original PATH`."""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from . import commands, datasets, report
from .commands import Command, Contest, Quality
from .timing import interleave
from .workspace import Workspace, argument_parser, log

OURS = (sys.executable, "-m", "margrave", "sofia")
LEAST_COSINE = 0.95  # between the two programs' models, which differ by their random draws


class Work(NamedTuple):
    dataset: str
    flags: str
    iterations: int
    speedup: float
    whole: bool = False  # whether the whole command has a target too

    def arguments(self, space: Workspace, scale: float, model: Path) -> list[str | Path]:
        return [
            *("--training_file", datasets.svmlight_file(space, self.dataset)),
            *("--iterations", str(self.steps(scale)), "--random_seed", "1"),
            *("--model_out", model, *self.flags.split()),
        ]

    def steps(self, scale: float) -> int:
        return max(1, round(self.iterations * scale))


_HASHED = "--lambda 0.001 --hash_mask_bits 18"
WORK = [
    Work("binary-518k", "--lambda 0.00001", 10**7, 3, whole=True),
    Work("binary-518k", "--lambda 0.00001 --loop_type roc", 10**7, 3, whole=True),
    Work("binary-518k", "--lambda 0.00001 --learner_type logreg-pegasos", 10**7, 3, whole=True),
    Work("mq2008-part", "--loop_type rank", 10**7, 2),
    Work("mq2008-part", "--loop_type query-norm-rank", 10**6, 2),
    Work("mq2008-part", "--loop_type combined-ranking --learner_type least-mean-squares", 10**7, 2),
    Work("binary-518k", _HASHED, 500_000, 2),
    Work("binary-518k", f"{_HASHED} --loop_type roc", 500_000, 2),
    Work("binary-518k", f"{_HASHED} --learner_type logreg-pegasos", 500_000, 2),
]


class Steps(NamedTuple):
    seconds: float


def time_steps(arguments: list[str | Path]) -> Steps:
    """The CPU time that a program reports for its training, sampling index included."""
    done = subprocess.run(arguments, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{arguments[0]} exited with {done.returncode}:\n{done.stderr}")
    return Steps(float(re.findall(r"Time to complete training: (\S+)", done.stdout)[0]))


def agreement(ours: Path, theirs: Path) -> Quality:
    first, second = (np.array(path.read_text().split(), float) for path in (ours, theirs))
    cosine = first @ second / (np.linalg.norm(first) * np.linalg.norm(second))
    return Quality(f"cosine {cosine:.4f}", cosine >= LEAST_COSINE)


def tables(args: argparse.Namespace, space: Workspace) -> Iterator[str]:
    models = space.output("sofia.margrave"), space.output("sofia.original")
    rows, wholes = [], []
    for work in (work for work in WORK if not args.set or work.dataset in args.set):
        ours = [*OURS, *work.arguments(space, args.scale, models[0])]
        theirs = [args.original.resolve(), *work.arguments(space, args.scale, models[1])]
        time_steps([*ours, "--iterations", "1"])  # compiles, and fills the page cache
        entrants = {"ours": partial(time_steps, ours), "theirs": partial(time_steps, theirs)}
        runs = interleave(entrants, args.budget).values()
        seconds = [median(run.seconds for run in each) for each in runs]
        speedup, quality = seconds[1] / seconds[0], agreement(*models)
        verdict = report.verdict(f"{work.speedup}x", quality.good and speedup >= work.speedup)
        name, flags = datasets.title(work.dataset), f"`{work.flags}`"
        times = [*map(report.duration, seconds), quality.text, report.ratio(speedup), verdict]
        rows.append([name, flags, f"{work.steps(args.scale):,}", *times])
        log(f"{name} {flags}: {report.ratio(speedup)}")
        if work.whole:
            command = Command("Margrave", ours, partial(agreement, *models))
            title = f"`sofia-ml {work.flags}` on {name}"
            contest = Contest(title, command, [Command("sofia-ml", theirs)], work.speedup)
            wholes.append(commands.measure(contest, args.budget))
    header = ["Set", "Flags", "Steps", "Margrave", "sofia-ml", "Models", "Our speed-up", "Target"]
    yield report.table("sofia-ml's steps alone, in CPU time", header, rows)
    yield from wholes


def main() -> None:
    parser = argument_parser("benchmarks.sofia")
    add = parser.add_argument
    add("--original", type=Path, required=True, help="the original sofia-ml program")
    add("--set", nargs="+", choices=sorted({work.dataset for work in WORK}))
    add("--scale", type=float, default=1, help="multiplies the numbers of steps")
    args = parser.parse_args()
    for table in tables(args, Workspace.of(args)):
        print(table, flush=True)


if __name__ == "__main__":
    main()

"""Time whole commands, Margrave's against its peers', with their peak memory."""

import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from . import report
from .timing import interleave
from .workspace import Workspace, peer_variables

LAUNCH = (sys.executable, "-I", "-S", Path(__file__).with_name("launch.py"))


class Quality(NamedTuple):
    text: str
    good: bool = True


class Outcome(NamedTuple):
    seconds: float
    peak: int  # bytes
    quality: Quality
    messages: str


@dataclass(frozen=True)
class Command:
    name: str
    arguments: Sequence[str | Path]
    check: Callable[[], Quality] = lambda: Quality("")  # judges each run's output, untimed
    variables: Mapping[str, str] | None = None

    def __call__(self) -> Outcome:
        done = subprocess.run(
            [*LAUNCH, *self.arguments], env=self.variables, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{self.name} exited with {done.returncode}:\n{done.stderr}")
        seconds, peak = done.stdout.split()
        return Outcome(float(seconds), int(peak), self.check(), done.stderr)


class Contest(NamedTuple):
    title: str
    ours: Command
    peers: list[Command]
    speedup: float  # wanted over the quickest peer
    memory: int | None = None  # the bytes that our peak must stay within


def margrave(*arguments: str | Path, **options: Any) -> Command:
    return Command("Margrave", [sys.executable, "-m", "margrave", *arguments], **options)


def vowpal_wabbit(space: Workspace, *arguments: str | Path, **options: Any) -> Command:
    command = [space.python("vowpalwabbit"), "-m", "vowpalwabbit", "--quiet", *arguments]
    return Command("Vowpal Wabbit", command, variables=peer_variables(), **options)


def measure(contest: Contest, budget: float) -> str:
    contest.ours()  # compiles the kernels, and brings the input into the page cache
    entrants = {command.name: command for command in (contest.ours, *contest.peers)}
    outcomes = interleave(entrants, budget)
    seconds = {name: median(run.seconds for run in runs) for name, runs in outcomes.items()}
    ours, quickest = contest.ours.name, min(seconds[peer.name] for peer in contest.peers)
    rows = []
    for name, runs in outcomes.items():
        peak = max(run.peak for run in runs)
        quality = min((run.quality for run in runs), key=lambda quality: quality.good)
        speedup, verdict = seconds[name] / seconds[ours], ""
        if name == ours:
            fits = contest.memory is None or peak <= contest.memory
            met = quality.good and fits and quickest / seconds[ours] >= contest.speedup
            verdict = report.verdict(f"{contest.speedup:.2g}x", met)
        ratio = "" if name == ours else report.ratio(speedup)
        memory = f"{peak / 2**20:.0f} MiB"
        rows.append([name, report.duration(seconds[name]), memory, quality.text, ratio, verdict])
    header = ["Program", "Time", "Peak memory", "Result", "Our speed-up", "Target"]
    return report.table(contest.title, header, rows)

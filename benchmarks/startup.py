"""Time what a user waits for before any real work: help, a tiny run, the first compilation."""

import os
import re
import sys
from dataclasses import replace
from statistics import median
from tempfile import TemporaryDirectory

from . import report
from .commands import Command, margrave
from .timing import interleave
from .workspace import Workspace

TINY_TARGET = 1.3  # times the script below
FIRST_RUN_TARGET = 15  # seconds

TINY_ROWS = "".join(f"{row % 3} {row % 3 + 1}:1 {row % 7 + 4}:0.5\n" for row in range(60))
ONE_KERNEL = """\
import numba
import numpy

@numba.njit(cache=True)
def first(values):
    return values[0]

first(numpy.ones(1))
"""


def measure(space: Workspace, budget: float) -> str:
    data = space.file("tiny.train", lambda path: path.write_text(TINY_ROWS))
    script = space.file("one_kernel.py", lambda path: path.write_text(ONE_KERNEL))
    commands = {
        "help": margrave("--help"),
        "floor": Command("one kernel", [sys.executable, script]),
        "tiny": margrave("train", data, "-o", space.output("tiny.margrave")),
    }
    for command in commands.values():
        command()  # fills the caches
    outcomes = interleave(commands, budget)
    seconds = {name: median(run.seconds for run in runs) for name, runs in outcomes.items()}

    imports = replace(commands["help"], variables=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})()
    with TemporaryDirectory() as empty:
        first = replace(commands["tiny"], variables=os.environ | {"MARGRAVE_CACHE_DIR": empty})()

    share = seconds["tiny"] / seconds["floor"]
    light = not re.search(r"\| +numba$", imports.messages, re.MULTILINE)
    prompt = first.seconds <= FIRST_RUN_TARGET and "compil" in first.messages.lower()
    rows = [
        ("`margrave --help`", seconds["help"], report.verdict("no Numba", light)),
        ("A script that loads one cached Numba kernel", seconds["floor"], ""),
        (
            f"A tiny `train`, {share:.2f}x that script",
            seconds["tiny"],
            report.verdict(f"at most {TINY_TARGET}x", share <= TINY_TARGET),
        ),
        (
            "The same with an empty kernel cache",
            first.seconds,
            report.verdict(f"at most {FIRST_RUN_TARGET} s, and says it compiles", prompt),
        ),
    ]
    cells = [(work, report.duration(time), verdict) for work, time, verdict in rows]
    return report.table("Start-up", ["Work", "Time", "Target"], cells)

"""Time what a user waits for before any real work: help, tiny jobs, the first compilation."""

import compileall
import os
import re
import sys
import timeit
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

import margrave as package
from margrave.data.block import Block
from margrave.kernels.jit import kernel
from margrave.kernels.rows import SparseRows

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


def _tiny_jobs(space: Workspace) -> dict[str, Command]:
    data = space.file("tiny.train", lambda path: path.write_text(TINY_ROWS))
    model, other, text, out = (space.output(f"tiny.{end}") for end in ("a", "b", "c", "out"))
    return {
        "train": margrave("train", data, "-o", model),
        "predict": margrave("predict", model, data, "-o", out),
        "train --solver online": margrave("train", data, "-o", other, "--solver", "online"),
        "sofia": margrave("sofia", "--training_file", data, "--model_out", other),
        "liblinear train": margrave("liblinear", "train", data, text),
        "liblinear predict": margrave("liblinear", "predict", data, text, out),
    }


@kernel
def _idle(block: Block, row: int, scale: float, out: np.ndarray) -> None:
    out[row] = scale * block.length


def _kernel_call_seconds() -> float:
    """A call with a block and three more arguments, that does almost nothing."""
    values = np.zeros(8, np.float32)
    rows = SparseRows(np.zeros(2, np.int64), np.zeros(8, np.uint32), values)
    call = timeit.Timer(lambda: _idle(Block(rows, 1, values, values), 0, 1.0, values))
    return min(call.repeat(5, 10_000)) / 10_000


def measure(space: Workspace, budget: float) -> str:
    # An installed package has its bytecode, whatever PYTHONDONTWRITEBYTECODE says.
    compileall.compile_dir(Path(package.__file__).parent, quiet=1)
    script = space.file("one_kernel.py", lambda path: path.write_text(ONE_KERNEL))
    jobs = _tiny_jobs(space)
    commands = {
        "help": margrave("--help"),
        "numpy": Command("NumPy", [sys.executable, "-c", "import numpy"]),
        "floor": Command("one kernel", [sys.executable, script]),
        **jobs,
    }
    for command in commands.values():
        command()  # fills the caches
    outcomes = interleave(commands, budget)
    seconds = {name: median(run.seconds for run in runs) for name, runs in outcomes.items()}

    imports = replace(commands["help"], variables=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})()
    with TemporaryDirectory() as empty:
        first = replace(commands["train"], variables=os.environ | {"MARGRAVE_CACHE_DIR": empty})()

    share = seconds["train"] / seconds["floor"]
    light = not re.search(r"\| +numba$", imports.messages, re.MULTILINE)
    prompt = first.seconds <= FIRST_RUN_TARGET and "compil" in first.messages.lower()
    rows = [
        ("`margrave --help`", seconds["help"], report.verdict("no Numba", light)),
        ("Python and `import numpy`", seconds["numpy"], ""),
        ("A script that loads one cached Numba kernel", seconds["floor"], ""),
        (
            f"A tiny `train`, {share:.2f}x that script",
            seconds["train"],
            report.verdict(f"at most {TINY_TARGET}x", share <= TINY_TARGET),
        ),
        (
            "The same with an empty kernel cache",
            first.seconds,
            report.verdict(f"at most {FIRST_RUN_TARGET} s, and says it compiles", prompt),
        ),
        *((f"A tiny `{name}`", seconds[name], "") for name in jobs if name != "train"),
    ]
    cells = [(work, report.duration(time), verdict) for work, time, verdict in rows]
    cells.append(("One call of a kernel", f"{1e6 * _kernel_call_seconds():.1f} µs", ""))
    return report.table("Start-up", ["Work", "Time", "Target"], cells)

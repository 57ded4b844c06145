"""Time `load_svmlight` against other readers, each in process, with imports left out."""

import subprocess
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from . import datasets, report
from .timing import interleave
from .workspace import Workspace, peer_variables

DATASET = "text-518k"
TARGET = 6  # times svmloader


class Load(NamedTuple):
    seconds: float
    size: tuple[int, int]  # rows and non-zeros


def measure(space: Workspace, budget: float) -> str:
    path = datasets.svmlight_file(space, DATASET)
    entrants = {"Margrave": partial(_ours, path)}
    entrants |= {peer: partial(_peer, space, peer, path) for peer in ("svmloader", "scikit-learn")}
    _ours(path)  # loads the kernels, and brings the file into the page cache
    loads = interleave(entrants, budget)
    if len(sizes := {load.size for runs in loads.values() for load in runs}) > 1:
        raise RuntimeError(f"the readers disagree on rows and non-zeros: {sizes}")
    megabytes = path.stat().st_size / 1e6
    times = {name: median(load.seconds for load in runs) for name, runs in loads.items()}
    rows = []
    for name, seconds in times.items():
        speedup = seconds / times["Margrave"]
        ratio = "" if name == "Margrave" else report.ratio(speedup)
        verdict = report.verdict(f"{TARGET}x", speedup >= TARGET) if name == "svmloader" else ""
        rows.append([name, report.duration(seconds), f"{megabytes / seconds:.0f}", ratio, verdict])
    title = f"Loading {datasets.title(DATASET)}, {megabytes:.0f} MB"
    return report.table(title, ["Reader", "Time", "MB/s", "Our speed-up", "Target"], rows)


def _ours(path: Path) -> Load:
    from margrave import load_svmlight

    start = time.perf_counter()
    X, _ = load_svmlight(path)
    return Load(time.perf_counter() - start, (X.shape[0], X.nnz))


def _peer(space: Workspace, peer: str, path: Path) -> Load:
    command = [space.python(peer), "-m", "benchmarks.peers.load", peer, path]
    seconds, rows, entries = subprocess.check_output(command, env=peer_variables()).split()
    return Load(float(seconds), (int(rows), int(entries)))

"""Measuring the real Vowpal Wabbit, on the files that `vw_files` wrote.

It stops at each pass that is tested, and goes on from its saved state, which changes no weight.
Saving and loading are off the clock. The first pass parses the text and writes the binary cache.
"""

import time
from itertools import pairwise
from pathlib import Path
from typing import Any

from margrave.compare.trial import Outcome, Trial
from margrave.data.budget import peak_memory

TRAIN, TEST, TRUTH, FEATURES = "train.vw", "test.vw", "test.labels", "features.txt"
_LEAST_BITS = 18  # its default


def measure(trial: Trial) -> Outcome:
    rows = "-d", trial.folder / TRAIN, "--cache_file", trial.scratch / "cache", "--holdout_off"
    seconds, times = 0.0, []
    for done, passes in pairwise([0, *trial.passes]):
        start = ["-i", _model(trial, done)] if done else _problem(trial)
        stretch = "--passes", passes - done, "-f", _model(trial, passes)
        starting, learning = _run(*rows, *start, *stretch, *trial.vw_options)
        seconds += learning + starting * (not done)
        times.append(seconds)
    peak = peak_memory()
    accuracies = [_accuracy(trial, passes) for passes in trial.passes]
    return Outcome(list(zip(trial.passes, times, accuracies, strict=True)), peak)


def _problem(trial: Trial) -> list[Any]:
    """One against all, with bits enough for every weight to have its own place."""
    features, binary = int((trial.folder / FEATURES).read_text()), trial.classes == 2
    bits = features.bit_length() + (0 if binary else (trial.classes - 1).bit_length())
    reduction = ["--binary"] if binary else ["--oaa", trial.classes]
    own_bits = any(option.startswith(("-b", "--bit_precision")) for option in trial.vw_options)
    table = [] if own_bits else ["-b", max(bits, _LEAST_BITS)]
    return [*reduction, *table, "--per_model_save_load"]  # or only one class's state is saved


def _model(trial: Trial, passes: int) -> Path:
    return trial.scratch / f"{passes}.model"


def _run(*arguments: Any) -> tuple[float, float]:
    """The seconds of starting, and of going through the rows."""
    from vowpalwabbit.pyvw import pylibvw

    start = time.perf_counter()
    workspace = pylibvw.vw(["--quiet", *map(str, arguments)])
    started = time.perf_counter()
    workspace.run_parser()
    ended = time.perf_counter()
    workspace.finish()
    return started - start, ended - started


def _accuracy(trial: Trial, passes: int) -> float:
    rows = "-d", trial.folder / TEST, "--cache_file", trial.scratch / "test-cache"
    output, binary = trial.scratch / "predictions", ["--binary"] * (trial.classes == 2)
    _run("-t", "-i", _model(trial, passes), *rows, *binary, "-p", output)
    with output.open() as predicted, (trial.folder / TRUTH).open() as truth:
        count = right = 0
        for ours, label in zip(predicted, truth, strict=True):
            count, right = count + 1, right + (float(ours) == float(label))
    return right / count

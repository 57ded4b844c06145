"""Running a batch of the warm-up's jobs, in a process that does nothing else."""

import io
import warnings
from contextlib import chdir, nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import margrave
from margrave.cli.warmup.jobs import Batch, Fit
from margrave.cli.warmup.samples import FILES, rows_of
from margrave.solvers.proximal import columns


def run(commands: Any, batch: Batch, folder: Path) -> None:
    """`commands` is the group `margrave`. The jobs' files go in the new `folder`."""
    warnings.simplefilter("ignore")
    folder.mkdir()
    with chdir(folder), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        for job in batch.jobs:
            if isinstance(job, Fit):
                _fit(job)
            else:
                _command(commands, job.split())


def _fit(fit: Fit) -> None:
    X, y, posed = rows_of(fit.sample)
    options = posed | fit.options
    # No budget is small enough to bind on so few rows.
    with patch.object(columns, "_MOST_COPIES", 0) if fit.short_of_memory else nullcontext():
        if "grid" in options:
            model = margrave.tune(X, y, **options).model
        else:
            model = margrave.train(X, y, **options)
    if fit.then_from_start:
        margrave.train(X, y, start=model, **options)
    assert model
    model.evaluate(X, y, **{name: posed[name] for name in posed.keys() - {"task"}})


def _command(commands: Any, words: list[str]) -> None:
    for name in FILES.keys() & words:
        FILES[name](Path(name))
    commands(words, standalone_mode=False)

"""The runs that fit folds, of which users see only the outcome."""

from dataclasses import replace
from typing import Any

from margrave.model import Model
from margrave.progress import Progress
from margrave.training.run import Run


class _Unfinished(Progress):
    """A fold's lanes are not the model's classes, and their end is not that of training."""

    def __init__(self, shown: Progress) -> None:
        self._shown = shown

    def training(self, passes: int, gap: float, finished: int, lanes: int, rows: float) -> None:
        self._shown.training(passes, gap, 0, 1, rows)


def trial(run: Run, **changes: Any) -> Run:
    """The run for a fold's fits, which leave no checkpoint and give no warning of their own."""
    options, progress = replace(run.options, **changes), _Unfinished(run.progress)
    return replace(
        run, options=options, progress=progress, checkpoint=None, start=None, warns=False
    )


def stopped_short(model: Model) -> bool:
    """Whether a fit ended above its tolerance, other than by `passes`."""
    proof: Any = model.certificate
    return not proof.converged and proof.passes != model.options["passes"]

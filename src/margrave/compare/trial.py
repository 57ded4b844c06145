"""One run of one method: what its process is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from margrave.options import SOLVERS

STUDY_METHODS = "block", "online", "auto"
STUDY_PASSES = (*range(1, 11), 20, 30, 50, 78)
STUDY_BLOCKS, STUDY_REPEATS = 8, 3
PEER_PACKAGES = {"liblinear": "liblinear-official", "vw": "vowpalwabbit"}
METHODS = (*SOLVERS, *PEER_PACKAGES)


@dataclass(frozen=True)
class Trial:
    method: str
    train: list[str]  # plain local files
    test: list[str]
    rows: int  # of the training data
    classes: int
    passes: Sequence[int]  # after which to test, rising
    options: dict[str, Any]  # fields of `Options`, of which a method takes those that suit it
    vw_options: Sequence[str]
    ignore_id_zero: bool
    folder: Path  # shared by all runs
    scratch: Path  # this run's own


class Outcome(NamedTuple):
    """A run's curve. It lacks the passes that were not needed, and ends with the last made."""

    points: list[tuple[int | None, float, float]]  # passes, if it has any; seconds; accuracy
    peak_memory: int

"""The whole-command cases. To add one, write a function that returns a Contest, and list it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from . import datasets, liblinear_tools
from .cases import QUALITY, Case
from .commands import Command, Contest, Quality, margrave, vowpal_wabbit
from .ladders import CLEARLY_SLOWER, Calibration
from .objective import Objective
from .settings import command_settings
from .workspace import CORES, Workspace

# Cases for which `calibrate` finds the loosest -e of LIBLINEAR's command.
TRAIN_CASES = [Case(name, "squared_hinge", 1.0) for name in ("wordnet", "sensor-79k")]


def train(case: Case, space: Workspace) -> Contest:
    from margrave import load

    race, objective = (
        Calibration(space.folder)[case],
        Objective(datasets.arrays(space, case.dataset)),
    )
    standings = race.standings(command_settings(case))
    if not standings:
        raise SystemExit(f"{case}: LIBLINEAR's -e is not known; run `calibrate --suite train`")
    ours, theirs = space.output("train.margrave"), space.output("train.liblinear")

    def quality(value: float) -> Quality:
        return Quality(f"{race.excess(value):.3%} above optimum", race.excess(value) <= QUALITY)

    peers = [
        Command(
            f"LIBLINEAR {setting.solver}, -e {rung.tol:g}",
            liblinear_tools.train(space, case, setting, rung.tol, theirs),
            lambda: quality(objective(case, liblinear_tools.read_weights(theirs))),
        )
        for setting, rung in standings
        if rung.seconds <= CLEARLY_SLOWER * standings[0][1].seconds
    ]
    command = margrave(
        *("train", datasets.svmlight_file(space, case.dataset), "-o", ours),
        *("--loss", case.loss, "-C", str(case.C), "--threads", str(CORES)),
        check=lambda: quality(objective.of_model(case, load(ours), first_id=1)),
    )
    return Contest(f"`train` on {datasets.title(case.dataset)}", command, peers, speedup=5)


def predict(space: Workspace) -> Contest:
    """The models learn from text-15k, which has the same classes and features as text-518k."""
    small, large = "text-15k", "text-518k"
    ours, liblinear, vw = (
        space.output(f"predict.{name}") for name in ("margrave", "liblinear", "vw")
    )
    source = datasets.svmlight_file(space, small)
    margrave("train", source, "-o", ours)()
    Command("LIBLINEAR", ["liblinear-train", "-q", "-B", "1", source, liblinear])()
    options = ["--oaa", "53", "-b", "22", "--predict_only_model"]
    vowpal_wabbit(space, *options, "-d", datasets.vw_file(space, small), "-f", vw)()

    rows, vw_rows = datasets.svmlight_file(space, large), datasets.vw_file(space, large)
    out = space.output("predictions")
    check = partial(_accuracy, out, _labels(rows))
    _labels(vw_rows)  # brings it into the page cache too
    peers = [
        Command("LIBLINEAR", ["liblinear-predict", "-q", rows, liblinear, out], check),
        vowpal_wabbit(space, "-t", "-i", vw, "-d", vw_rows, "-p", out, check=check),
    ]
    command = margrave("predict", ours, rows, "-o", out, check=check)
    return Contest(f"`predict` on {datasets.title(large)}", command, peers, speedup=4)


def _labels(path: Path) -> np.ndarray:
    with path.open("rb") as lines:
        return np.array([float(line.split(maxsplit=1)[0]) for line in lines])


def _accuracy(predictions: Path, labels: np.ndarray) -> Quality:
    predicted = _labels(predictions)
    predictions.unlink()
    if len(predicted) != len(labels):
        return Quality(f"{len(predicted)} lines for {len(labels)} rows", good=False)
    return Quality(f"accuracy {np.mean(predicted == labels):.2%}")


# Keyed by suite and set, which the command line filters on.
CONTESTS: dict[tuple[str, str], Callable[[Workspace], Contest]] = {
    ("predict", "text-518k"): predict,
    **{("train", case.dataset): partial(train, case) for case in TRAIN_CASES},
}

"""The online solver against Vowpal Wabbit: `python -m benchmarks.online`.

Margrave has its defaults. Vowpal Wabbit has `--oaa`, `--holdout_off` and enough bits for no two
weights to share a place. It never shuffles, so it gets the smaller sets shuffled once.
"""

import gzip
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import NamedTuple

import numpy as np

from margrave import Model, load, train

from . import commands, datasets, report
from .arrays import Arrays
from .commands import Command, Contest, Quality, margrave, vowpal_wabbit
from .shapes import SHAPES
from .timing import Bystanders, Timed, interleave
from .workspace import CORES, Workspace, argument_parser, log, peer_variables

PASS_SETS = "wordnet", "news20", "text-15k", "sensor-79k"
REAL_SETS = (
    *("letter", "covtype15k", "covtype15k-raw", "connect-4"),
    *("r52", "news20", "wordnet", "fashion-mnist"),
)
PASSES = 1, 5, 78
EACH_SPEEDUP, MEAN_SPEEDUP, TEXT_SPEEDUP, PASSES_SPEEDUP = 5, 8, 4, 3
SHAPE_SPEEDUP = 2
MOST_BEHIND = 0.3  # points of accuracy
ONLINE = "--solver", "online", "--threads", str(CORES)
LARGE_FLAGS = {"text-518k": ("--oaa", "53", "-b", "22"), "binary-518k": ("-b", "18")}

# Prints the seconds of a second run, so that both programs are timed warm.
_TIME_VW = """
import sys, time, vowpalwabbit
for _ in range(2):
    start = time.perf_counter()
    vowpalwabbit.Workspace(arg_list=["--quiet", *sys.argv[1:]]).finish()
print(time.perf_counter() - start)
"""


class Timing(NamedTuple):
    seconds: float


@dataclass
class Set:
    """A set in the forms that each program reads."""

    space: Workspace
    name: str

    def text(self, part: str = "train") -> Path:
        if self.name in SHAPES:
            make = SHAPES[self.name].make
            return self.space.file(f"online/{self.name}.train", lambda path: _write(make(), path))
        if self.name == "fashion-mnist":
            return self.space.file(f"{self.name}.{part}", partial(_write_fashion, part))
        return datasets.svmlight_file(self.space, self.name, part)

    @cached_property
    def store(self) -> Path:
        margrave("split", self.text(), "-o", store := self.space.output(f"{self.name}.store"))()
        return store

    @cached_property
    def classes(self) -> np.ndarray:
        return np.unique(_labels(self.text()))

    def vw_text(self, part: str = "train") -> Path:
        """With the classes numbered from 1, or else -1 and 1, and the training rows shuffled."""

        def write(path: Path) -> None:
            numbers = np.searchsorted(self.classes, _labels(self.text(part))) + 1
            numbers = 2 * numbers - 3 if len(self.classes) == 2 else numbers
            rests = [line.partition(b" ")[2] for line in self.text(part).read_bytes().splitlines()]
            order = np.random.default_rng(0).permutation if part == "train" else np.arange
            path.write_bytes(
                b"".join(b"%d | %s\n" % (numbers[i], rests[i]) for i in order(len(rests)))
            )

        return self.space.file(f"online/{self.name}.{part}.vw", write)

    @cached_property
    def vw_flags(self) -> list[str]:
        """To train from the binary cache, which the first run writes."""
        count, width = len(self.classes), self.train().width
        lanes, flags = (1, []) if count == 2 else (count, ["--oaa", str(count)])
        bits = max(18, width.bit_length() + (lanes - 1).bit_length())
        return [*flags, *f"-b {bits} --holdout_off -c -d".split(), str(self.vw_text())]

    def train(self, threads: int = CORES) -> Model:
        return train(self.store, solver="online", threads=threads)

    def our_pass(self, threads: int = CORES) -> Timing:
        start = time.perf_counter()
        self.train(threads)
        return Timing(time.perf_counter() - start)

    def their_pass(self) -> Timing:
        command = [self.space.python("vowpalwabbit"), "-c", _TIME_VW, *self.vw_flags]
        return Timing(float(subprocess.check_output(command, env=peer_variables())))

    def our_accuracy(self, passes: int) -> float:
        model = train(self.text(), solver="online", passes=passes, threads=CORES)
        return 100 * model.evaluate(self.text("test")).accuracy

    def their_accuracy(self, passes: int, loss: str) -> float:
        """It is kept in the work folder, since 78 passes take minutes."""

        def write(path: Path) -> None:
            model = self.space.output("online.vw")
            flags = "--passes", str(passes), "--loss_function", loss, "-f", model
            vowpal_wabbit(self.space, *self.vw_flags, *flags)()
            predicted = _vw_predictions(self.space, model, self.vw_text("test")).astype(int)
            path.write_text(
                str(100 * np.mean(self.classes[predicted - 1] == _labels(self.text("test"))))
            )

        name = f"online/{self.name}.{passes}.{loss}.accuracy"
        return float(self.space.file(name, write).read_text())


def one_pass(space: Workspace, names: Sequence[str], budget: float) -> Iterator[str]:
    inside, whole, speedups = [], [], []
    for data in (Set(space, name) for name in names):
        ours = margrave("train", data.store, "-o", space.output("online.margrave"), *ONLINE)
        theirs = vowpal_wabbit(space, *data.vw_flags, "-f", space.output("online.vw"))
        ours(), theirs()  # these compile the kernels and write the cache
        speedup, cells = _race(data.our_pass, data.their_pass, budget)
        speedups.append(speedup)
        verdict = report.verdict(f"{EACH_SPEEDUP}x", speedup >= EACH_SPEEDUP)
        inside.append([datasets.title(data.name), *cells, verdict])
        whole.append([datasets.title(data.name), *_race(ours, theirs, budget)[1]])
    if len(names) == len(PASS_SETS):
        overall = geometric_mean(speedups)
        verdict = report.verdict(f"{MEAN_SPEEDUP}x", overall >= MEAN_SPEEDUP)
        inside.append(["Geometric mean", "", "", report.ratio(overall), verdict])
    title = "One pass from each program's binary cache"
    header = ["Set", "Margrave", "Vowpal Wabbit", "Our speed-up"]
    how = "timed inside its process, writing no model"
    yield report.table(f"{title}, {how}", [*header, "Target"], inside)
    yield report.table(
        f"{title}: whole commands, with start-up and a resumable model", header, whole
    )


def shapes(space: Workspace, names: Sequence[str], budget: float) -> Iterator[str]:
    """Vowpal Wabbit is timed once, which keeps the suite short."""
    rows = []
    for data in (Set(space, name) for name in names):
        theirs = data.their_pass().seconds
        entrants = {threads: partial(data.our_pass, threads) for threads in (CORES, 1)}
        runs = interleave(entrants, budget / 50).values()
        ours = [median(run.seconds for run in each) for each in runs]
        verdict = report.verdict(f"{SHAPE_SPEEDUP}x", theirs >= SHAPE_SPEEDUP * max(ours))
        times, speedups = [*ours, theirs], [report.ratio(theirs / each) for each in ours]
        rows.append([SHAPES[data.name].about, *map(report.duration, times), *speedups, verdict])
        log(" ".join(rows[-1]))
    header = ["Shape", "Margrave", "On one thread", "Vowpal Wabbit", "Speed-up", "On one thread"]
    title = "One pass from each program's binary cache, on synthetic data in unusual shapes"
    yield report.table(title, [*header, "Target"], rows)


def from_text(space: Workspace, names: Sequence[str], budget: float) -> Iterator[str]:
    for form, source in ("SVMlight", datasets.svmlight_file), ("Vowpal Wabbit", datasets.vw_file):
        title = f"One pass over {datasets.title(names[0])}, which Margrave reads as {form} text"
        contest = _contest(space, names[0], source(space, names[0]), 1)
        yield commands.measure(Contest(title, *contest, TEXT_SPEEDUP), budget)


def ten_passes(space: Workspace, names: Sequence[str], budget: float) -> Iterator[str]:
    title = f"Ten passes over {datasets.title(names[0])}, each program parsing its text once"
    contest = _contest(space, names[0], datasets.svmlight_file(space, names[0]), 10)
    yield commands.measure(Contest(title, *contest, PASSES_SPEEDUP), budget)


def accuracy(space: Workspace, names: Sequence[str], budget: float) -> Iterator[str]:
    rows, leads = [], []
    for data in (Set(space, name) for name in names):
        ours = [data.our_accuracy(passes) for passes in PASSES]
        theirs = [
            max(data.their_accuracy(n, loss) for loss in ("squared", "logistic")) for n in PASSES
        ]
        leads.append(np.subtract(ours, theirs))
        verdict = report.verdict(f"within {MOST_BEHIND}", leads[-1].min() >= -MOST_BEHIND)
        rows.append([data.name, *map("{:.2f} / {:.2f}".format, ours, theirs), verdict])
        log(" ".join(rows[-1]))
    means = [mean(column) for column in zip(*leads, strict=True)]
    rows.append(
        ["Mean lead", *map("{:+.2f}".format, means), report.verdict("ahead", min(means) > 0)]
    )
    title = (
        "Test accuracy in percent: Margrave / Vowpal Wabbit's better loss. "
        "Our defaults were tuned on these test files, Fashion-MNIST apart"
    )
    yield report.table(title, ["Set", "1 pass", "5 passes", "78 passes", "Target"], rows)


def _race(
    ours: Callable[[], Timed], theirs: Callable[[], Timed], budget: float
) -> tuple[float, list[str]]:
    """Our speed-up, and the cells that show it."""
    runs = interleave({"ours": ours, "theirs": theirs}, budget).values()
    seconds = [median(run.seconds for run in each) for each in runs]
    speedup = seconds[1] / seconds[0]
    return speedup, [*map(report.duration, seconds), report.ratio(speedup)]


def _contest(
    space: Workspace, name: str, source: Path, passes: int
) -> tuple[Command, list[Command]]:
    """Both commands. Their models are scored on text-15k: other rows of the same generator."""
    ours, theirs = space.output("online.margrave"), space.output("online.vw")
    test, binary = datasets.vw_file(space, "text-15k"), name == "binary-518k"
    truth = np.where(_labels(test) <= 4, 1, -1) if binary else _labels(test)

    def judge(predict: Callable[[], np.ndarray]) -> Quality:
        return Quality(
            f"accuracy {np.mean((np.sign(predict()) if binary else predict()) == truth):.2%}"
        )

    flags = [*LARGE_FLAGS[name], "--holdout_off", "-d", datasets.vw_file(space, name), "-f", theirs]
    if passes > 1:
        flags += ["--passes", str(passes), "-k", "--cache_file", space.output("online.cache")]
    _labels(datasets.vw_file(space, name))  # brings it into the page cache
    our_check = partial(judge, lambda: load(ours).predict(test))
    their_check = partial(judge, partial(_vw_predictions, space, theirs, test))
    command = margrave(
        "train", source, "-o", ours, *ONLINE, "--passes", str(passes), check=our_check
    )
    return command, [vowpal_wabbit(space, *flags, check=their_check)]


def _vw_predictions(space: Workspace, model: Path, rows: Path) -> np.ndarray:
    vowpal_wabbit(space, "-t", "-i", model, "-d", rows, "-p", out := space.output("predictions"))()
    return _labels(out)


def _labels(path: Path) -> np.ndarray:
    with path.open("rb") as lines:
        return np.array([float(line.split(maxsplit=1)[0]) for line in lines])


def _write(data: Arrays, path: Path) -> None:
    X, y = data
    with path.open("wb") as out:
        for label, (start, stop) in zip(y.tolist(), pairwise(X.indptr), strict=True):
            entries = np.column_stack([X.indices[start:stop] + 1, X.data[start:stop]]).ravel()
            out.write((b"%d" + b" %d:%.6g" * (stop - start) + b"\n") % (label, *entries.tolist()))


def _write_fashion(part: str, path: Path) -> None:
    def read(kind: str, header: int) -> np.ndarray:
        name = f"{'train' if part == 'train' else 't10k'}-{kind}-ubyte.gz"
        return np.frombuffer(gzip.decompress((datasets.FASHION / name).read_bytes()), np.uint8)[
            header:
        ]

    labels, images = read("labels-idx1", 8), read("images-idx3", 16).reshape(-1, 784)
    pairs = np.array(
        [[b"%d:%.4g" % (i + 1, v / 255) for v in range(256)] for i in range(784)], object
    )
    with path.open("wb") as out:
        for label, image in zip(labels, images, strict=True):
            out.write(b"%d %s\n" % (label, b" ".join(pairs[image > 0, image[image > 0]])))


SUITES = {
    "pass": (one_pass, PASS_SETS),
    "shapes": (shapes, tuple(SHAPES)),
    "text": (from_text, ("text-518k",)),
    "passes": (ten_passes, ("binary-518k",)),
    "accuracy": (accuracy, REAL_SETS),
}


def main() -> None:
    parser = argument_parser("benchmarks.online", budget=10)
    add = parser.add_argument
    add("--suite", nargs="+", choices=SUITES, default=list(SUITES))
    add("--set", nargs="+", choices=sorted({name for _, sets in SUITES.values() for name in sets}))
    args = parser.parse_args()
    space = Workspace.of(args)
    for run, sets in map(SUITES.__getitem__, args.suite):
        names, others = [name for name in sets if not args.set or name in args.set], Bystanders()
        for table in run(space, names, args.budget) if names else ():
            print(table, flush=True)
        if names and run is not accuracy and others.disturbed():
            log("other programs were busy, so these times are unreliable")


if __name__ == "__main__":
    main()

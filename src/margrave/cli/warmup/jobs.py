"""Tiny real jobs that between them call every kernel with every type of argument.

A kernel is compiled for each layout of rows, width of tile, precision, loss and labelling. Widths
are powers of two, so the list is finite. `tests/test_warmup.py` finds what it lacks.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from margrave.options import BINARY_LOSSES, JOINT_LOSSES, LOOPS, QUERY_LOOPS, TUBE_LOSSES, UPDATES


class Sample(NamedTuple):
    """Random rows. Narrow ones are badly conditioned, which takes every path to a Hessian."""

    dense: bool
    classes: int = 9
    wide: bool = False
    task: str = "classify"


class Fit(NamedTuple):
    """A call of `margrave.train` or `margrave.tune`, and the use of its model."""

    sample: Sample
    options: dict[str, Any]
    then_from_start: bool = False  # train again, starting from the model
    short_of_memory: bool = False


Job = Fit | str  # text is a command line, over the files of `samples.FILES`


class Batch(NamedTuple):
    """Jobs with much code in common, which one compiler should therefore take."""

    loss: str | None
    jobs: list[Job]


_LAYOUTS = False, True
_THREADS = 1, 2, 3, 5, 9  # they share nine lanes in tiles of 16, 8, 4, 2 and 1
_SCORED_CLASSES = 2, 3, 5, 9, 17, 33  # widths of 1 and 4 to 64; only two labels give 2
_L1_LOSSES = "squared_hinge", "logistic"


def _exact_fits(sample: Sample, warm: bool = True, **options: Any) -> Iterator[Fit]:
    """Dual descent in both precisions; Newton's method with a Hessian and without."""
    wide = sample._replace(wide=True)
    for rows, solver in product((wide, sample), ("dual", "newton")):
        yield Fit(rows, {"solver": solver, "passes": 2, **options}, warm)


def _l1_fits(sample: Sample, **options: Any) -> Iterator[Fit]:
    wide, options = sample._replace(wide=True), {"penalty": "l1", "passes": 2, **options}
    yield from (Fit(sample, options), Fit(wide, options), Fit(wide, options, short_of_memory=True))


def _lanes(task: str = "classify", l1: bool = True, **options: Any) -> Iterator[Batch]:
    for loss, dense in product(BINARY_LOSSES, _LAYOUTS):
        sample, jobs = Sample(dense, task=task), list[Job]()
        for threads in _THREADS:
            jobs += _exact_fits(sample, loss=loss, threads=threads, **options)
            if l1 and loss in _L1_LOSSES:
                jobs += _l1_fits(sample, loss=loss, threads=threads, **options)
        yield Batch(loss, jobs)


def _classify() -> Iterator[Batch]:
    yield from _lanes()
    for loss, dense in product(JOINT_LOSSES, _LAYOUTS):
        samples = (Sample(dense, classes) for classes in (2, 3, 5, 9, 17))
        yield Batch(loss, [fit for sample in samples for fit in _exact_fits(sample, loss=loss)])


def _regress() -> Iterator[Batch]:
    for loss, dense in product(("squared", *TUBE_LOSSES), _LAYOUTS):
        yield Batch(loss, [*_exact_fits(Sample(dense, task="regress"), loss=loss)])


def _tune() -> Iterator[Batch]:
    """Three folds of three classes are nine lanes."""
    for loss, dense in product(BINARY_LOSSES, _LAYOUTS):
        fits = partial(_exact_fits, Sample(dense, 3), False, loss=loss, grid=[1.0], folds=3)
        yield Batch(loss, [fit for threads in _THREADS for fit in fits(threads=threads)])
    options = {"loss": "logistic", "solver": "dual", "passes": 1, "threads": 1, "grid": [1.0]}
    for dense in _LAYOUTS:  # held-out rows are scored at every width
        samples = [Sample(dense, classes) for classes in _SCORED_CLASSES]
        samples.append(Sample(dense, 2, task="multilabel"))
        yield Batch(None, [Fit(sample, options | {"folds": 2}) for sample in samples])


def _rank() -> Iterator[Batch]:
    for dense in _LAYOUTS:
        samples = (Sample(dense, 3, wide, "rank") for wide in (False, True))
        yield Batch("squared_hinge", [Fit(sample, {"passes": 2}) for sample in samples])


def _online() -> Iterator[Batch]:
    for loss, dense in product((*BINARY_LOSSES, "squared"), _LAYOUTS):
        options = {"solver": "online", "loss": loss, "passes": 2, "learning_rate": 1e-4}
        ways = product((2, 3, 5, 9), UPDATES)
        fits = [Fit(Sample(dense, count, True), options | {"update": way}) for count, way in ways]
        yield Batch(loss, [*fits])


def _sampled() -> Iterator[Batch]:
    for dense, bits in product(_LAYOUTS, (0, 8)):
        options = {"solver": "pegasos", "iterations": 10, "cross_bits": bits}
        jobs: list[Job] = [Fit(Sample(dense), options | {"threads": count}) for count in _THREADS]
        for loop in LOOPS:
            task = "rank" if loop in QUERY_LOOPS else "classify"
            jobs.append(Fit(Sample(dense, 2, task=task), options | {"loop": loop}))
        yield Batch(None, jobs + [Fit(Sample(dense, count), options) for count in _SCORED_CLASSES])


def _predict() -> Iterator[Batch]:
    """These solvers make a model with few kernels."""
    quick = {"solver": "pegasos", "loop": "roc", "iterations": 1}
    for dense in _LAYOUTS:
        two_lanes = Fit(Sample(dense, 2, True, "multilabel"), {"solver": "dual", "passes": 1})
        fits = [Fit(Sample(dense, classes), quick) for classes in _SCORED_CLASSES]
        yield Batch(None, [two_lanes, *fits])


_USES = "predict model {0} --with-ids -o out", "evaluate model {0}"
_DUAL, _SCORES = "--solver dual --passes 2", "predict model {0} --scores -o out"
_EXPORTS = "export model --format liblinear -o exported", "predict exported {0} -o out"
# For each file: the options of `train`, and the commands that follow it.
_COMMANDS = {
    "sparse.svm": (_DUAL, _SCORES, "predict model {0} --top 2 -o out", *_EXPORTS),
    "dense.svm": (_DUAL, "export model --format sofia -o exported"),
    "words.svm": (f"{_DUAL} --weights weights.txt",),
    "huge-ids.svm": (_DUAL,),
    "text.vw": (f"{_DUAL} --interactions ab",),
    "rank.svm": ("--passes 2",),
    "multilabel.svm": (f"{_DUAL} --task multilabel", "predict model {0} --top 2 -o out"),
    "regress.svm": (f"{_DUAL} --task regress",),
}
_OTHER_COMMANDS = (
    "train sparse.svm -o model --solver block --blocks 2 --passes 2",
    "train dense.svm -o model --solver block --blocks 2 --passes 2",
    "train multilabel.svm -o model --solver block --blocks 2 --passes 2 --task multilabel",
    f"train sparse.svm -o model {_DUAL} --scale standard",
    f"train dense.svm -o model {_DUAL} --scale standard --calibrate",
    "train sparse.svm -o model --solver newton --passes 2",
    "train sparse.svm -o model --solver online --in-order",
    "split dense.svm -o store",
    "predict model store -o out",
    "split rank.svm -o store",
    "train store -o model --passes 2",
)


def _files() -> Iterator[Batch]:
    for name, (options, *uses) in _COMMANDS.items():
        lines = f"train {name} -o model {options}", *_USES, *uses
        yield Batch(None, [line.format(name) for line in lines])
    yield Batch(None, [*_OTHER_COMMANDS])


KINDS: dict[str, Callable[[], Iterator[Batch]]] = {
    "classify": _classify,
    "positive-weight": partial(_lanes, positive_weight={1: 2.0}),
    "multilabel": partial(_lanes, "multilabel"),
    "regress": _regress,
    "rank": _rank,
    "tune": _tune,
    "online": _online,
    "sampled": _sampled,
}


def batches(kinds: tuple[str, ...], losses: tuple[str, ...]) -> list[Batch]:
    """What reads data and uses a model, and what trains these kinds with these losses."""
    makers = _files, _predict, *(make for kind, make in KINDS.items() if kind in kinds)
    wanted = (batch for make in makers for batch in make())
    return [batch for batch in wanted if not losses or batch.loss in (None, *losses)]

"""A sofia-ml run: load a model, train, report the objective, save, predict."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from margrave.data.chunks import concatenate
from margrave.data.inputs import open_paths
from margrave.data.sources import expand
from margrave.errors import DataError, ModelError, OptionError
from margrave.exchange.sofia_files import read_model, write_model, write_results
from margrave.files import check_apart, check_output, is_stream
from margrave.kernels.crosses import CrossScorer
from margrave.kernels.pairs import Bias
from margrave.kernels.rows import SparseRows
from margrave.kernels.scoring import Scorer
from margrave.options import PAIR_LOOPS, QUERY_LOOPS, SIDED_LOOPS
from margrave.solvers.sampled.learner import Learner
from margrave.solvers.sampled.settings import Settings
from margrave.threads import available_cores

_BYTES_PER_WEIGHT = 16  # at the peak: the start, the learner's, its spare zeros and the result
_SURELY_FITS = 1 << 24  # weights


@dataclass(frozen=True)
class Run:
    """The flags that are not in `Settings`. An empty path is one that was not given."""

    settings: Settings
    training_file: str
    test_file: str
    results_file: str
    model_in: str
    model_out: str
    prediction_type: str
    iterations: int
    dimensionality: int
    no_bias_term: bool
    training_objective: bool
    report: Callable[[str], None]  # a line for standard output
    tell: Callable[[str], None]  # and for standard error

    @property
    def bias(self) -> Bias:
        return Bias(0, 0.0 if self.no_bias_term else 1.0)

    @contextmanager
    def timing(self, work: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self.report(f"Time to {work}: {time.process_time() - start:g}")

    @contextmanager
    def announcing(self, work: str, path: str) -> Iterator[None]:
        self.tell(f"{work}: {path}")
        yield
        self.tell("   Done.")


class Examples(NamedTuple):
    rows: SparseRows
    labels: np.ndarray  # float32
    groups: np.ndarray | None  # strings
    width: int  # the largest id, plus one


def read_examples(path: str, grouped: bool = False) -> Examples:
    """All the rows of a source, and their groups if `grouped`."""
    data = concatenate(open_paths(path, grades=True, query_id=grouped, loose_qids=True))
    return Examples(data.rows, np.asarray(data.grades, np.float32), data.qids, data.width)


def execute(run: Run) -> None:
    _check_paths(run)
    if bits := run.settings.cross_bits:
        run.report(f"hash_mask_ {2**bits - 1}")
    weights = _load(run) if run.model_in else _zeros(2**bits if bits else run.dimensionality)
    if run.training_file:
        weights = _train(run, weights)
    if run.model_out:
        with run.announcing("Writing model to", run.model_out):
            write_model(run.model_out, weights)
    if run.test_file:
        _test(run, weights)


def _check_paths(run: Run) -> None:
    """Refuse before any work what would fail, or destroy an input, after it."""
    data = [
        source for path in (run.training_file, run.test_file) if path for source in expand(path)
    ]
    if run.model_out:
        check_output(run.model_out, data)
    if not run.test_file:
        return
    if not run.results_file:
        raise OptionError("--test_file needs --results_file")
    check_output(run.results_file, [*data, *filter(None, [run.model_in])])
    if not is_stream(run.results_file):
        check_apart({"--results_file": run.results_file, "--model_out": run.model_out or None})


def _zeros(count: int) -> np.ndarray:
    if count > _SURELY_FITS:
        from margrave.data.budget import available_memory

        if count * _BYTES_PER_WEIGHT > available_memory():
            raise DataError(
                f"{count:,} weights do not fit in memory; use smaller ids and --dimensionality, "
                "or a small --hash_mask_bits"
            )
    return np.zeros(count, np.float32)


def _load(run: Run) -> np.ndarray:
    with run.announcing("Reading model from", run.model_in):
        weights = read_model(run.model_in)
    count, bits = len(weights), run.settings.cross_bits
    if bits and count != 2**bits:
        raise ModelError(
            f"{run.model_in}: the model has {count:,} weights, "
            f"but --hash_mask_bits {bits} needs {2**bits:,}"
        )
    if not bits and count.bit_count() == 1 and count not in (1, run.dimensionality):
        run.tell(
            f"Note: {run.model_in} has {count:,} weights. If it was trained with "
            f"--hash_mask_bits {count.bit_length() - 1}, repeat that flag, or its scores are wrong."
        )
    return weights


def _train(run: Run, weights: np.ndarray) -> np.ndarray:
    settings = run.settings
    run.tell(f"Reading training data from: {run.training_file}")
    with run.timing("read training data"):
        data = read_examples(run.training_file, grouped=settings.loop in QUERY_LOOPS)
    _check_labels(run, data)
    used = len(weights)
    if not settings.cross_bits:
        used = max(data.width, int(np.flatnonzero(weights).max(initial=0)) + 1)
    if used > len(weights):
        old, weights = weights, _zeros(used)
        weights[: len(old)] = old
    with run.timing("complete training"):
        learner = Learner(settings, used, run.bias, start=weights[:used, None])
        learner.run(data.rows, data.labels, None, data.groups, run.iterations)
        learned = learner.weights()[:, 0]
    if settings.loop in QUERY_LOOPS and run.iterations and np.array_equal(learned, weights[:used]):
        run.tell(
            "Note: no weight changed. A pair needs two rows with one qid and different labels."
        )
    weights[:used] = learned
    if run.training_objective:
        with run.timing("compute objective on training data"):
            objective = _objective(run, data, weights)
        run.report(
            f"Value of objective function on training data after {run.iterations} iterations: "
            f"{objective:g}"
        )
    return weights


def _zero_is_negative(settings: Settings) -> bool:
    return settings.learner != "least-mean-squares" and settings.loop not in PAIR_LOOPS


def _check_labels(run: Run, data: Examples) -> None:
    loop, labels = run.settings.loop, data.labels
    if loop in SIDED_LOOPS and not labels.min() <= 0 < labels.max():
        raise DataError(
            f"{run.training_file}: the loop {loop} needs positive and negative rows, "
            f"but {'every' if labels[0] > 0 else 'no'} label is above 0"
        )
    if _zero_is_negative(run.settings) and (zeros := np.count_nonzero(labels == 0)):
        run.tell(f"Note: rows with label 0 are negative examples; there are {zeros:,}.")


def _objective(run: Run, data: Examples, weights: np.ndarray) -> float:
    """λ‖w‖²/2 + mean(max(0, 1 − y·w·x)), whatever the learner."""
    labels = data.labels
    if _zero_is_negative(run.settings):
        labels = np.where(labels == 0, -1, labels)
    loss = np.maximum(0, 1 - labels * _scores(run, data, weights)).mean()
    return float(run.settings.lambda_ / 2 * np.square(weights, dtype=np.float64).sum() + loss)


def _scores(run: Run, data: Examples, weights: np.ndarray) -> np.ndarray:
    if run.settings.cross_bits:
        scorer: Scorer = CrossScorer(weights[:, None], run.bias)
    else:
        scorer = Scorer(weights[:, None], weights[:1] * run.bias.value)
    return scorer.scores(data.rows, available_cores())[:, 0].astype(np.float64)


def _test(run: Run, weights: np.ndarray) -> None:
    run.tell(f"Reading test data from: {run.test_file}")
    with run.timing("read test data"):
        data = read_examples(run.test_file)
    with run.timing("make test prediction results"):
        predictions = _scores(run, data, weights)
        if np.isnan(predictions).any():
            raise DataError(f"{run.test_file}: a score overflowed; scale the features down")
        if run.prediction_type == "logistic":
            predictions = np.exp(-np.logaddexp(0, -predictions))
    with run.announcing("Writing test results to", run.results_file):
        write_results(run.results_file, predictions, data.labels)

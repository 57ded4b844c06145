"""Measuring one of Margrave's solvers. Weights go to disk as it runs, and are tested afterwards."""

import threading
import warnings
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from margrave.compare.clock import PassClock
from margrave.compare.trial import Outcome, Trial
from margrave.data.budget import peak_memory
from margrave.data.disk import Disk, File
from margrave.errors import ConvergenceWarning
from margrave.model import Model
from margrave.options import EXACT_SOLVERS, LEARNERS
from margrave.progress import LaneWeights, Progress
from margrave.training import Run, carry_out


def measure(trial: Trial) -> Outcome:
    sampled = trial.method in LEARNERS
    trainer = "sampled" if sampled else "exact" if trial.method in EXACT_SOLVERS else "shuffled"
    for module in f"margrave.training.{trainer}", "margrave.kernels.cache":
        import_module(module)  # no method's start-up is timed
    warnings.simplefilter("ignore", ConvergenceWarning)
    run = Run.of(options_of(trial), Progress(), whole_process=True)
    run.ignore_id_zero = trial.ignore_id_zero
    run.progress = recorder = Recorder(trial.passes, run.threads, run.disk)
    model = carry_out(run, trial.train, None, None)
    seconds, peak = recorder.clock.stop(), peak_memory()

    def accuracy(tested: Model) -> float:
        return tested.evaluate(trial.test, **run.held_out_reading).accuracy

    assert model.certificate
    made = trial.passes[-1] if sampled else max(model.certificate.passes, 1)
    points: list[Any] = [
        (passes, recorder.clock.after(passes), accuracy(recorder.model_after(passes, model)))
        for passes in trial.passes
        if passes < made
    ]
    return Outcome([*points, (made, seconds, accuracy(model))], peak)


def options_of(trial: Trial) -> dict[str, Any]:
    """The trial's options that its solver takes. A sampled solver's pass is a step for each row."""
    options = {**trial.options, "solver": trial.method, "task": "classify"}
    if trial.method != "block":
        options.pop("blocks", None)
    if trial.method not in EXACT_SOLVERS:
        options = {name: value for name, value in options.items() if name not in ("C", "tol")}
    if trial.method == "online":
        options["state"] = False
    if trial.method in LEARNERS:
        return options | {"iterations": trial.passes[-1] * trial.rows}
    return options | {"passes": trial.passes[-1]}


class _Copy(NamedTuple):
    """Some lanes' weights, as their solver holds them, in the recorder's file."""

    lanes: np.ndarray
    passes: np.ndarray  # of each
    at: int
    shape: tuple[int, ...]
    dtype: np.dtype
    biases: np.ndarray


class Recorder(Progress):
    """Times each pass from now on, and keeps the weights after those that are watched."""

    def __init__(self, watched: Any, threads: int, disk: Disk) -> None:
        self.watched, self._file = watched, disk.temporary()
        self._copies: list[_Copy] = []
        self._seen: set[tuple[int, ...]] = set()
        self._size, self._lock = 0, threading.Lock()
        self.clock = PassClock(threads)

    def loaded(self, positions: np.ndarray) -> None:
        self._positions = positions

    def passed(self, lanes: Any, passes: Any, weights: LaneWeights | None) -> None:
        if not len(lanes):
            return
        group, counts = int(lanes[0]), np.broadcast_to(passes, len(lanes))
        self.clock.mark(group, int(counts.max()) + 1 if weights else None)
        seen = group, *counts.tolist()
        if weights and seen not in self._seen and not set(seen[1:]).isdisjoint(self.watched):
            self._seen.add(seen)
            with self.clock.paused():
                self._keep(np.array(lanes), counts, *weights())

    def _keep(self, lanes: np.ndarray, passes: np.ndarray, table: np.ndarray, biases: Any) -> None:
        with self._lock:
            copy = _Copy(lanes, passes, self._size, table.shape, table.dtype, biases.copy())
            self._copies.append(copy)
            self._size += table.nbytes
        self._file.write(copy.at, table)

    def model_after(self, passes: int, final: Model) -> Model:
        """Lanes that had finished by then have their final weights."""
        weights, biases = np.array(final.weights, order="C"), final.bias.copy()
        for copy in reversed(self._copies):  # a solver that takes a lane over reports it again
            if len(slots := np.flatnonzero(copy.passes == passes)):
                table = _read(self._file, copy)
                weights[:, copy.lanes[slots]] = table.take(self._positions, axis=0)[:, slots]
                biases[copy.lanes[slots]] = copy.biases[slots]
        return replace(final, weights=weights, bias=biases)


def _read(file: File, copy: _Copy) -> np.ndarray:
    table = np.empty(copy.shape, copy.dtype)
    file.read(copy.at, table)
    return table

"""One data set, loaded by Margrave and by each peer, ready for timed fits."""

import math
import multiprocessing
import subprocess
import time
from functools import cached_property
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self

import numpy as np

from . import datasets, liblinear_tools
from .cases import Case
from .objective import Objective
from .settings import LIBLINEAR_COMMAND, Setting
from .workspace import Workspace, peer_variables


class Fit(NamedTuple):
    seconds: float
    objective: float | None  # None if the fit was cut short; infinite if it failed


class Arena:
    def __init__(self, space: Workspace, dataset: str) -> None:
        self.space, self.dataset = space, dataset
        self.workers: dict[str, tuple[subprocess.Popen, Connection]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process, connection in self.workers.values():
            process.terminate()
            process.wait()
            connection.close()

    @cached_property
    def data(self) -> datasets.Arrays:
        return datasets.arrays(self.space, self.dataset)

    @cached_property
    def dense(self) -> np.ndarray:
        return self.data.X.toarray()

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.data)

    def fit_margrave(self, case: Case, **options: Any) -> tuple[Fit, float]:
        """Time all of `margrave.train`. Also returns the gap that it certified."""
        import margrave

        data = self.dense if case.layouts[0] == "dense" else self.data.X, self.data.y
        start = time.perf_counter()
        model = margrave.train(data, loss=case.loss, C=case.C, threads=case.threads, **options)
        seconds = time.perf_counter() - start
        return Fit(seconds, self.objective.of_model(case, model)), float(model.certificate.gap)

    def fit_peer(self, case: Case, setting: Setting, tol: float, limit: float) -> Fit:
        if setting.peer == LIBLINEAR_COMMAND:
            return self._fit_by_command(case, setting, tol, limit)
        connection = self._worker(setting.peer)
        connection.send((case, setting, tol, limit))
        result = connection.recv()
        if result is None:
            return Fit(0.0, math.inf)
        seconds, weights = result
        return Fit(seconds, None if weights is None else self.objective(case, weights))

    def _fit_by_command(self, case: Case, setting: Setting, tol: float, limit: float) -> Fit:
        model = self.space.output("calibration.liblinear")
        command = liblinear_tools.train(self.space, case, setting, tol, model)
        start = time.perf_counter()
        try:
            subprocess.run(command, check=True, timeout=limit)
        except subprocess.TimeoutExpired:
            return Fit(limit, None)
        seconds = time.perf_counter() - start
        return Fit(seconds, self.objective(case, liblinear_tools.read_weights(model)))

    def _worker(self, peer: str) -> Connection:
        if peer not in self.workers:
            arrays = datasets.arrays_file(self.space, self.dataset)
            command = [self.space.python(peer), "-m", "benchmarks.peers.serve", arrays]
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                process = subprocess.Popen(
                    [*command, str(theirs.fileno())],
                    pass_fds=[theirs.fileno()],
                    stdout=subprocess.DEVNULL,
                    env=peer_variables(),
                )
            self.workers[peer] = process, ours
        return self.workers[peer][1]

"""Hold one data set in a peer's environment and time fits on request: `serve ARRAYS DESCRIPTOR`.

Each fit runs in a forked child, so that a slow one can be ended without loading the data again.
"""

import multiprocessing
import os
import signal
import sys
import time
import warnings
from contextlib import ExitStack, suppress
from functools import cache
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ..arrays import read_arrays
from ..cases import Case
from ..settings import Setting
from .adapters import ADAPTERS

FORK = multiprocessing.get_context("fork")

# A fit shorter than this is timed on its second run: a fresh process would weigh on it.
SHORT_SECONDS = 0.25


class Job:
    """One request. Pool processes inherit it through `current`, and so share the data."""

    current: "Job"

    def __init__(self, rows: Any, y: np.ndarray, case: Case, setting: Setting, tol: float) -> None:
        self.rows, self.y, self.options = rows, y, (case, setting, tol)
        self.adapter, self.threads = ADAPTERS[setting.peer], setting.threads
        self.cores = case.threads
        self.classes = range(y.max() + 1)

    @staticmethod
    def fit_class(label: int) -> np.ndarray:
        job = Job.current
        return job.adapter.fit(job.rows, (job.y == label).astype(np.int32), *job.options)

    def fit(self, pool: Any) -> np.ndarray:
        if pool:
            return np.hstack(pool.map(Job.fit_class, self.classes, chunksize=1))
        if len(self.classes) == 2 or self.adapter.one_against_all:
            return self.adapter.fit(self.rows, self.y, *self.options)
        return np.hstack([Job.fit_class(label) for label in self.classes])

    def run(self, parent: Connection) -> None:
        """In the child: say when the clock starts, then send the seconds and the weights."""
        os.setpgid(0, 0)
        Job.current = self
        with ExitStack() as stack:
            if find_spec("threadpoolctl"):
                from threadpoolctl import threadpool_limits

                threadpool_limits(self.threads)
            shared = self.threads < self.cores and len(self.classes) > 2
            pool = stack.enter_context(FORK.Pool(self.cores)) if shared else None
            for _ in range(2):
                parent.send(None)
                start = time.perf_counter()
                weights = self.fit(pool)
                seconds = time.perf_counter() - start
                if seconds > SHORT_SECONDS:
                    break
            parent.send((seconds, weights))


def run_within(job: Job, limit: float) -> tuple[float, np.ndarray | None] | None:
    """Seconds and weights; no weights if time ran out; None if the peer failed."""
    receiver, sender = FORK.Pipe(duplex=False)
    child = FORK.Process(target=job.run, args=(sender,))
    child.start()
    sender.close()
    try:
        receiver.recv()
        while receiver.poll(max(limit, SHORT_SECONDS)):
            if result := receiver.recv():
                return result
        return max(limit, SHORT_SECONDS), None
    except EOFError:
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.join()


def main(path: str, descriptor: str) -> None:
    warnings.simplefilter("ignore")  # loose tolerances are deliberate
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # unwind, and so end a running fit
    X, labels = read_arrays(Path(path))
    X = sparse.hstack([X, sparse.csr_matrix(np.ones((len(labels), 1), np.float32))], format="csr")
    y = np.unique(labels, return_inverse=True)[1].astype(np.int32)

    @cache
    def rows(setting: Setting) -> Any:
        matrix = dense() if setting.layout == "dense" else X
        return ADAPTERS[setting.peer].convert(matrix, setting)

    dense = cache(X.toarray)
    harness = Connection(int(descriptor))
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            case, setting, tol, limit = harness.recv()
            harness.send(run_within(Job(rows(setting), y, case, setting, tol), limit))


if __name__ == "__main__":
    main(*sys.argv[1:])

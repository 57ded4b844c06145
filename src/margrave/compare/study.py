"""Running every method several times, each run in a process of its own."""

import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from margrave.compare import inputs, vw_files
from margrave.compare.results import Comparison, Curve, Rows
from margrave.compare.trial import PEER_PACKAGES, Outcome, Trial
from margrave.data.budget import Budget
from margrave.data.disk import Disk
from margrave.data.sources import display_name, expand, without_secrets
from margrave.errors import DataError, MargraveError
from margrave.options import Options
from margrave.threads import available_cores

_log = logging.getLogger("margrave")
_PEER_MODULES = {"liblinear": "liblinear", "vw": "vowpalwabbit"}


def compare(
    train: str, test: str, methods: Sequence[str], passes: Sequence[int], repeats: int,
    given: dict[str, Any], vw_options: Sequence[str] = (), ignore_id_zero: bool = False,
) -> Comparison:  # fmt: skip
    """`given` has fields of `Options`. A method that fails is noted, unless all do."""
    options = Options(solver="block", **given)
    memory = Budget.of(options.memory, whole_process=True).total  # the default is found only once
    threads = options.threads or available_cores()
    failures = {method: _missing(method) for method in methods if not _is_installed(method)}
    for method, reason in failures.items():
        _log.info("%s: %s", method, reason)
    with TemporaryDirectory(prefix="margrave-compare-", dir=Disk(options.work_dir).folder) as name:
        folder = Path(name)
        training = _prepare(train, folder / "train", options)
        testing = _prepare(test, folder / "test", options, training.text_format)
        if len(classes := training.classes) < 2:
            raise DataError(f"{display_name(train)} has only one class, and training needs two")
        if "vw" in methods and "vw" not in failures:
            _log.info("Writing the data in Vowpal Wabbit's format")
            vw_files.write(training, testing, folder, options.seed)
        trial = Trial(
            "", training.files, testing.files, training.rows, len(classes), passes,
            given | {"memory": memory, "seed": options.seed}, vw_options, ignore_id_zero,
            folder, folder,
        )  # fmt: skip
        outcomes = _run_all(trial, methods, repeats, failures)
    if not outcomes:
        reasons = "; ".join(dict.fromkeys(failures.values()))
        raise MargraveError(f"no method could be run: {reasons}")
    return Comparison(
        Rows(_shown(train), training.rows, training.entries, training.rows_by_class(classes)),
        Rows(_shown(test), testing.rows, testing.entries, testing.rows_by_class(classes)),
        {"repeats": repeats, "blocks": options.blocks, "C": options.C, "tol": options.tol}
        | {"memory": memory, "threads": threads, "seed": options.seed},
        list(passes),
        [Curve.of(method, runs, passes) for method, runs in outcomes.items()],
        failures,
    )


def _prepare(name: str, stem: Path, *how: Any) -> inputs.Data:
    _log.info("Reading %s", _shown(name))
    return inputs.prepare(expand(name), stem, *how)


def _shown(name: str) -> str:
    return os.fsencode(without_secrets(display_name(name))).decode(errors="replace")


def _is_installed(method: str) -> bool:
    return method not in _PEER_MODULES or find_spec(_PEER_MODULES[method]) is not None


def _missing(peer: str) -> str:
    return f"it needs Margrave's extra `compare`: pip install {PEER_PACKAGES[peer]}"


def _run_all(
    trial: Trial, methods: Sequence[str], repeats: int, failures: dict[str, str]
) -> dict[str, list[Outcome]]:
    """Methods take turns, so that a busy spell slows them alike. Adds to `failures`."""
    outcomes: dict[str, list[Outcome]] = {method: [] for method in methods}
    for repeat in range(repeats):
        options = trial.options | {"seed": (trial.options["seed"] + repeat) % 2**63}
        for method in (method for method in methods if method not in failures):
            _log.info("Run %d of %d: %s", repeat + 1, repeats, method)
            outcome, compiled = _run(own := replace(trial, method=method, options=options))
            if compiled and isinstance(outcome, Outcome):
                _log.info("That run compiled kernels, so it is timed again")
                outcome, _ = _run(own)
            if isinstance(outcome, Outcome):
                outcomes[method].append(outcome)
            else:
                failures[method] = outcome
    return {method: runs for method, runs in outcomes.items() if method not in failures}


def _run(trial: Trial) -> tuple[Outcome | str, bool]:
    """The outcome or the reason for failure, and whether kernels were compiled."""
    paths = os.pathsep.join(folder or os.curdir for folder in sys.path)
    with TemporaryDirectory(dir=trial.folder) as scratch:
        file = Path(scratch, "trial")
        file.write_bytes(pickle.dumps(replace(trial, scratch=Path(scratch))))
        ended = subprocess.run(
            [sys.executable, "-P", "-m", "margrave.compare.worker", file],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
        )
        if not ended.returncode and isinstance(reply := pickle.loads(file.read_bytes()), tuple):
            return reply
    status = ended.returncode
    how = f"by a signal ({signal.strsignal(-status)})" if status < 0 else f"with status {status}"
    last_words = ended.stderr.decode(errors="replace").strip().splitlines()[-1:]
    return ": ".join([f"its process ended {how}", *last_words]), False

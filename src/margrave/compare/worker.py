"""A method's own process: `python -m margrave.compare.worker FILE`.

FILE holds a pickled `Trial`, and is given the `Outcome` or the reason for failure, and whether any
kernel was compiled. Only the method's own libraries are imported, as they count as its memory.
"""

import logging
import pickle
import sys
from importlib import import_module
from logging.handlers import BufferingHandler
from pathlib import Path

from margrave.compare.trial import PEER_PACKAGES, Outcome, Trial
from margrave.errors import MargraveError


def attempt(trial: Trial) -> Outcome | str:
    module = trial.method if trial.method in PEER_PACKAGES else "own"
    try:
        return import_module(f"margrave.compare.{module}").measure(trial)
    except MargraveError as error:
        return str(error)
    except Exception as error:  # peers raise what they like
        return f"{type(error).__name__}: {error}".removesuffix(": ")


def main(file: Path) -> None:
    logger, notices = logging.getLogger("margrave"), BufferingHandler(sys.maxsize)
    logger.setLevel(logging.INFO)
    logger.addHandler(notices)
    outcome = attempt(pickle.loads(file.read_bytes()))
    compiled = any(notice.module == "cache" for notice in notices.buffer)
    file.write_bytes(pickle.dumps((outcome, compiled)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

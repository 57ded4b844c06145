"""Asking a child process to compile, so that Numba's memory and settings stay out of this one."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from margrave.errors import MargraveError

_IDLE_SECONDS = 3.0  # a job's kernels are asked for one soon after another


class Compiler:
    """A child that starts when it is needed, and leaves when it has been idle."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: subprocess.Popen | None = None
        self._timer = threading.Timer(_IDLE_SECONDS, self.dismiss)

    def compile(self, function: Callable[..., Any], signature: tuple) -> bytes:
        with self._lock:
            self._timer.cancel()
            child, self._child = self._child or _start(), None
            assert child.stdin and child.stdout
            try:
                pickle.dump((function.__module__, function.__name__, signature), child.stdin)
                child.stdin.flush()
                reply = pickle.load(child.stdout)
            except BaseException as error:
                _stop(child)
                if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                    raise MargraveError("the process that compiles kernels ended early") from None
                raise
            self._child = child
            self._timer = threading.Timer(_IDLE_SECONDS, self.dismiss)
            self._timer.daemon = True
            self._timer.start()
        if isinstance(reply, str):
            raise TypeError(f"the kernel {function.__name__} does not compile:\n{reply}")
        return reply

    def dismiss(self) -> None:
        with self._lock:
            if self._child:
                _stop(self._child)
                self._child = None


def _start() -> subprocess.Popen:
    settings = {
        "PYTHONPATH": os.pathsep.join(folder or os.curdir for folder in sys.path),
        "NUMBA_DISABLE_JIT": "0",
        "OPENBLAS_NUM_THREADS": "1",
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "margrave.kernels.compiler"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | settings,
        start_new_session=True,  # Ctrl-C is the parent's to handle
    )


def _stop(child: subprocess.Popen) -> None:
    with suppress(BrokenPipeError), child:
        child.kill()

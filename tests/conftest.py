import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session", autouse=True)
def lasting_compiler():
    """A compiler that stays between tests need not import Numba and type its helpers again."""
    from margrave.kernels import compile_client

    compile_client._IDLE_SECONDS = 600


@pytest.fixture(scope="session")
def shared() -> Path:
    """The folder of real data sets and other programs' files, beside the repository."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the real data sets in ../shared are not here")
    return folder


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.svm"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    """Run a command in this process and check its exit status."""
    from margrave.cli import margrave

    def run(*arguments, status=0):
        result = CliRunner().invoke(margrave, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def spawn():
    """Start a command in a process of its own, with pipes unless told otherwise."""
    started = []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it

    def start(*arguments, **settings):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "margrave", *map(str, arguments)]
        started.append(subprocess.Popen(command, **pipes | settings))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def unprivileged():
    if os.geteuid() == 0:
        pytest.skip("permissions do not bind the superuser")


@pytest.fixture(scope="session")
def pets(tmp_path_factory) -> Path:
    """A folder with `train` and `test` files of three noisy classes, and their logistic `model`."""
    import margrave

    folder, random = tmp_path_factory.mktemp("pets"), np.random.default_rng(0)
    centres = random.normal(size=(3, 6))
    for name in ("train", "test"):
        lines = []
        for pet in random.integers(3, size=150):
            values = centres[pet] + random.normal(size=6)
            pairs = " ".join(f"{id_}:{value:.3f}" for id_, value in enumerate(values, 1))
            lines.append(f"{('cat', 'dog', 'eel')[pet]} {pairs}\n")
        (folder / name).write_text("".join(lines))
    margrave.train(folder / "train", loss="logistic").save(folder / "model")
    return folder

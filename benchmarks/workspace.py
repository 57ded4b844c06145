"""The work folder: peers' environments, data files and calibration, each made on first use."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORES = 2

# These pin OpenBLAS to kernels for an older processor. Peers get the ones it would choose.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def peer_variables() -> dict[str, str]:
    """Environment variables for a peer's process."""
    kept = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
    return kept | {"PYTHONPATH": str(ROOT)}


@dataclass(frozen=True)
class Workspace:
    folder: Path
    shared: Path

    @classmethod
    def of(cls, args: argparse.Namespace) -> "Workspace":
        return cls(args.work.resolve(), args.shared.resolve())

    def file(self, name: str, write: Callable[[Path], object]) -> Path:
        """The file of this name. If it is missing, `write` makes it, whole or not at all."""
        path = self.folder / name
        if not path.exists():
            log(f"making {path}")
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f"{path.name}.{os.getpid()}.part")
            try:
                write(partial)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        return path

    def output(self, name: str) -> Path:
        """A path for a timed command to write to."""
        (self.folder / "output").mkdir(parents=True, exist_ok=True)
        return self.folder / "output" / name

    def python(self, peer: str) -> Path:
        """The interpreter of an environment that holds requirements/PEER.txt."""
        requirements = ROOT / "benchmarks" / "requirements" / f"{peer}.txt"
        home = self.folder / "environments" / peer
        python, installed = home / "bin" / "python", home / "requirements.txt"
        if not installed.exists() or installed.read_text() != requirements.read_text():
            log(f"installing {peer}")
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
            pip = ["uv", "pip"] if find_spec("uv") else ["pip"]
            target = ["--python", python]
            install = ["install", *target] if "uv" in pip else [*target, "install"]
            command = [sys.executable, "-m", *pip, *install, "--quiet", "-r", requirements]
            subprocess.run(command, check=True)
            installed.write_text(requirements.read_text())
        return python


def argument_parser(module: str, budget: float | None = 2) -> argparse.ArgumentParser:
    """A parser of the options that the benchmarks share."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}")
    add = parser.add_argument
    add("--work", type=Path, default=ROOT / "build" / "benchmarks", help="the work folder")
    add("--shared", type=Path, default=ROOT.parent / "shared", help="has data/, tools/synth.py")
    if budget:
        add("--budget", type=float, default=budget, help="the seconds after which repeats stop")
    return parser

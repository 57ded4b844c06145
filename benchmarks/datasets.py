"""The data sets, as SVMlight files and as arrays."""

import gzip
import lzma
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from .arrays import Arrays, read_arrays, write_arrays
from .shapes import SHAPES
from .workspace import Workspace, peer_variables

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist

# Arguments of the generator, tools/synth.py in the shared folder.
SYNTHETIC = {
    "text-15k.train": "text --rows 15564",
    "text-15k.test": "text --rows 15564 --seed 4",
    "text-518k.train": "text --rows 518571 --seed 2",
    "text-5m.train": "text --rows 5185710 --seed 3",
    "sensor-79k.train": "sensor --rows 78823",
    "sensor-79k.test": "sensor --rows 19705 --seed 2",
    "sensor-4m.train": "sensor --rows 4000000 --seed 3",
}


def title(name: str) -> str:
    """The set's name for a table."""
    synthetic = f"{name}.train" in SYNTHETIC or name in ("binary-518k", *SHAPES)
    return f"{name} (synthetic)" if synthetic else name


def svmlight_file(space: Workspace, name: str, part: str = "train") -> Path:
    file = f"{name}.{part}"
    if file in SYNTHETIC:
        return space.file(file, partial(_generate, space, SYNTHETIC[file]))
    if name == "binary-518k":
        return space.file(file, partial(_merge_classes, space))
    return space.file(file, partial(_decompress, space.shared / "data" / f"{file}.xz"))


def vw_file(space: Workspace, name: str, part: str = "train") -> Path:
    """The same rows in Vowpal Wabbit's format, where numeric ids are used without hashing."""

    def write(path: Path) -> None:
        with svmlight_file(space, name, part).open("rb") as lines, path.open("wb") as out:
            out.writelines(line.replace(b" ", b" | ", 1) for line in lines)

    return space.file(f"{name}.{part}.vw", write)


def arrays_file(space: Workspace, name: str) -> Path:
    """The training rows as arrays. A peer parses them, so no reference depends on our reader."""

    def write(path: Path) -> None:
        if name == "fashion-mnist":
            write_arrays(path, _fashion_mnist())
        elif name in SHAPES:
            write_arrays(path, SHAPES[name].make())
        else:
            load = [space.python("svmloader"), "-m", "benchmarks.peers.load", "svmloader"]
            source = svmlight_file(space, name)
            subprocess.run([*load, source, path], check=True, env=peer_variables())

    return space.file(f"arrays/{name}.npz", write)


def arrays(space: Workspace, name: str) -> Arrays:
    return read_arrays(arrays_file(space, name))


def _decompress(source: Path, path: Path) -> None:
    with lzma.open(source) as packed, path.open("wb") as out:
        shutil.copyfileobj(packed, out)


def _generate(space: Workspace, arguments: str, path: Path) -> None:
    kind, *options = arguments.split()
    generator = space.shared / "tools" / "synth.py"
    subprocess.run([sys.executable, generator, kind, path, *options], check=True)


def _merge_classes(space: Workspace, path: Path) -> None:
    """Write text-518k with classes 1 to 4 as +1 and the rest as -1."""
    with svmlight_file(space, "text-518k").open("rb") as lines, path.open("wb") as out:
        for line in lines:
            label, features = line.split(b" ", 1)
            out.write((b"+1 " if int(label) <= 4 else b"-1 ") + features)


def _fashion_mnist() -> Arrays:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8)[header:]

    labels = read("train-labels-idx1-ubyte.gz", 8)
    pixels = read("train-images-idx3-ubyte.gz", 16).reshape(len(labels), -1)
    return Arrays.of(pixels / np.float32(255), labels)

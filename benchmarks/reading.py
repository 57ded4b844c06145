"""Reading text of many shapes, beside the fastest readers: `python -m benchmarks.reading`.

In Python the work is a file to a matrix. For the command it is `margrave split`, start-up and the
store's writing included, beside the peer's whole process.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

import margrave
from margrave.data.chunks import concatenate
from margrave.data.sources import Stream
from margrave.data.text.formats import detect, open_reader

from . import report
from .machine import memory_bandwidth
from .timing import interleave
from .workspace import CORES, Workspace, argument_parser, log, peer_variables

TARGET = 2
PACKERS = {".gz": "gzip", ".zst": "zstd", ".xz": "xz", ".bz2": "bzip2"}  # programs
HEADER = [
    *("Shape", "MB", "Python", "MB/s", "Of bandwidth", "Fastest peer", "Its time", "Speed-up"),
    *("Target", "Command", "Speed-up"),
]


class Shape(NamedTuple):
    title: str
    rows: int = 40_000
    entries: int = 50  # in each row
    features: int = 50_000
    classes: int = 2
    value: str = "%.6g"
    orders: int = 0  # of magnitude, either side of 1
    ending: str = ".svm"
    threads: int = CORES

    @property
    def file_name(self) -> str:
        return "-".join(map(str, self[1:-2])).replace("%.", "") + self.ending


SHAPES = {
    "usual": Shape("50 non-zeros a row"),
    "one-thread": Shape("The same, one thread", threads=1),
    "digits": Shape("17-digit values", rows=20_000, value="%.17g"),
    "exponents": Shape("17 digits and exponents", rows=20_000, value="%.16e", orders=30),
    "short": Shape("3 non-zeros a row", rows=600_000, entries=3),
    "long": Shape("20,000 non-zeros a row", rows=100, entries=20_000, features=1_000_000),
    "wide": Shape("10 million distinct features", rows=200_000, features=10**7, value="%.1f"),
    "classes": Shape("1,000 classes", rows=200_000, entries=10, classes=1000),
    "tiny": Shape("200 rows", rows=200),
    **{name: Shape(name, rows=20_000, ending=f".svm{end}") for end, name in PACKERS.items()},
    "vw": Shape("Vowpal Wabbit text, hashed names", ending=".vw"),
}


class Timing(NamedTuple):
    seconds: float  # of the whole process, if there is one
    reading: float
    size: tuple[int, ...] = ()  # rows and non-zeros


def text_file(space: Workspace, shape: Shape) -> Path:
    def pack(path: Path) -> None:
        plain = text_file(space, shape._replace(ending=".svm"))
        with path.open("wb") as out:
            subprocess.run([packer, "-c", plain], stdout=out, check=True)

    packer = PACKERS.get(Path(shape.file_name).suffix)
    return space.file(f"reading/{shape.file_name}", pack if packer else partial(_write, shape))


def _write(shape: Shape, path: Path) -> None:
    """Each of a row's ids comes from a band of its own, and all of a band are used equally."""
    random, band = np.random.default_rng(0), shape.features // shape.entries
    size = shape.rows, shape.entries
    places = np.arange(shape.rows)[:, None] + random.integers(band, size=shape.entries)
    table = np.empty((shape.rows, 1 + 2 * shape.entries))
    table[:, 0] = random.integers(shape.classes, size=shape.rows)
    table[:, 1::2] = 1 + random.permuted(places % band, axis=0) + band * np.arange(shape.entries)
    table[:, 2::2] = random.uniform(0.1, 1, size) * random.choice([-1, 1], size)
    table[:, 2::2] *= 10.0 ** random.integers(-shape.orders, shape.orders + 1, size)
    head, name = ("%d |text", "word%d") if shape.ending == ".vw" else ("%d", "%d")
    np.savetxt(path, table, head + f" {name}:{shape.value}" * shape.entries)


def in_python(path: Path, shape: Shape) -> Timing:
    start = time.perf_counter()
    if shape.threads == CORES and shape.ending != ".vw":
        X, _ = margrave.load_svmlight(path)
        size = X.shape[0], X.nnz
    else:
        data = concatenate(open_reader(path, detect(path), threads=shape.threads))
        size = len(data), len(data.rows.ids)
    seconds = time.perf_counter() - start
    return Timing(seconds, seconds, size)


def unpacking(path: Path) -> Timing:
    start, buffer = time.perf_counter(), memoryview(bytearray(1 << 20))
    with Stream(str(path)) as stream:
        while stream.fill(buffer):
            pass
    return Timing(*[time.perf_counter() - start] * 2)


def process(*command: object) -> Timing:
    """A peer prints its seconds of reading, and the size."""
    start = time.perf_counter()
    words = subprocess.check_output(list(map(str, command)), env=peer_variables()).split()
    return Timing(time.perf_counter() - start, float(words[0]), tuple(map(int, words[1:])))


def by_command(path: Path, shape: Shape, store: Path) -> Timing:
    words = "split", path, "-o", store, "--threads", str(shape.threads), "--quiet"
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "margrave", *words], check=True, capture_output=True)
    return Timing(*[time.perf_counter() - start] * 2)


def peers(space: Workspace, path: Path) -> dict[str, Callable[[], Timing]]:
    def peer(name: str, module: str, *words: str) -> Callable[[], Timing]:
        return partial(
            process, space.python(name), "-m", f"benchmarks.peers.{module}", *words, path
        )

    if path.suffix == ".vw":
        return {"Vowpal Wabbit": peer("vowpalwabbit", "parse_vw")}
    return {name: peer(name, "load", name) for name in ("svmloader", "scikit-learn")}


def line(space: Workspace, shape: Shape, bandwidth: float, budget: float) -> list[str]:
    path, store = text_file(space, shape), space.output("reading.store")
    rivals, packed = peers(space, path), path.suffix in PACKERS
    ours = {"python": partial(in_python, path, shape)}
    ours["command"] = partial(by_command, path, shape, store)
    log(shape.title)
    ours["python"]()  # loads the kernels, and brings the file into the page cache
    runs = interleave(
        ours | rivals | ({"unpack": partial(unpacking, path)} if packed else {}), budget
    )
    store.unlink()
    if len(sizes := {run.size for each in runs.values() for run in each} - {()}) > 1:
        raise RuntimeError(f"the readers of {path} disagree on rows and non-zeros: {sizes}")
    whole = {name: median(run.seconds for run in each) for name, each in runs.items()}
    read = {name: median(run.reading for run in each) for name, each in runs.items()}
    best, seconds = min(rivals, key=read.__getitem__), read["python"]
    size = text_file(space, shape._replace(ending=".svm") if packed else shape).stat().st_size
    verdict = report.verdict(f"{TARGET}x", read[best] >= TARGET * seconds)
    return [
        *(
            shape.title,
            f"{size / 1e6:.3g}",
            report.duration(seconds),
            f"{size / seconds / 1e6:.0f}",
        ),
        *(f"{size / seconds / bandwidth:.1%}", best, report.duration(read[best])),
        report.ratio(read[best] / seconds),
        verdict + (f"; unpacking takes {report.duration(read['unpack'])}" if packed else ""),
        report.duration(whole["command"]),
        report.ratio(min(map(whole.get, rivals)) / whole["command"]),
    ]


def measure(space: Workspace, names: list[str], budget: float) -> str:
    shapes = [SHAPES[name] for name in names]
    for ending in ".svm", ".vw":  # compiles what the command needs
        few = SHAPES["tiny"]._replace(ending=ending)
        margrave.split(text_file(space, few), space.output("reading.store"))
    bandwidths = {threads: memory_bandwidth(threads) for threads in (1, CORES)}
    lines = [line(space, shape, bandwidths[shape.threads], budget) for shape in shapes]
    rates = " and ".join(f"{rate / 1e9:.1f}" for rate in bandwidths.values())
    title = f"Reading synthetic text; 1 and {CORES} threads read memory at {rates} GB/s"
    return report.table(title, HEADER, lines)


def main() -> None:
    parser = argument_parser("benchmarks.reading", budget=0.4)
    add = parser.add_argument
    add("--shape", nargs="*", choices=SHAPES, default=list(SHAPES))
    args = parser.parse_args()
    print(measure(Workspace.of(args), args.shape, args.budget))


if __name__ == "__main__":
    main()

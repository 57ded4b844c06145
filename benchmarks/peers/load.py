"""Load one SVMlight file with a peer: `load PEER FILE [ARRAYS]`.

Prints the seconds taken and the numbers of rows and non-zeros, or saves the arrays.
"""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from ..arrays import Arrays, write_arrays

UNPACKERS = {".xz": "xz", ".zst": "zstd"}  # for the archives that no peer opens by itself


def main(peer: str, source: str, destination: str | None = None) -> None:
    if peer == "svmloader":
        from svmloader import load_svmfile

        load = partial(load_svmfile, dtype="f", zero_based=False)
    else:
        from sklearn.datasets import load_svmlight_file

        load = partial(load_svmlight_file, dtype="float32", zero_based=False)
    if Path(source).stat().st_size < 1 << 20:  # the cost of a first call would show
        load(source)
    start = time.perf_counter()
    if program := UNPACKERS.get(Path(source).suffix):
        unpacker = subprocess.Popen([program, "-dc", source], stdout=subprocess.PIPE)
        source = f"/dev/fd/{unpacker.stdout.fileno()}"
    X, y = load(source)
    seconds = time.perf_counter() - start
    if destination:
        write_arrays(Path(destination), Arrays.of(X, y))
    else:
        print(seconds, X.shape[0], X.nnz)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Load one SVMlight file with a peer: `load PEER FILE [ARRAYS]`.

Prints the seconds taken and the numbers of rows and non-zeros, or saves the arrays.
"""

import sys
import time
from functools import partial
from pathlib import Path

from ..arrays import Arrays, write_arrays


def main(peer: str, source: str, destination: str | None = None) -> None:
    if peer == "svmloader":
        from svmloader import load_svmfile

        load = partial(load_svmfile, dtype="f", zero_based=False)
    else:
        from sklearn.datasets import load_svmlight_file

        load = partial(load_svmlight_file, dtype="float32", zero_based=False)
    start = time.perf_counter()
    X, y = load(source)
    seconds = time.perf_counter() - start
    if destination:
        write_arrays(Path(destination), Arrays.of(X, y))
    else:
        print(seconds, X.shape[0], X.nnz)


if __name__ == "__main__":
    main(*sys.argv[1:])

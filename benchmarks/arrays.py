"""A data set in memory, and the file that carries it between environments."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


class Arrays(NamedTuple):
    X: sparse.csr_matrix  # float32; column j holds feature id j + 1
    y: np.ndarray

    @classmethod
    def of(cls, X: Any, y: np.ndarray) -> "Arrays":
        return cls(sparse.csr_matrix(X, dtype=np.float32), y.astype(np.int64))

    def positives(self) -> np.ndarray:
        """The positive label of each one-against-all problem. Two classes make one problem."""
        classes = np.unique(self.y)
        return classes[1:] if len(classes) == 2 else classes


def write_arrays(path: Path, data: Arrays) -> None:
    X, y = data
    with path.open("wb") as out:
        np.savez(out, values=X.data, columns=X.indices, starts=X.indptr, shape=X.shape, y=y)


def read_arrays(path: Path) -> Arrays:
    with np.load(path) as file:
        parts = file["values"], file["columns"], file["starts"]
        return Arrays(sparse.csr_matrix(parts, shape=tuple(file["shape"])), file["y"])

"""Synthetic data in unusual shapes. `SHAPES[name].make(scale)` has `scale` times the usual rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .arrays import Arrays


def documents(
    rows: int, classes: int, length: int, words: int, counts: bool = False, seed: int = 0
) -> Arrays:
    """Words by Zipf's law, a quarter of them from the class's own order. A label in 20 is random.

    Rows have unit length, unless they hold the raw `counts`.
    """
    random = np.random.default_rng(seed)
    y = random.permutation(rows) % classes
    lengths = 1 + random.poisson((length - 1) * random.gamma(6, 1 / 6, rows))
    row = np.repeat(np.arange(rows), lengths)
    word = (words ** random.random(len(row))).astype(np.int64)
    word += (random.random(len(row)) < 0.25) * random.integers(words, size=classes)[y[row]]
    X = _matrix(row, random.permutation(words)[word % words], rows, words)
    if not counts:
        X.data = np.log1p(X.data) * np.log(rows / X.getnnz(axis=0)[X.indices] + 1)
    return Arrays.of(X if counts else _unit_rows(X), _with_noise(y, 0.05, random))


def clicks(rows: int, sizes: tuple[int, ...], zipf: bool = True, seed: int = 0) -> Arrays:
    """One value of each of several categorical fields, and a logistic label."""
    random = np.random.default_rng(seed)
    draws, firsts = random.random((rows, len(sizes))), np.cumsum([0, *sizes])
    values = (np.power(sizes, draws) if zipf else np.multiply(sizes, draws)).astype(np.int64)
    row = np.repeat(np.arange(rows), len(sizes))
    X = _matrix(row, (values + firsts[:-1]).ravel(), rows, firsts[-1])
    signal = X @ random.normal(size=firsts[-1])
    y = 2 * (signal - signal.mean()) / signal.std() + random.logistic(size=rows) > 1
    return Arrays.of(X, y + 1)


def profiles(rows: int, length: int, features: int, classes: int = 4, seed: int = 0) -> Arrays:
    """Long rows of unit length: `length` values, a little larger in the class's own features."""
    random = np.random.default_rng(seed)
    y = random.permutation(rows) % classes
    row, stride = np.repeat(np.arange(rows), length), features // length
    column = np.tile(np.arange(length) * stride, rows) + random.integers(stride, size=len(row))
    X = _matrix(row, column, rows, features)
    X.data = random.exponential(size=X.nnz) * (1 + 0.3 * (X.indices % 11 == y[row]))
    return Arrays.of(_unit_rows(X), _with_noise(y, 0.05, random))


def readings(
    rows: int, classes: int, width: int, noise: float, unscaled: bool = False, seed: int = 0
) -> Arrays:
    """Correlated dense columns, labelled by the greatest of noisy linear scores.

    `unscaled` columns have units from 0.01 to 1,000, and means of a few units.
    """
    random = np.random.default_rng(seed)
    mixing = random.normal(size=(width, width)) / np.sqrt(np.arange(1, width + 1))[:, None]
    directions = random.normal(size=(width, classes))
    X = random.normal(size=(rows, width)) @ (mixing / np.linalg.norm(mixing, axis=0))
    scores = X @ directions
    y = (scores / scores.std(axis=0) + noise * random.normal(size=scores.shape)).argmax(axis=1)
    if unscaled:
        X = (X + random.uniform(0, 4, width)) * np.logspace(-2, 3, width)
    return Arrays.of(X, y + 1)


def _matrix(row: np.ndarray, column: np.ndarray, rows: int, width: int) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(row), np.float32), (row, column)), (rows, width))


def _unit_rows(X: sparse.csr_matrix) -> sparse.csr_matrix:
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    return X


def _with_noise(y: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    return 1 + np.where(random.random(len(y)) < share, random.permutation(y), y)


class Shape(NamedTuple):
    about: str
    rows: int
    generate: Callable[[int], Arrays]  # labels count from 1
    dense: bool = False

    def make(self, scale: float = 1) -> Arrays:
        return self.generate(round(self.rows * scale))


_text = partial(documents, length=60, words=50_000)
_dense = partial(readings, width=40, noise=0.5)
SHAPES = {
    "tiny-text": Shape("200 rows of text, 5 classes", 200, partial(_text, classes=5, words=3000)),
    "tiny-dense": Shape("200 dense rows, 2 classes", 200, partial(_dense, classes=2), True),
    "text-2": Shape("Text, 2 classes", 60_000, partial(_text, classes=2)),
    "text-9": Shape("Text, 9 classes", 30_000, partial(_text, classes=9)),
    "text-1000": Shape(
        "Text, 1,000 classes", 10_000, partial(documents, classes=1000, length=30, words=10_000)
    ),
    "dense-9": Shape("Dense, 9 classes", 20_000, partial(_dense, classes=9), True),
    "wide": Shape(
        "10 million distinct features",
        400_000,
        partial(clicks, sizes=(400_000,) * 40, zipf=False),
    ),
    "short-rows": Shape("Rows of 3 non-zeros", 400_000, partial(clicks, sizes=(30, 2000, 50_000))),
    "long-rows": Shape(
        "Rows of 20,000 non-zeros", 400, partial(profiles, length=20_000, features=200_000)
    ),
    "unscaled": Shape(
        "Unscaled dense columns", 20_000, partial(_dense, classes=4, unscaled=True), True
    ),
    "counts": Shape("Unscaled word counts", 20_000, partial(_text, classes=6, counts=True)),
    "separable": Shape(
        "Nearly separable dense rows", 50_000, partial(_dense, classes=2, noise=0.005), True
    ),
}

"""The data as Vowpal Wabbit likes it best: its own text, small ids, and rows shuffled once."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from margrave.compare import vw
from margrave.compare.inputs import Data
from margrave.data.chunks import Chunk


def write(train: Data, test: Data, folder: Path, seed: int) -> None:
    classes, ids = train.classes, np.empty(0, np.uint32)
    for chunk in train.chunks():
        ids = np.union1d(ids, chunk.rows.ids)
    labels = [-1, 1] if len(classes) == 2 else range(1, len(classes) + 1)
    labels_or_unseen = np.array([*labels, 0])

    def labelled(data: Data) -> Iterator[tuple[Chunk, np.ndarray]]:
        label_of_spelling = labels_or_unseen[classes.match_spellings(data.spellings)]
        return ((chunk, label_of_spelling[chunk.labels]) for chunk in data.chunks())

    with (folder / vw.TEST).open("wb") as rows, (folder / vw.TRUTH).open("w") as truth:
        for chunk, given in labelled(test):
            rows.writelines(_lines(chunk, np.ones_like(given), ids))
            truth.writelines(f"{label}\n" for label in given.tolist())
    lines = (line for chunk, given in labelled(train) for line in _lines(chunk, given, ids))
    _write_shuffled(lines, folder / vw.TRAIN, seed)
    (folder / vw.FEATURES).write_text(json.dumps(len(ids)))


def _lines(chunk: Chunk, labels: np.ndarray, ids: np.ndarray) -> Iterator[bytes]:
    """A feature is named by its place among `ids`, and left out if it has none."""
    rows, known = chunk.rows, np.isin(chunk.rows.ids, ids)
    pairs = np.column_stack([np.searchsorted(ids, rows.ids), rows.values])[known].ravel().tolist()
    ends = np.append(0, np.cumsum(known))[rows.offsets].tolist()
    weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
    for label, weight, start, end in zip(labels, weights, ends, ends[1:], strict=False):
        line = b"%d %.7g |" + b" %d:%.7g" * (end - start) + b"\n"
        yield line % (label, weight, *pairs[2 * start : 2 * end])


def _write_shuffled(lines: Iterator[bytes], path: Path, seed: int) -> None:
    unshuffled = path.with_suffix(".unshuffled")
    with unshuffled.open("w+b") as source, path.open("wb") as out:
        lengths = np.fromiter(map(source.write, lines), np.int64)
        starts = np.cumsum(lengths) - lengths
        for row in np.random.default_rng(seed).permutation(len(lengths)):
            source.seek(starts[row])
            out.write(source.read(lengths[row]))
    unshuffled.unlink()

"""The rows and files of the warm-up's jobs."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import margrave
from margrave.cli.warmup.jobs import Sample

_ROWS, _NARROW, _WIDE = 66, 24, 4500


def rows_of(sample: Sample) -> tuple[Any, Any, dict[str, Any]]:
    """X, y, and the keywords that pose the task."""
    random, numbers = np.random.default_rng(0), np.arange(_ROWS)
    X = random.normal(size=(_ROWS, _WIDE if sample.wide else _NARROW))
    if not sample.dense:
        X *= random.random(X.shape) < (0.05 if sample.wide else 0.35)
    if sample.wide:
        X /= np.linalg.norm(X, axis=1, keepdims=True)
        X = X if sample.dense else np.hstack([X, 0 * X])  # unused columns are renumbered
    else:
        X[:, 1], X[:, -1] = X[:, 0], 0
        X *= 1e7
    y: Any = numbers % sample.classes
    if sample.task == "multilabel":
        y = np.eye(sample.classes)[y]
    queries = {"qid": numbers // 6} if sample.task == "rank" else {}
    rows = X if sample.dense else sparse.csr_array(X)[:, ::-1]  # whose ids then fall
    return rows, y, {"task": sample.task, **queries}


def _dump(path: Path, task: str = "classify", dense: bool = False) -> None:
    X, y, posed = rows_of(Sample(dense, 2 if dense else 3, task=task))
    X = np.pad(X if dense else X[:, -6:].toarray(), ((0, 0), (1, 0))) / 1e7  # ids start at 1
    X = X if dense else sparse.csr_array(X)
    margrave.dump_svmlight(X, y, path, multilabel=task == "multilabel", query_id=posed.get("qid"))


def _rewrite(*changes: tuple[str, str]) -> Callable[[Path], None]:
    """A writer of the sparse file with these substitutions."""

    def write(path: Path) -> None:
        _dump(path)
        text = path.read_text()
        for pattern, replacement in changes:
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        path.write_text(text)

    return write


FILES: dict[str, Callable[[Path], Any]] = {
    "sparse.svm": _dump,
    "dense.svm": partial(_dump, dense=True),
    "words.svm": _rewrite((r"^(?=\d)", "class")),
    "huge-ids.svm": _rewrite((":", "00000000:")),
    "text.vw": _rewrite((r"^(\d)", r"1\1 |a word |b")),
    "weights.txt": lambda path: path.write_text("2\n" * _ROWS),
    **{f"{task}.svm": partial(_dump, task=task) for task in ("rank", "multilabel", "regress")},
}

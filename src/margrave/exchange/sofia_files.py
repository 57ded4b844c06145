"""sofia-ml's model file and results file. Numbers are written as C's `%g` writes them."""

import codecs
import math
from pathlib import Path

import numpy as np

from margrave.errors import ModelError
from margrave.exchange.tables import formatted
from margrave.files import atomic_output


def read_model(path: str) -> np.ndarray:
    """The float32 weights on the file's one line."""
    lines = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8).strip().splitlines()
    if not lines:
        raise ModelError(f"{path}: the model file is empty")
    if lines[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ModelError(f"{path}: the file is UTF-16; save it as UTF-8")
    if len(lines) > 1:
        raise ModelError(f"{path}: this is not a sofia-ml model, which is one line of weights")
    tokens = lines[0].split()
    with np.errstate(over="ignore"):
        weights = np.fromiter(map(_number, tokens), np.float32, len(tokens))
    if len(bad := np.flatnonzero(~np.isfinite(weights))):
        token = tokens[bad[0]][:40].decode(errors="replace")
        raise ModelError(f"{path}, line 1: weight {bad[0]} is {token!r}, not a finite number")
    return weights


def _number(token: bytes) -> float:
    try:
        return float(token)
    except ValueError:
        return math.nan


def write_model(path: str, weights: np.ndarray) -> None:
    with atomic_output(path) as out:
        out.writelines(formatted(b"%g ", weights[:-1]))
        out.writelines(formatted(b"%g\n", weights[-1:]))


def write_results(path: str, predictions: np.ndarray, labels: np.ndarray) -> None:
    with atomic_output(path) as out:
        out.writelines(formatted(b"%g\t%g\n", np.column_stack([predictions, labels])))

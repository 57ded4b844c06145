"""sofia-ml's model file and results file. Numbers are written as C's `%g` writes them."""

import codecs
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from margrave.errors import ModelError
from margrave.exchange.tables import BadNumber, blocks, formatted, read_numbers
from margrave.files import atomic_output


def read_model(path: str) -> np.ndarray:
    """The float32 weights on the file's one line."""
    with Path(path).open("rb") as file:
        head = file.read(io.DEFAULT_BUFFER_SIZE).removeprefix(codecs.BOM_UTF8)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ModelError(f"{path}: the file is UTF-16; save it as UTF-8")
        try:
            weights = read_numbers(_one_line(path, blocks(head, file)))
        except BadNumber as bad:
            place = f"{path}, line {1 + bad.lines}: weight {bad.index}"
            raise ModelError(f"{place} is {bad}, not a finite number") from None
    if not len(weights):
        raise ModelError(f"{path}: the model file is empty")
    return weights


def _one_line(path: str, text: Iterable[bytes]) -> Iterator[bytes]:
    end = b""  # the last character so far, and any line break after it
    for block in text:
        line = (joined := (end + block).lstrip()).rstrip()
        if b"\n" in line or b"\r" in line:
            raise ModelError(f"{path}: this is not a sofia-ml model, which is one line of weights")
        end = line[-1:] + joined[len(line) :].strip(b" \t\v\f")[:1]
        yield block


def write_model(path: str, weights: np.ndarray) -> None:
    with atomic_output(path) as out:
        out.writelines(formatted(b"%g ", weights[:-1]))
        out.writelines(formatted(b"%g\n", weights[-1:]))


def write_results(path: str, predictions: np.ndarray, labels: np.ndarray) -> None:
    with atomic_output(path) as out:
        out.writelines(formatted(b"%g\t%g\n", np.column_stack([predictions, labels])))

"""Reading a file of row weights: one finite, non-negative number on each line."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from os import PathLike

import numpy as np

from margrave.data.labels import NOT_FINITE, NUMBER
from margrave.data.sources import display_name, expand
from margrave.data.text.cutting import Cutter, LineTooLong
from margrave.data.text.faults import not_text, quoted
from margrave.errors import DataError

PIECE_BYTES = 1 << 16
LARGEST_WEIGHT = float(np.finfo(np.float32).max)


def read_weights(path: str | PathLike[str]) -> Iterator[np.ndarray]:
    """The weights in order, as float64 arrays of bounded length. Blank and `#` lines hold none."""
    for source in expand(path):
        name, lines_done, count = display_name(source), 0, 0
        cutter = Cutter([source], PIECE_BYTES)
        try:
            with closing(cutter.pieces()) as pieces:
                for piece in pieces:
                    text = bytes(piece.text[: piece.size])
                    cutter.recycle(piece)
                    if not lines_done and (cause := not_text(text[:256])):
                        raise DataError(f"{name}, line 1: {cause}")
                    lines = text.splitlines()
                    weights = _parse(text, lines, name, lines_done)
                    lines_done += len(lines)
                    count += len(weights)
                    if len(weights):
                        yield weights
        except LineTooLong as error:
            raise DataError(f"{name}, line {lines_done + 1}: {error}") from None
        if not count:
            raise DataError(f"{name}: the file is empty; it holds no weights")


def _parse(text: bytes, lines: list[bytes], name: str, lines_done: int) -> np.ndarray:
    with suppress(ValueError):  # plain numbers go at once; anything else line by line
        weights = np.array([float(line) for line in lines if line])
        if b"_" not in text and ((weights >= 0) & (weights <= LARGEST_WEIGHT)).all():
            return weights
    found = []
    for number, line in enumerate(lines, start=lines_done + 1):
        token = line.decode("utf-8-sig", errors="replace").split("#")[0].strip()
        if token:
            if cause := _fault(token):
                raise DataError(f"{name}, line {number}: the weight {quoted(token)} {cause}")
            found.append(float(token))
    return np.array(found)


def _fault(token: str) -> str | None:
    if re.fullmatch(r"[0-9]*,[0-9]+", token):
        return "has a decimal comma; write a point"
    if NOT_FINITE.fullmatch(token):
        return "is not finite"
    if not NUMBER.fullmatch(token):
        return "is not a number; the file must hold one number on each line"
    if float(token) < 0:
        return "is negative"
    return "is beyond the range of float32 (3.4e38)" if float(token) > LARGEST_WEIGHT else None

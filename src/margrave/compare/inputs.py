"""Getting the data ready, off the clock: plain local files that every run can read again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from margrave.data.budget import MIB
from margrave.data.chunks import Chunk
from margrave.data.inputs import format_of, open_paths
from margrave.data.labels import Classes, classes_of_spellings
from margrave.data.sources import Stream, display_name, stored_size, suffixes
from margrave.data.text.formats import TextFormat
from margrave.data.weighting import Tally
from margrave.errors import DataError
from margrave.options import Options


@dataclass(frozen=True)
class Data:
    """Files that have been read through once without a fault."""

    files: list[str]
    text_format: TextFormat
    spellings: list[str]
    counts: np.ndarray  # the rows of each spelling
    entries: int

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def classes(self) -> Classes:
        return classes_of_spellings(self.spellings)[0]

    def chunks(self) -> Iterator[Chunk]:
        return iter(open_paths(self.files, self.text_format))

    def rows_by_class(self, classes: Classes) -> dict[str, int]:
        """Labels of no class keep their own spelling."""
        rows = dict.fromkeys(classes.names, 0)
        places = classes.match_spellings(self.spellings)
        for spelling, place, count in zip(self.spellings, places, self.counts, strict=False):
            name = classes.names[place] if place >= 0 else spelling
            rows[name] = rows.get(name, 0) + int(count)
        return rows


def prepare(
    sources: list[str], stem: Path, options: Options, remembered: TextFormat | None = None
) -> Data:
    """Check and count the rows. Copies, where they are needed, are named after `stem`."""
    files = [_plain(source, Path(f"{stem}-{at}")) for at, source in enumerate(sources)]
    with _naming(dict(zip(files, sources, strict=True))):
        text_format = format_of(files, options, remembered)
        reader, tally, entries = (
            open_paths(files, text_format),
            Tally(np.zeros(0), np.zeros(0), 0),
            0,
        )
        for chunk in reader:
            tally = tally.plus(Tally.of(chunk.labels, None, len(reader.spellings)))
            entries += chunk.rows.values.size
    return Data(files, text_format, reader.spellings, tally.rows, entries)


def _plain(source: str, stem: Path) -> str:
    """The source itself, or a copy of what a URL, a pipe or an archive holds."""
    kind, codec = suffixes(source)
    if not codec and stored_size(source) is not None:
        return source
    copy, buffer = Path(f"{stem}{kind}"), memoryview(bytearray(MIB))
    with Stream(source) as stream, copy.open("wb") as out:
        while not stream.ended:
            out.write(buffer[: stream.fill(buffer)])
    return str(copy)


@contextmanager
def _naming(sources: dict[str, str]) -> Iterator[None]:
    """Make errors name the user's sources, and not their copies."""
    try:
        yield
    except DataError as error:
        message = str(error)
        for file, source in sources.items():
            message = message.replace(file, display_name(source))
        raise DataError(message) from None

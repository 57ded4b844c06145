"""Files as a stream of chunks: text, tables and stores, with their row weights."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, takewhile
from typing import Any, Protocol, cast

import numpy as np

from margrave.data.budget import MIB
from margrave.data.chunks import Chunk
from margrave.data.disk import Disk
from margrave.data.encoding import renumbered
from margrave.data.input_formats import format_of, new_ids, open_store
from margrave.data.schema import Schema
from margrave.data.sources import Paths, display_name, expand, is_paths
from margrave.data.store.reader import is_store
from margrave.data.table_format import TableFormat, schema_of
from margrave.data.tags import as_tags, translated
from margrave.data.text.formats import TextFormat, detect, open_reader
from margrave.data.text.spellings import grades_of
from margrave.data.weighting import checked_row_weights, weight_array
from margrave.errors import DataError

_WEIGHTS_AT_ONCE = 1 << 16


class Reader(Protocol):
    sources: list[str]
    first_unlabelled: str | None

    @property
    def spellings(self) -> list[str]:
        """The labels met so far, which the chunks' labels index."""

    def __iter__(self) -> Iterator[Chunk]: ...

    def stop(self) -> None:
        """End the iteration soon."""


def label_options(task: str | None) -> dict[str, Any]:
    """The options with which a reader gives a task's labels."""
    return {"grades": task in ("rank", "regress"), "multilabel": task == "multilabel"}


def open_paths(
    paths: Paths, text_format: TextFormat | None = None, disk: Disk | None = None, **options: Any
) -> Reader:
    """A reader of text files or tables, stores, or both. The options are those of `TextReader`.

    Without a format, files are taken for text.
    """
    sources = expand(paths)
    if any(map(is_store, sources)):
        text_format = text_format or format_of(sources)
        return _WithStores(sources, text_format, disk or Disk(None), options)
    return _open_files(sources, text_format or detect(sources), options)


def _open_files(sources: list[str], text_format: TextFormat, options: dict[str, Any]) -> Reader:
    if isinstance(text_format, TableFormat):
        from margrave.data.tables.reader import TableReader

        return TableReader(sources, text_format, **options)
    return open_reader(sources, text_format, **options)


class _WithStores:
    def __init__(
        self, sources: list[str], text_format: TextFormat, disk: Disk, options: dict[str, Any]
    ) -> None:
        self.sources, self._format, self._options = sources, text_format, options
        self._stores = {s: open_store(s, text_format, disk) for s in sources if is_store(s)}
        self._numbers: dict[str, int] = {}
        self.spellings: list[str] = []
        self.first_unlabelled: str | None = None
        needs_qids = options.get("query_id") is True and not options.get("loose_qids")
        self._has_qids: bool | None = needs_qids or None
        self._stopped = False
        self._text: Reader | None = None  # the last that was opened

    def stop(self) -> None:
        self._stopped = True
        if self._text:
            self._text.stop()

    def __iter__(self) -> Iterator[Chunk]:
        """Each of the files that a store was made from counts as a source."""
        first = 0
        for stored, group in groupby(self.sources, self._stores.__contains__):
            for sources in [[source] for source in group] if stored else [list(group)]:
                last = 0
                for chunk in self._of_store(*sources) if stored else self._of_text(sources):
                    self._check_qids(chunk, sources[0 if stored else chunk.source])
                    last = chunk.source
                    yield replace(chunk, source=first + last)
                first += last + 1

    def _of_text(self, sources: list[str]) -> Iterator[Chunk]:
        reader = self._text = _open_files(sources, self._format, self._options)
        if self._stopped:
            return
        yield from self._relabelled(reader, reader.spellings)
        self.first_unlabelled = self.first_unlabelled or reader.first_unlabelled

    def _of_store(self, source: str) -> Iterator[Chunk]:
        store, option = self._stores[source], self._options.get
        wanted = bool(option("query_id")), bool(option("comments"))
        chunks: Iterator[Chunk]
        chunks = store.chunks(option("chunk_bytes", MIB), option("on_progress"), *wanted)
        chunks = takewhile(lambda _: not self._stopped, chunks)
        if (ids := new_ids(store, self._format)) is not None:
            width = cast(Schema, schema_of(self._format)).width
            chunks = (replace(c, rows=renumbered(c.rows, ids), width=width) for c in chunks)
        if not option("need_labels", True):
            return chunks
        graded = store.has_qids if option("grades") == "auto" else option("grades")
        numbers = graded or (store.task == "regress" and option("any_labels"))
        store.check_task("multilabel" if option("multilabel") else "regress" if numbers else None)
        if store.task == "regress":
            return chunks
        if option("multilabel"):
            chunks = (replace(chunk, tags=as_tags(chunk.given)) for chunk in chunks)
        if not graded:
            return self._relabelled(chunks, store.spellings)
        grades = grades_of(store.spellings, source)
        return (replace(chunk, grades=grades.take(chunk.labels)) for chunk in chunks)

    def _check_qids(self, chunk: Chunk, source: str) -> None:
        present = chunk.qids is not None
        if self._has_qids not in (None, present):
            cause = "qids, though earlier rows have none" if present else "no qids, and needs them"
            raise DataError(f"{display_name(source)} has {cause}")
        self._has_qids = present

    def _relabelled(self, chunks: Iterable[Chunk], spellings: list[str]) -> Iterator[Chunk]:
        numbers = np.array([-1], np.int32)  # the last serves rows with no label
        for chunk in chunks:
            if new := spellings[len(numbers) - 1 :]:
                numbers = np.insert(numbers, -1, [self._number(spelling) for spelling in new])
            tags = chunk.tags and translated(chunk.tags, numbers)
            yield replace(chunk, labels=numbers.take(chunk.labels), tags=tags)

    def _number(self, spelling: str) -> int:
        if spelling not in self._numbers:
            self._numbers[spelling] = len(self.spellings)
            self.spellings.append(spelling)
        return self._numbers[spelling]


def check_count(rows: int, count: int, name: str) -> None:
    if rows != count:
        raise DataError(f"there are {rows:,} rows but {count:,} {name}")


def weight_parts(weights: Any) -> Iterator[np.ndarray]:
    """Row weights from a file or an array, checked, some at a time."""
    from margrave.data.text.weights import read_weights

    if is_paths(weights):
        parts: Iterable[np.ndarray] = read_weights(weights)
    else:
        array = weight_array(weights)
        parts = np.array_split(array, 1 + len(array) // _WEIGHTS_AT_ONCE)
    done = 0
    for part in parts:
        yield checked_row_weights(part, done)
        done += len(part)


def all_weights(weights: Any, rows: int) -> np.ndarray | None:
    """The weights of so many rows in one array, if there are any."""
    if weights is None:
        return None
    given = np.concatenate(list(weight_parts(weights)))
    check_count(rows, len(given), "weights")
    return given


def with_weights(chunks: Iterable[Chunk], weights: Any) -> Iterator[Chunk]:
    """The chunks, with any weights of their own multiplied by the given ones."""
    parts, waiting, rows, count = weight_parts(weights), np.empty(0, np.float32), 0, 0
    for chunk in chunks:
        rows += len(chunk)
        while count < rows and (part := next(parts, None)) is not None:
            waiting, count = np.append(waiting, part), count + len(part)
        if count >= rows:  # otherwise only count on, for the message
            taken, waiting = waiting[: len(chunk)], waiting[len(chunk) :]
            with np.errstate(over="ignore"):
                yield replace(
                    chunk, weights=taken * (1 if chunk.weights is None else chunk.weights)
                )
    check_count(rows, count + sum(map(len, parts)), "weights")

"""Reading tables as a stream of chunks.

The calling thread reads, and a pool parses and converts; pyarrow's own threads are not used. Labels
are numbered in file order, so no result depends on the number of threads.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from margrave.data.ahead import results_of
from margrave.data.budget import MIB
from margrave.data.chunks import Chunk
from margrave.data.encoding import Census
from margrave.data.schema import Schema
from margrave.data.sources import Excerpt, display_name, stored_size
from margrave.data.table_format import TableFormat
from margrave.data.tables.cells import Cells, not_a_number
from margrave.data.tables.labels import Labels
from margrave.data.tables.layout import Converted, Layout, Wanted, no_label
from margrave.data.tables.table import is_pipe, opened, reading_room
from margrave.errors import DataError, OptionError
from margrave.options import Options, SourceOptions
from margrave.threads import available_cores

_HEADER_BYTES = 1 << 16


class TableReader:
    """The rows of tables, in file order. The options are those of `TextReader`."""

    first_unlabelled: str | None = None

    def __init__(
        self, sources: list[str], form: TableFormat, *, threads: int | None = None,
        chunk_bytes: int = MIB, need_labels: bool = True, query_id: bool | str = False,
        grades: bool | str = False, multilabel: bool = False, prompt: bool = False,
        comments: bool = False, on_progress: Callable[[int, int | None], None] | None = None,
    ) -> None:  # fmt: skip
        self.sources, self._form, self._chunk_bytes = sources, form, chunk_bytes
        sizes = [size for size in map(stored_size, sources) if size is not None]
        self._total_bytes = sum(sizes) if len(sizes) == len(sources) else None
        prompt = prompt and self._total_bytes is None
        self._threads = 1 if prompt else threads or available_cores()
        self._on_progress, self._stopped = on_progress, False
        qids = bool(need_labels and query_id and form.schema.qid)
        training, keep = isinstance(form.options, Options), getattr(form.options, "keep", ())
        graded = qids if grades == "auto" else bool(grades)
        self._wanted = Wanted(need_labels, graded, multilabel, qids, training, keep)
        self._labels = Labels(multilabel)
        self._has_numbers = np.zeros(len(form.schema.numeric), bool)
        self._words: dict[int, DataError] = {}  # by numeric column, while it has no number

    @property
    def spellings(self) -> list[str]:
        return self._labels.spellings

    def stop(self) -> None:
        self._stopped = True

    def __iter__(self) -> Iterator[Chunk]:
        rows = 0
        for number, layout, found in self._each(Layout.converted):
            if found.labels:
                self._labels.number(found.chunk, found.labels, found.cells, *layout.label)
            self._note_words(layout, found)
            rows, found.chunk.source = rows + len(found.chunk), number
            yield found.chunk
        name = display_name(self.sources[0]) if len(self.sources) == 1 else "the data"
        if not (rows or self._stopped or isinstance(self.sources[0], Excerpt)):
            raise DataError(f"{name}: the table holds no rows")
        if self._wanted.training:
            self._labels.check_whole(name, rows)
        for column, error in self._words.items():
            if not self._has_numbers[column]:
                raise error

    def surveyed(self) -> Schema:
        """The schema with its categories and means, for which the tables are read through."""
        schema = self._form.schema
        census = Census(schema, reading_room(self._form.options))

        def look(layout: Layout, cells: Cells) -> tuple[Any, Any]:
            return layout.checked_numbers(cells)[0], layout.categories(cells)

        if schema.missing != "mean":
            self._form = replace(self._form, schema=replace(schema, numeric=()))
        self._wanted = Wanted()
        for _, _, (numbers, categories) in self._each(look, again=True):
            if schema.missing == "mean":
                census.add_numbers(numbers)
            for name, (found, _) in zip(schema.categories, categories, strict=True):
                census.add_categories(name, found)
        return census.schema()

    def _each(self, work: Callable[[Layout, Cells], Any], again: bool = False) -> Iterator[Any]:
        """For each batch of rows: its source's number, the layout, and what `work` makes of it."""
        with ThreadPoolExecutor(self._threads, thread_name_prefix="margrave-parse") as pool:
            ahead = pool if self._threads > 1 else None, self._threads + 1
            for done, number, layout, result in results_of(self._jobs(work, again), *ahead):
                if self._on_progress:
                    self._on_progress(done, self._total_bytes)
                if result:
                    yield number, layout, result
        pa.default_memory_pool().release_unused()

    def _jobs(self, work: Callable[[Layout, Cells], Any], again: bool) -> Iterator[Callable]:
        def run(done: int, number: int, layout: Layout, job: Callable[[], Cells]) -> tuple:
            return done, number, layout, work(layout, cells) if len(cells := job()) else None

        done, how = 0, (self._form, self._chunk_bytes, again, lambda: self._stopped)
        for number, source in enumerate(self.sources):
            with opened(source, *how) as table:
                if not table.file.names:
                    continue
                layout = Layout(table, self._form.schema, self._wanted)
                for job in table.jobs(layout.numbers, layout.texts):
                    yield partial(run, done + table.file.position, number, layout, job)
                    if self._stopped:
                        return
                done += table.file.position

    def _note_words(self, layout: Layout, found: Converted) -> None:
        """A column of nothing but words is a mistake in training, not a column of missing cells."""
        self._has_numbers |= found.has_numbers
        for place, (row, word) in found.cells.words.items() if self._wanted.training else ():
            if not (self._has_numbers[at := layout.numeric.index(place)] or at in self._words):
                self._words[at] = found.cells.error(row, place, not_a_number(word))


def format_of_tables(
    sources: list[str], options: SourceOptions, on_progress: Callable[..., None] | None
) -> TableFormat:
    """The format of tables that are to be trained on."""
    form = TableFormat(options=options)
    form = replace(form, schema=_chosen_schema(sources, form))
    if not (form.schema.categories or options.missing == "mean"):
        return form
    if getattr(options, "in_order", False) and any(map(is_pipe, sources)):
        raise OptionError(
            "--categorical and --missing mean must see all the rows first, which --in-order cannot "
            "with a pipe; train on a file, and then --resume with the pipe"
        )
    piece_bytes = min(MIB, reading_room(options) // 32)
    threads = min(options.threads or available_cores(), 4)
    how: Any = {"threads": threads, "chunk_bytes": piece_bytes, "on_progress": on_progress}
    return replace(form, schema=TableReader(sources, form, **how).surveyed())


def _chosen_schema(sources: list[str], form: TableFormat) -> Schema:
    """The first table that has a header settles the order of the features."""
    for source in sources:
        with opened(source, form, _HEADER_BYTES, again=True) as table:
            if not table.file.names:
                continue
            if form.options.label is None:
                raise no_label(table)
            return Schema.chosen(table.header, form.options, table.aside)
    raise DataError(f"{display_name(sources[0])}: the file is empty; it holds no rows")

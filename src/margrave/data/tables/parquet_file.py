"""A Parquet file: its columns, and batches of their rows within a memory allowance."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO

import pyarrow as pa
from pyarrow import parquet

from margrave.data.budget import MIB
from margrave.data.disk import Disk
from margrave.data.schema import Header
from margrave.data.tables.cells import Cells
from margrave.errors import DataError

_BUFFER_BYTES = 1 << 16
_PAGES_HELD = 4  # by an open column: its dictionary and a page, each packed and unpacked
_MOST_GROUPS = 64  # of columns, each of which takes a temporary file


class ParquetFile:
    def __init__(
        self, name: str, file: IO[bytes], size: int, piece_bytes: int, room: int,
        work_dir: str | None,
    ) -> None:  # fmt: skip
        self._name, self._size, self._rows_done = name, size, 0
        self._piece_bytes, self._room, self._work_dir = piece_bytes, room, work_dir
        self.advice: Callable[[], str] = str
        with self._naming():
            self._file = parquet.ParquetFile(
                file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            schema = self._file.schema_arrow
            self._spelled: list[str] = schema.names
            self.names = [name.strip() for name in self._spelled]
            self.indexes = (schema.pandas_metadata or {}).get("index_columns", [])

    @property
    def position(self) -> int:
        return self._size * self._rows_done // max(self._file.metadata.num_rows, 1)

    def jobs(
        self, header: Header, places: Sequence[int], texts: Collection[int]
    ) -> Iterator[Callable[[], Cells]]:
        names = [self._spelled[place] for place in places]
        with self._naming():
            for group in range(self._file.num_row_groups):
                for batch in self._batches(group, names):
                    numbering = (self._rows_done + 1).__add__
                    self._rows_done += batch.num_rows
                    batch = batch if batch.schema.names == names else batch.select(names)
                    yield partial(Cells, batch, places, header, numbering)

    def _batches(self, group: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        """If open columns would outgrow the room, some at a time are copied to disk first."""
        about, wanted = self._file.metadata.row_group(group), set(names)
        chunks = map(about.column, range(about.num_columns))
        sizes = [c.total_uncompressed_size for c in chunks if c.path_in_schema in wanted]
        row_bytes = max(8 * len(names), sum(sizes) // max(about.num_rows, 1), 64)
        rows = max(self._piece_bytes // row_bytes, 16)
        read = partial(self._file.iter_batches, rows, [group], use_threads=False)
        held = sum(_PAGES_HELD * min(size, MIB) for size in sizes)
        if (count := min(-(-held // self._room), len(names), _MOST_GROUPS)) < 2:
            yield from read(names)
            return
        with ExitStack() as files:
            copies = [self._copied(read(names[at::count]), files) for at in range(count)]
            for parts in zip(*copies, strict=True):
                columns = [column for part in parts for column in part.columns]
                yield pa.RecordBatch.from_arrays(
                    columns, [n for p in parts for n in p.schema.names]
                )

    def _copied(self, batches: Iterator[pa.RecordBatch], files: ExitStack) -> Iterator:
        file = files.enter_context(tempfile.TemporaryFile(dir=Disk(self._work_dir).folder))  # noqa: SIM115
        first = next(batches)
        with pa.ipc.new_stream(file, first.schema) as writer:
            writer.write_batch(first)
            for batch in batches:
                writer.write_batch(batch)
        file.seek(0)
        return iter(pa.ipc.open_stream(file))

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            cause = str(error).strip().splitlines()[0]
            raise DataError(f"{self._name} is not Parquet, or is damaged ({cause})") from None

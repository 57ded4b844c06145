"""One open table of any format, with the columns that the names of its folders add."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from margrave.data.budget import available_memory
from margrave.data.schema import Header, folded, is_index
from margrave.data.sources import display_name, stored_size, suffixes
from margrave.data.table_format import TableFormat
from margrave.data.tables import kind_of
from margrave.data.tables.cells import Cells
from margrave.data.tables.content import Content
from margrave.data.tables.csv_file import CsvFile
from margrave.options import SourceOptions

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


class Table:
    def __init__(self, source: str, file: Any) -> None:
        self.file, own = file, set(map(folded, file.names))
        added = {k: v for k, v in _folder_columns(source).items() if folded(k) not in own}
        self.header = Header([*file.names, *added], display_name(source), file.advice)
        self._constants = dict(enumerate(added.values(), len(file.names)))
        # Columns that are features only on request: a frame's index, and those of folders.
        self.aside = {*self._constants} | {
            place for place, name in enumerate(file.names) if name in file.indexes or is_index(name)
        }

    def jobs(self, numbers: Sequence[int], texts: Collection[int]) -> Iterator[Callable[[], Cells]]:
        """Each gives the next rows of some columns. Any thread may call it."""
        places = list(dict.fromkeys([*numbers, *texts]))
        own = [place for place in places if place not in self._constants] or [0]
        constants = {place: text for place, text in self._constants.items() if place in places}
        for job in self.file.jobs(self.header, own, {*texts, *set(own).difference(places)}):
            yield partial(_with_constants, job, constants)


def _with_constants(job: Callable[[], Cells], constants: dict[int, str]) -> Cells:
    cells = job()
    for place, text in constants.items():
        cells.add_constant(place, text)
    return cells


def _folder_columns(source: str) -> dict[str, str]:
    """The values in a path such as `year=2026/vehicle=bus/part-0.parquet`."""
    columns = {}
    for folder in PurePosixPath(source).parents:
        name, mark, value = folder.name.partition("=")
        if not (name and mark):
            break
        columns[unquote(name)] = "" if value == _NULL_FOLDER else unquote(value)
    return columns


def is_pipe(source: str) -> bool:
    return "://" not in source and stored_size(source) is None


def reading_room(options: SourceOptions) -> int:
    """What Parquet's pages may take, and likewise the categories."""
    return (options.memory or available_memory() // 2) // 16


@contextmanager
def opened(
    source: str, form: TableFormat, piece_bytes: int, again: bool = False,
    stopped: Callable[[], bool] = lambda: False,
) -> Iterator[Table]:  # fmt: skip
    """A table. If it will be opened `again`, the format keeps what cannot be read twice."""
    options, name, size = form.options, display_name(source), stored_size(source)
    kind, prompt = kind_of(source, options), getattr(options, "in_order", False)
    copied = kind == "parquet" and (size is None or bool(suffixes(source)[1]))
    with ExitStack() as closing:
        content = form.opened.pop(source, None) or Content(source, prompt, options.work_dir)
        content.keeping, content.stopped = again and (copied or is_pipe(source)), stopped
        if content.keeping:
            form.opened[source] = content
        else:
            closing.callback(content.close)
        if kind != "parquet":
            yield Table(source, CsvFile(name, content, kind, options, piece_bytes))
            return
        import pyarrow as pa

        from margrave.data.tables.parquet_file import ParquetFile

        file = content.whole() if copied else closing.enter_context(pa.OSFile(str(source)))
        limits = piece_bytes, reading_room(options), options.work_dir
        yield Table(source, ParquetFile(name, file, size or 0, *limits))

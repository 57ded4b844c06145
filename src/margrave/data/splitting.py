"""Making a store that is kept."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from margrave.data.budget import Budget
from margrave.data.ingest import Intake
from margrave.data.inputs import format_of, label_options, open_paths
from margrave.data.sources import Paths, expand, is_paths
from margrave.data.store.provenance import Watch
from margrave.data.store.reader import is_store
from margrave.data.store.writer import StoreWriter
from margrave.data.table_format import format_header
from margrave.errors import OptionError
from margrave.files import PathLike, atomic_output, check_output
from margrave.options import Options
from margrave.progress import Progress
from margrave.threads import available_cores


def split(
    data: Paths,
    output: PathLike,
    *,
    task: str | None = None,
    blocks: int | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    format: str | None = None,
    bits: int | None = None,
    interactions: Sequence[str] = (),
    progress: Progress | None = None,
    **of_tables: Any,
) -> int:
    """Parse text files once into a store, which can then stand for them. Returns the row count.

    `blocks` is the number that the solver block will use. The `task` is needed for lists of
    labels (multilabel) and for real-valued targets (regress). Tables take `label` and the like.
    """
    text: Any = {"format": format, "bits": bits, "interactions": interactions} | of_tables
    options = store_options(task, blocks=blocks, memory=memory, threads=threads, **text)
    return write_store(data, output, options, progress or Progress(), whole_process=False)


def store_options(task: str | None, **options: Any) -> Options:
    """Any store keeps its qids, so ranking needs no store of its own."""
    return Options(solver="block", task=None if task == "rank" else task, **options)


def write_store(
    data: Any, output: PathLike, options: Options, progress: Progress, whole_process: bool
) -> int:
    if not is_paths(data):
        raise OptionError("a store is made from files; pass their paths")
    budget, names = Budget.of(options.memory, whole_process, bool(options.label)), _names(data)
    target, replaces_store = Path(output).resolve(), is_store(os.fspath(output))
    # A pattern that matched the text when the store was first made now matches the store too.
    sources = [
        source
        for source in expand(names)
        if source in names or not (replaces_store and Path(source).resolve() == target)
    ]
    check_output(output, sources)
    if target.is_file() and target.stat().st_size and not replaces_store:
        raise OptionError(f"cannot write {output}: it exists, and is not a store")
    watch = Watch(names, sources)
    text_format = format_of(sources, options, None, progress.reading)
    reader = open_paths(
        sources,
        text_format,
        threads=budget.reading_threads(options.threads or available_cores()),
        chunk_bytes=budget.piece_bytes,
        query_id="auto",
        comments=True,
        on_progress=progress.reading,
        **label_options(options.task),
    )
    with atomic_output(output) as stream:
        writer = StoreWriter(
            lambda part: stream.write(part.data), budget.piece_bytes, options.blocks, options.task
        )
        known = format_header(text_format, "format") | {"spellings": reader.spellings}  # it grows
        Intake(reader, budget).store(writer, [], lambda: known | {"sources": watch.record()})
    return writer.rows


def _names(data: Any) -> list[str]:
    return list(map(os.fspath, data if isinstance(data, list | tuple) else [data]))

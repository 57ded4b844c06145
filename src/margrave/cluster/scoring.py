"""Predicting and evaluating on a cluster. Workers score parts of the rows, a few at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from margrave.cluster import arrays, files, worker
from margrave.cluster.connection import connected
from margrave.cluster.crew import Attempts, Crew, Desk
from margrave.data.budget import MIB
from margrave.data.chunks import Chunk
from margrave.data.sources import is_paths
from margrave.errors import DataError
from margrave.options.sources import TABLE_OPTIONS

if TYPE_CHECKING:
    from margrave.model import Model
    from margrave.prediction import Output, Reading

_PART_BYTES = 64 * MIB
_PARTS_AT_ONCE = 2  # for each worker


def stream(
    model: Model, output: Output, data: Any, with_ids: bool, how: Reading
) -> Iterator[tuple[np.ndarray, Chunk | None]]:
    """As `Predictor.stream`. The chunks have no features."""
    empty = True
    for batches in by_part(model, data, None, how, partial(_predict, output, with_ids)):
        empty &= not batches
        yield from batches
    if empty:
        raise DataError("the data holds no rows")


def _predict(
    output: Output, with_ids: bool, model: Model, data: Any, _: None, how: Reading
) -> list:
    reading = how.given("threads", "format", "ignore_id_zero", "keep", *TABLE_OPTIONS)
    batches = model.predictor.stream(output, data, with_ids, progress=how.progress, **reading)
    nothing: Any = None
    return [
        (batch, replace(chunk, rows=nothing) if (with_ids or how.keep) and chunk else None)
        for batch, chunk in batches
    ]


def by_part(
    model: Model, data: Any, y: Any, how: Reading, work: Callable[..., Any]
) -> Iterator[Any]:
    """What `work(model, data, y, how)` gives for each part, in order."""
    given = files.absolute(data) if is_paths(data) else arrays.row_blocks(data, y)
    theirs, bare = replace(how, cluster=None, progress=None), replace(model, state=None)

    def prepare(crew: Crew) -> None:
        crew.total(range(len(crew)), _hold, bare, theirs)

    def some(crew: Crew) -> list[Any]:
        chosen = parts[done : done + _PARTS_AT_ONCE * len(crew)]
        inputs = enumerate(_inputs(crew, part) for part in chosen)
        tasks = [crew.submit(n % len(crew), _work, work, *a, after=b) for n, (a, b) in inputs]
        return list(crew.results(tasks))

    with connected(how.cluster, how.threads) as client, closing(Attempts(client, prepare)) as tries:
        parts, size, done = list[Any](given), 0, 0
        if is_paths(data):
            parts, size = tries.make(lambda crew: _dealt(crew, given, model, how))
        while done < len(parts):
            results = tries.make(some)
            done += len(results)
            if how.progress and size:
                how.progress.reading(size * done // len(parts), size)
            yield from results


def _dealt(crew: Crew, paths: list, model: Model, how: Reading) -> tuple[list, int]:
    """The parts of some files, and their bytes."""
    options = replace(how, cluster=None, progress=None)
    ((listed, _),) = crew.each([0], files.listing, paths, options, model.text_format)
    size = sum(file.size for file in listed)
    count = len(crew) * (1 + size // (_PART_BYTES * len(crew)))
    return [part for part in files.deal(listed, count) if part], size


def _inputs(crew: Crew, part: Any) -> tuple[list, list]:
    """A part as an argument if it is of files, and otherwise as a task's result."""
    return ([(part, None)], []) if isinstance(part, list) else ([], arrays.computed(crew, [part]))


def _hold(desk: Desk, model: Model, how: Reading) -> int:
    desk.held = model, replace(how, threads=how.threads or worker.threads())
    return 0


def _work(desk: Desk, work: Callable[..., Any], part: tuple) -> Any:
    (model, how), (data, y) = desk.held, part
    with files.naming_lines(data if isinstance(data, list) else []):
        return work(model, data, y, replace(how, progress=desk))

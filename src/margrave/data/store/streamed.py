"""A training set that stays on disk. Jobs run in step, so that one reading serves them all."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import DTypeLike

from margrave.data.block import padded_length
from margrave.data.budget import ROW_BYTES, WINDOW_PIECES
from margrave.data.buffer import RowBuffer, looks_dense
from margrave.data.dataset import Change, Job, JobSize, Shape, Sweep, digest_of
from margrave.data.disk import Disk
from margrave.data.store.reader import Store
from margrave.data.store.state import StoredState, Surroundings
from margrave.data.store.windows import PieceCache, Window, WindowReader
from margrave.data.weighting import Weighting
from margrave.kernels.memory import mapped
from margrave.kernels.random import permutation, subkey
from margrave.threads import even_ranges, parallel_map

_WINDOW_ROW_BYTES = 32  # a row's offset, label, class and weights
_MOST_WINDOW_PIECES = 256
_PIECE_BYTES = 256  # a piece's record, and its slot in each state of a job or two


@dataclass
class StreamedDataset:
    """Blocks are windows of a few pieces, one from each part of the store, so that they are
    alike even if the data was sorted. `fixed` blocks instead keep their pieces.
    """

    cache: PieceCache
    weighting: Weighting
    disk: Disk
    shape: Shape
    room: int
    seed: int
    pieces: np.ndarray  # those of the store that make up this set
    blocks: int
    fixed: bool = False
    caching: bool = True
    lendable: int = 0  # the bytes that each running job may borrow from the cache
    changes: tuple[Change, ...] = ()
    window: Window = field(init=False)  # the one being visited

    @classmethod
    def of(
        cls, store: Store, weighting: Weighting, disk: Disk, room: int, piece_bytes: int, seed: int
    ) -> "StreamedDataset":
        rows, entries = (int(store.directory[name].sum()) for name in ("rows", "entries"))
        features = len(store.ids)
        dense = looks_dense(rows, entries, features)
        entries = rows * features if dense else entries
        largest, (norm, length) = store.header["largest"], store.header["moments"]
        shape = Shape(rows, features, entries, dense, largest, weighting.heaviest, norm, length)
        pieces = np.arange(len(store.directory))
        size = entries * (4 if dense else 8) + ROW_BYTES * rows + 8 * int(store.tag_counts.sum())
        blocks = min(len(pieces), -(-size // (WINDOW_PIECES * piece_bytes)))
        room -= int(store.directory["size"].max()) + _PIECE_BYTES * len(pieces)
        return cls(PieceCache(store), weighting, disk, shape, room, seed, pieces, blocks)

    def __post_init__(self) -> None:
        directory = self.cache.store.directory
        self.first_rows = np.append(0, np.cumsum(directory["rows"]))
        most_pieces = -(-len(self.pieces) // self.blocks)
        self._most_rows, self._most_entries, self._most_tags = (
            int(np.sort(counts[self.pieces])[-most_pieces:].sum())
            for counts in (directory["rows"], directory["entries"], self.cache.store.tag_counts)
        )
        self._mixings, self._visit = 0, threading.local()
        self._idle_buffers: list[dict[str, np.ndarray]] = []

    def state(self, name: str, width: int, dtype: DTypeLike) -> StoredState:
        around = Surroundings(self.first_rows, lambda: self.window, self._buffer)
        return StoredState(name, width, dtype, self.disk.temporary(), around)

    def sample(self, stride: int) -> "StreamedDataset":
        pieces = self.pieces[::stride]
        share = self.cache.store.directory["rows"][pieces].sum() / self.shape.rows
        rows, entries = round(share * self.shape.rows), round(share * self.shape.entries)
        shape, blocks = replace(self.shape, rows=rows, entries=entries), -(-self.blocks // stride)
        return replace(self, shape=shape, pieces=pieces, blocks=min(blocks, len(pieces)))

    def viewed(self, change: Change, copies: bool = False) -> "StreamedDataset":
        size = self.buffer_bytes(JobSize(0, 0), 1) * copies  # a window may double
        return replace(self, changes=(*self.changes, change), room=self.room - size)

    def in_fixed_blocks(self, count: int) -> "StreamedDataset":
        return replace(self, blocks=count, fixed=True, caching=False)

    def in_even_samples(self, room: int) -> "StreamedDataset":
        """With windows so large that each has a piece of every run, as far as `room` allows."""
        runs = int(self.cache.store.directory["run"][-1]) + 1
        fitting = self.blocks * self.buffer_bytes(JobSize(0, 0), 1) // max(room, 1) + 1
        fewest = max(len(self.pieces) // min(runs, _MOST_WINDOW_PIECES), fitting)
        return replace(self, blocks=min(self.blocks, fewest))

    def row_numbers(self, chosen: np.ndarray) -> np.ndarray:
        """The numbers in the store of some rows of the window."""
        _, pieces, starts = self.window
        shifts = self.first_rows[pieces] - starts[:-1]
        return chosen + shifts[np.searchsorted(starts, chosen, "right") - 1]

    def fingerprint(self) -> str:
        tables = self.weighting.class_of_label, self.weighting.weight_of_label
        return digest_of([self.cache.store.directory["checksum"], *tables])

    def buffer_bytes(self, size: JobSize, threads: int) -> int:
        """What the windows take, with the row states of the jobs that are visiting."""
        dense, rows = self.shape.dense, self._most_rows
        entries = 4 * rows * self.shape.features if dense else 8 * self._most_entries
        entries += 8 * self._most_tags + 16 * rows * self.weighting.multilabel
        windows = (1 if self.fixed else 2) * (entries + _WINDOW_ROW_BYTES * rows)
        return windows + threads * rows * size.per_row * 3 // 2  # a half for packing

    def at_once(self, size: JobSize, threads: int) -> int:
        counts = (
            (self.room - self.buffer_bytes(size, visiting)) // max(size.own, _PIECE_BYTES)
            for visiting in (threads, 1)
        )
        crowd, alone = counts
        return crowd if crowd > 0 else max(0, min(alone, 1))

    def run(self, jobs: Sequence[Job], size: JobSize, threads: int) -> None:
        turns = -(-len(jobs) // min(self.at_once(size, threads), _most_open_jobs()))
        features = self.shape.features * self.shape.dense
        buffers = [
            RowBuffer(self._most_rows, self._most_entries, features)
            for _ in range(1 if self.fixed else 2)
        ]
        reader = WindowReader(self.cache, self.weighting, buffers)
        for start, stop in even_ranges(len(jobs), turns):
            count = stop - start
            free = self.room - self.buffer_bytes(size, min(threads, count)) - count * size.own
            self.cache.limit(free * self.caching)
            self.lendable = free // count
            self._run_in_step(list(jobs[start:stop]), reader, threads)
        self._idle_buffers.clear()
        vars(self).pop("window", None)

    def _run_in_step(self, jobs: list[Job], reader: WindowReader, threads: int) -> None:
        while True:
            requests = _next_sweeps(jobs, threads)
            jobs = [job for job, sweep in zip(jobs, requests, strict=True) if sweep]
            if not (sweeps := [sweep for sweep in requests if sweep]):
                return
            schedule = self._schedule(any(sweep.mixed for sweep in sweeps))
            for self.window in reader.windows(schedule, any(s.reads_rows for s in sweeps)):
                for change in self.changes:
                    numbers = self.row_numbers(np.arange(self.window.block.length))
                    self.window = self.window._replace(block=change(self.window.block, numbers))
                parallel_map(self._show, sweeps, threads)

    def _schedule(self, mixed: bool) -> list[np.ndarray]:
        """The pieces of each block. Rows that always meet in a block would converge slowly."""
        pieces, count = self.pieces, self.blocks
        self._mixings += 1
        if self.fixed:
            turns = permutation(count, subkey(self.seed, self._mixings))
            return [pieces[first::count] for first in turns]
        if not mixed:
            return np.array_split(pieces, count)
        strata = -(-len(pieces) // count)
        keys = [subkey(self.seed, self._mixings, stratum) for stratum in range(strata)]
        places = np.stack([permutation(count, key) + count * at for at, key in enumerate(keys)], 1)
        return [pieces[chosen[chosen < len(pieces)]] for chosen in places]

    def _show(self, sweep: Sweep) -> None:
        try:
            self._visit.buffers = self._idle_buffers.pop()
        except IndexError:
            self._visit.buffers = {}
        sweep.visit(self.window.block)
        self._idle_buffers.append(vars(self._visit).pop("buffers"))

    def _buffer(self, name: str, words: int) -> np.ndarray:
        buffers = self._visit.buffers
        if name not in buffers or len(buffers[name]) < words:
            row_words = words // padded_length(self.window.block.length)
            buffers[name] = mapped((row_words * padded_length(self._most_rows),), np.uint32)
        return buffers[name][:words]


def _next_sweeps(jobs: list[Job], threads: int) -> list[Sweep | None]:
    """Run each job until it needs the data, or ends."""
    stop = threading.Event()

    def advance(job: Job) -> Sweep | None:
        return next((sweep for sweep in job if sweep or stop.is_set()), None)

    return parallel_map(advance, jobs, threads, stop)


def _most_open_jobs() -> int:
    """Each job has up to four files, and the process's limit must leave some over."""
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(1, (limit if limit > 0 else 1 << 20) // 5 - 10)

"""The memory budget, and the sizes that follow from it.

Sizes come from fixed allowances, never from measuring the process, so a budget decides the model.
"""

import math
import sys
from dataclasses import dataclass
from pathlib import Path

from margrave.containers import memory_headroom
from margrave.errors import OptionError

MIB = 1 << 20
LIBRARIES = 80 * MIB  # the kernels' loader, the package, and what reads archives and URLs
INTERPRETER = 32 * MIB  # Python, NumPy and the command line
PYARROW = 80 * MIB  # its libraries and what its allocator keeps, when tables are read
LEAST_SPARE = 16 * MIB

RUN_PIECES = 32  # a store's rows are shuffled within runs of this many pieces
WINDOW_PIECES = 16  # the pieces that are mixed into one block
ROW_BYTES = 128  # what a row counts as beside its entries, for its label and the solver's state

_PIECE_SHARE = 1 / 192  # of the spare memory, so a run, or two windows, take a sixth of it
_READER_PIECES = 12  # the most that a parsing thread holds, with the rows parsed from them
_USABLE_SHARE = 0.7  # of the spare memory, the least that is left beside the buffers


@dataclass(frozen=True)
class Budget:
    total: int
    whole_process: bool  # otherwise it bounds only what the job adds
    tables: bool = False

    @classmethod
    def of(cls, memory: int | None, whole_process: bool, tables: bool = False) -> "Budget":
        budget = cls(memory or available_memory() // 2, whole_process, tables)
        if budget.spare < LEAST_SPARE:
            raise budget.refusal(0, "the program itself")
        return budget

    @property
    def spare(self) -> int:
        """What is left for data, weights and buffers."""
        return self.total - LIBRARIES - INTERPRETER * self.whole_process - PYARROW * self.tables

    @property
    def piece_bytes(self) -> int:
        """The unit of reading and of the store. Larger ones would leave the processor's cache."""
        return min(MIB, int(self.spare * _PIECE_SHARE))

    @property
    def reading_room(self) -> int:
        """What is left while a reader runs and a store is being written."""
        return int(self.spare * _USABLE_SHARE) - _READER_PIECES * self.piece_bytes

    def with_spare(self, spare: int) -> "Budget":
        return Budget(self.total - self.spare + spare, self.whole_process, self.tables)

    def reading_threads(self, threads: int) -> int:
        return max(1, min(threads, self.spare // 6 // (_READER_PIECES * self.piece_bytes)))

    def refusal(self, needed: int, what: str) -> OptionError:
        """The error for something that needs so many bytes beside the buffers."""
        spare = max(needed / (_USABLE_SHARE - 0.1), 2 * LEAST_SPARE, 1.25 * self.spare)
        enough = 8 * math.ceil(self.with_spare(int(spare)).total / (8 * MIB))
        setting = f"--memory {enough}M" if self.whole_process else f'memory="{enough}M"'
        return OptionError(
            f"a memory budget of {self.total / MIB:.4g}M is too small for {what}; "
            f"{setting} would work"
        )


def available_memory() -> int:
    """The bytes that this process could take without swapping or passing a container's limit."""
    if sys.platform == "linux":  # importing psutil would be a twentieth of a small job
        return min([_bytes_in("/proc/meminfo", "MemAvailable"), *memory_headroom()])
    import psutil

    return psutil.virtual_memory().available


def _bytes_in(table: str, name: str) -> int:
    return 1024 * int(Path(table).read_text().split(f"{name}:")[1].split()[0])


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "linux":  # where getrusage would count the parent's peak too
        return _bytes_in("/proc/self/status", "VmHWM")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

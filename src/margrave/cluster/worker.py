"""What Dask grants the worker on which this runs."""

import dask
from distributed import get_worker

from margrave.data.budget import MIB, Budget, available_memory
from margrave.data.disk import Disk
from margrave.errors import OptionError

_DASK_BYTES = 64 * MIB
_LIMIT_SHARE = 0.75  # of Dask's memory limit; a worker pauses at 0.8


class _WorkerBudget(Budget):
    @property
    def spare(self) -> int:
        return super().spare - _DASK_BYTES


def budget(memory: int | None, neighbours: int, tables: bool) -> Budget:
    """`neighbours` are the workers on this one's machine, itself included."""
    worker = get_worker()
    limit = worker.memory_manager.memory_limit
    if limit and memory and memory > _LIMIT_SHARE * limit:
        raise OptionError(
            f"the worker {worker.address} has a memory limit of {limit // MIB}M, "
            f"so memory must be at most {int(_LIMIT_SHARE * limit) // MIB}M"
        )
    return _WorkerBudget.of(
        memory or (limit or available_memory() // neighbours) // 2, True, tables
    )


def disk(work_dir: str | None) -> Disk:
    return Disk(work_dir or dask.config.get("temporary-directory", None))


def threads() -> int:
    return get_worker().state.nthreads

"""Working files on disk, and a count of the bytes that pass through them."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from margrave.errors import DataError, OptionError

_IN_MEMORY = ("tmpfs", "ramfs")


class Disk:
    """A job's files. Temporary ones have no name, so however the process ends, none is left."""

    def __init__(self, folder: str | None) -> None:
        self.bytes_read = self.bytes_written = 0
        self._chosen, self._lock = folder, threading.Lock()
        if folder is not None:
            try:
                Path(folder).mkdir(parents=True, exist_ok=True)
                self.temporary()
            except FileExistsError:
                raise OptionError(f"cannot work in {folder}: it is not a folder") from None
            except OSError as error:
                raise OptionError(f"cannot work in {folder}: {error.strerror}") from None

    @cached_property
    def folder(self) -> str:
        if self._chosen is not None:
            return self._chosen
        usual = [tempfile.gettempdir(), "/var/tmp", os.path.expanduser("~"), os.curdir]  # noqa: PTH111
        for folder in usual:
            if os.access(folder, os.W_OK) and _file_system(folder) not in _IN_MEMORY:
                return folder
        raise OptionError("the data does not fit in memory; name a folder on disk with --work-dir")

    def temporary(self) -> "File":
        name = f"a working file in {self.folder} (see --work-dir)"
        with _naming(name):
            return File(tempfile.TemporaryFile(buffering=0, dir=self.folder), name, self)

    def count(self, read: int = 0, written: int = 0) -> None:
        with self._lock:
            self.bytes_read += read
            self.bytes_written += written


class File:
    """Reads and writes at given places, from any thread. It closes when it is dropped."""

    def __init__(self, stream: BinaryIO | Any, name: str, disk: Disk) -> None:
        self.descriptor, self.name, self._disk = stream.fileno(), name, disk
        self._end = 0
        weakref.finalize(self, stream.close)

    def read(self, at: int, out: np.ndarray) -> None:
        rest = bytes_of(out)
        self._disk.count(read=len(rest))
        while len(rest):
            if not (count := os.preadv(self.descriptor, [rest.data], at)):
                raise DataError(f"{self.name} is cut off")
            at, rest = at + count, rest[count:]

    def write(self, at: int, array: np.ndarray) -> None:
        rest = bytes_of(array)
        self._disk.count(written=len(rest))
        with _naming(self.name):
            while len(rest):
                count = os.pwrite(self.descriptor, rest.data, at)
                at, rest = at + count, rest[count:]

    def append(self, array: np.ndarray) -> None:
        self.write(self._end, array)
        self._end += array.nbytes


def bytes_of(array: np.ndarray) -> np.ndarray:
    return np.frombuffer(array, np.uint8)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = name
        raise


def _file_system(folder: str) -> str:
    import psutil

    path = Path(folder).resolve()
    mounts = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    return next((mounts[level] for level in (path, *path.parents) if level in mounts), "")

"""What a store remembers of its sources, so that it is never used after they have changed."""

import glob
import hashlib
import os
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from margrave.data.sources import STORE_SIGNATURE, with_parts
from margrave.errors import DataError

_Stamp = list[int]


def _is_table_of_files(files: Any) -> bool:
    return all(len(stamp) == 3 for stamp, _ in dict.values(files))


FORM = {"files": _is_table_of_files, "patterns": [lambda name: "\0" not in str.strip(name)]}


class Watch:
    """Notes the local files among some sources before they are read."""

    def __init__(self, names: Sequence[str], sources: Sequence[str]) -> None:
        self._patterns = [_pattern(_local(name)) for name in names if name not in sources]
        files = filter(_is_file, map(_local, sources))
        self._stamps = {os.path.abspath(path): _stamp(path) for path in files}  # noqa: PTH100

    def record(self) -> dict[str, Any]:
        """What `change` needs. Call it when the sources have been read."""
        files = {path: [stamp, _digest(path)] for path, stamp in self._stamps.items()}
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise DataError(f"{path} changed while it was being read")
        return {"files": files, "patterns": self._patterns}


def change(record: dict[str, Any]) -> str | None:
    """How the sources differ from their record. Sources that are all gone do not."""
    files = record["files"]
    for pattern in record["patterns"]:
        for path in with_parts(glob.glob(pattern, recursive=True)):  # noqa: PTH207 (absolute)
            if path not in files and not _is_ours(path):
                return f"{path} now matches its pattern too"
    gone = [path for path in files if not _is_file(path)]
    if gone:
        return f"{gone[0]} is gone, but other sources are not" if len(gone) < len(files) else None
    for path, (stamp, digest) in files.items():
        now = _stamp(path)
        if now != stamp and (now[0] != stamp[0] or _digest(path) != digest):
            return f"{path} has changed"
    return None


def _is_ours(path: str) -> bool:
    """A pattern such as `data/*` may match the store itself, and models kept beside it."""
    if not _is_file(path):
        return True
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.namelist()[:1] == ["header.json"]
    with Path(path).open("rb") as file:
        return file.read(len(STORE_SIGNATURE)) == STORE_SIGNATURE


def _is_file(path: str) -> bool:
    return path != "-" and not path.startswith(("/dev/std", "/dev/fd/")) and Path(path).is_file()


def _local(name: str) -> str:
    return name.removeprefix("file://")


def _pattern(name: str) -> str:
    """An absolute pattern, in which the current folder's name is not one. Links stay links."""
    here, name = glob.escape(os.getcwd()), os.path.expanduser(name)  # noqa: PTH109, PTH111
    return os.path.normpath(Path(here, name))


def _stamp(path: str) -> _Stamp:
    status = Path(path).stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()

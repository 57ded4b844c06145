"""Writing outputs safely: refused early if they cannot work, and never left half written."""

import fcntl
import glob
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from margrave.errors import OptionError

PathLike = str | os.PathLike[str]

_STARTED = time.time() - 0.05  # an empty draft from before this was never going to be locked
_STANDARD_STREAMS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}


def check_output(path: PathLike, inputs: Iterable[str] = ()) -> None:
    """Raise OptionError if `path` cannot be written, or is one of `inputs`."""
    try:
        existing = _status(path)
        if existing and stat.S_ISDIR(existing.st_mode):
            raise OptionError(f"cannot write {path}: it is a folder")
        if existing and stat.S_ISREG(existing.st_mode):
            _refuse_input(path, existing, inputs)
        if _descriptor(path) is not None:
            return
        if existing and not os.access(path, os.W_OK):
            raise OptionError(f"cannot write {path}: it is read-only")
        if not existing or stat.S_ISREG(existing.st_mode):
            draft = _draft_beside(_target(path))
            draft.touch(exist_ok=False)
            draft.unlink()
    except FileNotFoundError:
        raise OptionError(f"cannot write {path}: its folder does not exist") from None
    except OSError as error:
        raise OptionError(f"cannot write {path}: {error.strerror}") from None


def check_apart(outputs: dict[str, PathLike | None]) -> None:
    """Raise OptionError if two outputs, given by their flags, would go to one place."""
    flag_at: dict[object, str] = {}
    for flag, path in outputs.items():
        if path is not None:
            place = _descriptor(path) or Path(path).resolve()
            if flag_at.setdefault(place, flag) != flag:
                shared = "standard output" if is_standard_output(path) else "the same file"
                raise OptionError(f"{flag_at[place]} and {flag} cannot share {shared}")


def is_standard_output(path: PathLike) -> bool:
    return _descriptor(path) == 1


def is_stream(path: PathLike) -> bool:
    """Whether `path` is written directly, as a descriptor, a device or a pipe is."""
    existing = _status(path)
    return _descriptor(path) is not None or bool(existing and not stat.S_ISREG(existing.st_mode))


@contextmanager
def atomic_output(path: PathLike) -> Iterator[BinaryIO]:
    """A stream whose bytes replace the file at `path` only if the block ends without an error.

    A symlink is followed, and an existing file keeps its permissions. What cannot be replaced
    (`-` for standard output, a device, a pipe) is written directly.
    """
    try:
        descriptor, existing = _descriptor(path), _status(path)
        if descriptor is not None:
            with open(descriptor, "wb", closefd=False) as stream:
                yield stream
        elif existing and not stat.S_ISREG(existing.st_mode):
            with Path(path).open("wb") as stream:
                yield stream
        else:
            with _replacing(_target(path), existing) as replacement:
                yield replacement
    except OSError as error:
        if error.errno and (error.filename is None or str(error.filename).endswith(".partial")):
            error.filename = "standard output" if path == "-" else os.fspath(path)
        raise


@contextmanager
def _replacing(target: Path, existing: os.stat_result | None) -> Iterator[BinaryIO]:
    _clear_dead_drafts(target)
    draft = _draft_beside(target)
    try:
        with draft.open("xb") as stream:
            with suppress(OSError):  # some filesystems have no locks, and their drafts just stay
                fcntl.flock(stream, fcntl.LOCK_EX)
            if existing:
                with suppress(PermissionError):  # some filesystems have no permissions
                    draft.chmod(stat.S_IMODE(existing.st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _clear_dead_drafts(target: Path) -> None:
    """Remove what killed runs left. A living run locks its draft before it writes a byte."""
    pattern = f".{glob.escape(target.name[:40])}.{'[0-9a-f]' * 12}.partial"
    for draft in target.parent.glob(pattern):
        with suppress(OSError), draft.open("rb") as stream:
            status = os.fstat(stream.fileno())
            if status.st_size or status.st_mtime < _STARTED:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                draft.unlink()


def _refuse_input(path: PathLike, output: os.stat_result, inputs: Iterable[str]) -> None:
    for source in inputs:
        with suppress(OSError):  # a URL, or a missing file that its reader will report
            status = os.fstat(0) if source == "-" else Path(source.removeprefix("file://")).stat()
            if os.path.samestat(status, output):
                raise OptionError(f"cannot write {path}: it is also an input")


def _descriptor(path: PathLike) -> int | None:
    """The open descriptor that `path` names. Reopening it would lose its place in a file."""
    numbered = re.fullmatch(r"(?:/dev|/proc/self)/fd/(\d+)", os.fspath(path))
    return int(numbered[1]) if numbered else _STANDARD_STREAMS.get(os.fspath(path))


def _status(path: PathLike) -> os.stat_result | None:
    descriptor = _descriptor(path)
    try:
        return Path(path).stat() if descriptor is None else os.fstat(descriptor)
    except FileNotFoundError:
        return None


def _target(path: PathLike) -> Path:
    if os.fspath(path).endswith(os.sep):
        raise OptionError(f"cannot write {path}: it names a folder")
    return Path(path).resolve()


def _draft_beside(target: Path) -> Path:
    return target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.partial")

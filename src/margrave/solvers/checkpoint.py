"""Checkpoints: a folder that describes a run and holds each tile's state. See docs/store.md.

Tiles are independent problems, so each replaces its own file, atomically, after each of its passes.
"""

import fcntl
import json
import logging
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from margrave.data import headers
from margrave.data.budget import LEAST_SPARE
from margrave.data.disk import bytes_of
from margrave.errors import DataError, OptionError
from margrave.files import atomic_output
from margrave.options import Options

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMAT = "margrave-checkpoint"
VERSION = 1
_RUN = "margrave-run.json"
_STEP = 1 << 18  # bytes at a time, since the codec copies what it is given
_PACKING: Any = {
    zstd.CompressionParameter.compression_level: -1,  # enough for runs of zeros
    zstd.CompressionParameter.checksum_flag: 1,
}


class Checkpoint:
    """Locks its folder for as long as it is open."""

    def __init__(self, folder: str, options: Mapping[str, Any]) -> None:
        self._folder, self._options = Path(folder), json.loads(json.dumps(options))
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY)
        except OSError as error:
            raise OptionError(f"cannot keep a checkpoint in {folder}: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.earlier = self._read_run()
        except BaseException as error:
            self.close()
            if isinstance(error, BlockingIOError):
                raise OptionError(f"the checkpoint {folder} is in use by another run") from None
            raise

    def close(self) -> None:
        os.close(self._lock)

    def begin(self, fingerprint: str, memory: int, threads: int) -> None:
        """Record the run, or check that it is the recorded one."""
        if self.earlier and self.earlier["data"] != fingerprint:
            raise self._refusal("other data")
        if self.earlier:
            logging.getLogger("margrave").info("going on from the checkpoint %s", self._folder)
        else:
            for orphan in self._states():  # of a run whose description is gone
                orphan.unlink()
            run = {"format": FORMAT, "version": VERSION, "options": self._options}
            run |= {"data": fingerprint, "memory": memory, "threads": threads}
            with atomic_output(self._folder / _RUN) as stream:
                stream.write(json.dumps(run, indent=1).encode())
        # The recorded options count, since a later release may know more.
        options = self.earlier["options"] if self.earlier else self._options
        self._run_key = repr((fingerprint, sorted(options.items()), memory, threads))

    def save(
        self, kind: str, lanes: np.ndarray, values: Mapping[str, Any], parts: Iterable[np.ndarray]
    ) -> None:
        """Store a tile's arrays and numbers, and the parts of its row state."""
        with (
            atomic_output(self._path(kind, lanes)) as stream,
            zstd.ZstdFile(stream, "wb", options=_PACKING) as packed,
        ):
            arrays = {name: np.asarray(value) for name, value in values.items()}
            packed.write(_contents(arrays))
            for group in arrays.values(), parts:
                for content in map(bytes_of, group):
                    for start in range(0, len(content), _STEP):
                        packed.write(content[start : start + _STEP].data)

    def restore(
        self, kind: str, lanes: np.ndarray, values: Mapping[str, Any], parts: Iterable[np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Read what `save` stored, if anything, into the same arrays. Returns all as arrays."""
        if not (path := self._path(kind, lanes)).exists():
            return {}
        arrays = {name: np.asarray(value) for name, value in values.items()}
        try:
            with zstd.ZstdFile(path) as packed:
                whole = packed.readline(_STEP) == _contents(arrays)
                for group in arrays.values(), parts:
                    for content in map(bytes_of, group):
                        for step in np.array_split(content, 1 + len(content) // _STEP):
                            whole = whole and packed.readinto(step.data) == len(step)
                if whole and not packed.read(1):  # the checksum is verified at the end
                    return arrays
        except (zstd.ZstdError, EOFError):
            pass
        raise DataError(
            f"the checkpoint file {path} is damaged; delete it to train its classes anew"
        )

    def kinds(self) -> set[str]:
        """The kinds of tile that the recorded run has saved."""
        paths = self._states() if self.earlier else ()
        return {path.name.removeprefix("margrave-").rpartition("-")[0] for path in paths}

    def _states(self) -> list[Path]:
        return list(self._folder.glob(f"margrave-*-{'[0-9a-f]' * 16}.state"))

    def _path(self, kind: str, lanes: np.ndarray) -> Path:
        key = xxh3_64_hexdigest(repr((self._run_key, lanes.tolist())).encode())
        return self._folder / f"margrave-{kind}-{key}.state"

    def _read_run(self) -> dict[str, Any] | None:
        if not (path := self._folder / _RUN).exists():
            return None
        try:
            run = headers.parse(path.read_bytes())
            if run["version"] > VERSION:
                raise OptionError(f"the checkpoint {self._folder} is too new; upgrade Margrave")
            headers.check(run, {"memory": range(LEAST_SPARE, 2**63), "threads": range(1, 1 << 16)})
            defaults = {k: getattr(Options, k, now) for k, now in self._options.items()}
            for name, earlier in (defaults | run["options"]).items():
                if (now := self._options.get(name)) != earlier:
                    raise self._refusal(f"other options ({name} was {earlier}, and is now {now})")
            return {name: run[name] for name in ("options", "data", "memory", "threads")}
        except OptionError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError):
            raise DataError(f"{path} is damaged; delete it to train anew") from None

    def _refusal(self, cause: str) -> OptionError:
        return OptionError(
            f"the checkpoint {self._folder} is of {cause}; name another folder, or delete it"
        )


def _contents(arrays: Mapping[str, np.ndarray]) -> bytes:
    listed = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    return json.dumps(listed).encode() + b"\n"

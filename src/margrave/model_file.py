"""The model file: a ZIP archive of `header.json` and `.npy` parts. See docs/model-file.md.

ZIP checksums every member, and `numpy.load` opens the archive without Margrave.
"""

import errno
import io
import json
import math
import re
import zipfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from margrave.data import headers
from margrave.data.headers import COUNT
from margrave.errors import ModelError
from margrave.files import PathLike, atomic_output
from margrave.kernels.memory import release_pages
from margrave.options import TASKS

FORMAT = "margrave-model"
VERSION = 2  # the latest; a header names the first version that can hold its model
_STEP = 1 << 21
_HEADER = "header.json"
_ZIP_SIGNATURE = b"PK\x03\x04"
MAX_HEADER_BYTES = 256 << 20
_SURELY_FITS = 1 << 28  # bytes of parts
_LABEL_TYPES = re.compile(r"str|object|bool|u?int(8|16|32|64)|float(16|32|64|96|128)")
_HEADER_FORM = {
    "classes": {
        "names": [str],
        "values": [lambda value: isinstance(value, str) or abs(value) < math.inf],
        "dtype": _LABEL_TYPES.fullmatch,
    },
    "width": COUNT,
    "options": {"solver_type?": str, "label_order?": [COUNT]},
    "certificate?": {
        "solver": str,
        "rows": COUNT,
        "passes": COUNT,
        "converged?": bool,
        "figures?": lambda figures: all(x is None or x < math.inf for x in dict.values(figures)),
    },
    "crosses?": {"bits": COUNT, "bias": bool},
}

Contents = tuple[dict[str, Any], dict[str, np.ndarray]]  # the header, and parts by name


def write(
    path: PathLike, header: Mapping[str, Any], parts: Mapping[str, np.ndarray],
    packed: Collection[str] = (),
) -> None:  # fmt: skip
    """Write the file atomically, deflating the `packed` parts. Equal contents give equal bytes."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **header}, indent=1, allow_nan=False)
    if len(text) > MAX_HEADER_BYTES:
        raise ModelError(f"the names in a model may take {MAX_HEADER_BYTES >> 20} MiB at most")
    with atomic_output(path) as stream, zipfile.ZipFile(_ForwardOnly(stream), "w") as archive:
        archive.compresslevel = 1
        with archive.open(_HEADER, "w") as member:  # unlike writestr, this records no time
            member.write(text.encode())
        for name, part in parts.items():
            array = np.asarray(part, part.dtype.newbyteorder("<"))
            archive.compression = zipfile.ZIP_DEFLATED if name in packed else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(array))
                content = array.ravel("A").view(np.uint8)
                for start in range(0, len(content), _STEP):
                    member.write(content[start : start + _STEP].data)
                    release_pages(array)


def read(path: PathLike, wanted: Callable[[str], bool]) -> Contents:
    """The header, and those of the `wanted` parts that the file holds.

    A LIBLINEAR model gives the header and parts of its equal.
    """
    try:
        with Path(path).open("rb") as file:
            if (start := file.read(len(_ZIP_SIGNATURE))) == _ZIP_SIGNATURE:
                stream = file if file.seekable() else io.BytesIO(start + file.read())
                header, parts = _read_archive(path, stream, wanted)
            else:
                header, parts = _read_text(path, start, file)
        if header.get("task", "classify") in TASKS:  # any other asks for an upgrade
            _check_values(header, parts)
    except (ModelError, MemoryError):
        raise
    except Exception as error:  # zipfile and NumPy report damage with a dozen exception types
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise ModelError(f"cannot read the model {path}: {error.strerror}") from error
        raise damaged(path, error) from error
    return header, parts


def damaged(path: PathLike, cause: object) -> ModelError:
    return ModelError(f"the model file {path} is damaged or cut off ({cause})")


def _read_text(path: PathLike, start: bytes, stream: BinaryIO) -> Contents:
    from margrave.exchange import liblinear_files

    if contents := liblinear_files.read_model(path, start, stream):
        return contents
    raise ModelError(f"{path} is not a Margrave model file, nor LIBLINEAR's")


def _read_archive(path: PathLike, stream: BinaryIO, wanted: Callable[[str], bool]) -> Contents:
    with zipfile.ZipFile(stream) as archive:
        header = _read_header(archive) if _HEADER in archive.namelist() else {}
        if header.get("format") != FORMAT:
            raise ModelError(f"{path} is not a Margrave model file")
        if header["version"] > VERSION:
            raise ModelError(
                f"{path} is a version {header['version']} model and this Margrave reads up to "
                f"version {VERSION}; upgrade Margrave"
            )
        members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.infolist()
            if member.filename.endswith(".npy") and wanted(member.filename.removesuffix(".npy"))
        }
        _check_room(path, sum(member.file_size for member in members.values()))
        return header, {name: _read_part(archive, member) for name, member in members.items()}


def _read_header(archive: zipfile.ZipFile) -> Any:
    if (size := archive.getinfo(_HEADER).file_size) > MAX_HEADER_BYTES:
        raise ValueError(f"its header is longer than the limit, {MAX_HEADER_BYTES >> 20} MiB")
    with archive.open(_HEADER) as member:
        text = member.read(size)  # without a size, all would be inflated, whatever it claims
    return headers.parse(text, finite=True)


def _check_room(path: PathLike, size: int) -> None:
    if size > _SURELY_FITS:
        from margrave.data.budget import available_memory

        if size > (room := available_memory()):
            raise ModelError(
                f"the model {path} takes {size >> 20:,} MiB, and {room >> 20:,} MiB are available"
            )


def _read_part(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> np.ndarray:
    """Reading ends at the member's last byte, which is where its checksum is verified."""
    with archive.open(info) as member:
        npy.read_magic(member)
        shape, _, dtype = npy.read_array_header_1_0(member)
        if member.tell() + math.prod(shape) * dtype.itemsize != info.file_size:
            raise ValueError(f"{info.filename} is not as long as its shape says")
    with archive.open(info) as member:
        return npy.read_array(member, allow_pickle=False)


def _check_values(header: dict[str, Any], parts: dict[str, np.ndarray]) -> None:
    """What would otherwise fail later, or give wrong answers. The model checks the shapes."""
    headers.check(header, _HEADER_FORM)
    count = len(set(header["classes"]["names"]))
    if count < len(header["classes"]["names"]) or (count == 1 and header["task"] == "classify"):
        raise ValueError("it needs at least two classes, each named once")
    if sorted(header["options"].get("label_order", range(count))) != list(range(count)):
        raise ValueError("the order of the labels does not suit the classes")
    for array in parts["weights"], parts["bias"]:
        if not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
            raise ValueError("a weight is not finite")


class _ForwardOnly(io.RawIOBase):
    """Hides seeking from zipfile, so that files, pipes and devices all get the same bytes."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, data: Any) -> int:
        return self._stream.write(data)

"""The model file: a ZIP archive of `header.json` and `.npy` parts. See docs/model-file.md.

ZIP checksums every member, and `numpy.load` opens the archive without Margrave.
"""

import io
import json
import zipfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from margrave.errors import ModelError
from margrave.files import PathLike, atomic_output
from margrave.kernels.memory import release_pages

FORMAT = "margrave-model"
VERSION = 1
_STEP = 1 << 21
_HEADER = "header.json"
_ZIP_SIGNATURE = b"PK\x03\x04"


def write(
    path: PathLike, header: Mapping[str, Any], parts: Mapping[str, np.ndarray],
    packed: Collection[str] = (),
) -> None:  # fmt: skip
    """Write the file atomically, deflating the `packed` parts. Equal contents give equal bytes."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **header}, indent=1, allow_nan=False)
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


def read(
    path: PathLike, wanted: Callable[[str], bool]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header, and those of the `wanted` parts that the file holds.

    A LIBLINEAR model gives the header and parts of its equal.
    """
    try:
        with Path(path).open("rb") as file:
            stream = file if file.seekable() else io.BytesIO(file.read())
            if stream.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE:
                return _read_archive(path, stream, wanted)
            stream.seek(0)
            return _read_text(path, stream)
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from error


def damaged(path: PathLike, cause: object) -> ModelError:
    return ModelError(f"the model file {path} is damaged or cut off ({cause})")


def _read_text(path: PathLike, stream: BinaryIO) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    from margrave.exchange import liblinear_files

    try:
        if contents := liblinear_files.read_model(path, stream):
            return contents
    except ModelError:
        raise
    except ValueError as error:
        raise damaged(path, error) from error
    raise ModelError(f"{path} is not a Margrave model file, nor LIBLINEAR's")


def _read_archive(
    path: PathLike, stream: BinaryIO, wanted: Callable[[str], bool]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with zipfile.ZipFile(stream) as archive:
            members = archive.namelist()
            header = json.loads(archive.read(_HEADER)) if _HEADER in members else {}
            if header.get("format") != FORMAT:
                raise ModelError(f"{path} is not a Margrave model file")
            if header["version"] > VERSION:
                raise ModelError(
                    f"{path} is a version {header['version']} model and this Margrave reads up to "
                    f"version {VERSION}; upgrade Margrave"
                )
            present = filter(wanted, (name[:-4] for name in members if name.endswith(".npy")))
            return header, {name: _read_part(archive, name) for name in present}
    except ModelError:
        raise
    except Exception as error:  # zipfile and NumPy report damage with a dozen exception types
        raise damaged(path, error) from error


def _read_part(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        array = npy.read_array(member, allow_pickle=False)
        if member.read(1):  # the checksum is verified only at the member's end
            raise ValueError(f"{name} is longer than its shape")
    return array


class _ForwardOnly(io.RawIOBase):
    """Hides seeking from zipfile, so that files, pipes and devices all get the same bytes."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, data: Any) -> int:
        return self._stream.write(data)

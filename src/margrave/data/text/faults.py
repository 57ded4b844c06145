"""Words for the faults that any text format can have."""

import re

from margrave.data.labels import NOT_FINITE, NUMBER
from margrave.data.sources import STORE_SIGNATURE

ARCHIVES = {b"\x1f\x8b": ".gz", b"BZh": ".bz2", b"\xfd7zXZ": ".xz", b"\x28\xb5\x2f\xfd": ".zst"}
CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
UNLABELLED = "only --task multilabel allows that"
CONTEXT_BYTES = 4096  # how much of a line, either side of the fault, is looked at


class BadText(Exception):
    """A piece cannot be parsed at byte `at`. The reader adds the file and line."""

    def __init__(self, cause: str, at: int) -> None:
        super().__init__(cause)
        self.at = at


def line_number(text: bytes | bytearray, at: int) -> int:
    """The line, from 1, that holds byte `at`."""
    return 1 + text.count(b"\n", 0, at) + text.count(b"\r", 0, at) - text.count(b"\r\n", 0, at)


def quoted(token: str) -> str:
    """A token for a message: short, and with invisible characters shown."""
    return repr(token if len(token) <= 40 else token[:37] + "...")


def not_text(head: bytes) -> str | None:
    """Why a file that starts with `head`, and did not parse, is not text at all."""
    for signature, suffix in ARCHIVES.items():
        if head.startswith(signature):
            return f"the data is compressed; decompress it, or end the file's name with {suffix}"
    if head.startswith(STORE_SIGNATURE):
        return "this is a store, which is read only as a local, uncompressed file; give its path"
    if head.startswith(b"PK\x03\x04"):
        return "this is a binary file (a zip archive or a spreadsheet), not text"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or re.match(rb"\0?([\t-~]\0){3}", head):
        return "the file is UTF-16 text; save it as UTF-8"
    if b"\0" in head.split(b"\n")[0]:
        return "this is a binary file, not text"
    return None


def line_around(text: bytearray, size: int, at: int) -> tuple[bytes, bytes]:
    """A line before and from byte `at`, each part cut to CONTEXT_BYTES."""
    before = re.split(rb"[\r\n]", text[max(at - CONTEXT_BYTES, 0) : at])[-1]
    after = re.split(rb"[\r\n]", text[at : min(at + CONTEXT_BYTES, size)])[0]
    return bytes(before), bytes(after)


def damaged(line: bytes) -> str | None:
    """The cause, if a line holds a byte that text never does."""
    control = CONTROL_BYTE.search(line)
    return (
        f"byte 0x{control[0].hex()} is not text; the file is binary or damaged" if control else None
    )


def bad_number(value: str, subject: str) -> str | None:
    """Why a refused `value` that was meant as a number is none, if it is a common mistake."""
    if NOT_FINITE.fullmatch(value):
        kind = "NaN" if "nan" in value.lower() else "infinity"
        return f"{subject} is {kind}; values must be finite"
    if NUMBER.fullmatch(value):
        return f"{subject} is beyond the range of float32 (3.4e38)"
    if re.fullmatch(r"[-+]?[0-9.]*,[0-9]+([eE][-+]?[0-9]+)?", value):
        return f"{subject} has a decimal comma; write a point, and no other separator"
    return None

"""Saying why a scan stopped. This runs once for a bad file, so it may be slow and thorough."""

import re

from margrave.data import svmlight_scan as scan
from margrave.data.labels import NOT_FINITE, NUMBER
from margrave.data.pairs import MAX_ID

ROW_FORMAT = "rows must read 'label id:value id:value ...'"
ARCHIVES = {b"\x1f\x8b": ".gz", b"BZh": ".bz2", b"\xfd7zXZ": ".xz", b"\x28\xb5\x2f\xfd": ".zst"}
CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
CONTEXT_BYTES = 4096  # how much of a line, either side of the fault, is looked at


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
    if head.startswith(b"PK\x03\x04"):
        return "this is a binary file (a zip archive or a spreadsheet), not text"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or re.match(rb"\0?([\t-~]\0){3}", head):
        return "the file is UTF-16 text; save it as UTF-8"
    if b"\0" in head.split(b"\n")[0]:
        return "this is a binary file, not text"
    return None


def describe(text: bytearray, size: int, fault: int, at: int, feature: int) -> str:
    """The cause of the `fault` that `scan_rows` reported at byte `at`."""
    before = re.split(rb"[\r\n]", text[max(at - CONTEXT_BYTES, 0) : at])[-1]
    after = re.split(rb"[\r\n]", text[at : min(at + CONTEXT_BYTES, size)])[0]
    if control := CONTROL_BYTE.search((before + after).split(b"#")[0]):
        return f"byte 0x{control[0].hex()} is not text; the file is binary or damaged"
    line = (before + after).decode(errors="replace").split("#")[0]
    token = re.split(r"[ \t#]", after.decode(errors="replace"))[0]
    if fault == scan.REPEATED_ID:
        return f"feature id {feature} is repeated"
    if fault == scan.NO_LABEL:
        return f"the row has no label before {quoted(token)}"
    if fault == scan.NO_QID:
        return "the row has no qid after its label"
    if fault == scan.HASH_IN_LABEL:
        return f"a '#' touches the label {quoted(token)}, which makes the whole row a comment"
    if fault == scan.TABLE_ROW or (":" not in line and re.search("[,;\t]", line.strip())):
        return f"this looks like a CSV file or another table; {ROW_FORMAT}"
    return _describe_pair(token)


def _describe_pair(token: str) -> str:
    feature, colon, value = token.partition(":")
    shown = quoted(token)
    if not colon:
        return f"malformed pair {shown}: it has no colon; {ROW_FORMAT}"
    if feature == "qid":
        return f"malformed pair {shown}: a qid needs a value, and its place is after the label"
    if not re.fullmatch(r"\+?[0-9]+", feature):
        return f"malformed pair {shown}: a feature id must be a whole number from 0 to {MAX_ID}"
    if float(feature) > MAX_ID:
        return f"the feature id in {shown} is beyond the largest, {MAX_ID}"
    if not value:
        return f"malformed pair {shown}: the colon must be followed by a value, with no space"
    if NOT_FINITE.fullmatch(value):
        kind = "NaN" if "nan" in value.lower() else "infinity"
        return f"the value in {shown} is {kind}; values must be finite"
    if NUMBER.fullmatch(value.lower().replace("d", "e")):
        return f"the value in {shown} is beyond the range of float32 (3.4e38)"
    if re.fullmatch(r"[-+]?[0-9.]*,[0-9]+([eE][-+]?[0-9]+)?", value):
        return f"the value in {shown} has a decimal comma; write a point, and no other separator"
    if re.search("[,;]", value):
        return f"malformed pair {shown}: pairs are separated by spaces alone"
    return f"malformed pair {shown}: the value is not a decimal number"

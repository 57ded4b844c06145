"""Saying why a scan stopped. This runs once for a bad file, so it may be slow and thorough."""

import re

from margrave.data.text.faults import UNLABELLED, bad_number, damaged, line_around, quoted
from margrave.data.text.pairs import MAX_ID
from margrave.data.text.svmlight import scan

VW_BAR = re.compile(r"^\s*\||^\S*\|(\s|$)|\S\s[^:]*\|")  # a bar that is not inside a label
ROW_FORMAT = "rows must read 'label id:value id:value ...'"


def describe(text: bytearray, size: int, fault: int, at: int, feature: int) -> str:
    """The cause of the `fault` that `scan_rows` reported at byte `at`."""
    before, after = line_around(text, size, at)
    if cause := damaged((before + after).split(b"#")[0]):
        return cause
    line = (before + after).decode(errors="replace").split("#")[0]
    token = re.split(r"[ \t#]", after.decode(errors="replace"))[0]
    if fault in (scan.BAD_TOKEN, scan.HASH_IN_LABEL) and VW_BAR.search(line):
        return "this looks like Vowpal Wabbit's format; give --format vw, or end the name with .vw"
    if fault == scan.REPEATED_ID:
        return f"feature id {feature} is repeated"
    if fault == scan.NO_LABEL:
        return f"the row has no label before {quoted(token)}; {UNLABELLED}"
    if fault == scan.NO_QID:
        return "the row has no qid after its label"
    if fault == scan.HASH_IN_LABEL:
        return f"a '#' touches the label {quoted(token)}, which makes the whole row a comment"
    if fault == scan.TABLE_ROW or (":" not in line and re.search("[,;\t]", line.strip())):
        listed = fault == scan.TABLE_ROW and "," in token
        hint = ", and lists of labels need --task multilabel" * listed
        return f"this looks like a CSV file, which needs --format csv; {ROW_FORMAT}{hint}"
    if ":" not in token and re.fullmatch(rb"\s*[^\s:]+,\s+", before):
        return f"a space stands before {quoted(token)}; a list of labels has commas alone"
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
    fortran = re.sub(r"(?<=[0-9.])[dD]", "e", value)
    if cause := bad_number(fortran, f"the value in {shown}"):
        return cause
    if re.search("[,;]", value):
        return f"malformed pair {shown}: pairs are separated by spaces alone"
    return f"malformed pair {shown}: the value is not a decimal number"

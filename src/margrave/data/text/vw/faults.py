"""Saying why a scan of Vowpal Wabbit text stopped. This runs once, so it may be slow."""

import re

from margrave.data.labels import NUMBER
from margrave.data.text.faults import UNLABELLED, bad_number, damaged, line_around, quoted
from margrave.data.text.vw import scan

ROW_FORMAT = "rows must read 'label [importance] |namespace name:value ...'"
AS_SVMLIGHT = "for SVMlight text give --format svmlight"
OVERFLOW = "a scaled value, a sum or a product of values is beyond the range of float32 (3.4e38)"


def describe(text: bytearray, size: int, fault: int, at: int) -> str:
    """The cause of the `fault` that `scan_rows` reported at byte `at`."""
    parts = line_around(text, size, at)
    if cause := damaged(b"".join(parts)):
        return cause
    before, after = (part.decode("utf-8-sig", errors="replace") for part in parts)
    token = re.split(r"[ \t|]", after)[0]
    if fault == scan.OVERFLOW:
        return OVERFLOW
    if fault == scan.NO_LABEL:
        hint = f"; {quoted(token)} touches the bar, which makes it a tag"
        return "the row has no label" + (hint if token and token[0] != "'" else f"; {UNLABELLED}")
    if fault == scan.BAD_HEAD:
        return _describe_head(before.lstrip(), after, token)
    if fault == scan.BAD_NAMESPACE:
        return _describe_namespace(token)
    return _describe_feature(token, after[len(token) :].startswith("|"))


def describe_label(label: bytes) -> str | None:
    """The cause, if a label belongs to one of vw's other tasks, as `2:0.5` does."""
    if b":" not in label or not re.search(rb"^[-+.0-9]|:[-+.0-9]", label):
        return None
    shown = quoted(label.decode(errors="replace"))
    return f"the label {shown} has a cost; cost-sensitive and bandit labels are not supported"


def _describe_head(before: str, after: str, token: str) -> str:
    if "|" not in after.split("#")[0]:
        return f"the line has no '|' before its features; {ROW_FORMAT}, and {AS_SVMLIGHT}"
    words, shown = before.split(), quoted(token)
    if after.startswith("\t"):
        return "a tab stands before the first '|', and vw ignores all before it; write a space"
    if any(word.startswith("'") for word in words):
        return f"{shown} follows the tag, which must be the last word before the first '|'"
    if len(words) > 2:
        return f"{shown} is one word too many before the first '|'; {ROW_FORMAT}"
    if words and (cause := describe_label(words[0].encode())):
        return cause
    is_number = NUMBER.fullmatch(token)
    if len(words) == 2 and is_number:
        return f"the row has an initial prediction, {shown}; only 0 is supported"
    if is_number and float(token) < 0:
        return f"the importance {shown} is negative"
    return bad_number(token, f"the importance {shown}") or (
        f"{shown} is not a number; a tag must start with an apostrophe or touch the '|'"
    )


def _describe_namespace(token: str) -> str:
    name, _, scale = token.partition(":")
    shown = quoted("|" + token)
    if not name:
        return f"the namespace in {shown} has a scale but no name"
    if re.fullmatch("[0-9]+", name):
        return f"vw takes {shown} for a namespace and its scale; put a space after the '|'"
    return bad_number(scale, f"the scale in {shown}") or f"the scale in {shown} is not a number"


def _describe_feature(token: str, touches_bar: bool) -> str:
    name, _, value = token.partition(":")
    shown = quoted(token)
    if not value:
        return f"malformed feature {shown}: the colon must be followed by a value, with no space"
    if cause := bad_number(value, f"the value in {shown}"):
        return cause
    if touches_bar and not re.match(r"[-+.0-9]", value):
        return f"the text value in {shown} touches a '|', which vw takes into it; add a space"
    return (
        f"the value in {shown} is not a decimal number, yet vw would read one from it; "
        f"for a category write {quoted(f'{name}={value}'.replace(':', '='))}"
    )

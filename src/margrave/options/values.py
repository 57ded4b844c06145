"""Checks of single values. Each returns the value in its plain Python type."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

from margrave.errors import OptionError

_SIZE = re.compile(r"([0-9]+(?:\.[0-9]*)?) ?([KMGT]?)(?:i?B)?", re.IGNORECASE)


def choice(name: str, value: Any, known: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise OptionError(f"{name} must be one of {', '.join(known)}, not {value!r}")
    return value


def flag(name: str, value: Any) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise OptionError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def number(name: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, Real) or not least <= _as_float(value) <= most:
        raise OptionError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def _as_float(value: Real) -> float:
    return math.inf if isinstance(value, int) and value.bit_length() > 1000 else float(value)


def size(name: str, value: Any) -> int:
    """Bytes, with an optional K, M, G or T for a power of 1024."""
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip())):
        value = float(match[1]) * 1024 ** " KMGT".index(match[2].upper() or " ")
    if not isinstance(value, Real) or not 2**16 <= _as_float(value) < 2**62:
        raise OptionError(f"{name} must be a size such as 512M or 4G, not {value!r}")
    return int(float(value))


def whole(name: str, value: Any, least: float, most: float) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise OptionError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def folder(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise OptionError(f"{name} must be a folder's path, not {value!r}")
    return os.fspath(value)


def column(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise OptionError(f"{name} must be the name of a column, not {type(value).__name__}")
    return value


def columns(name: str, value: Any) -> tuple[str, ...]:
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(column(name, each) for each in (value if several else [value]))


def delimiter(name: str, value: Any) -> str:
    value = "\t" if value in ("tab", "\\t") else value
    if not isinstance(value, str) or not re.fullmatch(r"[\t !#-*,/:-@\[-`{-~]", value):
        raise OptionError(f"{name} must be one ASCII mark such as ';', or tab, not {value!r}")
    return value


def encoding(name: str, value: Any) -> str:
    try:
        "".encode(value)
    except (LookupError, TypeError, ValueError):
        raise OptionError(f"{name} must be one such as cp1252 or utf-16, not {value!r}") from None
    return value

"""The k of metrics such as precision at k."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from margrave.errors import OptionError


def checked_cut_offs(k: Any) -> tuple[int, ...]:
    """One number or several, each once."""
    given = list(k) if isinstance(k, Iterable) else [k]
    if not given or not all(isinstance(each, Integral) and 0 < int(each) < 2**63 for each in given):
        raise OptionError(f"k must be one or more whole numbers above 0, not {k!r}")
    return tuple(dict.fromkeys(map(int, given)))

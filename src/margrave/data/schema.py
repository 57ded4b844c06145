"""Named columns, for tables, frames and dicts alike: finding them, and the features they make."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from margrave.data.labels import number_of, plain_word
from margrave.errors import DataError, OptionError
from margrave.options import FILLS, SourceOptions
from margrave.options.sources import COLUMN_OPTIONS

_ROLES = ("label", "weight", "qid")  # which one column each may have
_NAMES_SHOWN = 30
_WHOLE = re.compile(r"(-?[0-9]+)\.0*")
_INDEX = re.compile(r"|Unnamed: \d+|__index_level_\d+__")

_note = logging.getLogger("margrave").info


def folded(name: str) -> str:
    """A name without its case and padding."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def is_index(name: str) -> bool:
    """Whether a name, or the lack of one, is what a pandas index gets on its way through a file."""
    return bool(_INDEX.fullmatch(name))


def is_missing(value: Any) -> bool:
    """None, NaN, or the NA and NaT of pandas."""
    return value is None or ((value == value) is not True and str(value) in ("nan", "<NA>", "NaT"))


def category_of(value: Any) -> str:
    """A cell as a category, whichever type it came in: 3.0 is 3, and a missing value is ""."""
    text = "" if is_missing(value) else plain_word(str(value))
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def _value_of(category: str) -> Any:
    """The number or the time that a category spells, if any. A fraction may have been float32."""
    if (number := number_of(category)) is not None:
        return number if isinstance(number, int) else float(np.float32(number))
    try:
        return datetime.fromisoformat(category)
    except ValueError:
        return None


class Header:
    """The names that some data has. An exact match comes before one that differs in case."""

    def __init__(self, names: Iterable[Any], holder: str, advice: Callable[[], str] = str) -> None:
        """The `holder` is what messages call the data, and `advice` says why a name may lack."""
        self.names, self.holder, self._advice = list(map(str, names)), holder, advice
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            self._places.setdefault(folded(name), []).append(place)

    def matches(self, name: str) -> list[int]:
        alike = self._places.get(folded(name), [])
        return [place for place in alike if self.names[place] == name] or alike

    def find(self, name: str) -> int | None:
        if len(places := self.matches(name)) > 1:
            raise DataError(f"{self.holder} has several columns named {name!r}")
        return places[0] if places else None

    def place(self, name: str, option: str) -> int:
        """The column that an option names."""
        if (place := self.find(name)) is None:
            raise DataError(f"{self.holder} has no column {name!r} for --{option}; {self.listed}")
        return place

    def places(self, names: Sequence[str]) -> list[int]:
        """A model's columns. One cannot stand for two whose names differ only in case."""
        found = {name: self.find(name) for name in names}
        exact = {place for name, place in found.items() if self._spells(place, name)}
        missing = [
            name
            for name, place in found.items()
            if place is None or (place in exact and not self._spells(place, name))
        ]
        if missing:
            others = f" and {len(missing) - 1:,} more" * (len(missing) > 1)
            raise DataError(
                f"{self.holder} lacks the model's column {missing[0]!r}{others}{self._advice()}"
            )
        return [place for place in found.values() if place is not None]

    @property
    def listed(self) -> str:
        shown = self.names
        if len(shown) > _NAMES_SHOWN:  # a label is most often first or last
            shown = shown[: _NAMES_SHOWN - 5] + shown[-5:]
        names = [repr(name[:60]) for name in shown]
        if hidden := len(self.names) - len(shown):
            names.insert(-5, f"{hidden:,} more")
        return f"its columns are {', '.join(names)}{self._advice()}"

    def _spells(self, place: int | None, name: str) -> bool:
        return place is not None and self.names[place] == name


@dataclass(frozen=True)
class Schema:
    """The role of each column. Features are the numeric columns, then each column's categories."""

    numeric: tuple[str, ...]
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    missing: str | None = None
    means: tuple[float, ...] | None = None  # of the numeric columns
    label: str | None = None
    weight: str | None = None
    qid: str | None = None
    ignored: tuple[str, ...] = ()

    @classmethod
    def chosen(cls, header: Header, options: SourceOptions, aside: Collection[int] = ()) -> Schema:
        """The roles that options give, as yet without categories or means.

        Other columns are numeric, unless they are `aside`.
        """
        names, roles = header.names, dict[int, str]()
        for role in *_ROLES, "categorical", "ignore":
            given = getattr(options, role)
            for name in [given] if isinstance(given, str) else given or ():
                every = header.matches(name) if role == "ignore" else []
                for place in every or [header.place(name, role)]:
                    if roles.setdefault(place, role) != role:
                        raise OptionError(f"--{roles[place]} and --{role} both name {name!r}")

        def having(role: str | None) -> tuple[str, ...]:
            places = (at for at in range(len(names)) if role or at not in aside)
            return tuple(names[at] for at in places if roles.get(at) == role)

        single: Any = {role: next(iter(having(role)), None) for role in _ROLES}
        categories: Any = dict.fromkeys(having("categorical"), ())
        schema = cls(having(None), categories, options.missing, ignored=having("ignore"), **single)
        if not header.places(schema.inputs):
            raise DataError(f"{header.holder} has no column left for features; {header.listed}")
        for place in sorted({*aside} - {*roles}):
            if names[place] or not place:
                what = f"column {names[place]!r}" if names[place] else "unnamed first column"
                _note("Leaving out the %s, which is an index or names a folder", what)
        return schema

    def asked(self, options: SourceOptions) -> Schema:
        """The schema for new data, whose options may name other columns but no other features."""
        if not options.given(*COLUMN_OPTIONS):
            return self
        changed = {*map(folded, options.categorical)} - {*map(folded, self.categories)}
        changed |= {*map(folded, options.ignore)} & {*map(folded, self.inputs)}
        if changed:
            raise OptionError(f"the features are settled, so {min(changed)!r} cannot change role")
        if options.missing == "mean" and self.means is None:
            raise OptionError("--missing mean needs the means of training, which were not kept")
        given = options.given(*_ROLES, "missing")
        return replace(self, **given, ignored=(*self.ignored, *options.ignore))

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.numeric, *self.categories)

    @cached_property
    def width(self) -> int:
        return len(self.numeric) + sum(map(len, self.categories.values()))

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The name of each id."""
        pairs = (f"{name}={each}" for name, found in self.categories.items() for each in found)
        return (*self.numeric, *pairs)

    @cached_property
    def category_ids(self) -> dict[str, dict[str, int]]:
        ids = count(len(self.numeric))
        return {name: dict(zip(each, ids, strict=False)) for name, each in self.categories.items()}

    def category_id(self, name: str, category: str) -> int:
        """The feature of a column's category, or -1.

        Libraries respell numbers and times, so an unseen one is the one category of equal value.
        """
        if category in (ids := self.category_ids[name]):
            return ids[category]
        if (value := _value_of(category)) is None:
            return -1
        known = vars(self).setdefault("_ids_by_value", {})  # without a lock for a fork to inherit
        if name not in known:
            by_value: dict[Any, int] = {}
            for each, feature in zip(map(_value_of, ids), ids.values(), strict=True):
                by_value[each] = -1 if each in by_value else feature
            known[name] = by_value
        return known[name].get(value, -1)

    @property
    def fills(self) -> tuple[float, ...] | None:
        """What stands for a missing value in each numeric column, if anything may."""
        return {"zero": (0.0,) * len(self.numeric), "mean": self.means}.get(self.missing or "")

    @property
    def encodes(self) -> bool:
        """Whether the features are more than the columns as they are."""
        return bool(self.categories or self.missing)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Schema:
        """The inverse of `asdict`; anything else raises KeyError, TypeError or ValueError."""
        categories, means = dict(saved["categories"]), saved["means"]
        roles: Any = {role: saved[role] and str(saved[role]) for role in _ROLES}
        schema = cls(
            numeric=tuple(map(str, saved["numeric"])),
            categories={name: tuple(map(str, each)) for name, each in categories.items()},
            missing=saved["missing"],
            means=None if means is None else tuple(map(float, means)),
            ignored=tuple(map(str, saved["ignored"])),
            **roles,
        )
        fills = schema.fills if schema.missing in FILLS else None
        if schema.missing and (fills is None or len(fills) != len(schema.numeric)):
            raise ValueError("the values for missing cells do not suit the columns")
        return schema

"""Choosing a text format, and opening its reader."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

from margrave.data.sources import STANDARD_INPUT, Paths, expand, suffixes
from margrave.errors import OptionError
from margrave.options import FORMATS

if TYPE_CHECKING:
    from margrave.data.text.reader import TextReader

DEFAULT_BITS = 18  # as in vw
MAX_BITS = 32  # ids are uint32
INTERACTION = re.compile(r"[ -{}~]{2}")  # printable ASCII but the bar


@dataclass(frozen=True)
class TextFormat:
    """How text becomes rows. A model remembers this, to read new data as it read its own.

    `dataclasses.asdict` gives its JSON form, and `TextFormat(**fields)` checks and restores that.
    """

    name: str = "svmlight"
    bits: int | None = None  # of a hash; None for SVMlight
    interactions: tuple[str, ...] = ()  # sorted, each once

    def __post_init__(self) -> None:
        if self.name not in FORMATS:
            raise OptionError(f"--format must be svmlight or vw, not {self.name!r}")
        object.__setattr__(self, "interactions", _checked_interactions(self.interactions))
        if self.name == "vw":
            object.__setattr__(self, "bits", _checked_bits(self.bits))
        elif self.bits is not None or self.interactions:
            option = "--interactions" if self.interactions else "--bits"
            raise OptionError(
                f"{option} applies only to Vowpal Wabbit's format (.vw files, or --format vw)"
            )

    def __str__(self) -> str:
        options = [f"--bits {self.bits}", *(f"--interactions {pair}" for pair in self.interactions)]
        return f"Vowpal Wabbit text with {' '.join(options)}" if self.bits else "SVMlight text"


def choose(
    sources: Sequence[str],
    format: str | None,
    bits: int | None,
    interactions: Iterable[str],
    remembered: TextFormat | None,
) -> TextFormat:
    """As `detect`, but a model's or a store's `remembered` format comes before the files' names."""
    if remembered is None:
        return detect(sources, format, bits, interactions)
    if remembered.name == "svmlight":
        if bits or interactions:
            raise OptionError(f"the features were made from {remembered}, which has no hashes")
        vw = detect(sources, format).name == "vw"  # with all bits, numbers stay as they are
        return TextFormat("vw", MAX_BITS) if vw else remembered
    if format == "svmlight" and not remembered.interactions:
        return TextFormat()
    asked = TextFormat(
        "vw", bits or remembered.bits, tuple(interactions or remembered.interactions)
    )
    if format == "svmlight" or asked != remembered:
        raise OptionError(f"the features were made from {remembered}, which cannot change")
    return remembered


def detect(
    paths: Paths,
    format: str | None = None,
    bits: int | None = None,
    interactions: Iterable[str] = (),
) -> TextFormat:
    """The format given, or else the one that the names show. Standard input follows the files."""
    if format is None:
        named = [source for source in expand(paths) if source != STANDARD_INPUT]
        examples = {suffixes(source)[0] == ".vw": source for source in reversed(named)}
        if len(examples) > 1:
            raise OptionError(
                f"{examples[True]} is named as Vowpal Wabbit text but {examples[False]} is not; "
                "all files must have one format, which --format can name"
            )
        format = "vw" if True in examples else "svmlight"
    return TextFormat(format, bits, _checked_interactions(interactions))


def open_reader(paths: Paths, text_format: TextFormat, **options: Any) -> "TextReader":
    """A reader of `paths` in this format. The options are those of `TextReader`."""
    if text_format.name == "vw":
        from margrave.data.text.vw.reader import VwReader

        return VwReader(paths, _checked_bits(text_format.bits), text_format.interactions, **options)
    from margrave.data.text.svmlight.reader import SvmlightReader

    return SvmlightReader(paths, **options)


def _checked_bits(bits: Any) -> int:
    if bits is None:
        return DEFAULT_BITS
    if isinstance(bits, bool) or not isinstance(bits, Integral) or not 1 <= int(bits) <= MAX_BITS:
        raise OptionError(f"--bits must be a whole number from 1 to {MAX_BITS}, not {bits!r}")
    return int(bits)


def _checked_interactions(given: Any) -> tuple[str, ...]:
    pairs = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for pair in pairs:
        if not isinstance(pair, str) or not INTERACTION.fullmatch(pair):
            raise OptionError(
                "--interactions takes two ASCII characters, each the first of a namespace or ':' "
                f"for any, as in ab, not {pair!r}"
            )
    return tuple(sorted(set(pairs)))

"""The options of reading data, which training and prediction share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from margrave.options import values
from margrave.options.choices import FILLS, FORMATS, TABLE_FORMATS

COLUMN_OPTIONS = ("label", "weight", "qid", "ignore", "categorical", "missing")
CSV_OPTIONS = ("delimiter", "decimal", "skip_rows", "encoding")
TABLE_OPTIONS = (*COLUMN_OPTIONS, *CSV_OPTIONS)


@dataclass(frozen=True)
class SourceOptions:
    """How files become rows, and with what resources. `docs/tables.md` describes tables."""

    threads: int | None = None
    memory: Any = None  # bytes, or text such as "512M"; kept as bytes
    work_dir: Any = None
    format: str | None = None
    bits: int | None = None
    interactions: Any = ()
    label: str | None = None
    weight: str | None = None
    qid: str | None = None
    ignore: Any = ()
    categorical: Any = ()
    missing: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.interactions, str):
            self._set("interactions", (self.interactions,))
        self._check("threads", values.whole, 1, 1024)
        self._check("memory", values.size)
        self._check("work_dir", values.folder)
        self._check("format", values.choice, (*FORMATS, *TABLE_FORMATS))
        for name in "label", "weight", "qid":
            self._check(name, values.column)
        for name in "ignore", "categorical":
            self._check(name, values.columns)
        self._check("missing", values.choice, FILLS)
        self._check("delimiter", values.delimiter)
        self._check("decimal", values.choice, (".", ","))
        self._check("skip_rows", values.whole, 0, 2**31 - 1)
        self._check("encoding", values.encoding)

    def given(self, *names: str) -> dict[str, Any]:
        """Those of some options that have a value."""
        return {name: value for name in names if (value := getattr(self, name)) not in (None, ())}

    @property
    def for_held_out(self) -> dict[str, Any]:
        """How test rows are read like these, beyond what the model remembers."""
        format = ["format"] * (self.format != "parquet")  # which only a pipe needs to be told
        return self.given("memory", "work_dir", *format, *CSV_OPTIONS)

    def _check(self, name: str, check: Callable[..., Any], *limits: Any) -> None:
        """None passes only where it is the default."""
        if (value := getattr(self, name)) is not None or getattr(type(self), name) is not None:
            self._set(name, check(name.rstrip("_"), value, *limits))

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

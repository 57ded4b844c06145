"""The format of named columns, and how models and stores save any format."""

from dataclasses import asdict, dataclass, field
from typing import Any

from margrave.data.schema import Schema
from margrave.data.text.formats import TextFormat
from margrave.options import SourceOptions


@dataclass(frozen=True)
class TableFormat(TextFormat):
    """Only the schema is saved; the rest serves one reading."""

    name: str = "table"
    schema: Schema = field(default_factory=lambda: Schema(()))
    options: SourceOptions = field(default_factory=SourceOptions, compare=False)
    opened: dict[str, Any] = field(default_factory=dict, compare=False)  # pipes looked into

    def __post_init__(self) -> None:
        pass

    def __str__(self) -> str:
        return "a table"


def schema_of(text_format: TextFormat | None) -> Schema | None:
    return text_format.schema if isinstance(text_format, TableFormat) else None


def of_ids(text_format: TextFormat) -> TextFormat:
    """The format of text with the same features. Those of a table are plain ids."""
    return TextFormat() if schema_of(text_format) else text_format


def format_header(text_format: TextFormat, key: str) -> dict[str, Any]:
    """What a model or a store saves of its format, under `key` and "table"."""
    schema = schema_of(text_format)
    return {key: asdict(of_ids(text_format))} | ({"table": asdict(schema)} if schema else {})


def saved_format(header: dict[str, Any], key: str) -> TextFormat:
    """The inverse of `format_header`."""
    if "table" in header:
        return TableFormat(schema=Schema.from_json(header["table"]))
    return TextFormat(**header.get(key, {}))

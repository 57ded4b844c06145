"""Settling how files are read, from their names, the options, and what models and stores keep."""

from collections.abc import Callable
from typing import Any

import numpy as np

from margrave.data import tables
from margrave.data.disk import Disk
from margrave.data.encoding import renumbering
from margrave.data.schema import folded
from margrave.data.sources import display_name
from margrave.data.store.reader import Store, is_store
from margrave.data.table_format import TableFormat, of_ids, saved_format, schema_of
from margrave.data.text.formats import TextFormat, choose
from margrave.errors import DataError, OptionError
from margrave.options import FORMATS, SourceOptions
from margrave.options.sources import COLUMN_OPTIONS


def format_of(
    sources: list[str], options: SourceOptions | None = None, remembered: TextFormat | None = None,
    on_progress: Callable[[int, int | None], None] | None = None,
) -> TextFormat:  # fmt: skip
    """How to read some sources. Stores bring their own format, unless a model remembers one."""
    options = options or SourceOptions()
    stores = [source for source in sources if is_store(source)]
    files = [source for source in sources if source not in stores]
    if stores and remembered is None:
        remembered = _shared_format(stores, options, bool(files))
    known = schema_of(remembered)
    if tables.are_tables(files, options, known):
        return _of_tables(files, options, remembered, on_progress)
    if known and not files:
        return TableFormat(schema=known.asked(options), options=options)
    if not known and (given := options.given(*COLUMN_OPTIONS)):
        raise OptionError(f"--{next(iter(given))} applies to tables: CSV, TSV and Parquet")
    format = options.format if options.format in FORMATS else None
    ids = remembered and of_ids(remembered)
    return choose(sources, format, options.bits, options.interactions, ids)


def _of_tables(
    files: list[str], options: SourceOptions, remembered: TextFormat | None, on_progress: Any
) -> TableFormat:
    if given := options.given("bits", "interactions"):
        raise OptionError(f"--{next(iter(given))} applies only to Vowpal Wabbit's format")
    if remembered and not schema_of(remembered):
        raise DataError(
            f"{display_name(files[0])} is a table, but the features were made from {remembered} "
            "or a matrix, and have no names to match its columns by"
        )
    tables.require_pyarrow()
    if known := schema_of(remembered):
        return TableFormat(schema=known.asked(options), options=options)
    from margrave.data.tables.reader import format_of_tables

    return format_of_tables(files, options, on_progress)


def _shared_format(stores: list[str], options: SourceOptions, with_files: bool) -> TextFormat:
    """That of the first store, whose columns have their roles for good."""
    first, *others = (_format_in(Store.open(store, Disk(None))) for store in stores)
    if not (schema := schema_of(first)):
        return first
    for role, name in options.given("label", "weight", "qid", "missing").items():
        if folded(name) != folded(getattr(schema, role) or ""):
            raise OptionError(f"the store {stores[0]} was not made with --{role} {name}")
    features = [{*each.features} for each in map(schema_of, [first, *others]) if each]
    if any(each != features[0] for each in features) or (with_files and schema.categories):
        raise DataError(
            f"the store {stores[0]} may lack columns or categories of the other data; "
            "split all the tables into one store"
        )
    return first


def _format_in(store: Store) -> TextFormat:
    try:
        own = saved_format(store.header, "format")
    except (KeyError, TypeError, ValueError) as error:
        raise store.damaged() from error
    if (schema := schema_of(own)) and int(store.ids.max(initial=0)) >= max(schema.width, 1):
        raise store.damaged()
    return own


def new_ids(store: Store, text_format: TextFormat) -> np.ndarray | None:
    """The `renumbering` of a store that was made from a table with other columns."""
    own, wanted = schema_of(_format_in(store)), schema_of(text_format)
    return renumbering(own, wanted, f"the store {store.file.name}") if own and wanted else None


def open_store(source: str, text_format: TextFormat, disk: Disk) -> Store:
    store = Store.open(source, disk)
    if of_ids(own := _format_in(store)) != of_ids(text_format):
        raise DataError(f"the store {source} was made from {own}, but {text_format} is needed")
    return store

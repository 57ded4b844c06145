"""CSV, TSV and Parquet, through pyarrow. Only the modules that read or write import it."""

from collections.abc import Sequence
from importlib.util import find_spec

from margrave.data.schema import Schema
from margrave.data.sources import TABLE_SUFFIXES, suffixes
from margrave.errors import DataError, OptionError
from margrave.options import FORMATS, TABLE_FORMATS, SourceOptions

_TEXT_SUFFIXES = (".svm", ".libsvm", ".svmlight", ".vw")


def kind_of(source: str, options: SourceOptions) -> str:
    """The format of a table."""
    if is_parquet(source):
        return "parquet"
    return options.format or TABLE_SUFFIXES.get(suffixes(source)[0], "csv")


def is_parquet(path: str) -> bool:
    return TABLE_SUFFIXES.get(suffixes(path)[0]) == "parquet"


def are_tables(sources: Sequence[str], options: SourceOptions, known: Schema | None) -> bool:
    """Whether sources are tables. Where names do not tell, a label column implies it."""
    if options.format or not sources:
        return bool(sources) and options.format in TABLE_FORMATS
    tables = [source for source in sources if suffixes(source)[0] in TABLE_SUFFIXES]
    texts = [source for source in sources if suffixes(source)[0] in _TEXT_SUFFIXES]
    if tables and texts:
        raise OptionError(
            f"{tables[0]} is named as a table but {texts[0]} as {' or '.join(FORMATS)}; "
            "all files must have one format, which --format can name"
        )
    implied = options.given("label", "delimiter") or (known and known.label)
    return bool(tables or (implied and not texts))


def require_pyarrow() -> None:
    if not find_spec("pyarrow"):
        raise DataError("tables need the package pyarrow; pip install 'margrave[tables]'")

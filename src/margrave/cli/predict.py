"""`margrave predict`"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from margrave.cli import common

if TYPE_CHECKING:
    from margrave.data.chunks import Chunk
    from margrave.model import Model
    from margrave.prediction import Output

_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl", ".feather", ".arrow", ".orc")


@click.command(short_help="Write a label, scores or probabilities for each row.")
@common.model_argument
@common.data_argument
@click.option(
    "-o",
    "--output",
    default="-",
    metavar="FILE",
    help="Where to write.  [default: standard output]",
)
@click.option("--scores", is_flag=True, help="Write every class's score, under a header.")
@click.option("--probabilities", is_flag=True, help="Likewise, for logistic or softmax models.")
@click.option(
    "--top",
    type=click.IntRange(min=1),
    metavar="K",
    help="Write the K best labels, the best first; as label:value with either of the above.",
)
@click.option("--with-ids", is_flag=True, help="Add each row's qid and comment, after tabs.")
@click.option(
    "--keep", multiple=True, metavar="COLUMN", help="Tables: carry a column along (repeatable)."
)
@common.reading_options
@common.cluster_options
@common.quiet_option
def predict(
    model_path: str,
    data: tuple[str, ...],
    output: str,
    scores: bool,
    probabilities: bool,
    top: int | None,
    with_ids: bool,
    quiet: bool,
    **reading: Any,
) -> None:
    """Write MODEL's label for each row of DATA, one a line, in order.

    A multi-label model writes labels joined by commas, and a regressor or a ranker writes numbers.
    The rows may carry dummy labels, or none.
    A table gives CSV, or TSV or Parquet if the output is named so.

    \b
    Examples:
      margrave predict news.model news.test -o labels.txt
      margrave predict news.model - --scores < news.test
      margrave predict vehicles.model readings.csv --keep id -o vehicles.parquet
      margrave predict tags.model tags.test --top 5
      margrave predict search.model queries.svm --with-ids
    """
    if scores and probabilities:
        raise click.UsageError("choose --scores or --probabilities, not both")

    from margrave.cli.progress import showing_progress
    from margrave.data.sources import expand
    from margrave.files import atomic_output, check_output, is_standard_output
    from margrave.model import load
    from margrave.threads import available_cores

    inputs = common.visible(data, reading)
    check_output(output, [model_path, *(source for path in inputs for source in expand(path))])
    model = load(model_path, state=False)
    threads = reading["threads"] or available_cores()
    if top:
        model.predictor.check_top(top)
    valued = scores or probabilities or not model.classes
    kind: Output = "probabilities" if probabilities else "scores" if valued or top else "classes"
    tables = common.reads_tables(model, data, reading)
    reading["budget"] = common.scoring_budget(model, tables, reading["memory"])
    if reading["keep"] and not tables:
        raise click.UsageError("--keep applies to tables; for text there is --with-ids")
    as_table = _writes_table(model, tables, output)
    if with_ids and as_table:
        raise click.UsageError("--with-ids applies to text; for tables there is --keep")

    # Bars would be drawn over predictions that reach the same terminal.
    with (
        common.client_of(reading) as reading["cluster"],
        showing_progress(quiet, bars=not is_standard_output(output)) as progress,
        atomic_output(output) as stream,
    ):
        batches = model.predictor.stream(kind, data, with_ids, progress=progress, **reading)
        if as_table:
            from margrave.cli.predicted_table import write_predictions

            write_predictions(stream, output, model, batches, kind if valued else None, top)
        else:
            _write_lines(stream, model, batches, top, valued, with_ids, threads)


def _writes_table(model: Model, reads_tables: bool, output: str) -> bool:
    """Tables give a table. So does other data, if the output or the model asks for one."""
    from margrave.data.sources import TABLE_SUFFIXES, suffixes
    from margrave.data.tables import is_parquet, require_pyarrow

    suffix = suffixes(output)[0]
    named_so = suffix in TABLE_SUFFIXES and model.schema and model.schema.label
    if not (reads_tables or named_so or is_parquet(output)):
        return False
    if suffix in _OTHER_FORMATS:
        raise click.UsageError(f"{suffix} files cannot be written; use .csv, .tsv or .parquet")
    require_pyarrow()
    return True


def _write_lines(
    stream: BinaryIO, model: Model, batches: Iterator[Any], top: int | None, valued: bool,
    with_ids: bool, threads: int,
) -> None:  # fmt: skip
    names = [name.encode(errors="surrogateescape") for name in model.classes.names]
    lines_of = _formatter(names, top, valued, threads)
    header = b"\t".join(names + [b"qid", b"comment"] * with_ids) + b"\n"
    if top or not valued or not names:
        header = b""
    for batch, chunk in batches:
        stream.write(header)  # held back until now, so that bad input writes nothing
        header = b""
        text = lines_of(batch)
        stream.writelines([_with_ids(b"".join(text), chunk)] if with_ids and chunk else text)
        stream.flush()


def _formatter(
    names: list[bytes], top: int | None, valued: bool, threads: int
) -> Callable[[Any], list[memoryview]]:
    """What turns a batch of predictions into lines."""
    import numpy as np

    from margrave.cli.number_text import format_lists, format_rows
    from margrave.data.tags import Tags, as_tags, tags_of_indicator
    from margrave.data.text.writing import Names
    from margrave.kernels.best import best_classes

    spelled = Names.of(names)

    def lines_of(batch: np.ndarray) -> list[memoryview]:
        if top:
            best = best_classes(batch, top)
            tags = Tags.of_counts(np.full(len(best), best.shape[1]), best.ravel())
            values = np.take_along_axis(batch, best, 1) if valued else np.empty(0)
            return [format_lists(tags, spelled, values)]
        if valued:
            return format_rows(batch, threads)
        tags = as_tags(batch) if batch.ndim == 1 else tags_of_indicator(batch)
        return [format_lists(tags, spelled, np.empty(0))]

    return lines_of


def _with_ids(text: bytes, chunk: Chunk) -> bytes:
    """Add two columns to each line. They are empty where a row has no qid, or no comment."""
    qids, comments = (
        [""] * len(chunk) if column is None else column.tolist()
        for column in (chunk.qids, chunk.comments)
    )
    rows = zip(text.split(b"\n"), qids, comments, strict=False)
    return b"".join(line + f"\t{qid}\t{comment}\n".encode() for line, qid, comment in rows)

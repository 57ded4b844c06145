"""`margrave predict`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from margrave.cli import common

if TYPE_CHECKING:
    from margrave.data.chunks import Chunk
    from margrave.prediction import Output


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
@click.option("--probabilities", is_flag=True, help="Likewise, a logistic model's probabilities.")
@click.option("--with-ids", is_flag=True, help="Add each row's qid and comment, after tabs.")
@common.reading_options
@common.quiet_option
def predict(
    model_path: str,
    data: tuple[str, ...],
    output: str,
    scores: bool,
    probabilities: bool,
    with_ids: bool,
    quiet: bool,
    **reading: Any,
) -> None:
    """Write MODEL's label for each row of DATA, one a line, in order. A ranker writes scores.

    The rows may carry dummy labels, or none.

    \b
    Examples:
      margrave predict news.model news.test -o labels.txt
      margrave predict news.model - --scores < news.test
      margrave predict search.model queries.svm --with-ids
    """
    if scores and probabilities:
        raise click.UsageError("choose --scores or --probabilities, not both")

    import numpy as np

    from margrave.cli.number_text import format_rows
    from margrave.cli.progress import showing_progress
    from margrave.data.sources import expand
    from margrave.files import atomic_output, check_output, is_standard_output
    from margrave.model import load
    from margrave.threads import available_cores

    check_output(output, [model_path, *expand(data)])
    model = load(model_path, state=False)
    threads = reading["threads"] or available_cores()
    scores = scores or model.task == "rank"
    kind: Output = "probabilities" if probabilities else "scores" if scores else "classes"
    names = [name.encode(errors="surrogateescape") for name in model.classes.names]
    label_lines = np.array([name + b"\n" for name in names], dtype=object)
    header = b"\t".join(names + [b"qid", b"comment"] * with_ids) + b"\n"
    if kind == "classes" or model.task == "rank":
        header = b""

    # Bars would be drawn over predictions that reach the same terminal.
    with (
        showing_progress(quiet, bars=not is_standard_output(output)) as progress,
        atomic_output(output) as stream,
    ):
        batches = model.predictor.stream(kind, data, with_ids, progress=progress, **reading)
        for batch, chunk in batches:
            stream.write(header)  # held back until now, so that bad input writes nothing
            header = b""
            if kind == "classes":
                text: list[Any] = [b"".join(label_lines[batch].tolist())]
            else:
                text = format_rows(batch, threads)
            stream.writelines([_with_ids(b"".join(text), chunk)] if with_ids and chunk else text)
            stream.flush()


def _with_ids(text: bytes, chunk: Chunk) -> bytes:
    """Add two columns to each line. They are empty where a row has no qid, or no comment."""
    qids, comments = (
        [""] * len(chunk) if column is None else column.tolist()
        for column in (chunk.qids, chunk.comments)
    )
    rows = zip(text.split(b"\n"), qids, comments, strict=False)
    return b"".join(line + f"\t{qid}\t{comment}\n".encode() for line, qid, comment in rows)

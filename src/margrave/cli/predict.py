"""`margrave predict`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from margrave.cli import common

if TYPE_CHECKING:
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
@common.reading_options
@common.quiet_option
def predict(
    model_path: str,
    data: tuple[str, ...],
    output: str,
    scores: bool,
    probabilities: bool,
    quiet: bool,
    **reading: Any,
) -> None:
    """Write MODEL's label for each row of DATA, one a line, in order.

    The rows may carry dummy labels, or none.

    \b
    Examples:
      margrave predict news.model news.test -o labels.txt
      margrave predict news.model - --scores < news.test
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
    kind: Output = "scores" if scores else "probabilities" if probabilities else "classes"
    names = [name.encode(errors="surrogateescape") for name in model.classes.names]
    label_lines = np.array([name + b"\n" for name in names], dtype=object)
    header = b"" if kind == "classes" else b"\t".join(names) + b"\n"

    # Bars would be drawn over predictions that reach the same terminal.
    with (
        showing_progress(quiet, bars=not is_standard_output(output)) as progress,
        atomic_output(output) as stream,
    ):
        for batch in model.predictor.stream(kind, data, progress=progress, **reading):
            stream.write(header)  # held back until now, so that bad input writes nothing
            header = b""
            if kind == "classes":
                stream.write(b"".join(label_lines[batch].tolist()))
            else:
                stream.writelines(format_rows(batch, threads))
            stream.flush()

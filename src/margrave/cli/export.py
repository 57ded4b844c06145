"""`margrave export`"""

from pathlib import PurePath

import click

from margrave.cli import common

_FORMATS = ("liblinear", "sofia", "onnx")


@click.command(short_help="Write a model for LIBLINEAR, sofia-ml or ONNX.")
@common.model_argument
@click.option(
    "--format", type=click.Choice(_FORMATS), help="What to write.  [default: FILE's ending]"
)
@click.option("-o", "--output", metavar="FILE", help="Where to write.  [default: MODEL.FORMAT]")
@click.option("--shift", is_flag=True, help="liblinear, sofia: add 1 to every feature id.")
@click.option("--number-labels", is_flag=True, help="liblinear: write the classes as 0, 1, 2, ...")
@click.option("--sparse", is_flag=True, help="onnx: take rows as ids and values, not as a matrix.")
@click.option("-q", "--quiet", is_flag=True, help="Show no notes.")
def export(
    model_path: str, format: str | None, output: str | None, quiet: bool, **how: bool
) -> None:
    """Write MODEL in another program's format, if that can hold it.

    \b
    Examples:
      margrave export news.model -o news.onnx
      margrave export pets.model --format liblinear --number-labels
      margrave export spam.model --format sofia --shift -o -
    """
    from margrave.cli.progress import showing_progress
    from margrave.files import check_output
    from margrave.model import load

    format = format or PurePath(output or "").suffix[1:].lower()
    if format not in _FORMATS:
        raise click.UsageError(f"give --format, which is one of {', '.join(_FORMATS)}")
    path = f"{model_path}.{format}" if output is None else output
    check_output(path, [model_path])
    with showing_progress(quiet, bars=False):
        load(model_path, state=False).export(path, format, **how)
    if output is None and not quiet:
        click.echo(f"Wrote {click.format_filename(path)}", err=True)

"""`margrave liblinear train` and `margrave liblinear predict`"""

import math
import re
import warnings
from pathlib import Path
from typing import Any

import click

from margrave.cli.drop_in import DropIn
from margrave.cli.output import describe_certificate


class _Command(DropIn):
    status_of_help = 1

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Part each `-w` from its label."""
        words: list[str] = []
        for word in args:
            weight = re.fullmatch(r"-w(.+)", word)
            words += ["-w", weight[1]] if weight else [word]
        return super().parse_args(ctx, words)


class _Finite(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value!r} is not a finite number.", param, ctx)
        return number


_POSITIVE = _Finite(0, min_open=True)
_quiet = click.option("-q", "quiet", is_flag=True, help="Quiet mode.")


@click.group(short_help="Run a LIBLINEAR command line.")
def liblinear() -> None:
    """Train and predict with LIBLINEAR's arguments, defaults and files.

    \b
    Examples:
      margrave liblinear train -s 0 -c 10 -B 1 news.train news.model
      margrave liblinear predict -b 1 news.test news.model news.out
    """


@liblinear.command(cls=_Command, short_help="Stand in for LIBLINEAR's train.")
@click.option("-s", "solver", type=int, metavar="TYPE", help="The problem.  [default: 1]")
@click.option("-c", "cost", type=_POSITIVE, metavar="COST", help="C.  [default: 1]")
@click.option("-p", "epsilon", type=_Finite(0), metavar="X", help="SVR's epsilon.  [default: 0.1]")
@click.option("-e", "eps", type=_POSITIVE, metavar="X", help="LIBLINEAR's stopping tolerance.")
@click.option(
    "-B", "bias", type=float, default=-1.0, metavar="X", help="From 0, a constant feature."
)
@click.option("-R", "free_bias", is_flag=True, help="Leave the bias of -B 1 unpenalised.")
@click.option(
    "-w",
    "weights",
    type=(int, _Finite(0)),
    multiple=True,
    metavar="LABEL X",
    help="Multiply a class's C by X, as in -w1 5 or -w-1 0.2 (repeatable).",
)
@click.option("-v", "folds", type=click.IntRange(2), metavar="N", help="Cross-validate on N folds.")
@click.option("-C", "search", is_flag=True, help="Find C (-s 0, 2), or C and p (-s 11).")
@click.option("-n", type=float, hidden=True, expose_value=False)  # of -s 21; others ignore it
@_quiet
@click.argument("data", metavar="TRAINING_SET_FILE")
@click.argument("model_file", required=False)
def train(data: str, model_file: str | None, search: bool, quiet: bool, **given: Any) -> None:
    """Train on TRAINING_SET_FILE and write MODEL_FILE, by default ./<its name>.model.

    \b
    Types:
      0, 7  logistic          4  Crammer-Singer      11, 12  squared SVR
      1, 2  squared hinge     5  L1, squared hinge   13      SVR
      3     hinge             6  L1, logistic
    """
    from margrave.cli.progress import showing_progress
    from margrave.compat.liblinear import flags, training, validation
    from margrave.files import is_standard_output

    if search and re.fullmatch(r"[0-9][0-9.e+-]*", data) and not Path(data).exists():
        raise click.ClickException(f"-C searches for C and takes no value; to set C, use -c {data}")
    if search and given["solver"] is None:
        click.echo("Solver not specified. Using -s 2", err=True)
        given["solver"] = 2
    chosen = flags.Flags(**{name: value for name, value in given.items() if value is not None})
    with showing_progress(quiet) as progress, warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", UserWarning)
        if search:
            lines = validation.search(chosen, data, progress, quiet)
        elif chosen.folds:
            lines = validation.validate(chosen, data, progress)
        else:
            path = f"{Path(data).name}.model" if model_file is None else model_file
            certificate = training.train(chosen, data, path, progress)
            lines = [] if quiet or is_standard_output(path) else [describe_certificate(certificate)]
    for message in dict.fromkeys(str(warning.message) for warning in raised):
        click.echo(f"WARNING: {message}", err=True)
    for line in lines:
        click.echo(line)


@liblinear.command(cls=_Command, short_help="Stand in for LIBLINEAR's predict.")
@click.option("-b", "probabilities", type=int, default=0, metavar="0|1", help="Add probabilities.")
@_quiet
@click.argument("test_file")
@click.argument("model_file")
@click.argument("output_file")
def predict(
    test_file: str, model_file: str, output_file: str, probabilities: int, quiet: bool
) -> None:
    """Write MODEL_FILE's prediction for each row of TEST_FILE, and print how well they match."""
    from margrave.compat.liblinear import predicting

    lines = predicting.predict(test_file, model_file, output_file, bool(probabilities))
    if not quiet:
        click.echo("\n".join(lines))

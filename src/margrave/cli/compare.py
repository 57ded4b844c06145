"""`margrave compare`"""

from __future__ import annotations

import re
import shlex
from typing import TYPE_CHECKING, Any

import click

from margrave.cli import common, train_options
from margrave.cli.output import print_json, print_table
from margrave.compare.trial import (
    METHODS,
    STUDY_BLOCKS,
    STUDY_METHODS,
    STUDY_PASSES,
    STUDY_REPEATS,
)
from margrave.options import Options

if TYPE_CHECKING:
    from margrave.compare.results import Comparison

_MOST_TESTS = 1000
_METHODS_ABREAST = 4  # in 80 columns


def _parse_passes(_context: click.Context, _option: click.Parameter, text: str) -> list[int]:
    passes: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r" *([0-9]{1,9})(?:-([0-9]{1,9}))? *", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or 0 in span:
            raise click.BadParameter(f"expected a pass from 1 or a range such as 1-5, not {part!r}")
        passes.update(span[: _MOST_TESTS + 1])
    if len(passes) > _MOST_TESTS:
        raise click.BadParameter(f"at most {_MOST_TESTS:,} passes can be tested")
    if text.strip().isdigit():
        passes.update(number for number in STUDY_PASSES if number < int(text))
    return sorted(passes)


def _parse_methods(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> list[str]:
    names = [name.strip() for value in given for name in value.split(",")]
    for name in names:
        if name not in METHODS:
            raise click.BadParameter(f"{name!r} is not one of {', '.join(METHODS)}")
    usual = STUDY_METHODS if set(names).isdisjoint(STUDY_METHODS) else ()
    return list(dict.fromkeys([*usual, *names]))


def _parse_words(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str]:
    try:
        return shlex.split(text or "")
    except ValueError as error:
        raise click.BadParameter(str(error).lower()) from None


@click.command(
    short_help="Compare methods by time, accuracy and memory.",
    context_settings={"show_default": True},
)
@click.argument("train")
@click.argument("test")
@click.option(
    "--methods",
    multiple=True,
    callback=_parse_methods,
    metavar="A,B",
    help="Add other solvers, liblinear or vw. A list with block, online or auto stands alone.",
)
@click.option(
    "--passes",
    default="1-10,20,30,50,78",
    callback=_parse_passes,
    metavar="N|LIST",
    help="Test after these passes. One number ends the default list there.",
)
@click.option(
    "--repeats",
    type=click.IntRange(min=1),
    default=STUDY_REPEATS,
    metavar="N",
    help="Take the mean of N runs.",
)
@click.option("--blocks", default=STUDY_BLOCKS, metavar="M", help="block: the number of blocks.")
@click.option("-C", "C", default=Options.C, help="exact solvers, liblinear: the loss's weight.")
@click.option("--tol", default=Options.tol, help="exact solvers: stop at this duality gap.")
@click.option("--vw-options", callback=_parse_words, metavar="TEXT", help="vw: further options.")
@click.option("--seed", default=Options.seed, metavar="N", help="Seeds the first run.")
@common.memory_option
@common.threads_option
@click.option("--work-dir", metavar="DIR", help="Holds blocks, copies of data, and weights.")
@common.text_options
@common.ignore_id_zero_option
@click.option("--report", metavar="FILE", help="Write an HTML page with charts.")
@click.option(
    "--csv",
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    help="Write the curves as CSV, to standard output without FILE.",
)
@common.json_option
@common.quiet_option
def compare(
    train: str, test: str, methods: list[str], passes: list[int], repeats: int,
    vw_options: list[str], ignore_id_zero: bool, report: str | None, csv: str | None,
    as_json: bool, quiet: bool, **options: Any,
) -> None:  # fmt: skip
    """Find which method suits your data and memory: train each on TRAIN, and test it on TEST.

    By default, block minimization, online learning and the solver auto are timed and tested pass
    by pass. Time covers parsing and splitting, but not testing.

    \b
    Examples:
      margrave compare news.train news.test --report news.html
      margrave compare big.svm.bz2 held-out.svm --memory 512M --passes 10 --repeats 1
      margrave compare news.train news.test --methods vw,liblinear,pegasos --csv news.csv
    """
    from margrave import report as reports
    from margrave.cli.progress import showing_progress
    from margrave.compare import study
    from margrave.files import atomic_output, is_standard_output

    if vw_options and "vw" not in methods:
        raise click.UsageError("--vw-options needs vw among --methods")
    _check_files(train, test, report, csv, as_json)
    with showing_progress(quiet, bars=False), train_options.naming_flags():
        result = study.compare(
            train, test, methods, passes, repeats, options, vw_options, ignore_id_zero
        )
    for method, reason in result.failures.items():
        click.echo(f"Warning: {method} was left out: {reason}", err=True)
    outputs = [path for path in (csv, report) if path is not None]
    if as_json:
        print_json(result.summary())
    elif not any(map(is_standard_output, outputs)):
        _print(result)
    if csv is not None:
        with atomic_output(csv) as stream:
            stream.write(result.csv().encode(errors="replace"))
    if report is not None:
        from margrave.report.comparison import comparison_page

        reports.write(report, comparison_page(result))
    for path in (path for path in outputs if not (quiet or is_standard_output(path))):
        click.echo(f"Wrote {click.format_filename(path)}", err=True)


def _check_files(train: str, test: str, report: str | None, csv: str | None, as_json: bool) -> None:
    """Refuse now what would otherwise fail only after the work is done."""
    from margrave import report as reports
    from margrave.data.sources import expand
    from margrave.files import check_apart, check_output

    inputs = expand([train, test])
    if inputs.count("-") > 1:
        raise click.UsageError("standard input (-) can be read only once")
    if report is not None:
        reports.check(report, inputs)
    if csv is not None:
        check_output(csv, inputs)
    check_apart({"--report": report, "--csv": csv, "--json": "-" if as_json else None})


def _print(result: Comparison) -> None:
    from margrave.compare.results import duration

    classes, repeats = len(result.train.classes), result.settings["repeats"]
    runs = "from one run" if repeats == 1 else f"the means of {repeats} runs"
    click.echo(
        f"Trained on {result.train.rows:,} rows of {classes:,} classes and tested on "
        f"{result.test.rows:,}; time and accuracy are {runs}"
    )
    names = [curve.method for curve in result.curves if curve.last.passes]
    for first in range(0, len(names), _METHODS_ABREAST):
        shown = slice(first, first + _METHODS_ABREAST)
        lines = (
            [
                str(passes),
                *(f"{duration(p.seconds)} {p.accuracy:7.2%}" if p else "" for p in points[shown]),
            ]
            for passes, points in result.by_pass()
            if any(points[shown])
        )
        print_table(["Pass", *names[shown]], lines, numeric=True)
    print_table(*result.by_method(), numeric=True)
    click.echo("\n" + "\n".join(result.verdict()))

"""`margrave train`"""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from margrave.cli import common, fitting, train_options
from margrave.cli.output import (
    counted,
    describe_certificate,
    describe_classes,
    describe_evaluation,
    describe_features,
    print_json,
)
from margrave.errors import ConvergenceWarning, DataError, StreamError

if TYPE_CHECKING:
    from margrave.model import Model
    from margrave.training.run import Run


@click.command(short_help="Train a model.", context_settings={"show_default": True})
@fitting.file_options
@train_options.problem
@train_options.solving
@train_options.sampled
@train_options.online
@click.option("--validation", metavar="FILE", help="online: stop early, and keep the best pass.")
@click.option("--resume", metavar="MODEL", help="online: go on from this model.")
@common.cluster_options
@common.text_options
@common.ignore_id_zero_option
@common.json_option
@common.quiet_option
def train(
    data: tuple[str, ...],
    output: str,
    test: str | None,
    weights: str | None,
    validation: str | None,
    resume: str | None,
    ignore_id_zero: bool,
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Train a linear classifier or ranker on DATA and write it to MODEL.

    DATA is SVMlight or Vowpal Wabbit text, or a CSV, TSV or Parquet table (files, globs or URLs,
    plain or compressed, or - for standard input), or a store.
    What does not fit in --memory streams from disk.
    Data with qids is ranked, unless --task says otherwise.
    A run that cannot reach --tol still writes its model, and exits with status 3.

    \b
    Examples:
      margrave train news.train -o news.model --test news.test
      margrave train readings.csv --label vehicle --ignore id -o vehicles.model
      margrave train big.svm -o big.model --memory 512M --checkpoint big.state
      margrave train 'parts/*.svm.gz' -o spam.model --loss logistic -C 10
      margrave train rare.svm -o rare.model --class-weight balanced --json
      margrave train queries.svm -o search.model --test held-out.svm
      margrave train ads.svm -o ads.model --solver pegasos --loop roc --iterations 1e7
      tail -f clicks.vw | margrave train - -o clicks.model --format vw --solver online --in-order
    """
    from margrave.cli.progress import showing_progress
    from margrave.data.budget import peak_memory
    from margrave.data.sources import expand
    from margrave.files import is_standard_output
    from margrave.training import Run, carry_out

    first, later = (common.visible(each, options) for each in (data, (test, validation)))
    fitting.check_files((*first, weights), later, output)
    context, cluster = click.get_current_context(), options["cluster"]
    connection, given = common.client_of(options), fitting.given(options)
    model_on_stdout = is_standard_output(output)
    if as_json and model_on_stdout:
        raise click.UsageError("the model and --json cannot share standard output")

    with fitting.reporting_warnings() as raised, showing_progress(quiet) as progress:
        with train_options.naming_flags():
            run = Run.of(given, progress, validation, resume, whole_process=True, cluster=cluster)
        run.cluster = context.with_resource(connection)
        run.then_test, run.ignore_id_zero = test is not None, ignore_id_zero
        task_given = run.options.task is not None
        with _ending_gently(run) as signals, _rescuing(output):
            model = carry_out(run, data, None, weights)
            model.save(output)  # in here, so that a repeated signal cannot lose it

    assert model.certificate is not None
    report = {"task": model.task, **model.certificate.summary()}
    if not as_json:
        click.echo(_describe_training(model, output, task_given), err=model_on_stdout)
    if test is not None:
        result = fitting.evaluate_saved(model, output, test, run, quiet)
        report["test"] = result.summary()
        if not as_json:
            click.echo(describe_evaluation(result), err=model_on_stdout)
    if as_json:
        print_json(report | {"peak_memory": peak_memory()})
    if any(issubclass(warning.category, ConvergenceWarning) for warning in raised):
        raise click.exceptions.Exit(fitting.STOPPED_SHORT)
    if signals and all(Path(source).is_file() for source in expand(data)):
        signal.raise_signal(signals[0])  # a pipe may have no other end, but files were cut short


@contextmanager
def _ending_gently(run: Run) -> Iterator[list[int]]:
    """While a run can end with what it has learned, the first Ctrl-C or SIGTERM makes it do so.

    A stalled URL or compressed pipe cannot notice that, so a later signal breaks off the wait.
    """
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if run.options.in_order else ()
    usual = {number: old for number in numbers if callable(old := signal.getsignal(number))}
    echoes_until = 0.0

    def handle(number: int, frame: Any) -> None:
        nonlocal echoes_until
        if not run.stop_reading:
            cast(Any, usual)[number](number, frame)
        elif not received:
            received.append(number)
            echoes_until = time.monotonic() + common.ECHO_SECONDS
            run.stop_reading()
        elif run.awaiting_rows and time.monotonic() > echoes_until:
            run.awaiting_rows = False
            raise DataError("a second signal broke off the reading")

    try:
        for number in usual:
            signal.signal(number, handle)
        yield received
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


@contextmanager
def _rescuing(output: str) -> Iterator[None]:
    """Keep what was learned from a pipe before a bad line, without replacing any file."""
    from margrave.files import is_stream

    try:
        yield
    except StreamError as error:
        output = "margrave.model" if is_stream(output) else output
        names = (f"{output}.rescued{f'-{number}' * (number > 1)}" for number in count(1))
        name = next(name for name in names if not Path(name).exists())
        cast("Model", error.model).save(name)
        raise DataError(f"{error}; what was learned before it is in {name}") from None


def _describe_training(model: Model, output: str, task_given: bool) -> str:
    certificate = model.certificate
    assert certificate is not None
    counts = [f"{certificate.rows:,} rows"]
    if model.classes:
        counts.append(describe_classes(model))
    elif "queries" in certificate.figures:
        counts.append(counted(int(certificate.figures["queries"]), "query", "queries"))
    chosen = model.task == "rank" and not task_given
    return (
        f"Task: {model.task}{' (--task classify ignores qids)' * chosen}\n"
        f"Trained on {', '.join(counts)} and {describe_features(model)} "
        f"in {certificate.seconds:.2f} s\n"
        f"{describe_certificate(certificate)}\n"
        f"Wrote {click.format_filename(output)}"
    )

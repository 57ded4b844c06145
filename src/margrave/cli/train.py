"""`margrave train`"""

from __future__ import annotations

import signal
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
from click.core import ParameterSource

from margrave.cli import common, train_options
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

STOPPED_SHORT = 3  # the exit status of a run that did not reach its tolerance


@click.command(short_help="Train a model.", context_settings={"show_default": True})
@common.data_argument
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--test", metavar="FILE", help="Evaluate on this data after training.")
@click.option("--weights", metavar="FILE", help="Row weights, one a line.")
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
    check_files((*first, weights), later, output)
    context, cluster = click.get_current_context(), options["cluster"]
    connection, source_of = common.client_of(options), context.get_parameter_source
    given = {k: value for k, value in options.items() if source_of(k) != ParameterSource.DEFAULT}
    model_on_stdout = is_standard_output(output)
    if as_json and model_on_stdout:
        raise click.UsageError("the model and --json cannot share standard output")

    with showing_progress(quiet) as progress, warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", ConvergenceWarning)
        with train_options.naming_flags():
            run = Run.of(given, progress, validation, resume, whole_process=True, cluster=cluster)
        run.cluster = context.with_resource(connection)
        run.then_test, run.ignore_id_zero = test is not None, ignore_id_zero
        task_given = run.options.task is not None
        with _ending_gently(run) as signals, _rescuing(output):
            model = carry_out(run, data, None, weights)
            model.save(output)  # in here, so that a repeated signal cannot lose it
    for warning in raised:
        click.echo(f"Warning: {warning.message}", err=True)

    assert model.certificate is not None
    report = {"task": model.task, **model.certificate.summary()}
    if not as_json:
        click.echo(_describe_training(model, output, task_given), err=model_on_stdout)
    if test is not None:
        try:
            with showing_progress(quiet) as progress:
                result = model.evaluate(test, progress=progress, **_test_options(run))
        except DataError as error:
            raise DataError(f"{error} (the model was written to {output})") from None
        report["test"] = result.summary()
        if not as_json:
            click.echo(describe_evaluation(result), err=model_on_stdout)
    if as_json:
        print_json(report | {"peak_memory": peak_memory()})
    if any(issubclass(warning.category, ConvergenceWarning) for warning in raised):
        raise click.exceptions.Exit(STOPPED_SHORT)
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


def check_files(first: tuple[str | None, ...], later: tuple[str | None, ...], output: str) -> None:
    """Refuse now what would otherwise fail only after the work is done."""
    from margrave.data.sources import Stream, expand
    from margrave.files import check_output

    inputs = [source for path in (*first, *later) if path is not None for source in expand(path)]
    if inputs.count("-") > 1:
        raise click.UsageError("standard input (-) can be read only once")
    check_output(output, inputs)
    for source in (source for path in later if path is not None for source in expand(path)):
        if source != "-" and not Path(source).is_fifo():  # a pipe can be opened only once
            with Stream(source):
                pass


def _test_options(run: Run) -> dict[str, Any]:
    """Grouping the test rows by query, or by score, gets half of the room that training had."""
    from margrave.data.budget import LEAST_SPARE, LIBRARIES

    options = run.options
    if options.task in ("multilabel", "regress") or run.cluster is not None:
        return run.held_out_reading
    queries = {"per_file_qids": options.per_file_qids} if options.task == "rank" else {}
    memory = LIBRARIES + max(run.budget.spare // 2, LEAST_SPARE)
    return run.held_out_reading | queries | {"memory": memory, "work_dir": options.work_dir}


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

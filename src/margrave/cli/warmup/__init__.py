"""`margrave warmup`"""

import os
import signal
from pathlib import Path

import click

from margrave.cli import common
from margrave.cli.warmup.jobs import KINDS, Batch, batches
from margrave.errors import MargraveError, OptionError
from margrave.options import LOSSES

_WORKER_BYTES = 1 << 30  # with its compiler


@click.command(short_help="Compile kernels ahead of the first job.")
@click.argument("kinds", nargs=-1, type=click.Choice([*KINDS, "predict"]), metavar="[KIND]...")
@click.option(
    "--loss", "losses", multiple=True, type=click.Choice(LOSSES), metavar="NAME",
    help="Only this loss (repeatable).  [default: all]",
)  # fmt: skip
@common.threads_option
@common.quiet_option
def warmup(
    kinds: tuple[str, ...], losses: tuple[str, ...], threads: int | None, quiet: bool
) -> None:
    """Compile the kernels of every KIND of job, or of those named, into the kernel cache.

    KIND is classify, positive-weight, multilabel, regress, rank, tune, online, sampled or predict.
    Each includes predict, which is reading data and using a model. Name tune beside a task.

    \b
    Examples:
      margrave warmup
      margrave warmup classify tune --loss logistic
      NUMBA_CPU_NAME=x86-64-v3 margrave warmup predict
    """
    from margrave.data.budget import available_memory
    from margrave.kernels import cache, processor
    from margrave.threads import available_cores

    (_, name, _), folder = processor.target(), cache.folder().absolute()
    _check_writable(folder)
    os.environ["MARGRAVE_CACHE_DIR"] = str(folder.parent)  # workers change their folder
    workers = threads or max(1, min(available_cores(), available_memory() // _WORKER_BYTES))
    _run(batches(kinds or tuple(KINDS), losses), workers, quiet)
    click.echo(f"{len(list(folder.glob('*.kernel'))):,} kernels are in {folder.parent}")
    if not os.environ.get("NUMBA_CPU_NAME"):
        click.echo(
            f"They suit only processors like this one ({name}). For others, set NUMBA_CPU_NAME to "
            "x86-64-v3 or generic, both here and where the jobs run."
        )


def _check_writable(folder: Path) -> None:
    from tempfile import TemporaryFile

    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        hint = "set MARGRAVE_CACHE_DIR to another folder"
        raise OptionError(f"cannot write {folder.parent}: {error.strerror}; {hint}") from None


def _run(waiting: list[Batch], workers: int, quiet: bool) -> None:
    import multiprocessing
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
    from tempfile import TemporaryDirectory

    from margrave.cli.progress import showing_count

    with (
        TemporaryDirectory(prefix="margrave-warmup-") as scratch,
        ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool,
        showing_count("Compiling", len(waiting), "batches of jobs", quiet) as show,
    ):
        try:
            places = (Path(scratch, str(number)) for number in range(len(waiting)))
            # Workers start here and inherit the mask, which leaves Ctrl-C to this process.
            usual = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            running = [pool.submit(_work, *task) for task in zip(waiting, places, strict=True)]
            signal.pthread_sigmask(signal.SIG_SETMASK, usual)
            for done, finished in enumerate(as_completed(running), 1):
                finished.result()
                show(done)
        except BrokenExecutor:
            raise MargraveError("a worker ended early; fewer --threads take less memory") from None
        except BaseException:
            for worker in multiprocessing.active_children():
                worker.kill()
            raise


def _work(batch: Batch, folder: Path) -> None:
    from margrave.cli import margrave
    from margrave.cli.warmup import worker

    worker.run(margrave, batch, folder)

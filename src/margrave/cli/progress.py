"""Progress and notices on standard error: bars on a terminal, plain lines in a log."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from margrave.progress import Progress


@contextmanager
def showing_progress(quiet: bool, bars: bool = True) -> Iterator[Progress]:
    """A `Progress` for the length of a job. Without `bars`, a terminal too gets plain lines."""
    if quiet or sys.stderr is None:
        yield Progress()
        return
    logger, notices = logging.getLogger("margrave"), _Notices()
    with ExitStack() as stack:
        logger.setLevel(logging.INFO)
        logger.addHandler(notices)
        stack.callback(logger.removeHandler, notices)
        yield _Bars(stack) if bars and sys.stderr.isatty() else _Lines()


@contextmanager
def showing_count(
    stage: str, total: int, unit: str, quiet: bool
) -> Iterator[Callable[[int], None]]:
    """A function that shows how many of `total` things are done."""
    with showing_progress(quiet) as display:

        def show(done: int) -> None:
            if isinstance(display, _Display):
                display.show(stage, done, total, f"{done} of {total} {unit}")

        show(0)
        yield show


class _Notices(logging.Handler):
    """Looks up `sys.stderr` each time, since Rich swaps it to print above its bars."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


class _Display(Progress):
    """Words the progress of each stage, and shows it at most once an interval."""

    interval: float

    def __init__(self) -> None:
        self._next_time: dict[str, float] = {}
        self._started = self._read_until = time.monotonic()

    def reading(self, done: int, total: int | None) -> None:
        self._read_until = time.monotonic()
        if self._due("Reading", finished=done == total):
            unit, size = ("MB", 1e6) if (total or done) >= 1e6 else ("kB", 1e3)
            amount = f"{done / size:,.1f}" + (f" of {total / size:,.1f}" if total else "")
            self.show("Reading", done, total, f"{amount} {unit}")

    def training(self, passes: int, gap: float, finished: int, lanes: int, rows: float) -> None:
        if self._due("Training", finished=finished == lanes):
            detail = f"pass {passes}, gap {gap:.1e}, {_speed(rows, self._read_until)}"
            if lanes > 1:
                detail += f", {finished} of {lanes} classes done"
            self.show("Training", finished, lanes if lanes > 1 else None, detail)

    def learning(self, passes: int, rows: int, loss: float) -> None:
        if self._due("Training", finished=False):
            detail = f"pass {passes}, {rows:,} rows, progressive loss {loss:.4g}"
            self.show("Training", 0, None, f"{detail}, {_speed(rows, self._started)}")

    def sampling(self, done: int, total: int) -> None:
        if self._due("Training", finished=done == total):
            self.show("Training", done, total, f"{done:,} of {total:,} iterations")

    def _due(self, stage: str, finished: bool) -> bool:
        now = time.monotonic()
        if now < self._next_time.get(stage, now) and not finished:
            return False
        self._next_time[stage] = now + self.interval
        return True

    def show(self, stage: str, done: int, total: int | None, detail: str) -> None:
        raise NotImplementedError


def _speed(rows: float, since: float) -> str:
    speed = rows / max(time.monotonic() - since, 1e-6)
    return f"{float(f'{speed:.2g}'):,.0f} rows/s"


class _Lines(_Display):
    interval = 2.0
    _last_line = ""

    def show(self, stage: str, done: int, total: int | None, detail: str) -> None:
        line = f"{stage}: {detail}\n"
        if line != self._last_line:
            self._last_line = line
            sys.stderr.write(line)


class _Bars(_Display):
    interval = 0.1

    def __init__(self, stack: ExitStack) -> None:
        from rich import console, progress

        super().__init__()
        bars = progress.Progress(
            "{task.description}",
            progress.BarColumn(bar_width=24),
            progress.TimeElapsedColumn(),
            "{task.fields[detail]}",
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._bars = stack.enter_context(bars)
        self._adding = threading.Lock()
        self._task_of = cache(lambda stage: bars.add_task(stage, total=None, detail=""))

    def show(self, stage: str, done: int, total: int | None, detail: str) -> None:
        with self._adding:
            task = self._task_of(stage)
        self._bars.update(task, completed=done, total=total, detail=detail)

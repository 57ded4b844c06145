"""The `margrave` command. Modules here import NumPy and kernels only inside a running command."""

import gc
import os
import signal
import sys
import time
from importlib import import_module
from types import FrameType
from typing import Any

import click

from margrave import __version__
from margrave.cli.common import ECHO_SECONDS
from margrave.errors import MargraveError, OptionError

# Each is defined in the module of its name, which is imported only when it is needed.
_COMMANDS = (
    *("train", "tune", "predict", "evaluate", "compare", "inspect", "split", "export"),
    *("liblinear", "sofia", "warmup", "examples"),
)
_IMPORTED_OBJECTS = 35_000  # about what NumPy, llvmlite and the package add


class _Commands(click.Group):
    """Turns the failures that a user can mend into one line on standard error."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        # All are added for an unknown name, so that Click can suggest the nearest.
        for known in [name] if name in _COMMANDS else _COMMANDS:
            self.add_command(getattr(import_module(f"{__name__}.{known}"), known))
        return super().get_command(ctx, name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OptionError as error:
            raise click.UsageError(str(error)) from error
        except MargraveError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            raise _Interrupted(signal.SIGPIPE) from None  # as `cat | head` ends
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{place}{error.strerror or error}") from error
        except MemoryError as error:
            raise click.ClickException(f"out of memory. {error}".strip()) from error


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="margrave")
def margrave() -> None:
    """Fast, exact linear classifiers and rankers.

    \b
    Examples:
      margrave train news.train -o news.model
      margrave evaluate news.model news.test
      margrave predict news.model news.test -o labels.txt
    """


class _Interrupted(BaseException):
    """A signal asked the process to end. Its argument is the signal's number."""


def _interrupt(number: int, _frame: FrameType | None) -> None:
    """Unwind. A repeat ends the process at once, unless it is an echo."""
    echoes_until = time.monotonic() + ECHO_SECONDS

    def repeated(_number: int, _frame: FrameType | None) -> None:
        if time.monotonic() > echoes_until:
            _die_of(number)

    signal.signal(number, repeated)
    raise _Interrupted(number)


def _die_of(number: int) -> None:
    """End by the signal itself, so that a calling script stops too."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _spare_imports_the_collector() -> None:
    """Imports make many objects and no garbage, so leave them out of every collection."""
    usual = gc.get_threshold()

    def resume(*_: Any) -> None:
        gc.callbacks.remove(resume)
        gc.freeze()
        gc.set_threshold(*usual)

    gc.callbacks.append(resume)
    gc.set_threshold(_IMPORTED_OBJECTS)


def main(arguments: list[str] | None = None) -> None:
    """Run the command as the whole job of this process."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # we use no BLAS; its threads slow start-up
    _spare_imports_the_collector()
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        margrave(arguments, prog_name="margrave")
    except _Interrupted as interruption:
        _die_of(interruption.args[0])
    finally:
        gc.freeze()  # spares the collector a walk over every module at exit


def sofia_main() -> None:
    """The `sofia-ml` command, which is `margrave sofia`."""
    main(["sofia", *sys.argv[1:]])

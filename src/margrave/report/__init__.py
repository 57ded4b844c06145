"""Reports: self-contained HTML pages, made from plain data. Each module here makes one.

Those modules import Matplotlib, so call `check` first, before the work whose result they show.
"""

from collections.abc import Iterable
from importlib.util import find_spec

from margrave.errors import MargraveError
from margrave.files import PathLike, atomic_output, check_output


def check(path: PathLike, inputs: Iterable[str] = ()) -> None:
    """Raise if a report could not be drawn, or not written to `path`."""
    if not (find_spec("matplotlib") and find_spec("jinja2")):
        raise MargraveError(
            "a report needs Margrave's extra `report`: pip install matplotlib jinja2"
        )
    check_output(path, inputs)


def write(path: PathLike, page: str) -> None:
    with atomic_output(path) as stream:
        stream.write(page.encode(errors="replace"))

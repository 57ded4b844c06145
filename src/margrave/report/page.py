"""The layout that all reports share. The template escapes every text that it is given."""

from collections.abc import Collection, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from margrave import __version__
from margrave.report.charts import COLOURS, svg


class Card(NamedTuple):
    """A headline figure."""

    title: str
    figure: str
    text: str = ""
    colour: str = COLOURS[0]


class Table(NamedTuple):
    headings: Sequence[str]
    lines: Sequence[Sequence[str]]
    marked: Collection[tuple[int, int]] = ()  # cells, by line and column


class Panel(NamedTuple):
    title: str
    note: str
    content: Figure | Table
    wide: bool = False


def render(
    title: str, subtitle: str, cards: Sequence[Card], panels: Sequence[Panel],
    facts: Mapping[str, str], warnings: Sequence[str] = (),
) -> str:  # fmt: skip
    drawn = [
        panel._asdict() | {"content": svg(panel.content, f"chart{at}")}
        if isinstance(panel.content, Figure)
        else panel
        for at, panel in enumerate(panels)
    ]
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = jinja.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        title=title, subtitle=subtitle, cards=cards, panels=drawn, facts=facts, warnings=warnings,
        version=__version__,
    )  # fmt: skip

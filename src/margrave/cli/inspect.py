"""`margrave inspect`"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from margrave.cli import common
from margrave.cli.output import (
    describe_certificate,
    describe_classes,
    describe_features,
    print_json,
    print_table,
)

if TYPE_CHECKING:
    from margrave.data.schema import Schema
    from margrave.model import Model

# By task, the key and the heading of what features favour.
_SIDES = {
    "classify": ("classes", "Class"),
    "multilabel": ("classes", "Label"),
    "rank": ("ranking", "Rank"),
    "regress": ("target", "Target"),
}


@click.command(short_help="Show a model's options, certificate and strongest features.")
@common.model_argument
@click.option(
    "--top",
    type=click.IntRange(min=0),
    default=5,
    metavar="N",
    show_default=True,
    help="Features to show for each class.",
)
@common.json_option
def inspect(model_path: str, top: int, as_json: bool) -> None:
    """Show MODEL's options, its certificate, and the features that most favour each class.

    \b
    Examples:
      margrave inspect news.model
      margrave inspect news.model --top 20 --json
    """
    from margrave.model import load

    model = load(model_path, state=False)
    if as_json:
        print_json(_summary(model, top))
        return
    kind = describe_classes(model)
    click.echo(f"{kind}, {describe_features(model)} in use, width {model.width:,}")
    zeros = 1 - int((model.weights != 0).sum()) / max(model.weights.size, 1)
    click.echo(f"Made from {model.text_format}; {zeros:.1%} of the weights are zero")
    if model.schema:
        click.echo(_describe_columns(model.schema))
    options = (f"{name.rstrip('_')}={_spell(value)}" for name, value in model.options.items())
    click.echo(f"Options: {' '.join(options)}")
    if certificate := model.certificate:
        click.echo(f"Trained on {certificate.rows:,} rows. {describe_certificate(certificate)}")
    summary = _summary(model, top)
    key, heading = _SIDES[model.task]
    between = ", " if _names(model) else " "
    lines = (
        (name, f"{about['bias']:.3g}", between.join(f"{i}:{w:.3g}" for i, w in about["strongest"]))
        for name, about in summary[key].items()
    )
    strongest = f"features ({'name' if _names(model) else 'id'}:weight)"
    strongest = "slots (slot:weight)" if model.crosses else strongest
    headings = heading, "Bias", f"Strongest {strongest}"
    print_table(headings, lines, numeric=False)


def _summary(model: Model, top: int) -> dict[str, Any]:
    """The lane of a ranker or a regressor has two sides, as that of two classes has."""
    from margrave.data.table_format import format_header

    key, names = _SIDES[model.task][0], model.classes.names or ("lower", "higher")
    return {
        "task": model.task,
        "width": model.width,
        "features": len(model.ids),
        **format_header(model.text_format, "text_format"),
        **({"columns": model.columns} if model.columns else {}),
        "options": model.options,
        "certificate": model.certificate and model.certificate.summary(),
        key: {name: _describe_class(model, number, top) for number, name in enumerate(names)},
    }


def _describe_class(model: Model, number: int, top: int) -> dict[str, Any]:
    """A class's bias, and the (id or name, weight) pairs of its `top` largest positive weights."""
    lane, sign = (number, 1) if model.lanes == len(model.classes) else (0, 1 if number else -1)
    weights = sign * model.weights[:, lane]
    (favouring,) = (weights > 0).nonzero()
    if top < len(favouring):
        favouring = favouring[(-weights[favouring]).argpartition(top)[:top]]
    ids, names = model.ids[favouring].tolist(), _names(model)
    features = [names[id_] for id_ in ids] if names else ids
    pairs = zip(features, weights[favouring].tolist(), strict=True)
    bias = float(model.bias[lane]) * (sign if model.classes else 1)  # a value has only one bias
    return {
        "bias": bias + 0.0,  # adding zero drops the sign of -0.0
        "strongest": sorted(pairs, key=lambda pair: (-pair[1], pair[0])),
    }


def _names(model: Model) -> tuple[str, ...] | None:
    return None if model.crosses else model.columns


def _describe_columns(schema: Schema) -> str:
    parts = [f"{len(schema.numeric):,} numeric"]
    parts += [f"{name!r} with {len(each):,} categories" for name, each in schema.categories.items()]
    roles = {role: getattr(schema, role) for role in ("label", "weight", "qid")}
    parts += [f"{role} {name!r}" for role, name in roles.items() if name is not None]
    return f"Columns: {', '.join(parts)}" + f"; missing cells: {schema.missing}" * bool(
        schema.missing
    )


def _spell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

"""Results on standard output: JSON, tables and the sentences that several commands share."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from margrave.metrics.classes import Evaluation
    from margrave.metrics.label_sets import MultilabelEvaluation
    from margrave.metrics.ranking import RankEvaluation
    from margrave.metrics.regression import RegressionEvaluation
    from margrave.model import Certificate, Model

_UNSEEN_LABELS_SHOWN = 5


def print_json(result: Mapping[str, Any]) -> None:
    click.echo(json.dumps(_finite(result)))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so a figure that is not finite becomes null, at any depth."""
    if isinstance(value, Mapping):
        return {name: _finite(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_table(headings: Sequence[str], lines: Iterable[Sequence[str]], numeric: bool) -> None:
    """Print a table after a blank line. Cells are plain text, never markup."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for column, heading in enumerate(headings):
        table.add_column(
            heading, justify="right" if numeric and column else "left", overflow="fold"
        )
    for line in lines:
        table.add_row(*line)
    console = Console(markup=False, emoji=False, highlight=False)
    with console.capture() as printed:  # Rich would end the process itself on a closed pipe
        console.print("", table)
    click.echo(printed.get(), nl=False)


def counted(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"


def describe_classes(model: Model) -> str:
    """What a model tells apart, or else what it is."""
    if model.task == "multilabel":
        return counted(len(model.classes), "label", "labels")
    kinds = {"rank": "A ranker", "regress": "A regressor"}
    return kinds.get(model.task, f"{len(model.classes):,} classes")


def describe_features(model: Model) -> str:
    if model.crosses:
        return f"{len(model.ids):,} slots of cross products"
    return counted(len(model.ids), "feature", "features")


def describe_certificate(certificate: Certificate) -> str:
    if iterations := int(certificate.figures.get("iterations", 0)):
        return f"Took {counted(iterations, 'iteration', 'iterations')} ({certificate.solver})"
    passes = f"{counted(certificate.passes, 'pass', 'passes')} ({certificate.solver})"
    if certificate.converged is None:
        figures = (f"{name.replace('_', ' ')} {x:.4g}" for name, x in certificate.figures.items())
        return f"Made {passes}: {', '.join(figures)}"
    outcome = "Converged" if certificate.converged else "Stopped short"
    proof = f"objective {certificate.objective:.7g}, gap {certificate.gap:.1e}"
    return f"{outcome} after {passes}: {proof}"


def describe_evaluation(result: Any) -> str:
    """The evaluation of any task in words."""
    by_figure: dict[str, Any] = {
        "ndcg": _ranking_lines,
        "rmse": _regression_lines,
        "micro_f1": _multilabel_lines,
        "accuracy": _classifying_lines,
    }
    lines = next(lines_of(result) for name, lines_of in by_figure.items() if hasattr(result, name))
    if unseen := getattr(result, "unseen_labels", None):
        lines.append(_describe_unseen(unseen))
    if result.unseen_feature_share:
        share = f"{100 * result.unseen_feature_share:.3g}%"
        lines.append(f"Feature ids unseen in training, ignored: {share} of the non-zero values")
    return "\n".join(lines)


def _ranking_lines(result: RankEvaluation) -> list[str]:
    figures = {f"ndcg@{k}": value for k, value in result.ndcg.items()}
    figures |= {"map": result.map, "mrr": result.mrr, "pair_accuracy": result.pair_accuracy}
    shown = (f"{name} {'undefined' if x is None else f'{x:.4f}'}" for name, x in figures.items())
    empty = "skipped" if result.empty_queries == "skip" else f"counted as {result.empty_queries}"
    return [
        f"Tested on {counted(result.rows, 'row', 'rows')} in "
        f"{counted(result.queries, 'query', 'queries')}: {', '.join(shown)}",
        f"Conventions: {result.gain} gain, ties averaged, queries without a relevant row "
        f"({result.queries_without_relevant:,}) {empty}",
    ]


def _regression_lines(result: RegressionEvaluation) -> list[str]:
    return [
        f"Tested on {counted(result.rows, 'row', 'rows')}: "
        f"RMSE {result.rmse:.6g}, MAE {result.mae:.6g}, R² {result.r2:.4f}"
    ]


def _multilabel_lines(result: MultilabelEvaluation) -> list[str]:
    precisions = "".join(f", precision@{k} {value:.4f}" for k, value in result.precision.items())
    return [
        f"Tested on {counted(result.rows, 'row', 'rows')}: "
        f"micro-F1 {result.micro_f1:.4f}, macro-F1 {result.macro_f1:.4f}{precisions}"
    ]


def _classifying_lines(result: Evaluation) -> list[str]:
    auc = "" if result.auc is None else f", AUC {result.auc:.4f}"
    loss = "" if result.log_loss is None else f", log loss {result.log_loss:.4f}"
    return [
        f"Tested on {counted(result.rows, 'row', 'rows')}: "
        f"accuracy {result.accuracy:.2%}, macro-F1 {result.macro_f1:.4f}{auc}{loss}"
    ]


def _describe_unseen(rows_by_label: dict[str, int]) -> str:
    names = list(rows_by_label)
    shown = ", ".join(names[:_UNSEEN_LABELS_SHOWN])
    if len(names) > _UNSEEN_LABELS_SHOWN:
        shown += f" and {len(names) - _UNSEEN_LABELS_SHOWN:,} more"
    rows = counted(sum(rows_by_label.values()), "row", "rows")
    return f"Labels unseen in training, counted as errors: {shown} ({rows})"

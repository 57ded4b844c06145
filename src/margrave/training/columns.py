"""Training data whose columns have names: frames, and the options that name columns."""

from dataclasses import replace
from typing import Any, NamedTuple

from margrave.data import frames
from margrave.data.schema import Schema, folded, is_index
from margrave.data.sources import is_paths
from margrave.errors import DataError, OptionError
from margrave.options.sources import TABLE_OPTIONS
from margrave.training.run import Run


class Given(NamedTuple):
    data: Any
    y: Any
    weights: Any
    qid: Any
    schema: Schema | None  # of a frame; that of files is found as they are read


def by_name(run: Run, data: Any, y: Any, weights: Any, qid: Any) -> Given:
    """Take a frame apart into features, in the order of any earlier model's, and the rest."""
    if isinstance(qid, str):
        run.options, qid = replace(run.options, qid=qid), None
    if is_paths(data):
        return Given(data, y, weights, qid, None)
    data, y = _unpaired(data, y)
    if not frames.names_of(data):
        if given := run.options.given(*TABLE_OPTIONS):
            raise OptionError(f"{next(iter(given))} applies to tables and frames, not to a matrix")
        return Given(data, y, weights, qid, None)
    schema, task = _schema_of(run, data), run.options.task

    def column(frame: Any, role: str, given: Any) -> Any:
        if given is not None or (name := getattr(schema, role)) is None:
            return given
        return frames.column_of(frame, name, role, task) if frames.is_frame(frame) else None

    if run.validation is not None and not is_paths(run.validation):
        held, truth = _unpaired(run.validation, None)
        run.validation = frames.features_of(held, schema), column(held, "label", truth)
    if y is not None and run.options.label is not None:
        raise OptionError("give the labels as y or name their column as label, not both")
    if y is None and schema.label is None:
        listed = frames.header_of(data).listed
        raise DataError(f"the frame needs labels: pass y, or name their column as label; {listed}")
    parts = {"label": y, "weight": weights, "qid": qid}
    y, weights, qid = (column(data, role, given) for role, given in parts.items())
    return Given(frames.features_of(data, schema), y, weights, qid, schema)


def _unpaired(data: Any, y: Any) -> tuple[Any, Any]:
    is_pair = y is None and isinstance(data, tuple | list) and len(data) == 2
    return data if is_pair and len(getattr(data[0], "shape", ())) == 2 else (data, y)


def _schema_of(run: Run, frame: Any) -> Schema:
    earlier = run.resumed or run.start
    if not (earlier and earlier.schema):
        return frames.schema_of(frame, run.options)
    schema = earlier.schema.asked(run.options)
    roles = *schema.inputs, *schema.ignored, schema.label, schema.weight, schema.qid
    known = {folded(name) for name in roles if name is not None}
    names = frames.header_of(frame).names
    if new := [name for name in names if folded(name) not in known and not is_index(name)]:
        raise DataError(f"the model to go on from has no column {new[0]!r}")
    return schema

"""A model as the header and the parts of its file, and back. See docs/model-file.md."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from margrave import model_file
from margrave.calibration import Calibration
from margrave.data.labels import Classes, lane_count
from margrave.data.schema import Schema
from margrave.data.table_format import TableFormat, format_header, of_ids, saved_format, schema_of
from margrave.data.text.formats import TextFormat
from margrave.errors import ModelError
from margrave.files import PathLike
from margrave.model_parts import Certificate, Crosses, State
from margrave.options import JOINT_LOSSES, MOST_CROSS_BITS, TASKS

if TYPE_CHECKING:
    from margrave.model import Model

_PART_TYPES = {"ids": "<u4", "weights": "<f4", "bias": "<f4", "objectives": "<f8", "gaps": "<f8"}
_STATE = "state/"

_Header = dict[str, Any]
_Parts = dict[str, np.ndarray]


def save(model: Model, path: PathLike, state: bool) -> None:
    header, proof = _header_of(model), model.certificate
    arrays: dict[str, Any] = {"ids": model.ids, "weights": model.weights, "bias": model.bias}
    if proof:
        arrays |= {"objectives": proof.objectives, "gaps": proof.gaps}
    parts = {k: np.asarray(part, _PART_TYPES[k]) for k, part in arrays.items() if part is not None}
    mostly_zeros = model.options.get("gravity") or model.options.get("penalty", "l2") != "l2"
    packed = set(parts) if mostly_zeros else set()
    if state and model.state:
        header["state"] = model.state.header
        parts |= {_STATE + name: array for name, array in sorted(model.state.arrays.items())}
    model_file.write(path, header, parts, packed)


def _header_of(model: Model) -> _Header:
    """Readers of version 1 know names, but would misread categories and missing cells."""
    schema, proof = model.schema, model.certificate
    saved = "solver", "rows", "passes", "converged", "figures"
    header = {
        "version": 2 if schema and schema.encodes else 1,
        "task": model.task,
        "classes": model.classes.to_json(),
        "width": int(model.width),
        **format_header(model.text_format if schema else of_ids(model.text_format), "text_format"),
        "options": model.options,
        "certificate": proof and {name: getattr(proof, name) for name in saved},
    }
    if schema and not schema.encodes:
        header["columns"] = schema.numeric
    if model.calibration:
        header["calibration"] = model.calibration.to_json()
    if model.crosses:
        header["crosses"] = model.crosses._asdict()
    return header


def load(path: PathLike, state: bool) -> dict[str, Any]:
    """The fields of a model."""
    header, parts = model_file.read(
        path, lambda name: name in _PART_TYPES or (state and name.startswith(_STATE))
    )
    if header.get("task", "classify") not in TASKS:
        raise ModelError(f"{path} is a model for the task {header['task']!r}; upgrade Margrave")
    try:
        return _assemble(header, parts)
    except KeyError as error:
        raise model_file.damaged(path, f"{error} is missing") from error
    except (TypeError, ValueError) as error:
        raise model_file.damaged(path, error) from error


def _assemble(header: _Header, parts: _Parts) -> dict[str, Any]:
    """Kernels check no bounds, so trust no shape."""
    arrays = {name.removeprefix(_STATE): parts.pop(name) for name in set(parts) - set(_PART_TYPES)}
    classes, task = Classes.from_json(header["classes"]), header.get("task", "classify")
    if (task in ("rank", "regress")) != (len(classes) == 0):
        raise ValueError("the classes do not suit the task")
    options, width, proof = dict(header["options"]), int(header["width"]), header["certificate"]
    if task != options.get("task") and {task, options.get("task")} & {"multilabel", "regress"}:
        raise ValueError("the options do not suit the task")
    crosses = Crosses(**header["crosses"]) if "crosses" in header else None
    _check_shapes(parts, lane_count(len(classes), task), options.get("loss"))
    _check_ids(parts["ids"], width, crosses)
    return {
        "classes": classes,
        "width": width,
        "ids": parts["ids"],
        "weights": np.ascontiguousarray(parts["weights"]),
        "bias": parts["bias"],
        "options": options,
        "certificate": _certificate(proof, parts) if proof else None,
        "text_format": _format(header, width),
        "state": State(dict(header["state"]), arrays) if arrays else None,
        "crosses": crosses,
        "calibration": Calibration.from_json(header.get("calibration"), len(classes)),
    }


def _format(header: _Header, width: int) -> TextFormat:
    text_format = saved_format(header, "text_format")
    if "columns" in header and "table" not in header:
        text_format = TableFormat(schema=Schema(tuple(map(str, header["columns"]))))
    if (schema := schema_of(text_format)) and schema.width != width:
        raise ValueError("the names of the columns do not suit the width")
    return text_format


def _check_shapes(parts: _Parts, lanes: int, loss: str | None) -> None:
    shapes = {"ids": (parts["ids"].size,), "weights": (parts["ids"].size, lanes)}
    if loss in JOINT_LOSSES:
        shapes |= {"objectives": (1,), "gaps": (1,)}
    for name, part in parts.items():
        if part.dtype != _PART_TYPES[name] or part.shape != shapes.get(name, (lanes,)):
            raise ValueError(f"{name} has the wrong type or shape")


def _check_ids(ids: np.ndarray, width: int, crosses: Crosses | None) -> None:
    if crosses and not (0 < crosses.bits <= MOST_CROSS_BITS and ids.size == 1 << crosses.bits):
        raise ValueError("the weights do not fill the slots of the cross products")
    least_width = int(ids[-1]) + 1 if ids.size and not crosses else 0
    if np.any(ids[1:] <= ids[:-1]) or not least_width <= width <= 2**32:
        raise ValueError("the ids are out of order or beyond the width")


def _certificate(proof: _Header, parts: _Parts) -> Certificate:
    proved = proof["converged"] is not None
    return Certificate(
        proof["solver"],
        int(proof["rows"]),
        int(proof["passes"]),
        parts["objectives"] if proved else None,
        parts["gaps"] if proved else None,
        proof["converged"],
        dict(proof.get("figures", {})),
    )

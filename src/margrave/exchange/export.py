"""Writing a model for another program, or saying why its format cannot hold the model."""

from __future__ import annotations

import logging
from itertools import chain
from typing import TYPE_CHECKING

from margrave.errors import ModelError, OptionError
from margrave.exchange import liblinear_files
from margrave.exchange.liblinear_files import NAMED_SOLVERS, ONE_CLASS, SOLVERS, Solver, as_label
from margrave.exchange.tables import by_id, exactly
from margrave.files import PathLike, atomic_output

if TYPE_CHECKING:
    from margrave.model import Model

_PROGRAMS = {"liblinear": "LIBLINEAR", "sofia": "sofia-ml", "onnx": "ONNX"}
_MOST_PADDING = 1 << 28  # zeros that stand for unused ids; a gigabyte or two to whoever loads them

_note = logging.getLogger("margrave").info


def export(
    model: Model, path: PathLike, format: str, shift: bool, number_labels: bool, sparse: bool
) -> None:
    """See `Model.export`."""
    if format not in _PROGRAMS:
        raise OptionError(f"format must be one of {', '.join(_PROGRAMS)}, not {format!r}")
    for name, given, formats in (
        ("shift", shift, ("liblinear", "sofia")),
        ("number_labels", number_labels, ("liblinear",)),
        ("sparse", sparse, ("onnx",)),
    ):
        if given and format not in formats:
            raise OptionError(f"{_option(name)} is for {' and '.join(formats)}, not for {format}")
    if model.text_format.name == "vw" or (model.crosses and format != "sofia"):
        raise ModelError(
            f"the model's features are hashes, which {_PROGRAMS[format]} cannot make from a row"
        )
    if format == "liblinear":
        _as_liblinear(model, path, shift, number_labels)
    elif format == "sofia":
        _as_sofia(model, path, shift)
    else:
        _as_onnx(model, path, sparse)
    if model.schema and model.schema.encodes:
        _note(
            "%s takes rows with categories encoded and missing cells filled in. "
            "`margrave inspect --json` lists the features and the means.",
            _PROGRAMS[format],
        )


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')} ({name}=True)"


def _id_range(model: Model, program: str, shift: bool) -> tuple[int, int]:
    """The model's id that the program calls 1, and how many follow from there."""
    if not shift and 0 in model.ids[:1]:
        raise ModelError(
            f"the model uses id 0, and {program}'s features start at 1; pass {_option('shift')} "
            f"to add 1 to every id, and do the same to the rows that {program} gets"
        )
    first = 0 if shift else 1
    count = max(model.width - first, 0)
    if (zeros := (count - len(model.ids)) * model.lanes) > _MOST_PADDING:
        raise ModelError(
            f"{program} keeps weights for every id up to {count:,}, and {zeros:,} of them would "
            f"be for ids that never occur; renumber the features, or use onnx with --sparse"
        )
    return first, count


def _as_liblinear(model: Model, path: PathLike, shift: bool, number_labels: bool) -> None:
    if model.task == "multilabel":
        raise ModelError("LIBLINEAR gives a row one label, so it cannot hold a multi-label model")
    first_id, features = _id_range(model, "LIBLINEAR", shift)
    labels, solver = _labels(model, number_labels), _solver_of(model)
    # LIBLINEAR gives a tie to the second of two labels, and to the first of more.
    usual = [1, 0] if len(labels) == 2 else list(range(len(labels)))
    order = model.options.get("label_order", usual)
    listed, bias = [labels[number] for number in order], 1 if model.bias.any() else -1
    header = liblinear_files.Header(solver, listed, features, bias)
    liblinear_files.write_model(path, header, model, order, first_id)
    if model.predictor.has_probabilities and solver.loss != "logistic":
        _note("LIBLINEAR will give this model's labels, but cannot compute its probabilities.")
    if number_labels:
        for label, name in zip(labels, model.classes.names, strict=True):
            _note("Label %d is %s", label, name)


def _labels(model: Model, numbered: bool) -> list[int]:
    if numbered:
        return list(range(len(model.classes)))
    labels: dict[int, None] = {}
    for name, value in zip(model.classes.names, model.classes.values.tolist(), strict=True):
        if (label := as_label(value)) is None or label in labels:
            raise ModelError(
                f"LIBLINEAR's labels are distinct 32-bit whole numbers, unlike {name!r}; pass "
                f"{_option('number_labels')} to write the classes as 0, 1, 2, ... in their order"
            )
        labels[label] = None
    return list(labels)


def _solver_of(model: Model) -> Solver:
    """The nearest problem. Only a model whose probabilities LIBLINEAR would match is logistic."""
    options = model.options
    if (own := NAMED_SOLVERS.get(options.get("solver_type", ""))) and own != ONE_CLASS:
        return own
    loss = options.get("loss")
    if not model.classes:
        return SOLVERS[13 if loss == "epsilon_insensitive" else 11]
    sparse = options.get("penalty") == "l1"
    if loss == "crammer_singer" or (loss == "softmax" and model.lanes > 1):
        return SOLVERS[4]
    if model.predictor.has_probabilities and not options.get("calibrate"):
        return SOLVERS[6 if sparse else 0]
    return SOLVERS[3 if loss == "hinge" else 5 if sparse else 2]


def _as_sofia(model: Model, path: PathLike, shift: bool) -> None:
    if model.lanes > 1 or model.task == "multilabel":
        raise ModelError(
            f"sofia-ml gives a row one score, so it cannot hold {len(model.classes):,} "
            + ("labels" if model.task == "multilabel" else "classes")
        )
    if not model.crosses:
        first_id, features = _id_range(model, "sofia-ml", shift)
        rest = by_id(model.ids, model.weights, first_id, first_id + features)
        pieces = chain([model.bias[None]], rest)
        flags = f"--dimensionality {features + 1}"
    elif model.crosses.bias or shift:
        raise ModelError(
            "sofia-ml would hash the cross products of the bias, or of shifted ids, to other "
            "weights; train with --no-bias on ids from 1, or with `margrave sofia`"
        )
    else:
        pieces = chain(by_id(model.ids, model.weights, 0, len(model.ids)))
        flags = f"--hash_mask_bits {model.crosses.bits} --no_bias_term"
    with atomic_output(path) as out:
        for number, rows in enumerate(pieces):
            out.writelines([b" " if number else b"", exactly(rows, b" ")[:-1]])
        out.write(b"\n")
    _note("Give sofia-ml %s.", flags)
    if model.classes:
        _note("A score above 0 means %s, and any other %s.", *reversed(model.classes.names))


def _as_onnx(model: Model, path: PathLike, sparse: bool) -> None:
    try:
        from margrave.exchange.onnx_graph import serialized
    except ImportError as error:
        raise ModelError(
            f"writing ONNX needs Margrave's extra `onnx` ({error}): pip install onnx"
        ) from None
    if not sparse and model.width - len(model.ids) > _MOST_PADDING:
        raise ModelError(
            f"each dense row would have {model.width:,} columns; pass {_option('sparse')} "
            "for a graph that takes ids and values"
        )
    content = serialized(model, sparse)
    with atomic_output(path) as out:
        out.write(content)

"""LIBLINEAR's model file: a header, then a line of weights for each id from 1, and for the bias.

A line has a column for each label, in the header's order. Two labels share the first's column,
except in a Crammer-Singer model. Margrave's classes are sorted, and two share the second's lane.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from margrave.data.labels import classes_of_spellings, number_of
from margrave.data.text.faults import quoted
from margrave.errors import ModelError
from margrave.exchange.tables import BadNumber, blocks, by_id, exactly, read_numbers
from margrave.files import PathLike, atomic_output
from margrave.options import TUBE_LOSSES

if TYPE_CHECKING:
    from margrave.model import Model

MOST_INT = 2**31 - 1  # labels are C ints, and so are the places of weights
_HEADER_BYTES = 1 << 21  # room for the most classes that Margrave takes
_HEADER = re.compile(rb"\s*solver_type\s.*?\sw(?=\s)", re.DOTALL)
_KEYS = re.compile(r"\b(solver_type|nr_class|label|nr_feature|bias|rho)\b")


class Solver(NamedTuple):
    name: str
    loss: str
    penalty: str = "l2"

    @property
    def task(self) -> str:
        return "regress" if self.loss in TUBE_LOSSES else "classify"

    def columns(self, classes: int) -> int:
        return classes if classes > 2 or self.loss == "crammer_singer" else 1


SOLVERS = {  # by the value of -s
    0: Solver("L2R_LR", "logistic"),
    1: Solver("L2R_L2LOSS_SVC_DUAL", "squared_hinge"),
    2: Solver("L2R_L2LOSS_SVC", "squared_hinge"),
    3: Solver("L2R_L1LOSS_SVC_DUAL", "hinge"),
    4: Solver("MCSVM_CS", "crammer_singer"),
    5: Solver("L1R_L2LOSS_SVC", "squared_hinge", "l1"),
    6: Solver("L1R_LR", "logistic", "l1"),
    7: Solver("L2R_LR_DUAL", "logistic"),
    11: Solver("L2R_L2LOSS_SVR", "squared_epsilon_insensitive"),
    12: Solver("L2R_L2LOSS_SVR_DUAL", "squared_epsilon_insensitive"),
    13: Solver("L2R_L1LOSS_SVR_DUAL", "epsilon_insensitive"),
}
ONE_CLASS = Solver("ONECLASS_SVM", "hinge")  # read as the classes 1 and -1
NAMED_SOLVERS = {solver.name: solver for solver in (*SOLVERS.values(), ONE_CLASS)}


class Header(NamedTuple):
    solver: Solver
    labels: Sequence[int]  # in the file's order; none in regression
    features: int
    bias: float  # the value of the constant feature; below 0 if there is none
    rho: float = 0.0  # what a one-class model subtracts from its scores


def as_label(value: Any) -> int | None:
    """The label of LIBLINEAR's that a class's value or spelling is, if any."""
    number = number_of(value) if isinstance(value, str) else value
    whole = number is not None and -MOST_INT - 1 <= number <= MOST_INT and number % 1 == 0
    return int(number or 0) if whole else None


def write_model(
    path: PathLike, header: Header, model: "Model", order: Sequence[int], first_id: int = 1
) -> None:
    """`order` gives the model's class for each of the header's labels."""
    solver, labels, features, bias, _ = header
    columns = solver.columns(len(labels))
    if (count := (features + (bias >= 0)) * columns) > MOST_INT:
        raise ModelError(
            f"LIBLINEAR holds at most {MOST_INT:,} weights, and ids up to {features:,} need "
            f"{count:,}; number the features from 1 without gaps"
        )
    lines = [f"solver_type {solver.name}", f"nr_class {len(labels) or 2}"]
    lines += [f"label {' '.join(map(str, labels))}"] if labels else []
    lines += [f"nr_feature {features}", f"bias {bias:.17g}", "w", ""]
    softmax = model.options.get("loss") == "softmax"  # of (−s, s), which is the sigmoid of 2s
    bias_row = [model.bias[None] / np.float32(bias or 1)] if bias >= 0 else []
    with atomic_output(path) as out:
        out.write("\n".join(lines).encode())
        for rows in chain(by_id(model.ids, model.weights, first_id, first_id + features), bias_row):
            if len(labels) == 2:
                rows = np.hstack([-rows, rows]) * np.float32(2 if softmax else 1)
            table = rows.take(order[:columns], axis=1) if labels else rows
            out.write(exactly(table, b" ", b"\n"))


def read_model(
    path: PathLike, start: bytes, stream: BinaryIO
) -> tuple[dict[str, Any], dict[str, np.ndarray]] | None:
    """The contents of an equal Margrave model file; None for another kind of file.

    `start` has been read from the stream. Damage raises ValueError.
    """
    head = (start + stream.read(_HEADER_BYTES)).removeprefix(codecs.BOM_UTF8)
    if not (found := _HEADER.match(head)):
        if head.lstrip().startswith(b"solver_type"):
            raise ValueError("the line 'w' is missing")
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ModelError(f"{path}: the file is UTF-16; save it as UTF-8")
        return None
    header = _parse_header(path, found[0][:-1].decode(errors="replace"))
    shape = header.features + (header.bias >= 0), header.solver.columns(len(header.labels))
    if (count := shape[0] * shape[1]) > MOST_INT:
        raise ValueError(f"its header calls for {count:,} weights, more than LIBLINEAR holds")
    try:
        numbers = read_numbers(_uncut(head[found.end() :], stream), count + 1)
    except BadNumber as bad:
        line = 1 + found[0].count(b"\n") + bad.lines
        raise ValueError(f"line {line}: {bad} is not a finite number") from None
    if len(numbers) != count:
        held = "more" if len(numbers) > count else f"{len(numbers):,}"
        raise ValueError(f"it has {held} weights, and its header calls for {count:,}")
    with np.errstate(over="ignore"):  # the caller refuses what is not finite
        return _contents(header, numbers.reshape(shape))


def _uncut(head: bytes, stream: BinaryIO) -> Iterator[bytes]:
    """The weights' text. LIBLINEAR puts a space after each, so a cut in the last one shows."""
    for block in blocks(head, stream):
        yield block
    if not block[-1:].isspace() and re.search(rb" \r?\n", head[2:]):
        raise ValueError("its last line does not end as the others do")


def _parse_header(path: PathLike, text: str) -> Header:
    _, *pieces = _KEYS.split(text)
    fields = dict(zip(pieces[::2], map(str.strip, pieces[1::2]), strict=True))

    def field(key: str, parse: Any) -> Any:
        if key not in fields:
            raise ValueError(f"the line {key!r} is missing")
        if (value := parse(fields[key])) is None:
            raise ValueError(f"{key} cannot be {quoted(fields[key])}")
        return value

    solver, classes = field("solver_type", NAMED_SOLVERS.get), field("nr_class", _count)
    header = Header(solver, [], field("nr_feature", _count), field("bias", _real))
    if solver == ONE_CLASS:
        return header._replace(labels=[1, -1], rho=field("rho", _real))
    if solver.task == "regress":
        return header
    labels = field("label", lambda text: [as_label(word) for word in text.split()] or None)
    if None in labels or not len(set(labels)) == len(labels) == classes:
        raise ValueError(f"the labels are not {classes} different whole numbers")
    if classes == 1:
        raise ModelError(f"{path} has only one class, {labels[0]}, and a model needs at least two")
    return header._replace(labels=labels)


def _count(text: str) -> int | None:
    return None if text.startswith("-") else as_label(text)


def _real(text: str) -> float | None:
    number = number_of(text)
    return float(number) if number is not None and abs(number) < 1e38 else None


def _contents(header: Header, table: np.ndarray) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    solver, labels, features, scale, rho = header
    classes, order = classes_of_spellings([str(label) for label in labels])
    if len(labels) == 2:  # LIBLINEAR decides by the first column, whose negative is any second
        table = table[:, :1].copy() if order[0] else -table[:, :1]
    elif labels:
        table = table.take(np.argsort(order), axis=1)
    bias = table[-1] * np.float32(scale) if scale >= 0 else np.zeros(table.shape[1], np.float32)
    options = {
        "task": solver.task,
        "loss": solver.loss,
        "penalty": solver.penalty,
        "bias": scale > 0 or bool(rho),
        "solver_type": solver.name,
        "label_order": order.tolist(),
    }
    known = {"task": solver.task, "classes": classes.to_json(), "width": features + 1}
    ids = np.arange(1, features + 1, dtype=np.uint32)
    parts = {"ids": ids, "weights": table[:features], "bias": bias - np.float32(rho)}
    return known | {"options": options, "certificate": None}, parts

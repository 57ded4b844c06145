"""Training a model for LIBLINEAR's file."""

import re
from pathlib import Path

from margrave.compat.liblinear.flags import Flags
from margrave.data.loading import TrainingSet
from margrave.data.sources import display_name, expand
from margrave.errors import DataError, OptionError
from margrave.exchange.liblinear_files import SOLVERS, Header, as_label, write_model
from margrave.files import check_output, is_stream
from margrave.model import Certificate
from margrave.progress import Progress
from margrave.training import exact
from margrave.training.run import Run

_ROW = re.compile(rb"^\S+[ \t]+(?:qid|[0-9]+):", re.MULTILINE)  # no line of a model has a colon


def train(flags: Flags, data: str, path: str, progress: Progress) -> Certificate:
    check_output(path, expand(data))
    _refuse_to_replace_data(path)
    run = Run.of(flags.options(data) | {"C": flags.C}, progress, whole_process=True)
    loaded = exact.load(run, data, None, None)
    if loaded.text_format.name != "svmlight":
        raise DataError(f"{display_name(data)}: LIBLINEAR's models cannot hold hashed features")
    if 0 in loaded.columns.ids[:1]:
        raise id_zero_refusal(data)
    order, labels = ([], []) if flags.regresses else _listed_classes(loaded, data)
    header = Header(SOLVERS[flags.solver], labels, max(loaded.width - 1, 0), flags.bias)
    model = exact.fit(run, loaded)
    write_model(path, header, model, order)
    assert model.certificate is not None
    return model.certificate


def _refuse_to_replace_data(path: str) -> None:
    """The second argument is the model, but is easily taken for the test data."""
    if Path(path).is_file() and not is_stream(path):
        with Path(path).open("rb") as file:
            opening = file.read(1 << 16)
        if b"\0" not in opening and _ROW.search(opening):
            raise OptionError(f"cannot write the model to {path}: it holds SVMlight data")


def id_zero_refusal(data: str) -> DataError:
    return DataError(
        f"{display_name(data)} uses id 0, and LIBLINEAR's features start at 1; add 1 to every id "
        "(scikit-learn's dump_svmlight_file needs zero_based=False)"
    )


def _listed_classes(loaded: TrainingSet, data: str) -> tuple[list[int], list[int]]:
    """The classes' numbers and labels in the order they first appear, but +1 before a lone -1."""
    classes, labels = loaded.weighting.classes, []
    for name in classes.names:
        if (label := as_label(name)) is None:
            raise DataError(
                f"{display_name(data)}: LIBLINEAR's classes are 32-bit whole numbers, unlike "
                f"{name!r}; `margrave train` takes any labels, and -s 11, 12 and 13 regress"
            )
        labels.append(label)
    met = dict.fromkeys(int(number) for number in loaded.weighting.class_of_label if number >= 0)
    order = [1, 0] if labels == [-1, 1] else list(met)
    return order, [labels[number] for number in order]

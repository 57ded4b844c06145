"""Training a model for LIBLINEAR's file."""

from margrave.compat.liblinear.flags import Flags
from margrave.data.loading import TrainingSet
from margrave.data.sources import display_name, expand
from margrave.errors import DataError
from margrave.exchange.liblinear_files import SOLVERS, Header, as_label, write_model
from margrave.files import check_output
from margrave.model import Certificate
from margrave.progress import Progress
from margrave.training import exact
from margrave.training.run import Run


def train(flags: Flags, data: str, path: str, progress: Progress) -> Certificate:
    check_output(path, expand(data))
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

"""Files that a release wrote must work in every later one. Never make them anew."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import margrave
from margrave.data.chunks import concatenate
from margrave.data.inputs import format_of, label_options, open_paths
from margrave.options import SourceOptions

FIXTURES = Path(__file__).parent / "fixtures"
CLASSES = FIXTURES / "classes.svm"


def contents(path, task=None, **text):
    text_format = format_of([str(path)], SourceOptions(**text))
    reader = open_paths(path, text_format, query_id="auto", comments=True, **label_options(task))
    data = concatenate(reader)
    offsets, labels = data.tags or (None, data.labels)
    labels = data.grades if task == "regress" else np.take(reader.spellings, labels)
    columns = *data.rows, offsets, labels, data.weights, data.qids
    lists = [None if column is None else column.tolist() for column in (*columns, data.comments)]
    return text_format, data.width, lists


@pytest.mark.parametrize(
    ("name", "text"),
    [("classes.svm", {}), ("queries.svm", {}), ("clicks.vw", {"bits": 10, "interactions": ["ua"]})],
)
def test_a_store_holds_its_text(name, text):
    store = FIXTURES / f"version-1-{Path(name).stem}.store"
    assert contents(store) == contents(FIXTURES / name, **text)


@pytest.mark.parametrize(
    ("name", "task", "text"),
    [("label-sets.svm", "multilabel", {}), ("targets.vw", "regress", {"bits": 10})],
)
def test_a_version_2_store_holds_its_text(name, task, text):
    store = FIXTURES / f"version-2-{Path(name).stem}.store"
    assert contents(store, task) == contents(FIXTURES / name, task, **text)


def test_a_store_streams_to_the_optimum_of_its_text():
    model = margrave.train(FIXTURES / "version-1-classes.store", solver="block")
    assert model.certificate.out_of_core
    expected = margrave.train(CLASSES).certificate.objective
    assert model.certificate.objective == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    ("name", "data", "scores"),
    [
        ("online", "classes.svm", [[-0.3355, 0.4264, -3.1352], [-3.0912, 3.5198, -3.7085]]),
        ("ranker", "queries.svm", [0.6194, -0.9783]),
        ("crosses", "classes.svm", [[0.7746, -0.8691, -1.1475], [-0.9888, 0.9796, -1.0647]]),
        ("l1", "classes.svm", [[0.1044, -0.1661, -1.0421], [-0.9284, 0.7323, -0.8994]]),
        ("regress", "targets.vw", [5.2178, -0.178]),
    ],
)
def test_a_model_scores_as_it_did(name, data, scores):
    model = margrave.load(FIXTURES / f"version-1-{name}.model")
    np.testing.assert_allclose(model.scores(FIXTURES / data)[:2], scores, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "data", "probabilities"),
    [
        ("softmax", "classes.svm", {"cat": 0.5013, "dog": 0.3838, "eel": 0.1149}),
        ("calibrated", "classes.svm", {"cat": 0.7487, "dog": 0.2414, "eel": 0.0099}),
        ("multilabel", "label-sets.svm", {"café": 0.367, "news": 0.6972, "sport": 0.5602}),
    ],
)
def test_a_model_keeps_its_probabilities(name, data, probabilities):
    model = margrave.load(FIXTURES / f"version-1-{name}.model")
    found = dict(zip(model.classes.names, model.probabilities(FIXTURES / data)[0], strict=True))
    assert found == pytest.approx(probabilities, abs=1e-4)


def test_a_model_keeps_the_names_of_its_columns():
    model = margrave.load(FIXTURES / "version-1-columns.model")
    assert model.scores_one({"größe": 1, "age": 0}) == pytest.approx([1.4554, -1.4554], abs=1e-4)
    assert model.predict_one({"age": 5, "größe": 0}) is True


def test_a_table_keeps_its_categories_and_means():
    stored = margrave.load(FIXTURES / "version-2-table.model")
    for model in stored, margrave.train(FIXTURES / "version-1-table.store"):
        scores = model.scores_one({"speed": 22, "axles": None, "site": "south"})
        assert scores == pytest.approx([0.3904, -1.0792, -0.2314], abs=2e-3)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.model")), ids=lambda path: path.stem)
def test_a_model_loses_nothing_when_saved_again(path, tmp_path):
    margrave.load(path).save(tmp_path / "again")
    with np.load(path) as old, np.load(tmp_path / "again") as new:
        header, later = (json.loads(file["header.json"]) for file in (old, new))
        for key, value in header.items():
            assert later[key] == (later[key] | value if isinstance(value, dict) else value)
        for name in set(old) - {"header.json"}:
            np.testing.assert_array_equal(new[name], old[name])


def test_an_online_model_resumes_from_its_state():
    resumed = margrave.train(CLASSES, resume=FIXTURES / "version-1-online.model", in_order=True)
    whole = margrave.train([CLASSES, CLASSES], solver="online", in_order=True)
    np.testing.assert_allclose(resumed.weights, whole.weights, atol=1e-3)


def test_a_checkpoint_goes_on(tmp_path):
    passes = []

    class Reports(margrave.Progress):
        def training(self, done, *_):
            passes.append(done)

    folder = shutil.copytree(FIXTURES / "version-1-checkpoint", tmp_path / "checkpoint")
    options = {"solver": "dual", "tol": 1e-6, "threads": 1, "memory": "256M"}
    model = margrave.train(CLASSES, checkpoint=folder, progress=Reports(), **options)
    assert passes[0] > 1
    expected = margrave.train(CLASSES, **options).certificate.objective
    assert model.certificate.objective == pytest.approx(expected, rel=1e-5)

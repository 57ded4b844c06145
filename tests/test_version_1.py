"""Files that the first release wrote must work in every later one. Never make them anew."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import margrave
from margrave.data.chunks import concatenate
from margrave.data.inputs import format_of, open_paths

FIXTURES = Path(__file__).parent / "fixtures"
CLASSES = FIXTURES / "classes.svm"


def contents(path, **text):
    text_format = format_of([str(path)], **text)
    reader = open_paths(path, text_format, query_id="auto", comments=True)
    data = concatenate(reader)
    columns = *data.rows, np.take(reader.spellings, data.labels), data.weights, data.qids
    lists = [None if column is None else column.tolist() for column in (*columns, data.comments)]
    return text_format, data.width, lists


@pytest.mark.parametrize(
    ("name", "text"),
    [("classes.svm", {}), ("queries.svm", {}), ("clicks.vw", {"bits": 10, "interactions": ["ua"]})],
)
def test_a_store_holds_its_text(name, text):
    store = FIXTURES / f"version-1-{Path(name).stem}.store"
    assert contents(store) == contents(FIXTURES / name, **text)


def test_a_store_streams_to_the_optimum_of_its_text():
    model = margrave.train(FIXTURES / "version-1-classes.store", solver="block")
    assert model.certificate.out_of_core
    expected = margrave.train(CLASSES).certificate.objective
    assert model.certificate.objective == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    ("name", "data", "scores"),
    [
        ("online", "classes", [[-0.3355, 0.4264, -3.1352], [-3.0912, 3.5198, -3.7085]]),
        ("ranker", "queries", [0.6194, -0.9783]),
        ("crosses", "classes", [[0.7746, -0.8691, -1.1475], [-0.9888, 0.9796, -1.0647]]),
    ],
)
def test_a_model_scores_as_it_did(name, data, scores):
    model = margrave.load(FIXTURES / f"version-1-{name}.model")
    np.testing.assert_allclose(model.scores(FIXTURES / f"{data}.svm")[:2], scores, atol=1e-4)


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

"""Exported models, as LIBLINEAR, the sofia-ml command and ONNX Runtime apply them."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from liblinear_reference import original, parts, write_rows

import margrave
from margrave import ModelError
from margrave.data.text.formats import TextFormat
from margrave.model import Crosses

TWO, THREE = (4, 9), (5, -2, 3)
KINDS = [
    (TWO, {"bias": False}),
    (THREE, {"bias": False}),
    (TWO, {"loss": "logistic"}),
    (THREE, {"loss": "logistic"}),
    (TWO, {"loss": "softmax"}),
    (THREE, {"loss": "softmax"}),
    (TWO, {"loss": "crammer_singer"}),
    (TWO, {"calibrate": True}),
    (THREE, {"calibrate": True}),
    (TWO, {"solver": "logreg", "iterations": 500}),
    (TWO, {"task": "rank"}),
    ((), {"task": "regress"}),
]

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def trained(labels, **options):
    """A model of the file `rows`, and those rows as its matrix."""
    X, _ = write_rows("rows", labels)
    return margrave.train("rows", **options), np.float32(np.pad(X, ((0, 0), (1, 0))))


def run_onnx(path, **inputs):
    runtime, onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
    onnx.checker.check_model(path, full_check=True)
    session = runtime.InferenceSession(path)
    names = (output.name for output in session.get_outputs())
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_onnx_matches(model, X):
    pytest.importorskip("onnx")
    model.export("dense", "onnx")
    model.export("sparse", "onnx", sparse=True)
    ids = np.tile([*range(X.shape[1]), -1, 99], (len(X), 1))
    values = np.pad(X, ((0, 0), (0, 2)), constant_values=1)
    for found in run_onnx("dense", X=X), run_onnx("sparse", ids=ids, values=values):
        np.testing.assert_allclose(found["scores"], model.scores(X), rtol=1e-4, atol=1e-4)
        if model.task == "classify":
            assert found["label"].tolist() == model.predict(X).tolist()
        if "probabilities" in found:
            np.testing.assert_allclose(found["probabilities"], model.probabilities(X), atol=1e-4)
        elif model.classes:
            with pytest.raises(ModelError):
                model.probabilities(X)
    return found


@pytest.mark.parametrize(("labels", "options"), KINDS)
def test_liblinear_predicts_the_same(labels, options):
    model, _ = trained(labels, **options)
    model.export("model", "liblinear")
    original("predict", "rows", "model", "out")
    np.testing.assert_allclose(np.loadtxt("out"), model.predict("rows"), atol=1e-5)
    if "_LR" in parts("model")[0]:
        original("predict", "-b", 1, "rows", "model", "out")
        order = np.argsort(np.loadtxt("out", int, usecols=range(1, len(labels) + 1), max_rows=1))
        found = np.loadtxt("out", skiprows=1)[:, 1:][:, order]
        np.testing.assert_allclose(found, model.probabilities("rows"), atol=1e-5)


@pytest.mark.parametrize(("labels", "options"), [*KINDS, (("é", "cat", "1"), {"loss": "logistic"})])
def test_onnx_predicts_the_same(labels, options):
    model, X = trained(labels, **options)
    assert_onnx_matches(model, np.vstack([X, 100 * X[:5]]))


def test_onnx_mixes_a_calibration():
    model, X = trained(THREE, calibrate=True)
    slopes, offsets = np.random.default_rng(0).random((2, 2, 3))
    mixed = model.calibration._replace(slopes=slopes, offsets=offsets, share=0.3)
    assert "probabilities" in assert_onnx_matches(replace(model, calibration=mixed), X)


def test_multi_label_models_are_for_onnx_only():
    Path("rows").write_text("1,2 1:1\n2 2:1\n3 1:-1 3:1\n 3:-1\n")
    model = margrave.train("rows", task="multilabel", loss="logistic")
    found = assert_onnx_matches(model, np.eye(4, dtype=np.float32))
    assert (found["label"] == (found["scores"] > 0)).all()
    for name in "liblinear", "sofia":
        with pytest.raises(ModelError, match="cannot hold"):
            model.export("model", name)


@pytest.mark.parametrize("labels", [(1, 2), (2, 1), (3, 1, 2)])
def test_liblinears_ties_survive(labels):
    X, _ = write_rows("rows", labels)
    original("train", "rows", "model")
    original("predict", "rows", "model", "out")
    found = assert_onnx_matches(margrave.load("model"), np.float32(np.pad(X, ((0, 0), (1, 0)))))
    assert found["label"].tolist() == np.loadtxt("out").tolist()


@pytest.mark.parametrize(
    "options", [{}, {"solver": "pegasos", "iterations": 500, "cross_bits": 6, "bias": False}]
)
def test_sofia_scores_the_same(cli, options):
    model, _ = trained(TWO, **options)
    model.save("own")
    notes = cli("export", "own", "--format", "sofia").stderr
    assert "above 0 means 9" in notes
    flags = notes.split("sofia-ml ")[1].split(".")[0].split()
    cli("sofia", *flags, "--model_in", "own.sofia", "--test_file", "rows", "--results_file", "out")
    np.testing.assert_allclose(np.loadtxt("out")[:, 0], model.scores("rows")[:, 1], 1e-4, 1e-4)


def test_id_zero_needs_a_shift(cli):
    X, y = write_rows("rows", TWO)
    model = margrave.train(X, y)
    model.save("own")
    for name in "sofia", "liblinear":
        assert "--shift" in cli("export", "own", "--format", name, status=1).stderr
        assert not Path(f"own.{name}").exists()
        cli("export", "own", "--format", name, "--shift")
    assert np.loadtxt("own.sofia", np.float32).tolist() == [*model.bias, *model.coefficients()[0]]
    original("predict", "rows", "own.liblinear", "out")
    assert np.loadtxt("out").tolist() == model.predict(X).tolist()


def test_words_must_be_numbered(cli, pets):
    command = "export", pets / "model", "--format", "liblinear", "-o", "model"
    assert "--number-labels" in cli(*command, status=1).stderr
    assert "Label 2 is eel" in cli(*command, "--number-labels").stderr
    own = margrave.load(pets / "model")
    numbers = margrave.load("model").predict(pets / "test")
    assert (own.classes.values[numbers] == own.predict(pets / "test")).all()


def test_the_output_names_the_format(cli, pets):
    cli("export", pets / "model", "-o", "pets.LibLinear", "--number-labels")
    assert Path("pets.LibLinear").read_text().startswith("solver_type")
    assert "--format" in cli("export", pets / "model", "-o", "pets.txt", status=2).stderr


def test_huge_widths_need_a_sparse_graph():
    pytest.importorskip("onnx")
    Path("rows").write_text("1 5:1\n2 4294967295:1\n")
    model = margrave.train("rows")
    for name in "liblinear", "sofia", "onnx":
        with pytest.raises(ModelError, match="--sparse"):
            model.export("model", name)
    model.export("model", "onnx", sparse=True)
    found = run_onnx("model", ids=np.array([[5], [2**32 - 1]]), values=np.ones((2, 1), np.float32))
    assert found["label"].tolist() == [1, 2]
    assert_onnx_matches(replace(model, width=9, ids=np.uint32([2, 7])), np.eye(9, dtype=np.float32))


@pytest.mark.parametrize("name", ["liblinear", "sofia", "onnx"])
def test_hashed_features_are_refused(name):
    model, _ = trained(TWO)
    for hashing in {"text_format": TextFormat("vw")}, {"crosses": Crosses(3, bias=True)}:
        with pytest.raises(ModelError, match="hash"):
            replace(model, **hashing).export("model", name)


def test_other_refusals(cli, pets, monkeypatch):
    def refusal(*flags, status=1):
        return cli("export", pets / "model", "-o", "out", "--format", *flags, status=status).stderr

    assert "3 classes" in refusal("sofia")
    assert "not for onnx" in refusal("onnx", "--shift", status=2)
    assert "also an input" in refusal("onnx", "-o", pets / "model", status=2)
    monkeypatch.delitem(sys.modules, "margrave.exchange.onnx_graph", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install onnx" in refusal("onnx")
    assert not Path("out").exists()

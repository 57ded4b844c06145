import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import margrave
from margrave import ModelError, model_file

VERSION_1 = Path(__file__).parent / "fixtures" / "version-1.model"


def rewritten(path, header=None, parts=None):
    """The version 1 model, with some fields or parts changed."""
    with np.load(VERSION_1, allow_pickle=False) as archive:
        old_parts = dict(archive)
    old_header = json.loads(old_parts.pop("header.json"))
    model_file.write(path, old_header | (header or {}), old_parts | (parts or {}))
    return path


def test_version_1_files_load_for_ever(tmp_path):
    model = margrave.load(VERSION_1)
    assert list(model.classes.names) == ["-1", "+2", "3"]
    assert (model.width, model.ids.tolist(), model.options["loss"]) == (8, [1, 7], "logistic")
    assert (model.certificate.objective, model.certificate.gap) == (6.0, 0.0005)
    (tmp_path / "rows").write_text("0 1:2\n0 7:1 9:5\n")
    assert model.scores(tmp_path / "rows").tolist() == [[2.5, -2, 0], [0.5, 2, -0.5]]
    assert model.predict(tmp_path / "rows").tolist() == [-1, 2]


def test_the_same_training_gives_the_same_bytes(pets, tmp_path):
    margrave.train(pets / "train", loss="logistic").save(tmp_path / "again")
    margrave.load(pets / "model").save(tmp_path / "copy")
    assert (tmp_path / "again").read_bytes() == (pets / "model").read_bytes()
    assert (tmp_path / "copy").read_bytes() == (pets / "model").read_bytes()


def test_a_model_may_lack_a_certificate_and_features(tmp_path):
    model = margrave.load(VERSION_1)
    replace(model, certificate=None, ids=model.ids[:0], weights=model.weights[:0]).save(
        tmp_path / "m"
    )
    bare = margrave.load(tmp_path / "m")
    assert bare.certificate is None
    assert bare.predict(np.eye(8)).tolist() == [-1] * 8


def test_unknown_fields_and_parts_are_ignored(tmp_path):
    path = rewritten(tmp_path / "model", {"later": 1}, {"later": np.zeros(3)})
    assert margrave.load(path).width == 8


@pytest.mark.parametrize("header", [{"version": 3}, {"task": "dream"}])
def test_a_newer_file_asks_for_an_upgrade(tmp_path, header):
    with pytest.raises(ModelError, match="upgrade"):
        margrave.load(rewritten(tmp_path / "model", header))


@pytest.mark.parametrize(
    ("header", "parts"),
    [
        ({"width": 7}, {}),
        ({"classes": None}, {}),
        ({"certificate": {"solver": "dual"}}, {}),
        ({}, {"ids": np.array([7, 1], np.uint32)}),
        ({}, {"weights": np.zeros((2, 2), np.float32)}),
        ({}, {"bias": np.zeros(3)}),
    ],
)
def test_inconsistent_contents_are_refused(tmp_path, header, parts):
    with pytest.raises(ModelError, match="damaged"):
        margrave.load(rewritten(tmp_path / "model", header, parts))


def test_no_cut_or_changed_byte_gives_a_different_model(tmp_path):
    whole, path = VERSION_1.read_bytes(), tmp_path / "model"
    original = margrave.load(VERSION_1)
    for place in range(0, len(whole), 3):
        path.write_bytes(whole[:place])
        with pytest.raises(ModelError):
            margrave.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            model = margrave.load(path)
        except ModelError:
            continue
        for name in ("ids", "weights", "bias", "width", "options"):  # the byte was ZIP trivia
            np.testing.assert_equal(getattr(model, name), getattr(original, name))


def test_other_files_are_not_models(pets, tmp_path):
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("a", "b")
    for path in (pets / "train", tmp_path / "other.zip"):
        with pytest.raises(ModelError, match="not a Margrave model"):
            margrave.load(path)

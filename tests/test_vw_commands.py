"""Vowpal Wabbit text with every solver and command."""

import gzip
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import margrave
from margrave.data.text.formats import TextFormat

SOLVERS = "auto", "dual", "newton", "block", "online", "online --in-order"
CROSSED = "--bits", 12, "--interactions", "ui"


@pytest.fixture
def twin(pets, tmp_path):
    """The pets in Vowpal Wabbit's format."""
    lines = (pets / "train").read_text().splitlines(keepends=True)
    (tmp_path / "pets.vw").write_text("".join(line.replace(" ", " | ", 1) for line in lines))
    return tmp_path / "pets.vw"


@pytest.fixture
def crossed(tmp_path):
    """Only the pair of a user and an item tells the class."""
    pairs = np.random.default_rng(0).integers(3, size=(400, 2))
    lines = (f"{(u + i) % 3 + 1} 'row |user u{u} |item:2 colour=c{i}\n" for u, i in pairs)
    (tmp_path / "pairs.vw").write_text("".join(lines))
    return tmp_path / "pairs.vw"


def accuracy(cli, *arguments):
    return json.loads(cli("evaluate", *arguments, "--json").stdout)["accuracy"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_both_formats_give_one_model(cli, pets, twin, tmp_path, solver):
    for name, data in ("svm", pets / "train"), ("vw", twin):
        cli("train", data, "-o", tmp_path / name, "--solver", *solver.split())
    models = [margrave.load(tmp_path / name) for name in ("svm", "vw")]
    np.testing.assert_allclose(models[0].weights, models[1].weights, atol=1e-5)
    assert cli("predict", tmp_path / "svm", twin).stdout == (
        cli("predict", tmp_path / "vw", pets / "train", "--format", "svmlight").stdout
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_importance_is_the_weight_of_a_row(cli, pets, twin, tmp_path, solver):
    weights, lines = np.arange(150) % 4 / 2, twin.read_text().splitlines(keepends=True)
    twin.write_text("".join(a.replace("|", f"{b} |") for a, b in zip(lines, weights, strict=True)))
    np.savetxt(tmp_path / "weights", weights)
    flags = "--solver", *solver.split()
    cli("train", twin, "-o", tmp_path / "vw", *flags)
    cli("train", pets / "train", "-o", tmp_path / "svm", "--weights", tmp_path / "weights", *flags)
    models = [margrave.load(tmp_path / name) for name in ("svm", "vw")]
    np.testing.assert_allclose(models[0].weights, models[1].weights, atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("stored", [False, True])
def test_the_model_remembers_bits_and_interactions(cli, crossed, tmp_path, solver, stored):
    model, store, plain = tmp_path / "model", tmp_path / "store", tmp_path / "plain.gz"
    cli("split", crossed, "-o", store, *CROSSED)
    data = (store,) if stored else (crossed, *CROSSED)
    cli("train", *data, "-o", model, "--solver", *solver.split())
    assert margrave.load(model).text_format == TextFormat("vw", 12, ("ui",))
    plain.write_bytes(gzip.compress(crossed.read_bytes()))
    assert [accuracy(cli, model, source) for source in (crossed, store, plain)] == [1, 1, 1]
    assert "--bits 12 --interactions ui" in cli("inspect", model).stdout


def test_without_the_interaction_the_pairs_cannot_be_learned(cli, crossed, tmp_path):
    cli("train", crossed, "-o", tmp_path / "model", "--solver", "online")
    assert accuracy(cli, tmp_path / "model", crossed) < 0.7


@pytest.mark.parametrize("order", [(), ("--in-order",)])
def test_resuming_and_validating_read_as_the_model_did(cli, crossed, tmp_path, order):
    model, store = tmp_path / "model", tmp_path / "store"
    cli("train", crossed, "-o", model, "--solver", "online", *CROSSED)
    ids, again = margrave.load(model).ids, ("-o", model, "--resume", model, *order)
    report = cli("train", crossed, *again, "--validation", crossed, "--test", crossed, "--json")
    assert json.loads(report.stdout)["validation_accuracy"] == 1
    np.testing.assert_array_equal(margrave.load(model).ids, ids)
    assert "cannot change" in cli("train", crossed, *again, "--bits", 13, status=2).stderr
    cli("split", crossed, "-o", store)
    assert "--bits 18" in cli("train", store, *again, status=1).stderr


def test_rows_without_labels_are_predicted_from_a_pipe(cli, spawn, crossed, tmp_path):
    cli("train", crossed, "-o", tmp_path / "model", "--solver", "online", *CROSSED)
    rows = b"|user u1 |item:2 colour=c1\n'tag |user u2 |item:2 colour=c1\n"
    assert spawn("predict", tmp_path / "model", "-").communicate(rows)[0].split() == [b"3", b"1"]


def test_hashing_options_are_refused_for_svmlight(cli, pets, tmp_path):
    result = cli("train", pets / "train", "-o", tmp_path / "model", "--bits", 20, status=2)
    assert "--bits applies only to Vowpal Wabbit's format" in result.stderr


def test_the_plain_rule_learns_what_vowpal_wabbit_does(cli, crossed, tmp_path):
    pytest.importorskip("vowpalwabbit")
    lines = crossed.read_text().splitlines(keepends=True)
    crossed.write_text("".join(("1" if line[0] == "1" else "-1") + line[1:] for line in lines))
    flags = "--sgd -l 0.05 --power_t 0 --loss_function logistic -q ui -b 12 --noconstant"
    vw, theirs = [sys.executable, "-m", "vowpalwabbit", "--quiet", "-d", crossed], tmp_path / "vw"
    subprocess.run([*vw, *flags.split(), "-f", theirs], check=True)
    subprocess.run([*vw, "-t", "-i", theirs, "-p", tmp_path / "scores"], check=True)
    flags = "--solver online --in-order --update sgd --learning-rate 0.05 --power-t 0 --no-bias"
    cli("train", crossed, "-o", tmp_path / "model", *flags.split(), *CROSSED)
    scores = margrave.load(tmp_path / "model").scores(crossed)[:, 1]
    np.testing.assert_allclose(scores, np.loadtxt(tmp_path / "scores", usecols=0), atol=1e-3)


def test_an_interaction_that_no_row_has_is_reported(tmp_path, caplog):
    (rows := tmp_path / "rows.vw").write_text("1 |user a |ad b\n-1 |user c\n1 |site d\n")
    model = margrave.train(rows, interactions=["ua", "au", "us", "Ua", "s:"])
    assert re.findall("'(..)' adds nothing", caplog.text) == ["Ua", "us"]
    caplog.clear()
    (new := tmp_path / "new.vw").write_text("|user a\n")
    model.predict(new)
    assert "adds nothing" not in caplog.text

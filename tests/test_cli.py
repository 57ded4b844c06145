"""What the commands print, and what they refuse."""

import json
import shlex

import numpy as np
import pytest

import margrave
from margrave.cli.number_text import format_rows


def test_errors_name_flags(cli, pets, tmp_path):
    job = "train", pets / "train", "-o", tmp_path / "m"
    assert "--power-t is not an option" in cli(*job, "--power-t", 1, status=2).stderr
    assert "--memory must be a size" in cli(*job, "--memory", 512, status=2).stderr


def test_a_bad_test_file_leaves_the_model_and_says_so(cli, pets, tmp_path):
    (bad := tmp_path / "bad").write_text("cat 1:x\n")
    result = cli("train", pets / "train", "-o", tmp_path / "m", "--test", bad, "--json", status=1)
    assert "line 1" in result.stderr and "the model was written" in result.stderr
    assert margrave.load(tmp_path / "m").certificate.converged


def test_format_applies_to_the_test_file(cli, pets, tmp_path):
    (test := tmp_path / "named.vw").write_bytes((pets / "test").read_bytes())
    job = "train", pets / "train", "-o", tmp_path / "m", "--test", test, "--format", "svmlight"
    assert json.loads(cli(*job, "--json").stdout)["test"]["rows"] == 150


def test_train_reports_one_json_object(cli, pets, tmp_path):
    result = cli("train", pets / "train", "-o", tmp_path / "m", "--test", pets / "test", "--json")
    report = json.loads(result.stdout)
    usage = "out_of_core bytes_read bytes_written test peak_memory"
    assert " ".join(report) == f"task solver rows passes objective gap converged seconds {usage}"
    assert (report["rows"], report["converged"]) == (150, True)
    assert report["gap"] <= 1e-3
    assert report["test"] == json.loads(
        cli("evaluate", tmp_path / "m", pets / "test", "--json").stdout
    )
    assert report["test"]["accuracy"] > 0.6
    assert "Reading" in result.stderr


def test_train_passes_its_options_on(cli, pets, tmp_path):
    (tmp_path / "weights").write_text("1\n2\n" * 75)
    flags = shlex.split(
        "--loss hinge -C 0.5 --no-bias --solver dual --tol 0.01 --seed 3 --threads 1 -q"
    )
    flags += [
        "--class-weight",
        "cat=2",
        "--class-weight",
        "dog=3",
        "--weights",
        tmp_path / "weights",
    ]
    assert cli("train", pets / "train", "-o", tmp_path / "m", *flags).stderr == ""
    options = {"loss": "hinge", "C": 0.5, "bias": False, "solver": "dual", "tol": 0.01, "seed": 3}
    expected = margrave.train(
        pets / "train", weights=[1, 2] * 75, class_weight={"cat": 2, "dog": 3}, threads=1, **options
    )
    np.testing.assert_array_equal(margrave.load(tmp_path / "m").weights, expected.weights)


@pytest.mark.parametrize(("flags", "status"), [(["--passes", "1"], 0), ([], 3)])
def test_stopping_short_writes_the_model(cli, pets, tmp_path, flags, status):
    hard = ["--solver", "dual", "--loss", "hinge", "-C", "1e9", "--tol", "1e-9"]
    result = cli("train", pets / "train", "-o", tmp_path / "m", *hard, *flags, status=status)
    assert "Stopped short" in result.stdout
    assert not margrave.load(tmp_path / "m").certificate.converged


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["-C", "-1"], 2, "C"),
        (["--class-weight", "cat"], 2, "LABEL=W"),
        (["--class-weight", "cat=x"], 2, "'x'"),
        (["--class-weight", "cat=1,cat=2"], 2, "twice"),
        (["--test", "absent.svm"], 1, "absent.svm"),
        (["--test", "."], 1, "folder"),
        (["--weights", "absent.txt"], 1, "absent.txt"),
        (["--test", "-", "--weights", "-"], 2, "only once"),
        (["-o", "-", "--json"], 2, "standard output"),
    ],
)
def test_train_refuses_before_reading(cli, pets, tmp_path, monkeypatch, flags, status, cause):
    monkeypatch.chdir(tmp_path)  # a folder without tables
    result = cli("train", pets / "train", "-o", tmp_path / "m", *flags, status=status)
    assert result.stderr.startswith(("Error", "Usage"))
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())


def test_predict_spells_labels_as_training_did(cli, capfd, tmp_path):
    (tmp_path / "train").write_text("+1 1:1\n-1 2:1\n")
    (tmp_path / "bare").write_text("2:1\n1:1 99:1\n")
    cli("train", tmp_path / "train", "-o", tmp_path / "m")
    predict = ("predict", tmp_path / "m", tmp_path / "bare")
    cli(*predict)
    assert capfd.readouterr().out == "-1\n+1\n"
    cli(*predict, "--scores")
    assert capfd.readouterr().out.startswith("-1\t+1\n")
    assert "logistic" in cli(*predict, "--probabilities", status=1).stderr
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("kind", ["scores", "probabilities"])
def test_predict_writes_tables(cli, capfd, pets, kind):
    cli("predict", pets / "model", pets / "test", f"--{kind}")
    header, *lines = capfd.readouterr().out.splitlines()
    assert header == "cat\tdog\teel"
    expected = getattr(margrave.load(pets / "model"), kind)(pets / "test")
    np.testing.assert_allclose(np.loadtxt(lines), expected, rtol=1e-6)


def test_numbers_are_written_as_printf_writes_them():
    random = np.random.default_rng(0)
    any_bits = random.integers(2**32, size=20_000, dtype=np.uint32).view(np.float32)
    tens = (10.0 ** np.arange(-45, 39)).astype(np.float32)
    edges = [tens, np.nextafter(tens, 0), np.nextafter(tens, np.inf), [0, np.inf, -np.inf, 1200]]
    table = np.concatenate([any_bits, random.normal(size=4000), *edges], dtype=np.float32)
    table = table.reshape(-1, 4)
    expected = ["\t".join(f"{value:.7g}" for value in row) for row in table.tolist()]
    assert b"".join(format_rows(table, threads=2)).decode().splitlines() == expected


def test_evaluate_reports_what_training_never_saw(cli, pets, tmp_path):
    (tmp_path / "new").write_text("cat 1:1 50:1\nyak 1:1 2:1\n")
    text = cli("evaluate", pets / "model", tmp_path / "new").stdout
    assert "yak (1 row)" in text
    assert "25% of the non-zero values" in text


def test_labels_are_never_markup(cli, tmp_path):
    (tmp_path / "data").write_text("[/b] 1:1\n[red]x 2:1\n")
    cli("train", tmp_path / "data", "-o", tmp_path / "m")
    for result in (
        cli("evaluate", tmp_path / "m", tmp_path / "data"),
        cli("inspect", tmp_path / "m"),
    ):
        assert "[/b]" in result.stdout
        assert "[red]x" in result.stdout


def test_inspect_shows_each_class_its_own_features(cli, tmp_path):
    (tmp_path / "data").write_text("no 3:1 4:0.5\nyes 7:1\n")
    cli("train", tmp_path / "data", "-o", tmp_path / "m")
    assert "loss=squared_hinge" in cli("inspect", tmp_path / "m").stdout
    classes = json.loads(cli("inspect", tmp_path / "m", "--top", 1, "--json").stdout)["classes"]
    assert [[id_ for id_, _ in about["strongest"]] for about in classes.values()] == [[3], [7]]

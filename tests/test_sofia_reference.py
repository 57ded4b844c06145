"""The command against what the original sofia-ml wrote."""

import csv
import json
import lzma

import numpy as np
import pytest


def table(path):
    with path.open() as lines:
        return list(csv.DictReader(lines, delimiter="\t"))


def test_updates_match(cli, shared, tmp_path):
    reference = json.loads((shared / "sofia-ml/reference/updates.json").read_text())
    train, start, checked = tmp_path / "train", tmp_path / "start", 0
    for case in reference["cases"]:
        scenario = reference["scenarios"][case["scenario"]]
        if case["scenario"] == "zero-label" and case["learner"] != "least-mean-squares":
            continue
        train.write_text(scenario["training_text"])
        flags = [*case["flags"].split(), "--eta_offset", 10, "--random_seed", 1]
        if scenario["model_in"]:
            start.write_text(scenario["model_in"])
            flags += ["--model_in", start]
        for iterations in case["models"].keys() - case.get("skip", {}).keys():
            out = tmp_path / "model"
            cli("sofia", *flags, "--training_file", train, "--iterations", iterations,
                "--model_out", out)  # fmt: skip
            expected = np.array(case["models"][iterations].split(), float)
            tolerance = 1e-4 * max(1, np.abs(expected).max())
            assert np.loadtxt(out) == pytest.approx(expected, abs=tolerance), (case, iterations)
            checked += 1
    assert checked > 600


def test_its_models_give_its_results_and_are_written_back_unchanged(cli, shared, tmp_path):
    folder, results, copy = shared / "sofia-ml/reference", tmp_path / "results", tmp_path / "copy"
    for case in table(folder / "cases.tsv"):
        model = folder / case["model_file"]
        cli("sofia", *case["flags"].split(), "--model_in", model, "--model_out", copy,
            "--test_file", folder / case["test_file"], "--results_file", results)  # fmt: skip
        ours, theirs = (np.loadtxt(path, str) for path in (results, folder / case["results_file"]))
        np.testing.assert_array_equal(ours[:, 1], theirs[:, 1])
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), atol=1e-4)
        assert copy.read_bytes() == model.read_bytes()


def test_training_ends_near_its_models(cli, shared, tmp_path):
    folder, model = shared / "sofia-ml/reference", tmp_path / "model"
    for case in table(folder / "cases.tsv"):
        train = folder / case["training_file"]
        cli("sofia", *case["flags"].split(), "--training_file", train, "--model_out", model)
        ours, theirs = np.loadtxt(model), np.loadtxt(folder / case["model_file"])
        assert np.linalg.norm(ours - theirs) < 0.15 * np.linalg.norm(theirs), case["case"]


def test_the_demo_is_learned_as_well(cli, shared, tmp_path, monkeypatch):
    roc_auc_score = pytest.importorskip("sklearn.metrics").roc_auc_score
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").mkdir()
    for part in "train", "test":
        packed = (shared / f"data/sofia-demo.{part}.xz").read_bytes()
        (tmp_path / f"demo/demo.{part}").write_bytes(lzma.decompress(packed))
    for case in table(shared / "sofia-ml/demo-results.tsv"):
        runs = []
        for seed in 1, 2, 3:
            cli("sofia", *case["flags"].split(), "--random_seed", seed, "--results_file", "results")
            scores, labels = np.loadtxt("results").T
            runs.append([np.mean((scores > 0) == (labels > 0)), roc_auc_score(labels, scores)])
        for name, ours in zip(("acc", "auc"), np.transpose(runs), strict=True):
            error = np.sqrt(float(case[f"{name}_sd"]) ** 2 / 5 + ours.var(ddof=1) / 3)
            floor = float(case[f"{name}_mean"]) - 3 * error - 0.001  # one row of the thousand
            assert ours.mean() >= floor, (case["learner"], case["loop"], name)

"""`margrave compare`: its curves against separate runs, its clock, its inputs and its outputs."""

import bz2
import csv
import io
import json
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

import margrave
from margrave.compare import inputs, own, study, vw_files
from margrave.compare.clock import PassClock
from margrave.compare.results import Comparison, Curve, Rows
from margrave.compare.trial import STUDY_PASSES, Outcome, Trial
from margrave.progress import Progress
from margrave.training import Run, carry_out

QUICK = "--methods", "online", "--passes", "2", "--repeats", "1"


def trial_of(method, pets, folder, passes):
    files = [str(pets / "train")], [str(pets / "test")]
    return Trial(method, *files, 150, 3, passes, {"blocks": 8}, (), False, folder, folder)


def with_labels(pets, folder, names):
    for part in "train", "test":
        lines = (line.split(" ", 1) for line in (pets / part).read_text().splitlines(True))
        (folder / part).write_text("".join(f"{names[pet]} {rest}" for pet, rest in lines))
    return folder


@pytest.mark.parametrize(
    ("method", "classes", "options"),
    [
        ("block", 3, {}),
        ("online", 3, {}),
        ("newton", 3, {"tol": 1e-7}),
        ("pegasos", 3, {}),
        ("dual", 20, {"threads": 1}),  # two tiles, one after the other
        ("dual", 20, {"threads": 2}),  # and side by side
    ],
)
def test_one_run_has_the_weights_of_shorter_runs(pets, tmp_path, method, classes, options):
    trial = trial_of(method, pets, tmp_path, [1, 3, 6])
    if classes > 3:
        rests = (line.split(" ", 1)[1] for line in (pets / "train").read_text().splitlines(True))
        (tmp_path / "many").write_text("".join(f"{i % classes} {x}" for i, x in enumerate(rests)))
        trial = replace(trial, train=[str(tmp_path / "many")])
    run = Run.of(own.options_of(trial) | options, Progress())
    run.progress = recorder = own.Recorder(trial.passes, run.threads, run.disk)
    final = carry_out(run, trial.train, None, None)
    whole = recorder.clock.stop()
    assert 0 < recorder.clock.after(1) < recorder.clock.after(3) < whole
    for passes in 1, 3:
        shorter = own.options_of(replace(trial, passes=[passes])) | options
        expected, kept = margrave.train(trial.train, **shorter), recorder.model_after(passes, final)
        assert not np.array_equal(kept.weights, final.weights)
        np.testing.assert_allclose(kept.weights, expected.weights, rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(kept.bias, expected.bias, rtol=1e-4, atol=1e-6)


def test_the_clock_adds_up_groups_and_leaves_out_pauses():
    times = iter([0, 2, 2, 6, 8, 10, 12, 13, 14, 15, 115, 117, 118])
    clock = PassClock(threads=2, now=lambda: next(times))
    clock.mark("a", 1)  # after 2 s of reading
    clock.mark("b", 1)
    clock.mark("a", 2)  # 4 s for pass 1
    clock.mark("b", None)  # 1 s for each of passes 1 and 2
    clock.mark("b", 2)  # 2 s for pass 2
    with clock.paused():  # 2 s more, then 1 s of which one thread's half counts
        pass
    clock.mark("b", None)  # 1 s
    with clock.paused():  # 1 s, then 100 s in which the only group is paused
        pass
    clock.mark("a", None)  # 2 s
    assert clock.stop() == 17.5
    assert (clock.after(1), clock.after(2)) == (7, 16.5)


def test_means_count_a_finished_run_with_its_last_figures():
    short = Outcome([(1, 1.0, 0.5), (2, 2.0, 0.7)], 10)
    long = Outcome([(1, 3.0, 0.6), (5, 4.0, 0.8), (7, 6.0, 0.9)], 20)
    curve = Curve.of("auto", [short, long], [1, 5, 10, 20])
    found = [(point.passes, point.seconds, point.accuracy) for point in curve.points]
    np.testing.assert_allclose(found, [(1, 2, 0.55), (5, 3, 0.75), (7, 4, 0.8)])
    peer = Curve.of("liblinear", [Outcome([(None, 1.0, 0.797)], 5)], [1, 5, 10, 20])
    rows = Rows("=1+1", 2, 2, {"a": 1, "b": 1})
    result = Comparison(rows, rows, {}, [1, 5, 10, 20], [curve, peer], {"vw": "@broken"})
    assert curve.peak_memory == 20
    assert [passes for passes, _ in result.by_pass()] == [1, 5, 10]
    assert [line.split()[0] for line in result.verdict()] == ["liblinear", "auto", "liblinear"]
    lines = list(csv.DictReader(io.StringIO(result.csv())))
    assert [line["passes_made"] for line in lines] == ["1", "5", "7", "7", "", ""]
    assert (lines[0]["train"], lines[-1]["failure"]) == ("'=1+1", "'@broken")


def test_the_study_with_every_output(cli, pets, tmp_path):
    pytest.importorskip("matplotlib")
    page, table = tmp_path / "out.html", tmp_path / "out.csv"
    files = "--report", page, "--csv", table, "--work-dir", tmp_path / "work"
    result = cli("compare", pets / "train", pets / "test", "--repeats", 1, "--json", *files)
    found = json.loads(result.stdout)
    assert list(found["methods"]) == ["block", "online", "auto"]
    assert (found["blocks"], sum(found["train"]["classes"].values())) == (8, 150)
    for method, figures in found["methods"].items():
        assert [point["passes"] for point in figures["curve"]] == list(STUDY_PASSES)
        times = [point["seconds"] for point in figures["curve"]]
        assert times == sorted(times)
        assert figures["peak_memory"] > 2**24
        options = {"blocks": 8} if method == "block" else {}
        model = margrave.train(pets / "train", solver=method, passes=78, **options)
        assert figures["accuracy"] == model.evaluate(pets / "test").accuracy
    assert len(table.read_text().splitlines()) == 1 + 3 * len(STUDY_PASSES)
    assert f"{found['quickest']} was the quickest" in page.read_text()
    assert not list((tmp_path / "work").iterdir())


def test_archives_come_from_urls_once(cli, pets, tmp_path):
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append((self.command, self.path))

    for part in "train", "test":
        (tmp_path / f"{part}.bz2").write_bytes(bz2.compress((pets / part).read_bytes()))
    (tmp_path / "bad.bz2").write_bytes(bz2.compress(b"cat 1:1\ndog 1:x\n"))
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            sources = f"{url}/train.bz2?token=secret", f"{url}/test.bz2"
            cli("compare", *sources, *QUICK, "--repeats", 2, "--csv", tmp_path / "out")
            bad = cli("compare", f"{url}/bad.bz2", pets / "test", status=1)
        finally:
            server.shutdown()
    last = list(csv.DictReader((tmp_path / "out").read_text().splitlines()))[-1]
    models = (margrave.train(pets / "train", solver="online", passes=2, seed=s) for s in (0, 1))
    expected = np.mean([model.evaluate(pets / "test").accuracy for model in models])
    assert float(last["accuracy"]) == pytest.approx(expected, abs=1e-6)
    assert last["train"] == f"{url}/train.bz2"
    assert requests.count(("GET", "/test.bz2")) == 1
    assert f"Error: {url}/bad.bz2" in bad.stderr


def test_missing_and_crashing_peers_leave_the_rest(cli, pets, tmp_path, monkeypatch):
    (tmp_path / "liblinear.py").write_text("import os\nos._exit(9)\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(study._PEER_MODULES, "vw", "no_such_package")
    result = cli("compare", pets / "train", pets / "test", *QUICK, "--methods", "vw,liblinear")
    assert "vw was left out: it needs Margrave's extra `compare`: pip install" in result.stderr
    assert "liblinear was left out: its process ended with status 9" in result.stderr
    assert "online was the quickest" in result.stdout


@pytest.mark.parametrize("names", ["xyz", "yxx"])
def test_vowpal_wabbit_is_unchanged_by_its_stops(pets, tmp_path, names):
    vowpalwabbit = pytest.importorskip("vowpalwabbit")
    from margrave.compare import vw

    with_labels(pets, tmp_path, dict(zip(("cat", "dog", "eel"), names, strict=True)))
    data = [inputs.prepare([str(tmp_path / part)], tmp_path, {}) for part in ("train", "test")]
    vw_files.write(*data, tmp_path, 0)
    trial = replace(trial_of("vw", pets, tmp_path, [1, 2, 5]), classes=len(set(names)))
    *_, (passes, _, accuracy) = vw.measure(trial).points

    problem = ["--oaa", "3"] if trial.classes == 3 else ["--binary"]
    flags = ["--quiet", "--holdout_off", "--passes", "5", "-c", "-d", str(tmp_path / vw.TRAIN)]
    whole = vowpalwabbit.Workspace(arg_list=flags + problem)
    stopped = vowpalwabbit.Workspace(arg_list=["--quiet", "-i", str(tmp_path / "5.model")])
    weights = [[each.get_weight(at) for at in range(24)] for each in (whole, stopped)]
    assert any(weights[0])
    np.testing.assert_allclose(*weights, rtol=1e-4)
    ours = margrave.train(tmp_path / "train", loss="logistic").evaluate(tmp_path / "test")
    assert (passes, accuracy) == (5, pytest.approx(ours.accuracy, abs=0.06))


@pytest.mark.parametrize("names", ["zxy", "yxx"])
def test_liblinear_reaches_our_optimum(pets, tmp_path, names):
    pytest.importorskip("liblinear")
    with_labels(pets, tmp_path, dict(zip(("cat", "dog", "eel"), names, strict=True)))
    outcome, _ = study._run(trial_of("liblinear", tmp_path, tmp_path, [1]))
    ours = margrave.train(tmp_path / "train").evaluate(tmp_path / "test").accuracy
    assert outcome.points[0][2] == pytest.approx(ours, abs=0.015)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--passes", "0"), "expected a pass from 1"),
        (("--passes", "5-2"), "expected a pass from 1"),
        (("--passes", "1-999999999"), "at most 1,000"),
        (("--methods", "svm"), "'svm' is not one of"),
        (("--blocks", "0"), "--blocks must be"),
        (("--memory", "1M"), "too small"),
        (("--vw-options", "-l 1"), "needs vw"),
        (("--csv", "test"), "also an input"),
        (("--csv", "--json"), "cannot share"),
    ],
)
def test_bad_options_are_refused_first(cli, pets, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    shutil.copy(pets / "test", "test")
    result = cli("compare", pets / "train", "test", *arguments, status=2)
    assert message in result.stderr
    assert "Reading" not in result.stderr


def test_one_class_is_refused(cli, pets, tmp_path):
    with_labels(pets, tmp_path, dict.fromkeys(("cat", "dog", "eel"), "pet"))
    assert "only one class" in cli("compare", tmp_path / "train", pets / "test", status=1).stderr

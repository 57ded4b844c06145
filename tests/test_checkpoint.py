"""A run goes on from its checkpoint after a real kill, and from no other."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from reference import assert_optimal, blobs, objectives_of, train
from streaming import LEAST, Reports, Stop, clouds, command, contents, file_size_limit, write_rows

import margrave

# Trains, and kills itself at the given fsync: a new state is written then, but is not in place.
KILLED = """
import itertools, json, os, sys, margrave
calls, moment = itertools.count(1), int(sys.argv[2])
os.fsync = lambda _: next(calls) < moment or os.kill(os.getpid(), 9)
margrave.train(sys.argv[1], threads=2, **json.loads(sys.argv[3]))
"""


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("text") / "rows.svm", *clouds())


@pytest.fixture
def begun(tmp_path):
    """Rows, and the options of an unfinished run on them."""
    rows, options = blobs(), {"solver": "dual", "checkpoint": tmp_path / "state"}
    with pytest.raises(Stop):
        train(rows, progress=Reports(3), **options)
    return rows, options


@pytest.mark.parametrize(
    ("solver", "loss", "memory"),
    [
        ("dual", "squared_hinge", None),
        ("dual", "logistic", LEAST),
        ("newton", "hinge", None),
        ("newton", "hinge", LEAST),
        ("block", "hinge", LEAST),
    ],
)
def test_a_killed_run_goes_on(text, tmp_path, solver, loss, memory):
    options = {"solver": solver, "loss": loss, "memory": memory}
    options["inner_passes"] = 1 if solver == "block" else None
    whole = train(text, **options)
    options["checkpoint"] = str(tmp_path)
    for moment in 1, 5:
        words = [sys.executable, "-c", KILLED, text, str(moment), json.dumps(options)]
        assert subprocess.run(words).returncode == -signal.SIGKILL
    model = train(text, progress=(reports := Reports()), **options)
    assert reports.passes[0] >= 2
    assert model.certificate.passes <= 1.3 * whole.certificate.passes + 2
    assert_optimal(model, *clouds(), best=objectives_of(whole, *clouds()))
    assert not list(tmp_path.glob("*.partial"))


def test_a_run_that_changes_solver_goes_on_from_every_stage(tmp_path):
    X, y = blobs(300, 2000, density=0.01)
    X, y = X[np.tile(np.arange(300), 2)], np.append(y, y[::-1])  # twins stall the dual solver
    whole = train(X, y, C=1e3, progress=(reports := Reports()))
    assert whole.certificate.solver == "dual+newton"
    total = len(reports.passes)
    for moment in 1, total // 2, total - 2, total - 1:
        options = {"C": 1e3, "checkpoint": tmp_path / str(moment)}
        with pytest.raises(Stop):
            train(X, y, progress=Reports(moment), **options)
        model = train(X, y, progress=(reports := Reports()), **options)
        assert_optimal(model, X, y, best=objectives_of(whole, X, y))
    assert len(reports.passes) < 5


@pytest.mark.parametrize("solver", ["dual", "newton"])
def test_a_finished_run_repeats_without_learning(tmp_path, solver):
    rows, options = blobs(classes=3), {"solver": solver, "checkpoint": tmp_path}
    first, again = (train(rows, **options) for _ in range(2))
    np.testing.assert_array_equal(first.weights, again.weights)
    assert again.certificate.passes == first.certificate.passes
    assert_optimal(again, *rows)


@pytest.mark.parametrize("solver", ["dual", "newton"])
def test_passes_count_across_runs(tmp_path, solver):
    options = {"solver": solver, "loss": "hinge", "passes": 4, "checkpoint": tmp_path}
    with pytest.raises(Stop):
        train(blobs(), progress=Reports(2), **options)
    assert train(blobs(), **options).certificate.passes == 4


@pytest.mark.parametrize("first", ["dual", "newton"])
def test_a_run_keeps_its_solver_when_the_prices_change(tmp_path, monkeypatch, first):
    prefers = "margrave.solvers.choice.Choice.prefers_newton"
    monkeypatch.setattr(prefers, lambda _: first == "newton")
    with pytest.raises(Stop):
        train(blobs(), progress=Reports(2), checkpoint=tmp_path)
    monkeypatch.setattr(prefers, lambda _: first != "newton")
    assert train(blobs(), checkpoint=tmp_path).certificate.solver.startswith(first)


def test_states_without_their_description_have_no_say(begun):
    rows, options = begun
    (options["checkpoint"] / "margrave-run.json").unlink()
    solvers = [train(rows, checkpoint=options["checkpoint"]).certificate.solver for _ in range(2)]
    assert solvers == [train(rows).certificate.solver] * 2


def test_less_free_memory_does_not_lose_the_checkpoint(begun, monkeypatch):
    monkeypatch.setattr("margrave.data.budget.available_memory", lambda: 1 << 28)
    train(begun[0], progress=(reports := Reports()), **begun[1])
    assert reports.passes[0] > 3


@pytest.mark.parametrize("other", [{"C": 2}, {"loss": "hinge"}, {"seed": 1}, {"memory": "1G"}])
def test_other_options_are_refused(begun, other):
    rows, options = begun
    before = contents(options["checkpoint"])
    with pytest.raises(margrave.OptionError, match=f"other options .{next(iter(other))} was"):
        train(rows, **options | other)
    assert contents(options["checkpoint"]) == before


@pytest.mark.parametrize("solver", ["dual", "block"])  # in memory, and on disk
def test_other_data_is_refused(tmp_path, solver):
    (X, y), options = blobs(), {"solver": solver, "checkpoint": tmp_path, "passes": 1}
    train(X, y, **options)
    other_X, other_y, weights = X.copy(), y.copy(), np.ones(len(y))
    other_X.data[-1], other_y[-1], weights[-1] = 9, 1 - y[-1], 2
    for data, given in ((other_X, y), None), ((X, other_y), None), ((X, y), weights):
        with pytest.raises(margrave.OptionError, match="other data"):
            train(data, weights=given, **options)


def test_damage_is_refused_and_deleting_the_file_mends_it(begun):
    rows, options = begun
    (state,) = options["checkpoint"].glob("*.state")
    whole, middle = state.read_bytes(), state.stat().st_size // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for content in b"", whole[:middle], whole[:-1], flipped:
        state.write_bytes(content)
        with pytest.raises(margrave.DataError, match="damaged"):
            train(rows, **options)
    state.unlink()
    assert_optimal(train(rows, **options), *rows)


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "damaged"), ("[]", "damaged"), ('{"version": 2}', "upgrade")]
)
def test_a_description_that_cannot_be_read_is_refused(begun, text, cause):
    (begun[1]["checkpoint"] / "margrave-run.json").write_text(text)
    with pytest.raises(margrave.MargraveError, match=cause):
        train(begun[0], **begun[1])


def test_a_folder_serves_one_run_at_a_time_and_keeps_other_files(tmp_path):
    class Second(margrave.Progress):
        def training(self, *_):
            with pytest.raises(margrave.OptionError, match="in use"):
                train(blobs(), checkpoint=tmp_path)

    (notes := tmp_path / "margrave-notes.state").write_text("mine")
    train(blobs(), checkpoint=tmp_path, progress=Second())
    assert notes.read_text() == "mine"


def test_a_full_disk_leaves_the_earlier_checkpoint_and_model(text, tmp_path):
    state, model = tmp_path / "state", tmp_path / "model"
    with pytest.raises(Stop):
        train(text, solver="dual", checkpoint=state, progress=Reports(2))
    model.write_text("earlier")
    before = contents(state)
    words = "train", text, "-o", model, "--solver", "dual", "--threads", 2, "--checkpoint", state
    done = command(*words, status=1, preexec_fn=file_size_limit(4096))
    assert ".state: File too large" in done.stderr
    assert (contents(state), model.read_text()) == (before, "earlier")
    command(*words)
    assert margrave.load(model).certificate.converged

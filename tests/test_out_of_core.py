"""Training from disk gives the answer and the certificate of training in memory."""

import gzip
import os
import signal
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from reference import LOSSES, assert_honest, assert_optimal, objectives_of, train
from scipy import sparse
from streaming import (
    LEAST_FOR_COMMAND,
    MIB,
    clouds,
    command,
    file_size_limit,
    streamed,
    trained,
    write_rows,
)

import margrave
from margrave.data import disk

pytestmark = pytest.mark.filterwarnings("error")


def in_memory(X, y, factors=1.0, **options):
    """The objectives, by NumPy, of a model trained in memory."""
    model = train(X, y, solver="newton", tol=1e-4, **options)
    assert not model.certificate.out_of_core
    return objectives_of(model, X, y, factors)


@cache
def best(layout="sparse", classes=2, loss="squared_hinge"):
    return in_memory(*clouds(layout, classes), loss=loss)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("text") / "rows.svm", *clouds())


@pytest.mark.parametrize("solver", ["auto", "dual", "newton", "block"])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_and_solver_reaches_the_optimum(loss, solver):
    model = streamed(*clouds(), loss=loss, solver=solver)
    assert_optimal(model, *clouds(), best=best(loss=loss))


@pytest.mark.parametrize("solver", ["dual", "newton"])
@pytest.mark.parametrize(("layout", "classes"), [("dense", 2), ("mixed", 2), ("sparse", 3)])
def test_layouts_late_features_and_more_classes(layout, classes, solver):
    X, y = clouds(layout, classes)
    assert_optimal(streamed(X, y, solver=solver), X, y, best=best(layout, classes))


@pytest.mark.parametrize(("blocks", "inner_passes"), [(1, 1), (5, 2), (12, 4)])
def test_plain_blocks(blocks, inner_passes):
    model = streamed(*clouds(), solver="block", blocks=blocks, inner_passes=inner_passes, C=0.1)
    assert model.certificate.solver == "block"
    assert_optimal(model, *clouds(), best=in_memory(*clouds(), C=0.1))


@pytest.mark.parametrize("solver", ["dual", "newton", "block"])
def test_an_unfinished_run_has_an_honest_certificate(solver):
    model = streamed(*clouds(), solver=solver, passes=1, tol=1e-4, loss="hinge")
    assert (model.certificate.passes, model.certificate.converged) == (1, False)
    assert_honest(model, *clouds(), best=best(loss="hinge"))


@pytest.mark.parametrize("solver", ["dual", "newton"])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}])
def test_weights(text, tmp_path, class_weight, solver):
    X, y = clouds()
    weights = np.random.default_rng(0).integers(3, size=len(y)).astype(float)
    weights[: len(y) // 2] = 1  # so some pieces hold no weights
    np.savetxt(tmp_path / "weights", weights)
    factors = np.array([3.0 if class_weight else 1.0, 1.0])
    if class_weight == "balanced":
        factors = weights.sum() / (2 * np.bincount(y, weights))
    each = weights * factors[y]
    model = streamed(text, weights=tmp_path / "weights", class_weight=class_weight, solver=solver)
    assert_optimal(model, X, y, each, best=in_memory(X, y, each, weights=each))


def test_a_wrong_count_of_weights_is_refused(text):
    with pytest.raises(margrave.DataError, match="20,000 rows but 19,999 weights"):
        streamed(text, weights=np.ones(19_999))


def test_huge_ids(text, tmp_path):
    ids = np.arange(60) * 70_000_000 + 5
    model = streamed(write_rows(tmp_path / "huge", *clouds(), ids))
    np.testing.assert_array_equal(model.ids, ids)
    np.testing.assert_allclose(model.weights, streamed(text).weights, atol=0.05)


@pytest.mark.parametrize("solver", ["dual", "block"])
def test_rows_sorted_by_label_learn_as_quickly(solver):
    X, y = clouds()
    X, y = sparse.vstack([X] * 3, "csr"), np.tile(y, 3)
    order = np.argsort(y, kind="stable")
    shuffled, ordered = (
        streamed(*data, solver=solver, C=0.1) for data in ((X, y), (X[order], y[order]))
    )
    assert_optimal(ordered, X, y, best=objectives_of(shuffled, X, y))
    assert ordered.certificate.passes <= 1.5 * shuffled.certificate.passes


def test_rows_without_features():
    y = np.arange(300_000) % 3 == 0
    model = streamed(sparse.csr_array((len(y), 4), dtype=np.float32), y)
    np.testing.assert_allclose(model.bias, -1 / 3, atol=0.03)


def test_pipes_and_archives_give_the_same_optimum(text, tmp_path):
    (packed := tmp_path / "rows.gz").write_bytes(gzip.compress(text.read_bytes(), 1))
    assert_optimal(streamed(packed), *clouds(), best=best())
    options = "-o", tmp_path / "model", "--memory", LEAST_FOR_COMMAND
    assert trained("-", *options, input=text.read_text())["out_of_core"]
    assert_optimal(margrave.load(tmp_path / "model"), *clouds(), best=best())


@pytest.mark.parametrize("form", ["float64", "fortran", "map", "csc", "coo"])
def test_matrices_past_the_budget(tmp_path, form):
    X, y = clouds()
    X, y = sparse.vstack([X] * 4, "csr"), np.tile(y, 4)
    given = X.asformat(form) if form in ("csc", "coo") else X.toarray().astype(np.float64)
    if form == "fortran":
        given = np.asfortranarray(given)
    if form == "map":
        np.save(tmp_path / "X.npy", given.astype(np.float32))
        given = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_optimal(streamed(given, y, C=0.25), X, y, best=best())


@pytest.mark.parametrize("solver", ["dual", "newton", "block"])
def test_runs_repeat_exactly(text, solver):
    first, second = (streamed(text, solver=solver, passes=6) for _ in range(2))
    np.testing.assert_array_equal(first.weights, second.weights)
    assert first.certificate.gap == second.certificate.gap


def test_what_fits_stays_in_memory(text):
    proof = train(text, memory="200M").certificate
    assert (proof.out_of_core, proof.bytes_read, proof.bytes_written) == (False, 0, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="lists a process's unnamed files")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing(spawn, text, tmp_path, number):
    (tmp_path / "notes").write_text("mine")
    options = "--memory", LEAST_FOR_COMMAND, "--work-dir", tmp_path, "--threads", 2, "-q"
    in_foreground = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = spawn("train", "-", "-o", tmp_path / "model", *options, preexec_fn=in_foreground)
    process.stdin.write(text.read_bytes() * 4)  # returns when most has been read
    held = map(os.readlink, Path(f"/proc/{process.pid}/fd").iterdir())
    assert any(name.startswith(str(tmp_path)) for name in held)
    process.send_signal(number)
    assert process.wait(20) == -number
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_a_late_error_names_its_line_and_leaves_nothing(text, tmp_path):
    (bad := tmp_path / "bad").write_text(text.read_text() + "1 3:x\n")
    with pytest.raises(margrave.DataError, match=r"20,?001"):
        streamed(bad, work_dir=tmp_path)
    assert list(tmp_path.iterdir()) == [bad]


def test_a_full_work_folder_is_named_and_the_earlier_model_stays(text, tmp_path):
    (model := tmp_path / "model").write_text("earlier")
    options = "-o", model, "--memory", LEAST_FOR_COMMAND, "--work-dir", tmp_path
    done = command("train", text, *options, status=1, preexec_fn=file_size_limit(MIB))
    assert f"{tmp_path} (see --work-dir): File too large" in done.stderr
    assert (list(tmp_path.iterdir()), model.read_text()) == ([model], "earlier")


def test_a_work_folder_that_cannot_be_is_refused_early(text):
    with pytest.raises(margrave.OptionError, match="cannot work in"):
        train(text, work_dir=text / "folder")


def test_the_default_work_folder_is_not_in_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(disk.tempfile, "gettempdir", lambda: str(tmp_path))
    in_memory = {str(tmp_path): "tmpfs"}
    monkeypatch.setattr(disk, "_file_system", lambda folder: in_memory.get(folder, "ext4"))
    assert disk.Disk(None).folder != str(tmp_path)
    monkeypatch.setattr(disk, "_file_system", lambda _: "tmpfs")
    with pytest.raises(margrave.OptionError, match="--work-dir"):
        disk.Disk(None).temporary()

"""The budget bounds real memory, and one that cannot work is refused with one that can."""

import re
import subprocess
import sys

import numpy as np
import pytest
from reference import assert_honest, blobs, objectives_of, train
from scipy import sparse
from streaming import LEAST, LEAST_FOR_COMMAND, MIB, command, trained, write_rows

import margrave
from margrave.data import budget

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Prints how far training raises the peak above what a caller with a large matrix had.
ADDED = """
import sys, numpy as np, margrave
from scipy import sparse
def status(name):
    return 1024 * int(open("/proc/self/status").read().split(name + ":")[1].split()[0])
X = np.random.default_rng(0).random((200_000, 40))
y = X[:, 0] > 0.5
X = X if sys.argv[1] == "dense" else sparse.coo_array(X).asformat(sys.argv[1])
open("/proc/self/clear_refs", "w").write("5")  # forgets the peak so far
before = status("VmRSS")
model = margrave.train(X, y, memory="96M", threads=2, passes=1)
print(status("VmHWM") - before, model.certificate.out_of_core)
"""


def scattered(rows, length, features, classes):
    """Unit rows of `length` entries at random places, with random labels."""
    random, step = np.random.default_rng(0), features // length
    ids = np.arange(length) * step + random.integers(step, size=(rows, length))
    values = np.full(ids.size, round(length**-0.5, 3), np.float32)
    X = sparse.csr_array((values, ids.ravel(), np.arange(rows + 1) * length), (rows, features))
    return X, np.arange(rows) % classes


def repeated(path, times, X, y):
    path.write_bytes(write_rows(path, X, y).read_bytes() * times)
    return path


def suggestion(message):
    return re.search(r'(\d+M)"? would work', str(message))[1]


@on_linux
@pytest.mark.parametrize(
    ("times", "shape", "options"),
    [
        (2000, (1000, 1, 100, 2), ["--solver", "dual"]),
        (50, (4, 50_000, 100_000, 2), ["--solver", "dual"]),
        (300, (500, 50, 50, 2), ["--solver", "newton"]),
        (300, (500, 50, 500, 2), ["--solver", "block", "--checkpoint", "state"]),
        (1, (3000, 40, 120_000, 500), ["--solver", "dual"]),
    ],
    ids=["short rows", "long rows", "dense", "blocks and a checkpoint", "many classes"],
)
def test_a_command_stays_within_the_least_budget(tmp_path, times, shape, options):
    text = repeated(tmp_path / "text", times, *scattered(*shape))
    options = *options, "--passes", 2, "--memory", LEAST_FOR_COMMAND
    report = trained(text, "-o", tmp_path / "model", *options, cwd=tmp_path)
    assert 30 * MIB < report["peak_memory"] <= 128 * MIB
    assert report["bytes_written"] > 0


@on_linux
def test_split_and_a_store_made_with_more_memory_stay_within_it(tmp_path):
    text, store = repeated(tmp_path / "text", 200, *scattered(500, 50, 80, 2)), tmp_path / "store"
    script = "import sys; from margrave import cli; from margrave.data import budget\n"
    script += "try: cli.main(sys.argv[1:])\nfinally: print(budget.peak_memory())"
    words = sys.executable, "-c", script, "split", text, "-o", store, "--memory", "128M"
    assert int(subprocess.check_output(words).split()[-1]) <= 128 * MIB
    margrave.split(text, store, memory="1G")
    options = "-o", tmp_path / "model", "--passes", 1, "--memory", "128M", "--test", store
    assert trained(store, store, *options)["peak_memory"] <= 128 * MIB


@on_linux
def test_testing_on_many_short_rows_stays_within_it(tmp_path):
    text = repeated(tmp_path / "text", 2000, *scattered(1000, 1, 100, 2))
    options = "-o", tmp_path / "model", "--passes", 1, "--memory", LEAST_FOR_COMMAND
    assert trained(text, *options, "--test", text)["peak_memory"] <= 128 * MIB


@on_linux
@pytest.mark.parametrize("form", ["dense", "coo", "csc"])
def test_in_python_it_bounds_what_training_adds(form):
    words = sys.executable, "-c", ADDED, form
    added, out_of_core = subprocess.check_output(words, text=True).split()
    assert int(added) <= 96 * MIB
    assert out_of_core == "True"


def test_classes_trained_in_turn_give_the_same_model(tmp_path):
    X, y = scattered(1500, 40, 60_000, 48)
    roomy, tight = (train(X, y, memory=size, solver="dual") for size in (None, LEAST))
    assert tight.certificate.converged
    assert tight.certificate.bytes_written >= tight.weights.nbytes
    tight.save(tmp_path / "model")
    for model in tight, margrave.load(tmp_path / "model"):
        assert_honest(model, X, y, best=objectives_of(roomy, X, y))
        np.testing.assert_array_equal(model.predict(X), roomy.predict(X))


def test_a_budget_below_the_program_is_refused_before_reading():
    with pytest.raises(margrave.OptionError, match="too small for the program") as refusal:
        train("no such file", memory="10M")
    assert train(blobs(), memory=suggestion(refusal.value)).certificate.converged


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((8000, 100, 10_000_000, 2), {"solver": "dual"}),
        ((8000, 100, 400_000, 2), {"solver": "newton"}),
        ((100_000, 50, 500, 2), {"solver": "block", "blocks": 1}),
    ],
    ids=["features", "weights", "blocks"],
)
def test_a_refusal_names_a_budget_that_works(shape, options):
    rows = scattered(*shape)
    with pytest.raises(margrave.OptionError, match="96M is too small") as refusal:
        train(rows, memory=LEAST, passes=1, **options)
    model = train(rows, memory=suggestion(refusal.value), passes=1, **options)
    assert model.certificate.passes == 1


@on_linux
def test_testing_is_within_the_budget_that_its_refusal_names(tmp_path):
    text = write_rows(tmp_path / "text", *scattered(1500, 40, 60_000, 128))
    words = text, "-o", tmp_path / "model", "--test", text, "--passes", 1, "--solver", "dual"
    refusal = command("train", *words, "--memory", LEAST_FOR_COMMAND, status=2).stderr
    assert "--test" in refusal
    assert not (tmp_path / "model").exists()
    enough = suggestion(refusal)
    assert trained(*words, "--memory", enough)["peak_memory"] <= int(enough[:-1]) * MIB


def test_the_default_is_half_of_the_tightest_limit(monkeypatch):
    monkeypatch.setattr(budget, "memory_headroom", lambda: iter([1 << 50, 300 * MIB]))
    assert budget.Budget.of(None, whole_process=True).total == 150 * MIB

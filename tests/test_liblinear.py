"""`margrave liblinear` and LIBLINEAR's model files, against the original."""

import gzip
import re
from pathlib import Path

import numpy as np
import pytest
from liblinear_reference import objective, original, parts, write_rows

import margrave

CLASSIFIERS, REGRESSORS = range(8), (11, 12, 13)
PROBLEMS = [(s, labels) for s in CLASSIFIERS for labels in ((2, 7), (5, -2, 3))]
PROBLEMS += [(1, (-1, 1)), (1, (7, 2)), *((s, ()) for s in REGRESSORS)]
MODEL = "solver_type L2R_LR\nnr_class 2\nlabel 0 1\nnr_feature 2\nbias 2\nw\n1.5 \n-2e-1 \n0.25 \n"

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def ours(cli):
    return lambda line, status=0: cli("liblinear", *line.split(), status=status)


@pytest.fixture
def library():
    return pytest.importorskip("liblinear.liblinearutil")


def numbers(text):
    return [float(word) for word in re.findall(r"-?\d[\d.]*(?:e[-+]?\d+)?", text)]


def assert_predicts_as_original(ours, model, flags=""):
    said = original("predict", *flags.split(), "test", model, "theirs.out")
    found = ours(f"predict {flags} test {model} ours.out").stdout
    texts = Path("ours.out").read_text(), Path("theirs.out").read_text()
    for pair in (found, said), texts:
        assert len({re.sub(r"[-+\d.e]+", "#", text) for text in pair}) == 1
        np.testing.assert_allclose(*map(numbers, pair), rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize(("solver", "labels"), PROBLEMS)
def test_models_are_as_good_and_each_program_reads_the_others(ours, solver, labels):
    X, y = write_rows("train", labels)
    write_rows("test", labels, seed=1)
    for flags, C in ("", 1), ("-B 2.5 -c 0.3 -e 0.001", 0.3):
        original("train", "-s", solver, *flags.split(), "train", "theirs")
        assert not ours(f"train -q -s {solver} {flags} train ours").output
        assert parts("ours")[0] == parts("theirs")[0]
        reached, bar = (objective(path, X, y, solver, C) for path in ("ours", "theirs"))
        assert reached <= bar * (1 + 1e-6)
        assert not flags or reached > bar * (1 - 1e-2)
        for model in "ours", "theirs":
            assert_predicts_as_original(ours, model)
            found = margrave.load(model).predict("test")
            np.testing.assert_allclose(found, np.loadtxt("theirs.out"), atol=1e-5)
            if solver in (0, 6, 7):
                assert_predicts_as_original(ours, model, "-b 1")


@pytest.mark.parametrize("labels", [(1, -1), (-1, 4), (4, -1, 1)])
@pytest.mark.parametrize("solver", [0, 4, 5])
@pytest.mark.slow
def test_class_weights(ours, solver, labels):
    X, y = write_rows("train", labels)
    flags = f"-s {solver} -e 1e-5 -w-1 3 -w-1 2 -w{labels[0] % 5} 0.2 -w9 5 train"
    original("train", *flags.split(), "theirs")
    assert "class label 9 specified in weight is not found" in ours(f"train {flags} ours").stderr
    factors = {-1: 6, labels[0] % 5: 0.2}
    reached, bar = (objective(path, X, y, solver, factors=factors) for path in ("ours", "theirs"))
    assert bar * (1 - 1e-4) < reached < bar * (1 + 2e-6)


@pytest.mark.parametrize("solver", [0, 2, 5, 6, 11])
def test_an_unpenalised_bias(ours, library, solver):
    X, y = write_rows("train", () if solver == 11 else (1, 2, 3))
    flags = f"-q -s {solver} -c 0.05 -p 0.4 -e 1e-6 -B 1 -R"
    library.save_model("theirs", library.train(*library.svm_read_problem("train"), flags))
    ours(f"train {flags} train ours")
    assert parts("ours")[0] == parts("theirs")[0]
    np.testing.assert_allclose(parts("ours")[1], parts("theirs")[1], atol=3e-3)
    both = [objective(m, X, y, solver, 0.05, 0.4, free_bias=True) for m in ("ours", "theirs")]
    assert both[0] == pytest.approx(both[1], rel=1e-6)


def test_a_one_class_model_is_read(ours, library):
    write_rows("test", (1, -1))
    y, X = library.svm_read_problem("test")
    model = library.train(y[:60], [{i: abs(x) for i, x in r.items()} for r in X[:60]], "-q -s 21")
    library.save_model("model", model)
    ours("predict test model out")
    assert np.loadtxt("out").tolist() == library.predict(y, X, model, "-q")[0]


def test_defaults_and_the_default_name(ours):
    Path("data").mkdir()
    write_rows("data/rows.svm", (1, -1))
    assert "Converged" in ours("train data/rows.svm").stdout
    header, _ = parts("rows.svm.model")
    assert header.startswith("solver_type L2R_L2LOSS_SVC_DUAL\nnr_class 2\nlabel 1 -1\n")
    assert header.endswith("nr_feature 8\nbias -1")
    Path("packed.gz").write_bytes(gzip.compress(Path("data/rows.svm").read_bytes()))
    ours("train -n 0.5 packed.gz")
    assert Path("packed.gz.model").read_bytes() == Path("rows.svm.model").read_bytes()
    ours("train -B 0 packed.gz zero")
    assert parts("zero")[1].tolist() == [*parts("rows.svm.model")[1].tolist(), [0]]
    assert not ours("predict -q packed.gz zero out").output


@pytest.mark.parametrize(("solver", "labels"), [(2, (1, 2, 3)), (11, ())])
@pytest.mark.slow
def test_cross_validation_and_the_search(ours, solver, labels):
    write_rows("train", labels, rows=400)
    for flags in "-v 10", "-q -C -p 0.5", "-C -v 3 -c 0.25 -p 0.5":
        line = f"-s {solver} {flags} train"
        found, said = ours(f"train {line}").stdout, original("train", "-q", *line.split())
        found = re.sub(r"log2c= *-?\d+\.00\t.*=[\d.]+\n", "", found) if "-c" in flags else found
        assert re.sub(r"[-\d.e]+", "#", found) == re.sub(r"[-\d.e]+", "#", said)
        assert numbers(found)[-1] == pytest.approx(numbers(said)[-1], rel=0.06)
    assert not Path("train.model").exists()


@pytest.mark.parametrize(
    ("flags", "rows", "cause"),
    [
        ("-s 21", "", "one-class"),
        ("-s 8", "", "-s must be one of"),
        ("-c 0", "", "'-c'"),
        ("-e nan", "", "'-e'"),
        ("-B nan", "", "-B must be"),
        ("-v 1", "", "'-v'"),
        ("-wcat 2", "", "'-w'"),
        ("-x 2", "", "-x"),
        ("-R -s 0", "", "-R needs -B 1"),
        ("-R -B 1", "", "-R needs -B 1"),
        ("-C -s 3", "", "-C needs"),
        ("", "1 0:1\n", "id 0"),
        ("", "1.5 1:1\n", "'1.5'"),
        ("", "cat 1:1\n", "'cat'"),
        ("", "1 1:x\n", "line 3"),
        ("", "1 4000000000:1\n", "at most 2,147,483,647 weights"),
    ],
)
def test_training_refuses(ours, flags, rows, cause):
    Path("train").write_text("1 1:1\n-1 2:1\n" + rows)
    assert cause in ours(f"train -q {flags} train model", status=1).stderr
    assert not Path("model").exists()


def test_test_data_is_not_taken_for_the_model(ours):
    for name in "train", "test":
        Path(name).write_text(rows := "# a comment\n1 1:1\n-1 2:1\n")
    assert "holds SVMlight data" in ours("train train test", status=1).stderr
    assert "use -c 10" in ours("train -C 10 train", status=1).stderr
    assert Path("test").read_text() == rows
    for older in MODEL, "":
        Path("model").write_text(older)
        ours("train -q train model")


def test_predicting_refuses(ours, pets):
    Path("model").write_text(MODEL.replace("L2R_LR", "L2R_L2LOSS_SVC"))
    Path("test").write_text("1 1:1\n1 0:1\n")
    for line, cause in {
        "test model out": "id 0",
        "-b 1 test model out": "only supported for logistic regression",
        "test model test": "also an input",
        f"test {pets / 'model'} out": "margrave export",
        "": "Usage",
    }.items():
        assert cause in ours(f"predict {line}", status=1).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "text",
    [MODEL, "\ufeff" + MODEL.replace("\n", "\r\n"), MODEL[:-1], MODEL.replace(" \n", "\n")[:-1]],
    ids=["clean", "windows", "unended", "stripped"],
)
def test_margrave_opens_a_model_however_it_was_saved(cli, text):
    Path("model").write_bytes(text.encode())
    Path("test").write_text("0 1:1\n1 2:5 3:9\n")
    np.testing.assert_allclose(margrave.load("model").scores("test")[:, 0], [2, -0.5])
    cli("predict", "model", "test", "-o", "out")
    assert Path("out").read_text() == "0\n1\n"
    assert "accuracy 100.00%" in cli("evaluate", "model", "test").stdout
    assert "solver_type=L2R_LR" in cli("inspect", "model").stdout


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("L2R_LR", "L3R", "solver_type cannot be 'L3R'"),
        ("label 0 1\n", "", "'label' is missing"),
        ("label 0 1", "label 1 1", "not 2 different"),
        ("nr_class 2\nlabel 0 1", "nr_class 1\nlabel 1", "only one class"),
        ("nr_feature 2", "nr_feature 2000000000", "has 3 weights"),
        ("nr_feature 2", "nr_feature -2", "nr_feature cannot"),
        ("bias 2", "bias 2\nnews 1", "bias cannot"),
        ("-2e-1", "nan", "line 8: 'nan'"),
        ("1.5", "1,5", "line 7: '1,5'"),
        ("1.5", "1e39", "line 7"),
        ("1.5", "1.5 7", "has more weights"),
    ],
)
def test_damage_is_named(old, new, cause):
    Path("model").write_text(MODEL.replace(old, new))
    with pytest.raises(margrave.ModelError, match=cause):
        margrave.load("model")


def test_no_cut_gives_a_model():
    for size in range(len(MODEL) - 1):
        Path("model").write_text(MODEL[:size])
        with pytest.raises(margrave.ModelError):
            margrave.load("model")


def test_a_large_model_keeps_every_bit():
    random = np.random.default_rng(0)
    W = np.float32(random.normal(size=(30_000, 3)) * 10.0 ** random.integers(-30, 30, (30_000, 3)))
    header = "solver_type L2R_LR\nnr_class 3\nlabel 3 1 2\nnr_feature 30000\nbias -1\nw"
    np.savetxt("model", W, "%.17g", newline=" \n", header=header, comments="")
    margrave.load("model").save("own")
    margrave.load("own").export("again", "liblinear")
    assert parts("again")[0] + "\nw" == header
    np.testing.assert_array_equal(np.float32(parts("again")[1]), W)
    np.testing.assert_array_equal(margrave.load("again").weights, W[:, [1, 2, 0]])

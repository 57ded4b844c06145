"""Training as users call it: weights, forms of input, odd shapes of data, and ways to stop."""

import json
import os

import numpy as np
import pytest
from reference import (
    assert_honest,
    assert_optimal,
    blobs,
    dense,
    each_loss,
    each_solver,
    optimum,
    train,
    write_svmlight,
)
from scipy import sparse

import margrave

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def assert_same_model(model, expected):
    np.testing.assert_allclose(model.weights, expected.weights, atol=1e-4)
    np.testing.assert_allclose(model.bias, expected.bias, atol=1e-4)


def assert_optimal_for_copies(model, X, y, copies):
    rows = np.repeat(np.arange(len(y)), copies)
    assert_optimal(model, X[rows], y[rows])


@each_loss
@each_solver
def test_a_row_weight_acts_as_copies_and_zero_as_none(loss, solver):
    X, y = blobs()
    weights = np.random.default_rng(0).integers(4, size=len(y))
    model = train(X, y, weights=weights, loss=loss, solver=solver)
    assert_optimal_for_copies(model, X, y, weights)


@each_solver
def test_a_class_weight_acts_as_copies_in_every_lane_and_multiplies_row_weights(solver):
    X, y = blobs(classes=7)
    weights = np.arange(len(y)) % 3
    model = train(X, y, weights=weights, class_weight={0: 3, 5: 2}, solver=solver)
    assert_optimal_for_copies(model, X, y, weights * np.array([3, 1, 1, 1, 1, 2, 1])[y])


def test_balanced_weights_count_a_weighted_row_as_its_copies():
    from sklearn.utils.class_weight import compute_sample_weight

    X, y = blobs()
    weights = 1 + 3 * y
    rows = np.repeat(np.arange(len(y)), weights)
    model = train(X, y, weights=weights, class_weight="balanced")
    assert_optimal(model, X[rows], y[rows], compute_sample_weight("balanced", y[rows]))


@each_solver
@pytest.mark.parametrize("by", ["rows", "class"])
def test_a_class_without_weight_is_left_out(solver, by):
    X, y = blobs(classes=3)
    zero = {"weights": y != 1} if by == "rows" else {"class_weight": {1: 0}}
    model = train(X, y, solver=solver, **zero)
    assert model.classes.names == ("0", "2")
    assert_optimal_for_copies(model, X, y, y != 1)


def test_the_command_takes_a_weight_file_and_class_weights(cli, tmp_path):
    X, y = blobs()
    data, weights = write_svmlight(tmp_path / "data", X, 2 * y - 1), np.arange(len(y)) % 4
    np.savetxt(tmp_path / "weights", weights)
    weighting = "--weights", tmp_path / "weights", "--class-weight", "+1=2"
    cli("train", data, "-o", tmp_path / "model", *weighting, "--threads", 2)
    assert_optimal_for_copies(margrave.load(tmp_path / "model"), X, y, weights * (1 + y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 1, 1]}, "4 rows but 3 weights"),
        ({"weights": [1, -1, 1, 1]}, r"weights\[1\] is -1"),
        ({"weights": [1, 1, np.nan, 1]}, r"weights\[2\] is nan"),
        ({"weights": [0, 0, 0, 0]}, "no class with a weight above zero"),
        ({"class_weight": {0: 0}}, "only one class, 1, with a weight above zero"),
        ({"class_weight": {7: 2}}, "names 7, but the classes are 0, 1"),
        ({"class_weight": {1: 2, "1": 3}}, "two weights"),
    ],
)
def test_bad_weights_are_refused(options, message):
    with pytest.raises(margrave.MargraveError, match=message):
        train(np.eye(4), [0, 1, 0, 1], **options)


def test_weights_within_the_limit_are_accepted():
    X, y = blobs()
    assert_optimal(train(X, y, weights=np.full(200, 1e30), C=1e-30), X, y, weights=1e30)


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param({"class_weight": np.array([1.0, 2.0])}, id="array of class weights"),
        pytest.param({"y": [[0], [0, 1], [1], [1]]}, id="lists of labels"),
        pytest.param({"y": [b"caf\xe9", b"tea"] * 2}, id="labels in Latin-1"),
    ],
)
def test_mistaken_arguments_raise_margrave_errors(arguments):
    with pytest.raises(margrave.MargraveError):
        train(np.eye(4), **{"y": [0, 1, 0, 1]} | arguments)


@each_solver
@pytest.mark.parametrize("classes", [2, 7])
def test_the_same_seed_gives_the_same_file(solver, classes, tmp_path):
    X, y = blobs(rows=20_000, classes=classes)  # enough work for both threads
    for name in "ab":
        train(X, y, solver=solver, C=0.01, seed=5).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_another_seed_gives_another_order():
    X, y = blobs()
    first, second = (train(X, y, solver="dual", seed=seed) for seed in (0, 2**63 - 1))
    assert not np.array_equal(first.weights, second.weights)
    assert_optimal(second, X, y)


def read_only(X):
    X = X.copy()
    for array in arrays_of(X):
        array.flags.writeable = False
    return X


def arrays_of(X):
    if not sparse.issparse(X):
        return [np.asarray(X)]
    return [getattr(X, name) for name in ("data", "indices", "indptr") if hasattr(X, name)]


def with_long_indices(X):
    X = X.copy()
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def from_entries(X, values, columns):
    """A CSR matrix that stores every cell of `values`, zeros too, in the given columns."""
    offsets = np.arange(X.shape[0] + 1) * len(columns)
    return sparse.csr_array((values.ravel(), np.tile(columns, X.shape[0]), offsets), X.shape)


FORMS = {
    "dense": dense,
    "dense float64": lambda X: dense(X).astype(np.float64),
    "dense int8": lambda X: dense(X).astype(np.int8),
    "big-endian": lambda X: dense(X).astype(">f4"),
    "Fortran": lambda X: np.asfortranarray(dense(X)),
    "strided": lambda X: np.repeat(dense(X), 2, axis=1)[:, ::2],
    "dense read-only": lambda X: read_only(dense(X)),
    "lists": lambda X: dense(X).tolist(),
    "sparse float64": lambda X: X.astype(np.float64),
    "sparse int64": lambda X: X.astype(np.int64),
    "sparse read-only": read_only,
    "int64 indices": with_long_indices,
    "csr_matrix": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": sparse.coo_array,
    "unsorted": lambda X: from_entries(X, dense(X)[:, ::-1], np.arange(12)[::-1]),
    "duplicates": lambda X: from_entries(X, np.tile(dense(X) / 2, 2), np.arange(24) % 12),
}


@each_solver
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_matrix_gives_the_same_model_and_is_left_unchanged(form, solver):
    X, y = blobs()
    X.data = np.ceil(2 * X.data)
    given, labels = FORMS[form](X), y.copy()
    before = [array.copy() for array in arrays_of(given)]
    options = {"solver": solver, "C": 0.1, "tol": 1e-11}
    model = train(given, labels, **options)
    assert_same_model(model, train(X, y, **options))
    np.testing.assert_equal([*arrays_of(given), labels], [*before, y])


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-1e39, "infinite or beyond")])
def test_a_bad_value_is_located(layout, value, cause):
    X = np.eye(4)
    X[2, 1] = value
    with pytest.raises(margrave.DataError, match=f"row 2, column 1 of the matrix is {cause}"):
        train(layout(X), [0, 1, 0, 1])


@each_solver
@pytest.mark.parametrize("largest", [100, 2**20 + 1, 2**31, 2**32 - 1])
@pytest.mark.parametrize("source", ["file", "matrix"])
def test_sparse_ids_give_the_model_of_consecutive_ones(solver, largest, source, tmp_path):
    X, y = blobs()
    ids = np.linspace(0, largest, 12).round().astype(np.int64)
    if source == "file":
        data, labels = write_svmlight(tmp_path / "data", X, y, ids), None
    else:
        data, labels = sparse.csr_array((X.data, ids[X.indices], X.indptr), (200, largest + 1)), y
    options = {"solver": solver, "C": 0.1, "tol": 1e-11}
    model, expected = train(data, labels, **options), train(X, y, **options)
    assert (model.width, model.ids.tolist()) == (largest + 1, ids.tolist())
    assert_same_model(model, expected)
    np.testing.assert_allclose(model.scores(data), expected.scores(X), atol=1e-3)


@each_loss
@each_solver
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("X", "y"),
    [
        pytest.param([[1.0, 0], [0, 0], [-1, 2], [0, 0], [0, 0]], [1, 1, 0, 0, 1], id="empty rows"),
        pytest.param(np.zeros((3, 2)), [0, 1, 1], id="all zeros"),
        pytest.param(np.zeros((3, 0)), [0, 1, 1], id="no columns"),
        pytest.param([[1.0], [-2.0]], [0, 1], id="two rows"),
        pytest.param([[1.0], [1.0]], [0, 1], id="two equal rows"),
    ],
)
def test_tiny_and_empty_data_reach_the_optimum(loss, solver, bias, layout, X, y):
    X = layout(np.array(X))
    model = train(X, y, loss=loss, solver=solver, bias=bias)
    assert_optimal(model, X, y)
    expected = X @ model.coefficients()[0] + model.bias
    np.testing.assert_allclose(model.scores(X)[:, 1], expected, atol=1e-6)


def test_a_file_of_labels_alone_predicts_the_commonest(cli, tmp_path):
    data, model = tmp_path / "data", tmp_path / "model"
    data.write_text("a\nb\nb\n")
    cli("train", data, "-o", model)
    cli("predict", model, data, "-o", tmp_path / "labels")
    assert (tmp_path / "labels").read_text() == "b\nb\nb\n"


@pytest.mark.slow
def test_three_hundred_classes_each_reach_their_optimum():
    X, y = blobs(rows=600, classes=300, spread=0.2)
    best = optimum(X, y, "squared_hinge")
    for solver in "dual", "newton":
        assert_optimal(train(X, y, solver=solver), X, y, best=best)


@pytest.mark.parametrize("weighting", [(), ("--class-weight", "猫=2")], ids=["plain", "weighted"])
def test_labels_keep_their_spelling_in_an_ascii_locale(spawn, weighting, tmp_path):
    text = "café 1:1\n猫 2:1\ncafé 1:2\n"
    data, model = tmp_path / "data", tmp_path / "model"
    data.write_text(text, encoding="utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def run(*arguments):
        process = spawn(*arguments, env=ascii_only)
        output, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
        return output.decode()

    run("train", data, "-o", model, "--test", data, *weighting)
    assert run("predict", model, data) == "café\n猫\ncafé\n"


@each_solver
def test_stopping_at_the_given_passes_is_success(cli, solver, tmp_path):
    X, y = blobs()
    data, model = write_svmlight(tmp_path / "data", X, y), tmp_path / "model"
    result = cli("train", data, "-o", model, "--solver", solver, "--passes", 1, "--json")
    report = json.loads(result.stdout)
    assert (report["passes"], report["converged"]) == (1, False)
    assert "Warning" not in result.stderr
    assert_honest(margrave.load(model), X, y)


def test_stopping_short_writes_the_model_and_exits_with_3(cli, tmp_path):
    X, y = blobs()
    data, model = write_svmlight(tmp_path / "data", X, y), tmp_path / "model"
    result = cli("train", data, "-o", model, "--solver", "dual", "-C", 1e6, "--json", status=3)
    report = json.loads(result.stdout)
    assert not report["converged"]
    assert f"at a gap of {report['gap']:.3g}, short of the tolerance 0.001" in result.stderr
    assert_honest(margrave.load(model), X, y)

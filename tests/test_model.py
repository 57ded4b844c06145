import pickle

import numpy as np
import pytest
from scipy import sparse, special
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import margrave
from margrave import DataError, ModelError


def noisy_classes(classes, columns=8):
    random = np.random.default_rng(0)
    y = np.arange(120) % classes
    X = random.normal(size=(classes, columns))[y] + 2 * random.normal(size=(120, columns))
    return X.astype(np.float32), y


@pytest.mark.parametrize("classes", [2, 3, 40])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("spread", [1, 3, 500])
def test_scores_are_the_coefficients_times_the_rows(classes, layout, spread):
    values, y = noisy_classes(classes)
    X = np.zeros((len(y), 8 * spread), np.float32)
    X[:, ::spread] = values
    model = margrave.train(sparse.csr_array(X), y, passes=3)
    X[:, -1] += 1  # a column without a weight, unless the spread is 1

    expected = X @ model.coefficients().T + model.bias
    expected = np.hstack([-expected, expected]) if classes == 2 else expected
    np.testing.assert_allclose(model.scores(layout(X)), expected, atol=1e-4)
    np.testing.assert_array_equal(model.predict(layout(X)), expected.argmax(axis=1))
    np.testing.assert_array_equal(model.coefficients(sparse=True).toarray(), model.coefficients())
    assert model.evaluate(layout(X), y).unseen_feature_share == (0 if spread == 1 else 1 / 9)


@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_are_normalised_sigmoids(classes):
    X, y = noisy_classes(classes)
    model = margrave.train(X, y, loss="logistic")
    for scale in (1, 1e4):
        scores = model.scores(X * scale).astype(np.float64)
        expected = special.softmax(special.log_expit(scores), axis=1)
        np.testing.assert_allclose(model.probabilities(X * scale), expected, atol=1e-6)


def test_probabilities_need_the_logistic_loss():
    X, y = noisy_classes(2)
    with pytest.raises(ModelError, match="logistic"):
        margrave.train(X, y).probabilities(X)


def test_evaluate_matches_scikit_learn():
    X, y = noisy_classes(2)
    labels = np.array(["ham", "spam"])[y]
    model = margrave.train(X, labels)
    result = model.evaluate((X, labels))
    assert result.accuracy == metrics.accuracy_score(labels, model.predict(X))
    assert result.auc == pytest.approx(metrics.roc_auc_score(labels, model.scores(X)[:, 1]))

    labels[:7] = "eggs"
    result = model.evaluate(X, labels)
    assert result.unseen_labels == {"eggs": 7}
    expected = metrics.f1_score(labels, model.predict(X), average="macro")
    assert result.macro_f1 == pytest.approx(expected)


def test_evaluate_needs_one_label_a_row(pets):
    model, X = margrave.load(pets / "model"), np.zeros((3, 7))
    for data, y in [(X, None), (X, ["cat"]), (pets / "test", ["cat"]), (X[:0], [])]:
        with pytest.raises(DataError):
            model.evaluate(data, y)


def test_spellings_of_one_unseen_number_are_one_label(tmp_path):
    (tmp_path / "train").write_text("1 1:1\n2 2:1\n")
    (tmp_path / "test").write_text("+1 1:1\n2.0 2:1\n3 1:1\n+3.0 1:1\n")
    result = margrave.train(tmp_path / "train").evaluate(tmp_path / "test")
    assert (result.accuracy, result.unseen_labels) == (0.5, {"3": 2})


def test_the_largest_id_takes_no_room(tmp_path):
    (tmp_path / "train").write_text("a 4294967295:1\nb 5:1\nc 70000:1\n")
    (tmp_path / "test").write_text("a 9:7 4294967295:1\nc 70000:1 4294967294:9\n")
    margrave.train(tmp_path / "train").save(tmp_path / "model")
    model = margrave.load(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 4096
    assert model.predict(tmp_path / "test").tolist() == ["a", "c"]
    assert model.evaluate(tmp_path / "test").unseen_feature_share == 0.5
    assert model.coefficients(sparse=True)[0, 2**32 - 1] > 0


def test_columns_shifted_by_scikit_learn_are_named(tmp_path):
    X, y = noisy_classes(3)
    one_based, zero_based = str(tmp_path / "one"), str(tmp_path / "zero")
    dump_svmlight_file(X, y, one_based, zero_based=False)
    dump_svmlight_file(X, y, zero_based)
    model = margrave.train(one_based)

    with pytest.raises(DataError, match=r"shifted.*path.*n_features=9"):
        model.predict(load_svmlight_file(one_based)[0])
    with pytest.warns(UserWarning, match="shifted"):
        model.predict(load_svmlight_file(one_based, n_features=9)[0])
    with pytest.raises(DataError, match=r"id 0.*shifted"):
        model.evaluate(zero_based)
    assert len(model.predict(zero_based, ignore_id_zero=True)) == len(y)
    remedy, _ = margrave.load_svmlight(one_based, n_features=9)
    np.testing.assert_array_equal(model.predict(remedy), model.predict(one_based))


def test_a_used_model_pickles(pets):
    model = margrave.load(pets / "model")
    before = model.scores(pets / "test")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).scores(pets / "test"), before)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("unused", [1, 3000])
def test_a_value_that_is_not_finite_is_refused_even_without_a_weight(value, layout, unused):
    X = np.pad(np.eye(4), ((0, 0), (0, unused)))
    model = margrave.train(layout(X), [0, 1, 0, 1])
    X[2, 4] = value
    with pytest.raises(margrave.DataError, match="row 2, column 4"):
        model.predict(layout(X))

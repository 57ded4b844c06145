"""The online solver as users meet it: shuffling, validation, resuming, sparsity and refusals."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

import margrave
from margrave.errors import DataError, ModelError, OptionError
from margrave.model import State

ORDERS = pytest.mark.parametrize("in_order", [False, True], ids=["shuffled", "in_order"])


def topics(rows, classes=3, features=300, length=8, seed=0):
    """Sparse rows. Two in five of a row's features are among its class's own."""
    random = np.random.default_rng(seed)
    y, share = random.integers(classes, size=rows), features // classes
    ids = random.integers(features, size=(rows, length))
    ids = np.where(random.random(ids.shape) < 0.4, ids % share + share * y[:, None], ids)
    values = random.integers(1, 9, ids.size).astype(np.float32) / 8
    X = csr_array((values, ids.ravel(), np.arange(rows + 1) * length), (rows, features))
    X.sum_duplicates()
    return X, y


def write(path, X, y):
    pairs = list(map("{}:{}".format, X.indices.tolist(), X.data.tolist()))
    spans = zip(y.tolist(), X.indptr[:-1].tolist(), X.indptr[1:].tolist(), strict=True)
    path.write_text("".join(f"{label} {' '.join(pairs[a:b])}\n" for label, a, b in spans))
    return path


def online(*data, **options):
    return margrave.train(*data, solver="online", **options)


def assert_same(found, expected):
    assert list(found.classes.names) == list(expected.classes.names)
    for name in "ids", "weights", "bias":
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "data", *topics(600))


def test_the_plain_rule_is_the_stated_one(cli, tmp_path):
    X, y = topics(100, classes=2)
    flags = "--solver online --in-order --update sgd --loss squared --learning-rate .05 --power-t 0"
    data = write(tmp_path / "data", X, y)
    report = json.loads(cli("train", data, "-o", tmp_path / "m", "--json", *flags.split()).stdout)
    w, errors = np.zeros(301), []
    for x, sign in zip(np.c_[X.toarray(), np.ones(100)], 2 * y - 1, strict=True):
        errors.append(sign - w @ x)
        w += 2 * 0.05 * errors[-1] * x
    model = margrave.load(tmp_path / "m")
    np.testing.assert_allclose(np.append(model.weights, model.bias), w[[*model.ids, -1]], atol=1e-5)
    assert report["progressive_loss"] == pytest.approx(np.mean(np.square(errors)), rel=1e-5)
    assert (report["rows"], report["passes"]) == (100, 1)


@pytest.mark.parametrize("memory, rows", [(None, 6000), ("96M", 150_000)])
def test_a_sorted_file_trains_as_well_as_a_shuffled_one(tmp_path, memory, rows):
    (X, y), test = topics(rows), topics(10_000, seed=1)
    order = np.argsort(y, kind="stable")
    path = write(tmp_path / "sorted", X[order], y[order])
    model, fair = online(path, memory=memory), online(X, y).evaluate(test).accuracy
    assert model.certificate.out_of_core == bool(memory)
    assert model.evaluate(test).accuracy > fair - 0.01
    assert online(path, in_order=True).evaluate(test).accuracy < fair - 0.1


def test_the_seed_decides_the_model_and_threads_do_not(tmp_path):
    data = topics(20_000, classes=19)
    first = online(data, threads=1, passes=2)
    assert_same(online(data, threads=2, passes=2), first)
    assert not np.array_equal(online(data, seed=1, passes=2).weights, first.weights)


@ORDERS
def test_more_passes_cost_no_accuracy(in_order):
    train, test = topics(600), topics(5000, seed=1)
    few, many = (online(train, passes=n, in_order=in_order).evaluate(test) for n in (3, 78))
    assert many.accuracy > few.accuracy - 0.015


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its state takes some 70 MB."""
    return write(tmp_path_factory.mktemp("wide") / "data", *topics(20_000, 64, 100_000, 10))


@pytest.mark.parametrize("flags", ["--memory 144M", "--memory 160M --no-state", "--memory 320M"])
def test_classes_take_turns_within_the_budget(spawn, wide, tmp_path, flags):
    expected = online(wide, passes=2)
    arguments = "train", wide, "-o", tmp_path / "m", "--solver", "online", "--passes", 2, "--json"
    out, errors = (process := spawn(*arguments, *flags.split())).communicate()
    assert process.returncode == 0, errors
    report, model = json.loads(out), margrave.load(tmp_path / "m")
    assert report["peak_memory"] <= int(flags.split()[1][:-1]) << 20
    assert report["progressive_loss"] == pytest.approx(
        expected.certificate.figures["progressive_loss"], rel=0.02
    )
    assert np.corrcoef(model.weights.ravel(), expected.weights.ravel())[0, 1] > 0.95
    if model.state:
        np.testing.assert_allclose(
            online(wide, resume=model).scores(wide).mean(),
            online(wide, resume=expected).scores(wide).mean(),
            rtol=0.02,
        )


def test_a_refused_budget_names_one_that_works(wide):
    with pytest.raises(OptionError, match="every class's state") as refusal:
        online(wide, validation=wide, passes=1, memory="128M")
    enough = str(refusal.value).split('"')[1]
    assert online(wide, validation=wide, passes=1, memory=enough).certificate.rows == 20_000


@ORDERS
def test_validation_keeps_the_best_pass(cli, data, tmp_path, in_order):
    held = write(tmp_path / "held", *topics(500, seed=1))
    flags = "--solver", "online", "--json", "--validation", held, *["--in-order"] * in_order
    report = json.loads(cli("train", data, "-o", tmp_path / "m", *flags).stdout)
    models = [online(data, passes=n + 1, in_order=in_order) for n in range(report["passes"])]
    accuracies = [model.evaluate(held).accuracy for model in models]
    best = int(np.argmax(accuracies))
    assert (report["best_pass"], report["passes"], report["rows"]) == (best + 1, best + 4, 600)
    assert report["validation_accuracy"] == accuracies[best]
    assert_same(kept := margrave.load(tmp_path / "m"), models[best])
    assert_same(online(data, resume=kept), online(data, resume=models[best]))


@pytest.mark.parametrize(
    "flags",
    ["", "--gravity 1e-3 --truncate-every 7 --threshold 0.5", "--update sgd --gravity 1e-3"],
)
@pytest.mark.parametrize("early", [(0, 2), (0, 2, 3)])
def test_two_halves_equal_one_run(cli, tmp_path, flags, early):
    X, y = topics(400, classes=6)
    y[:100] = np.take(early, y[:100] % len(early))
    halves = [write(tmp_path / "a", X[:100], y[:100]), write(tmp_path / "b", X[100:], y[100:])]
    whole, part, flags = tmp_path / "whole", tmp_path / "part", ["--in-order", *flags.split()]
    cli("train", write(tmp_path / "ab", X, y), "-o", whole, "--solver", "online", *flags)
    cli("train", halves[0], "-o", part, "--solver", "online", *flags)
    cli("train", halves[1], "-o", part, "--resume", part, "--in-order")
    assert_same(margrave.load(part), margrave.load(whole))


@ORDERS
@pytest.mark.parametrize("start", ["state", "no state", "exact"])
def test_resuming_keeps_the_old_and_learns_the_new(tmp_path, start, in_order):
    (X, y), test = topics(4000, classes=4), topics(3000, classes=4, seed=1)
    old = (y > 1) & (np.arange(4000) < 2000)
    first = margrave.train(X[old][:, :280], y[old], solver="dual" if start == "exact" else "online")
    first.save(tmp_path / "m", state=start == "state")
    later = X[2000:].toarray()
    later[:, 200] = 0
    model = online(csr_array(later), y[2000:], resume=tmp_path / "m", in_order=in_order)
    assert (len(model.classes), model.width, len(model.ids)) == (4, 300, 300)
    assert model.options["loss"] == first.options["loss"]
    assert model.evaluate(test).accuracy > online(X[2000:], y[2000:]).evaluate(test).accuracy - 0.03
    unseen = first.coefficients()[0, 200]
    np.testing.assert_allclose(model.coefficients()[2:, 200], [-unseen, unseen], rtol=0.3)


@ORDERS
def test_resuming_takes_data_of_one_class(data, tmp_path, in_order):
    (tmp_path / "one").write_text("new 1000:1\n" * 600)
    model = online(tmp_path / "one", resume=online(data), in_order=in_order)
    assert list(model.classes.names) == ["0", "1", "2", "new"]
    assert set(model.predict(tmp_path / "one")) == {"new"}


def test_a_model_resumes_alike_from_memory_a_file_and_a_pickle(data, tmp_path):
    copy = pickle.loads(pickle.dumps(online(data)))
    (model := online(data)).save(tmp_path / "m")
    expected = online(data, resume=model)
    for start in model, tmp_path / "m", copy:
        assert_same(online(data, resume=start), expected)


def test_only_a_model_without_state_takes_new_settings(data):
    model = online(data)
    with pytest.raises(OptionError, match="learned with loss logistic"):
        online(data, resume=model, loss="hinge")
    assert online(data, resume=replace(model, state=None), loss="hinge").options["loss"] == "hinge"


@ORDERS
@pytest.mark.parametrize(
    "name, damage",
    [
        ("settings", lambda settings: settings | {"loss": "other"}),
        ("settings", lambda settings: [1]),
        ("features", lambda features: features + 1),
        ("lanes", lambda lanes: None),
        ("squares", lambda array: array[:-1]),
        ("squares", lambda array: -array),
        ("weights", lambda array: array * np.nan),
        ("lags", lambda array: array.astype(str)),
        ("scales", lambda array: 0 * array),
        ("clock", lambda array: -array),
    ],
)
def test_a_damaged_state_is_refused(data, tmp_path, name, damage, in_order):
    model = online(data)
    parts = [{k: damage(v) if k == name else v for k, v in part.items()} for part in model.state]
    replace(model, state=State(*parts)).save(tmp_path / "m")
    with pytest.raises(ModelError, match="state for resuming is damaged"):
        online(data, resume=tmp_path / "m", in_order=in_order)
    assert np.array_equal(margrave.load(tmp_path / "m").predict(data), model.predict(data))


def test_gravity_gives_a_small_file(cli, tmp_path):
    data, sizes = write(tmp_path / "data", *topics(2000, classes=19, features=5000)), []
    for flags in "", "--no-state", "--no-state --gravity 1e-3":
        cli("train", data, "-o", tmp_path / "m", "--solver", "online", *flags.split())
        sizes.append((tmp_path / "m").stat().st_size)
    assert sizes[0] > 3 * sizes[1] > 12 * sizes[2]
    assert 0 < np.mean(margrave.load(tmp_path / "m").weights != 0) < 0.2


@ORDERS
def test_divergence_names_the_setting_and_writes_no_model(cli, data, tmp_path, in_order):
    flags = "--solver online --update sgd --loss squared --learning-rate 100"
    flags += " --in-order" * in_order
    result = cli("train", data, "-o", tmp_path / "m", *flags.split(), status=2)
    assert "lower the learning rate from 100" in result.stderr
    assert list(tmp_path.iterdir()) == [data]


@ORDERS
@pytest.mark.parametrize("gravity", [0, 1e-3, 1e30])
def test_extreme_values_give_finite_weights_that_resume(tmp_path, in_order, gravity):
    X, y = topics(500)
    random, options = np.random.default_rng(0), {"in_order": in_order, "gravity": gravity}
    X.data = random.choice([3e38, -3e38, 1e-44, 1e-20, 1], X.nnz).astype(np.float32)
    data, weights = write(tmp_path / "data", X, y), 10 ** random.uniform(-30, 29, 500)
    model = online(data, weights=weights, passes=2, **options)
    for start in model, replace(model, state=None):
        again = online(data, resume=start, **options)
        assert np.isfinite(again.weights).all() and np.isfinite(again.bias).all()


@ORDERS
def test_rows_without_weight_are_skipped(in_order):
    X, y = topics(300)
    with pytest.raises(DataError, match="weight"):
        online(X, y, weights=np.zeros(300), in_order=in_order)
    by_class = online(X, y, class_weight={1: 0, 2: 3}, in_order=in_order)
    assert_same(online(X, y, weights=np.take([1, 0, 3], y), in_order=in_order), by_class)


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--gravity 0.1", "gravity is not an option of the solver auto"),
        ("--in-order", "--in-order is not an option"),
        ("--loss squared", "or the solver online"),
        ("--validation DATA", "validation is an option of the solver online"),
        ("--resume MODEL --solver dual", "resume is an option of the solver online"),
        ("--solver online -C 3", "C is not an option"),
        ("--solver online --power-t 1", "an option of the update sgd"),
        ("--solver online --threshold 1", "without gravity"),
        ("--solver online --gravity -1", "gravity must be a number"),
        ("--solver online --learning-rate nan", "--learning-rate must be a number"),
        ("--solver online --in-order --class-weight balanced", "cannot know the sizes"),
        ("--solver online --validation -", "is a pipe"),
    ],
)
def test_options_that_do_not_go_together_are_refused(cli, pets, tmp_path, flags, cause):
    files = {"DATA": pets / "test", "MODEL": pets / "model"}
    flags = [files.get(flag, flag) for flag in flags.split()]
    assert cause in cli("train", pets / "train", "-o", tmp_path / "m", *flags, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_validation_heeds_ignore_id_zero(cli, pets, tmp_path):
    (held := tmp_path / "held").write_text("cat 0:1 1:1\ndog 0:1 2:1\neel 0:1 3:1\n")
    words = (
        "train",
        pets / "train",
        "--solver",
        "online",
        "--validation",
        held,
        "-o",
        tmp_path / "m",
    )
    assert "--ignore-id-zero" in cli(*words, status=1).stderr
    cli(*words, "--ignore-id-zero")


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize(
    ("first", "then", "names"),
    [
        ([False, True], [0, 1], ("False", "True")),
        ([0, 1], [False, True], ("0", "1")),
        ([False, True], [1, 2], ("0", "1", "2")),
    ],
)
def test_booleans_resume_as_zero_and_one(first, then, names, in_order):
    model = margrave.train(np.eye(2), first, solver="online")
    resumed = margrave.train(np.eye(2), then, resume=model, in_order=in_order)
    assert resumed.classes.names == names

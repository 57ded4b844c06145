"""The exact ranker, against a solver that lists the pairs."""

import numpy as np
import pytest
from rank_reference import Pairs, queries, write_queries
from reference import train
from sklearn.metrics import roc_auc_score

import margrave
from margrave import DataError, OptionError
from margrave.data.queries.index import query_keys
from margrave.solvers.ranking import plan

SMALLEST = "96M"  # of which 16 are left for data


@pytest.mark.parametrize("C", [1e-3, 1, 1e3])
@pytest.mark.parametrize(("grades", "count"), [(2, 12), (5, 1), (9, 3), (40, 150), (None, 2)])
def test_optimum(grades, count, C):
    X, y, qid = queries(grades=grades, count=count)
    Pairs(X, y, qid, C=C).check(train(X, y, qid=qid, C=C, tol=1e-6), 1e-6)


def test_many_features_get_by_with_a_diagonal(monkeypatch):
    monkeypatch.delattr(plan, "Scatter")
    monkeypatch.setattr(plan, "_MOST_SCATTER_BYTES", 0)
    X, y, qid = queries(features=400, density=0.02)
    Pairs(X, y, qid).check(train(X, y, qid=qid))


def test_unscaled_features_take_few_steps():
    X, y, qid = queries(features=12, density=1)
    X = (X.toarray() + 50 * qid[:, None]) * np.logspace(-3, 7, 12, dtype=np.float32)
    X = X.astype(np.float32)
    model = train(X, y, qid=qid)
    Pairs(X, y, qid).check(model)
    assert model.certificate.passes <= 12


@pytest.mark.parametrize("name", ["mq2008-part", "mslr-sample", "lgbm-rank"])
def test_real_data(shared, name):
    path = shared / "data" / f"{name}.train.xz"
    model = train(path)
    Pairs(*margrave.load_svmlight(path, query_id=True)).check(model)
    assert model.certificate.passes <= 12


def test_a_weight_acts_as_copies():
    X, y, qid = queries()
    weights = np.arange(len(y)) % 4
    model, copies = (
        train(X, y, qid=qid, weights=weights, tol=1e-8),
        np.arange(len(y)).repeat(weights),
    )
    Pairs(X, y, qid, weights).check(model)
    repeated = train(X[copies], y[copies], qid=qid[copies], tol=1e-8)
    assert model.weights == pytest.approx(repeated.weights, abs=1e-3)


def test_without_qids_all_rows_are_one_query():
    X, y, _ = queries(grades=2)
    model = train(X, 2 * y - 1, task="rank")
    Pairs(X, y).check(model)
    assert model.evaluate(X, y).pair_accuracy == pytest.approx(roc_auc_score(y, model.predict(X)))


def test_files_stores_and_matrices_agree(tmp_path):
    X, y, qid = queries(grades=None)
    path = write_queries(tmp_path / "a", X, y, [f"größe-{q}" for q in qid])
    margrave.split(path, tmp_path / "store")
    expected = train(X, y, qid=qid, tol=1e-9).weights
    for data in path, tmp_path / "store":
        assert train(data, tol=1e-9).weights == pytest.approx(expected, abs=1e-4)
        with pytest.raises(DataError, match="real-valued"):
            train(data, task="classify")


def test_keys_take_numbers_as_numbers():
    keys = query_keys(np.array([7, -7, 0, 2**62]))
    assert len(set(keys)) == 4
    spelled = ["07", "-7", "+0", str(2**62)]
    for qids in spelled, np.array(spelled, "S"), np.array(spelled, object), [7.0, -7, -0.0, 2**62]:
        assert query_keys(np.array(qids)).tolist() == keys.tolist()
    words = np.array(["a", "ab", "ba", "7-", "-", "", "1.5", "9" * 30, "9" * 31, "7"])
    assert len({*query_keys(words), *query_keys(words, 1)}) == 20


@pytest.fixture(scope="module", params=[0.3, 1], ids=["sparse", "dense"])
def large(request):
    return queries(rows=100_000, count=3000, density=request.param)


def test_out_of_core_gives_the_same_optimum(large):
    X, y, qid = large
    given = {"qid": qid, "weights": 1 + np.arange(len(y)) % 3, "tol": 1e-9}
    resident, streamed = train(X, y, **given), train(X, y, memory=SMALLEST, **given)
    assert (resident.certificate.out_of_core, streamed.certificate.out_of_core) == (False, True)
    assert streamed.certificate.figures == resident.certificate.figures
    assert streamed.certificate.objective == pytest.approx(resident.certificate.objective, 1e-8)
    assert streamed.weights == pytest.approx(resident.weights, abs=1e-4)
    whole, in_blocks = (resident.evaluate(X, y, qid=qid, memory=m) for m in (None, SMALLEST))
    assert in_blocks.summary() == pytest.approx(whole.summary())


def test_a_query_too_large_names_a_budget_that_works(large):
    X, y, qid = large
    qid = np.where(qid < 2700, 0, qid)
    with pytest.raises(OptionError, match=r"a query of about (89|90),\d+ rows") as refusal:
        train(X, y, qid=qid, memory=SMALLEST)
    enough = str(refusal.value).split('"')[1]
    assert train(X, y, qid=qid, memory=enough).certificate.converged


def test_a_checkpoint_goes_on_from_its_last_step(tmp_path):
    class Interrupting(margrave.Progress):
        def training(self, passes, *_):
            if passes == 2:
                raise KeyboardInterrupt

    class Recording(margrave.Progress):
        def training(self, passes, *_):
            seen.append(passes)

    (X, y, qid), seen = queries(), []
    path, given = write_queries(tmp_path / "a", X, y, qid), {"checkpoint": tmp_path / "c"}
    with pytest.raises(KeyboardInterrupt):
        train(path, progress=Interrupting(), **given)
    Pairs(X, y, qid).check(train(path, progress=Recording(), **given))
    assert seen[0] == 1
    with pytest.raises(OptionError, match="other data"):
        train(write_queries(path, X, y, qid // 2), **given)


@pytest.mark.parametrize(
    ("y", "qid", "cause"),
    [
        ([1, 1, 0], [1, 1, 2], "nothing to rank"),
        (["a", "b", "a"], [1, 1, 1], "must hold numbers"),
        ([1, np.nan, 0], [1, 1, 1], r"y\[1\] is NaN"),
        ([1, 2, 0], [1, 1], "3 rows but 2 qids"),
        ([1, 2, 0], [1, np.nan, 1], "qid is NaN"),
        ([1, 2, 0], [1, None, 1], "qid is missing"),
    ],
)
def test_bad_grades_and_qids(y, qid, cause):
    with pytest.raises(DataError, match=cause):
        train(np.eye(3), y, qid=qid)


def test_wide_rows_at_a_large_c_reach_the_optimum_in_stages():
    random = np.random.default_rng(0)
    X, y, qid = random.normal(size=(60, 90)), random.integers(3, size=60), np.arange(60) // 10
    staged = train(X, y, qid=qid, C=10, tol=1e-6).certificate
    direct = train(X, y, qid=qid, C=10, tol=1e-6, passes=500).certificate
    assert staged.converged and staged.passes < direct.passes
    assert staged.objective == pytest.approx(direct.objective, 2e-6)


def test_rows_without_features(tmp_path):
    (tmp_path / "a").write_text("1 qid:1\n0 qid:1\n")
    assert train(tmp_path / "a").certificate.objective == 1


def test_a_memory_map_beyond_the_budget_is_ranked_from_disk(tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, (20_000, 200))
    rows[:] = np.random.default_rng(0).normal(size=rows.shape)
    rows[:, 0] = grades = np.arange(len(rows)) % 3
    model = margrave.train(rows, grades, qid=np.arange(len(rows)) // 10, memory="96M")
    assert model.certificate.out_of_core and model.certificate.converged

"""Ranking from the command line: choosing the task, ids, stores and refusals."""

import json

import numpy as np
import pytest
from rank_reference import queries, write_queries

import margrave
from margrave.data.chunks import concatenate
from margrave.data.inputs import open_paths

X, Y, QID = queries()
COMMENTS = [f"doc = é\t{at}" * (at % 3 > 0) for at in range(len(Y))]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_queries(tmp_path / "a", X, Y, QID, COMMENTS)
    write_queries(tmp_path / "b", X[:99], Y[:99], QID[:99] + 9)
    return tmp_path


@pytest.fixture
def run(cli):
    return lambda command, status=0: cli(*command.split(), status=status)


@pytest.fixture
def predict(run, folder):
    def written(arguments):
        run(f"predict {arguments} -o out")
        return (folder / "out").read_text(encoding="utf-8")

    return written


def test_qids_choose_the_task(run, pets, spawn, folder):
    text = run("train a -o m --test b").stdout
    assert text.startswith("Task: rank")
    assert "300 rows, 12 queries" in text
    assert "exponential gain, ties averaged" in text
    assert run("train a -o c --task classify").stdout.startswith("Task: classify\n")
    assert run(f"train {pets / 'train'} -o c").stdout.startswith("Task: classify\n")
    spawn("train", "-", "-o", "piped").communicate((folder / "a").read_bytes())
    assert np.array_equal(margrave.load("piped").weights, margrave.load("m").weights)


def test_reports(run):
    report = json.loads(run("train a -o m --test b --json").stdout)
    assert (report["task"], report["queries"], report["converged"]) == ("rank", 12, True)
    assert report["test"] == json.loads(run("evaluate m b --json").stdout)
    other = json.loads(run("evaluate m b --json -k 3 -k 5 --gain linear").stdout)
    expected = margrave.load("m").evaluate(X[:99], Y[:99], qid=QID[:99], k=3, gain="linear")
    assert other["ndcg@3"] == pytest.approx(expected.ndcg[3])
    assert other["ndcg@5"] != other["ndcg@3"]
    sides = json.loads(run("inspect m --json").stdout)["ranking"]
    assert (sides["lower"]["strongest"][0][0], sides["higher"]["strongest"][0][0]) == (0, 7)
    assert run("inspect m").stdout.startswith("A ranker, 8 features")


def test_predict_writes_scores_and_ids(run, predict):
    run("train a -o m")
    lines = [line.split("\t", 2) for line in predict("m a --with-ids").splitlines()]
    scores, qids, comments = map(list, zip(*lines, strict=True))
    assert scores == predict("m a").split()
    expected = X @ margrave.load("m").coefficients()[0]
    assert np.array(scores, float) == pytest.approx(expected, abs=1e-5)
    assert (qids, comments) == (list(map(str, QID)), COMMENTS)
    run("train a -o c --task classify")
    assert predict("c a --scores --with-ids").startswith("0\t1\t2\t3\tqid\tcomment\n")
    assert "not a ranker" in run("predict m a --probabilities", 1).stderr
    assert "applies to a ranker" in run("evaluate c a -k 3", 2).stderr


@pytest.mark.parametrize("data", ["a b", "both", "first b"])
def test_qids_that_recur_across_files(run, data):
    run("split a b -o both")
    run("split a -o first")
    for command in f"train {data} -o m --json", f"evaluate m {data} --json":
        joined, apart = run(command), run(f"{command} --per-file-qids")
        assert "3 of 21 qids occur in more than one file" in joined.stderr
        assert "qids" not in apart.stderr
        assert [json.loads(each.stdout)["queries"] for each in (joined, apart)] == [21, 24]


def test_a_store_stands_for_its_text(run, predict, folder):
    run("train a -o m")
    run("split a b -o store")
    assert predict("m store --with-ids") == predict("m a b --with-ids")
    assert run("evaluate m store --json").stdout == run("evaluate m a b --json").stdout
    content = (folder / "store").read_bytes()
    (folder / "store").write_bytes(content.replace(b"doc", b"dog", 1))
    assert "damaged" in run("predict m store --with-ids", 1).stderr


def test_notes_cross_runs_and_gaps(folder):
    comments = [f"c{at}" * (at // 5000 % 2) for at in range(50_000)]
    (folder / "long").write_text("".join(f"1 1:{at + 1} #{c}\n" for at, c in enumerate(comments)))
    margrave.split("long", "store", memory="96M")
    rows = concatenate(open_paths("store", comments=True, query_id="auto", chunk_bytes=9000))
    assert (rows.comments.tolist(), rows.qids) == (comments, None)
    assert rows.rows.values.tolist() == list(range(1, 50_001))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--solver dual", "--task classify"),
        ("--solver block", "--task classify"),
        ("--solver online", "--task classify"),
        ("--solver online --in-order", "--task classify"),
        ("--loss hinge", "--task classify"),
        ("--class-weight balanced", "class_weight is not"),
        ("--no-bias", "cancels"),
        ("--task rank --solver dual", "cannot rank"),
        ("--task classify --per-file-qids", "belongs to the task rank"),
        ("--task classify --solver pegasos --loop rank", "belongs to the task rank"),
        ("--solver pegasos --loop roc --per-file-qids", "no effect"),
        ("--loop roc", "not an option of the solver auto"),
        ("--solver pegasos -C 2", "C is not an option"),
        ("--solver pegasos --loss hinge", "loss is not an option"),
        ("--solver pegasos --passes 2", "passes is not an option"),
        ("--solver romma --lambda 1", "lambda is not an option"),
        ("--solver pegasos --lambda 0", "lambda must be positive"),
        ("--solver pegasos --eta-offset 1", "schedule basic"),
        ("--solver pegasos --rank-step-probability 1", "combined loops"),
        ("--solver pegasos --iterations 1.5", "not a whole number"),
    ],
)
def test_options_that_do_not_apply(run, flags, cause):
    run("split a -o store")
    for data in "a", "store":
        assert cause in run(f"train {data} -o m {flags}", 2).stderr


def test_bad_rows(run, folder):
    (folder / "c").write_text("1 qid:1 1:1\ngood qid:1 2:1\n")
    assert "c, line 2: the label 'good' is not a number" in run("train c -o m", 1).stderr
    (folder / "c").write_text("1 1:1\n0 2:1\n")
    assert "c, line 1: the row has no qid" in run("train a c -o m", 1).stderr
    run("split c -o store")
    assert "store has no qids" in run("train a store -o m", 1).stderr
    assert "a has qids" in run("train store a -o m", 1).stderr


def test_a_store_keeps_files_without_qids_apart(folder):
    (folder / "one").write_text("1 1:1\n0 1:2\n")
    (folder / "two").write_text("3 1:4\n2 1:5\n2 2:1\n")
    margrave.split(["one", "two"], "store")
    for data in ["one", "two"], "store":
        model = margrave.train(data, per_file_qids=True)
        assert model.certificate.figures == {"queries": 2, "pairs": 3}
        assert model.evaluate(data, per_file_qids=True).queries == 2


@pytest.mark.parametrize("in_order", [False, True])
def test_a_store_of_real_grades_is_not_classified(folder, in_order):
    (folder / "real").write_text("".join(f"{n}.5 qid:1 1:{n}\n" for n in range(200)))
    margrave.split("real", "store")
    with pytest.raises(margrave.DataError, match="holds grades"):
        margrave.train("store", task="classify", solver="online", in_order=in_order)


def test_a_store_behind_a_url_is_named_as_one(folder):
    margrave.split("a", "store")
    with pytest.raises(margrave.DataError, match="this is a store"):
        margrave.train(f"file://{folder}/store")

"""Training and scoring with a real scheduler and three worker processes."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
import pytest
from reference import FIRST_LOSS_QUICK, blobs, objectives_of, train, write_svmlight
from streaming import clouds, write_rows

pytest.importorskip("distributed")

import dask
import dask.array as da
from clusters import AtReport, running, wait_until

import margrave
from margrave import ClusterError, DataError, OptionError
from margrave.cluster.connection import connected


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running(tmp_path_factory.mktemp("workers")) as started:
        started.add_workers(3)
        yield started


@pytest.fixture
def client(cluster):
    cluster.add_workers(3 - len(cluster.workers))
    return cluster.client


@pytest.fixture(scope="module")
def ordered(tmp_path_factory):
    """Rows sorted by label, so each shard lacks classes, and the first lacks features too."""
    X, y = blobs(600, 40, 3, 0.2)
    X, y = X[np.argsort(y)].toarray(), np.sort(y)
    X[:250, :5] = 0
    return write_svmlight(tmp_path_factory.mktemp("rows") / "rows.svm", X, y), X, y


def assert_optimal(model, X, y, weights=1.0, **options):
    """The certificate is true of the weights, and the optimum is the one that one machine finds."""
    found, certificate = objectives_of(model, X, y, weights), model.certificate
    assert certificate.converged and certificate.rows == len(y)
    np.testing.assert_allclose(certificate.objectives, found, rtol=1e-5)
    best = train(X, y, tol=1e-5, **options).certificate.objectives
    assert (found * (1 - certificate.gaps) <= best * (1 + 1e-6)).all()
    np.testing.assert_allclose(found, best, rtol=1.1e-3)


@pytest.mark.parametrize("solver", ["newton", "dual"])
@pytest.mark.parametrize("loss", FIRST_LOSS_QUICK)
def test_sorted_shards_reach_the_optimum(client, ordered, loss, solver):
    path, X, y = ordered
    model = margrave.train(path, cluster=client, loss=loss, solver=solver, C=0.1)
    assert (model.certificate.solver, model.certificate.figures["shards"]) == (solver, 3)
    assert_optimal(model, X, y, loss=loss, C=0.1)


@pytest.mark.slow
def test_whole_targets_taken_for_classes_bring_a_warning(client, ordered, tmp_path):
    path = write_svmlight(tmp_path / "amounts", ordered[1][:300], np.arange(300) % 112)
    with pytest.warns(UserWarning, match="112 classes.* regress"):
        margrave.train(path, cluster=client, solver="online")


@pytest.mark.slow
def test_wide_rows_take_the_steps_of_one_machine(client, tmp_path):
    X, y = blobs(300, 3000, 2, 0.01)
    path = write_rows(tmp_path / "wide", X, y, ids=np.arange(3000) * 1_000_003)
    alone, model = (train(path, solver="newton", cluster=each) for each in (None, client))
    assert model.certificate.passes == alone.certificate.passes
    np.testing.assert_array_equal(model.ids, alone.ids)
    np.testing.assert_allclose(model.weights, alone.weights, atol=1e-6)


def test_runs_repeat_exactly(client, ordered, tmp_path):
    for name in "ab":
        margrave.train(ordered[0], cluster=client, C=0.1).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_labels_are_agreed_over_all_files(client, tmp_path):
    for name, labels in enumerate([("+1", "1"), ("2", "2"), ("1", "w")]):
        (tmp_path / f"{name}.svm").write_text("".join(f"{y:2} {name}:1 7:2\n" for y in labels))
    options = {"class_weight": "balanced", "solver": "newton", "tol": 1e-6}
    alone, model = (train(tmp_path / "*.svm", cluster=c, **options) for c in (None, client))
    assert model.classes.names == alone.classes.names == ("+1", "1", "2", "w")
    np.testing.assert_allclose(model.weights, alone.weights, atol=1e-3)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.slow
def test_dask_arrays(client, ordered, layout):
    from scipy.sparse import csr_matrix

    _, X, y = ordered
    weights, blocks = np.linspace(0, 2, len(y)), da.from_array(X, chunks=(130, 25))
    blocks = blocks.map_blocks(csr_matrix) if layout == "sparse" else blocks
    model = margrave.train(blocks, da.from_array(y, 77), weights=weights, cluster=client, C=0.1)
    np.testing.assert_allclose(
        objectives_of(model, X, y, weights),
        train(X, y, weights=weights, C=0.1).certificate.objectives,
        rtol=1e-3,
    )
    np.testing.assert_array_equal(model.predict(blocks, cluster=client), model.predict(X))
    assert model.evaluate(blocks, y, cluster=client) == model.evaluate(X, y)


@pytest.mark.slow
def test_shards_stream_within_a_budget_and_leave_no_files(cluster, client, tmp_path):
    X, y = clouds()
    path, work = write_rows(tmp_path / "rows", X, y), tmp_path / "work"
    path.write_text(path.read_text() * 6)
    held = []
    watch = AtReport(1, lambda: held.extend(cluster.working_files(work)))
    model = margrave.train(path, cluster=client, memory="192M", work_dir=work, progress=watch)
    assert model.certificate.out_of_core and model.certificate.bytes_written
    best = train(X, y, C=6).certificate.objectives
    np.testing.assert_allclose(objectives_of(model, X, y, 6), best, rtol=1e-3)
    assert held or sys.platform != "linux"
    wait_until(lambda: not cluster.working_files(work))
    assert not list(work.iterdir())
    with pytest.raises(OptionError, match="dual needs all the rows"):
        margrave.train(path, cluster=client, memory="192M", solver="dual")


@pytest.mark.parametrize("solver", ["newton", "dual"])
@pytest.mark.slow
def test_multilabel(client, ordered, tmp_path, solver):
    _, X, y = ordered
    marks = np.stack([y == 0, (y == 2) & (X[:, 7] > 0), X[:, 8] > 0], axis=1)
    sets = [",".join(np.array(["a", "b", "c"])[row]) for row in marks]
    path = write_svmlight(tmp_path / "tags", X, sets)
    model = margrave.train(path, cluster=client, task="multilabel", solver=solver, C=0.1)
    best = [train(X, column, C=0.1, tol=1e-5).certificate.objective for column in marks.T]
    np.testing.assert_allclose(model.certificate.objectives, best, rtol=1.1e-3)
    np.testing.assert_array_equal(model.predict(path, cluster=client), model.predict(path))
    path.write_text("7 1:1\n" + path.read_text() + "new,7.0,a 2:1\n")
    assert model.evaluate(path, cluster=client) == model.evaluate(path)


@pytest.mark.parametrize("solver", ["newton", "dual"])
@pytest.mark.slow
def test_regression(client, ordered, tmp_path, solver):
    _, X, y = ordered
    targets = (1000 + y + X @ np.linspace(-1, 1, X.shape[1])).astype(np.float32)
    path = write_svmlight(tmp_path / "targets", X, targets.tolist())
    model = margrave.train(path, cluster=client, task="regress", solver=solver, C=0.1)
    rows = np.hstack([X, np.ones((len(X), 1))])
    best = np.linalg.solve(rows.T @ rows + 5 * np.eye(41), rows.T @ targets)
    least = 0.5 * best @ best + 0.1 * np.square(rows @ best - targets).sum()
    assert least * (1 - 1e-6) <= model.certificate.objective <= least * 1.0011
    there, here = (model.evaluate(path, cluster=each).summary() for each in (client, None))
    assert there == pytest.approx(here)


@pytest.mark.slow
def test_online_averages_after_each_pass(client, tmp_path):
    X, y = blobs(3000, 40, 3, 0.2)
    path, options = write_svmlight(tmp_path / "rows", X, y), {"solver": "online", "passes": 3}
    alone, model = (train(path, cluster=each, **options) for each in (None, client))
    assert model.certificate.passes == 3
    assert model.evaluate(path).accuracy > alone.evaluate(path).accuracy - 0.01
    validated = train(path, cluster=client, validation=path, **options)
    assert validated.certificate.figures["validation_accuracy"] >= model.evaluate(path).accuracy


def test_commands(cli, cluster, client, tmp_path):
    X, y = blobs(300, 40, 2, 0.2)
    path, model = write_svmlight(tmp_path / "rows", X, y), tmp_path / "model"
    path.write_text(path.read_text().replace("\n", " # note\n"))
    there = "--cluster", cluster.address
    report = json.loads(cli("train", path, "-o", model, "--test", path, "--json", *there).stdout)
    assert report["converged"] and report["rounds"] and report["test"]["rows"] == 300
    path.write_text("9 1:1\n" + path.read_text() + "9.0 1:1\n")
    for command, *options in ["predict", "--scores", "--with-ids"], ["evaluate", "--json"]:
        here = cli(command, model, path, *options).stdout
        assert cli(command, model, path, *options, *there).stdout == here


@pytest.mark.parametrize(
    "options",
    [
        {"task": "rank"},
        {"penalty": "l1"},
        {"loss": "softmax"},
        {"solver": "pegasos"},
        {"solver": "block"},
        {"scale": "maxabs"},
        {"calibrate": True},
        {"solver": "online", "in_order": True},
    ],
)
def test_other_combinations_are_refused(client, ordered, options):
    with pytest.raises(OptionError, match="not available on a cluster"):
        margrave.train(ordered[0], cluster=client, **options)


def test_bad_input_gives_one_error(client, ordered, tmp_path):
    path, X, y = ordered
    lines = path.read_text().splitlines()
    (tmp_path / "bad").write_text("\n".join([*lines[:500], "1 3:x", *lines[500:]]))
    (tmp_path / "queries").write_text("1 qid:1 1:1\n0 qid:1 2:1\n")
    (tmp_path / "comments").write_text("# nothing\n" * 9)
    (tmp_path / "alike").write_text("a 1:1\n" * 9)
    (tmp_path / "cut.gz").write_bytes(b"\x1f\x8b\x08")
    for data, cause in [
        (tmp_path / "bad", "bad, line 501: "),
        (tmp_path / "absent", "absent: no such file"),
        (tmp_path / "cut.gz", "cut.gz: the archive is cut off"),
        (tmp_path, "this is a folder"),
        (tmp_path / "comments", "holds no rows"),
        (tmp_path / "alike", "only one class"),
        (tmp_path / "queries", "a cluster cannot rank"),
        ("-", "cannot read standard input"),
        ((X, y), "takes files, URLs or Dask arrays"),
    ]:
        with pytest.raises((DataError, OptionError), match=cause):
            margrave.train(data, cluster=client)


@pytest.mark.parametrize("address", ["local:0", "local:many", "scheduler", "", 7])
def test_bad_addresses(ordered, address):
    with pytest.raises(OptionError, match="cluster must be"):
        margrave.train(ordered[0], cluster=address)


def test_unreachable_scheduler(cli, ordered, tmp_path):
    with socket.socket() as reserved, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        result = cli("train", ordered[0], "-o", tmp_path / "m", "--cluster", address, status=1)
    assert f"cannot reach the scheduler at {address}" in result.stderr
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.slow
def test_another_version(cluster, client, ordered):
    cluster.add_workers(version="0.0.1")
    try:
        with pytest.raises(ClusterError, match=r"the worker tcp://\S+ has Margrave 0\.0\.1"):
            margrave.train(ordered[0], cluster=client)
    finally:
        cluster.kill_worker()


def test_a_worker_killed_in_newtons_method(cluster, client, ordered):
    path, X, y = ordered
    options, kill = {"loss": "hinge", "C": 0.1}, AtReport(3, cluster.kill_worker)
    model = margrave.train(path, cluster=client, solver="newton", progress=kill, **options)
    assert model.certificate.figures["workers_lost"] == 1
    assert_optimal(model, X, y, **options)


@pytest.mark.slow
def test_a_worker_killed_with_its_duals(cluster, client, ordered):
    path, X, y = ordered

    class KillAfterReading(margrave.Progress):
        def reading(self, done, total):
            if done == total and len(cluster.workers) == 3:
                cluster.kill_worker()

    model = margrave.train(path, cluster=client, solver="dual", C=0.1, progress=KillAfterReading())
    assert model.certificate.figures["workers_lost"] == 1
    assert_optimal(model, X, y, C=0.1)


_DYING_CLIENT = """
import os, sys, margrave
class Dying(margrave.Progress):
    def training(self, passes, *_):
        if passes == 4:
            os.kill(os.getpid(), 9)
margrave.train(sys.argv[1], cluster=sys.argv[2], checkpoint=sys.argv[3], progress=Dying(),
               loss="hinge", C=0.1, solver="newton")
"""


@pytest.mark.slow
def test_a_killed_client_goes_on_from_its_checkpoint(cluster, client, ordered, tmp_path):
    path, X, y = ordered
    killed = subprocess.run([sys.executable, "-c", _DYING_CLIENT, path, cluster.address, tmp_path])
    assert killed.returncode == -9
    desks = "len(__import__('margrave.cluster.crew').cluster.crew._DESKS)"
    wait_until(lambda: not any(client.run(eval, desks).values()))
    cluster.kill_worker()  # so the rows are dealt anew

    passes = []
    progress = AtReport(0, None)
    progress.training = lambda count, *_: passes.append(count)
    options = {"loss": "hinge", "C": 0.1, "solver": "newton"}
    model = margrave.train(path, cluster=client, checkpoint=tmp_path, progress=progress, **options)
    assert passes[0] == 3
    assert_optimal(model, X, y, **options)
    again = margrave.train(path, cluster=client, checkpoint=tmp_path, **options)
    np.testing.assert_array_equal(again.weights, model.weights)

    other = X.copy()
    other[-1, np.flatnonzero(other[-1])[0]] += 1
    other = write_svmlight(tmp_path / "other", other, y)
    with pytest.raises(OptionError, match="is of other data"):
        margrave.train(other, cluster=client, checkpoint=tmp_path, **options)


@pytest.mark.slow
def test_the_embedded_cluster_listens_on_loopback_only(ordered):
    me = psutil.Process()
    before = {me, *me.children(recursive=True)}
    with connected("local:1") as embedded:
        assert margrave.train(ordered[0], cluster=embedded, C=0.1).certificate.converged
        processes = [me, *(child for child in me.children(recursive=True) if child not in before)]
        sockets = [each for process in processes for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        pages = embedded.cluster.scheduler.http_server.port
        with pytest.raises(HTTPError, match="404"):
            build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{pages}/status")


def test_the_dashboard_needs_bokeh(monkeypatch):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    with pytest.raises(OptionError, match="pip install bokeh"), connected("local:1", 1, 1):
        pass


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Port")
def test_the_dashboard_is_served_at_its_port_or_refused():
    pytest.importorskip("bokeh")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OptionError, match="in use"), connected("local:1", 1, port):
            pass
    with connected("local:1", 1, port):
        sockets = psutil.Process().net_connections()
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/status") as page:
            assert b"bokeh" in page.read().lower()


@pytest.fixture
def namespaces():
    """Three network namespaces of our own: a hub, and two that are joined to it."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("network namespaces need root and the ip command")
    names, made = [f"margrave-{os.getpid()}-{number}" for number in range(3)], []
    hub, commands = names[0], [f"-n {names[0]} link add hub type bridge"]
    commands += [f"-n {hub} address add 10.0.0.9/24 dev hub", f"-n {hub} link set hub up"]
    for number, name in enumerate(names[1:], 1):
        commands += [
            f"-n {hub} link add to{number} type veth peer name out netns {name}",
            f"-n {hub} link set to{number} master hub up",
            f"-n {name} address add 10.0.0.{number}/24 dev out",
            f"-n {name} link set out up",
        ]
    commands += [f"-n {name} link set lo up" for name in names]
    try:
        try:
            for name in names:
                _ip(f"netns add {name}")
                made.append(name)
            list(map(_ip, commands))
        except subprocess.CalledProcessError as error:
            pytest.skip(f"the kernel refuses network namespaces: {error.stderr.strip()}")
        yield names
    finally:
        for name in made:
            _ip(f"netns delete {name}")  # its links go with it


def _ip(words):
    subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True)


_CUTTING_CLIENT = """
import os, subprocess, sys, margrave
from clusters import AtReport, running
path, folder, *names = sys.argv[1:]
variables = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "3s"}
with running(folder, "10.0.0.9", variables) as cluster:
    for number, name in enumerate(names, 1):
        cluster.add_workers(host=f"10.0.0.{number}", prefix=["ip", "netns", "exec", name])
    cut = AtReport(2, lambda: subprocess.run("ip link set to2 down".split(), check=True))
    model = margrave.train(path, cluster=cluster.client, solver="newton", C=0.1, progress=cut)
    model.save(f"{folder}/model")
"""


@pytest.mark.slow
def test_a_worker_cut_off_from_the_network(namespaces, ordered, tmp_path):
    (path, X, y), (hub, *others) = ordered, namespaces
    python = [sys.executable, "-c", _CUTTING_CLIENT, path, tmp_path, *others]
    inside = ["ip", "netns", "exec", hub, "timeout", "180"]  # which ends the whole group
    subprocess.run([*inside, *python], check=True, cwd=Path(__file__).parent)
    model = margrave.load(tmp_path / "model")
    assert model.certificate.figures["workers_lost"] == 1
    assert_optimal(model, X, y, C=0.1)

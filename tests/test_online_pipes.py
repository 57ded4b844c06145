"""Learning from a pipe that has no end, or a bad one."""

import fcntl
import gzip
import os
import signal
import subprocess
import sys
import termios
import time

import numpy as np
import pytest

import margrave
from margrave.data.text.cutting import Cutter

LINES = b"".join(b"%c %d:1 %d:0.5\n" % (b"abc"[n % 3], n % 3, 3 + n % 50) for n in range(300))
FOLLOW = "train", "-", "--solver", "online", "--in-order", "-q", "-o"


@pytest.fixture
def expected(tmp_path_factory):
    """The model of LINES. Making it also compiles the kernels."""
    (path := tmp_path_factory.mktemp("lines") / "lines").write_bytes(LINES)
    return margrave.train(path, solver="online", in_order=True)


def feed(process, text):
    """Write to a command, and wait until it has read everything."""
    process.stdin.write(text)
    process.stdin.flush()
    while any(fcntl.ioctl(process.stdin, termios.FIONREAD, bytes(4))):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def assert_saved(path, expected):
    model = margrave.load(path)
    assert (model.certificate.rows, model.width) == (300, expected.width)
    np.testing.assert_array_equal(model.weights, expected.weights)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_whole_lines(spawn, tmp_path, expected, number):
    process = spawn(*FOLLOW, tmp_path / "m")
    feed(process, LINES + b"a 7:")
    process.send_signal(number)
    assert process.wait(60) == 0
    assert_saved(tmp_path / "m", expected)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("unfinished", [b"a 7:", b"a 7:1"])
def test_a_signal_that_also_ends_the_producer(spawn, tmp_path, expected, number, unfinished):
    process = spawn(*FOLLOW, tmp_path / "m", preexec_fn=os.setpgrp)
    with subprocess.Popen(
        ["sleep", "60"], stdout=process.stdin, preexec_fn=lambda: os.setpgid(0, process.pid)
    ):
        feed(process, LINES + unfinished)
        process.stdin.close()
        os.killpg(process.pid, number)
    assert process.wait(60) == 0, process.stderr.read()
    assert_saved(tmp_path / "m", expected)


def test_an_unfinished_line_is_dropped_if_the_pipe_ends_before_the_signal_comes(monkeypatch):
    def read(signal_follows):
        reading, writing = os.pipe()
        os.write(writing, b"a 1:1\nb 2:")
        os.close(writing)
        signals = []
        monkeypatch.setattr(time, "sleep", lambda _: signals.append(signal_follows))
        with os.fdopen(reading) as pipe:
            monkeypatch.setattr(sys, "stdin", pipe)
            pieces = Cutter(["-"], 100, True, lambda: any(signals)).pieces()
            return b"".join(piece.text[: piece.size] for piece in pieces)

    assert (read(True), read(False)) == (b"a 1:1\n", b"a 1:1\nb 2:\n")


def test_repeated_signals_do_not_spoil_the_saving(spawn, tmp_path, expected):
    process = spawn(*FOLLOW, tmp_path / "m")
    feed(process, LINES)
    while process.poll() is None:
        process.terminate()
        time.sleep(0.0005)
    assert_saved(tmp_path / "m", expected)


def test_a_bad_line_leaves_the_model_so_far_beside_the_old_one(spawn, tmp_path, expected):
    (tmp_path / "m").write_text("old")
    process = spawn(*FOLLOW, tmp_path / "m")
    feed(process, LINES)
    _, errors = process.communicate(b"a 3:x\n")
    assert process.returncode == 1
    assert b"line 301" in errors and b"m.rescued" in errors and b"Traceback" not in errors
    assert (tmp_path / "m").read_text() == "old"
    assert_saved(tmp_path / "m.rescued", expected)


@pytest.mark.parametrize("bad", [b"a 3:x\n", b"\xff 3:1\n"])
def test_the_good_lines_that_came_with_a_bad_one_are_learned(spawn, tmp_path, expected, bad):
    _, errors = spawn(*FOLLOW, tmp_path / "m").communicate(LINES + bad + b"z 1:1\n")
    assert b"line 301" in errors
    assert_saved(tmp_path / "m.rescued", expected)


def test_outgrowing_the_budget_leaves_the_model_so_far(spawn, tmp_path, expected):
    process = spawn(*FOLLOW, tmp_path / "m", "--memory", "128M")
    feed(process, LINES)
    _, errors = process.communicate(b"d" + b"".join(b" %d:1" % n for n in range(40_000)) + b"\n")
    assert process.returncode == 1 and b"--memory" in errors
    assert_saved(tmp_path / "m.rescued", expected)


def test_a_bad_file_leaves_nothing(cli, tmp_path):
    (tmp_path / "good").write_bytes(LINES)
    (tmp_path / "hollow").touch()
    cli("train", tmp_path / "good", tmp_path / "hollow", *FOLLOW[2:], tmp_path / "m", status=1)
    assert not list(tmp_path.glob("m*"))


def test_a_signal_ends_a_pipe_that_follows_a_store(spawn, tmp_path, expected):
    half = LINES.index(b"\n", len(LINES) // 2) + 1
    (tmp_path / "head").write_bytes(LINES[:half])
    margrave.split(tmp_path / "head", tmp_path / "store")
    process = spawn("train", tmp_path / "store", *FOLLOW[1:], tmp_path / "m")
    feed(process, LINES[half:])
    process.terminate()
    assert process.wait(60) == 0
    assert_saved(tmp_path / "m", expected)


def test_a_later_signal_ends_the_wait_for_a_compressed_pipe(spawn, tmp_path, expected):
    (tmp_path / "head").write_bytes(LINES)
    (tmp_path / "tail.gz").symlink_to("/dev/stdin")
    process = spawn("train", tmp_path / "head", tmp_path / "tail.gz", *FOLLOW[2:], tmp_path / "m")
    feed(process, gzip.compress(LINES)[:20])
    for _ in range(600):
        process.terminate()
        time.sleep(0.1)
        if process.poll() is not None:
            break
    assert process.poll() == 1
    assert_saved(tmp_path / "m.rescued", expected)


def test_a_weighted_class_that_never_comes_does_not_lose_the_model(spawn, tmp_path, expected):
    process = spawn(*FOLLOW, "-", "--class-weight", "z=2", cwd=tmp_path)
    output, errors = process.communicate(LINES)
    assert (process.returncode, output) == (1, b"") and b"names z" in errors
    assert_saved(tmp_path / "margrave.model.rescued", expected)

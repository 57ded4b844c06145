"""Where the commands write, and what is left when they fail or are stopped."""

import os
import pty
import resource
import signal
from contextlib import suppress

import pytest


@pytest.fixture(params=["train", "predict"])
def command(request, pets):
    """The start of each command that has -o, up to its data."""
    return ["train"] if request.param == "train" else ["predict", pets / "model"]


@pytest.fixture
def old(tmp_path):
    """An earlier output, which must survive the test with nothing beside it."""
    path = tmp_path / "outputs" / "old"
    path.parent.mkdir()
    path.write_text("precious")
    yield path
    assert path.read_text() == "precious"
    assert list(path.parent.iterdir()) == [path]


def test_impossible_outputs_are_refused(cli, command, pets, old):
    for output in (old.parent, old.parent / "absent" / "file", old / "file", f"{old.parent}/new/"):
        assert "cannot write" in cli(*command, pets / "train", "-o", output, status=2).stderr


def test_a_read_only_output_is_refused(cli, command, pets, old, unprivileged):
    old.chmod(0o444)
    assert "read-only" in cli(*command, pets / "train", "-o", old, status=2).stderr


def test_an_input_is_never_the_output(cli, spawn, command, old, tmp_path):
    (tmp_path / "link").symlink_to(old)
    for data in (old, tmp_path / "link", old.parent / "*"):
        assert "also an input" in cli(*command, data, "-o", old, status=2).stderr
    with old.open() as redirected:
        assert spawn(*command, "-", "-o", old, stdin=redirected).wait() == 2


def test_bad_data_keeps_the_old_output(cli, command, old, tmp_path):
    (tmp_path / "bad").write_text("cat 1:1\ndog 1:nan\n")
    assert "bad" in cli(*command, tmp_path / "bad", "-o", old, status=1).stderr


def test_a_full_disk_keeps_the_old_output(cli, spawn, command, pets, old):
    cli(*command, pets / "train", "-o", os.devnull)  # fills the kernel cache, which is a file too
    process = spawn(*command, "-", "-o", old, "-q", preexec_fn=limit_file_size)
    _, errors = process.communicate((pets / "train").read_bytes())
    assert (process.returncode, errors.decode()) == (1, f"Error: {old}: File too large\n")


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_old_output(spawn, command, pets, old, number):
    def as_in_the_foreground():
        signal.signal(number, signal.SIG_DFL)

    process = spawn(*command, "-", "-o", old, "-q", preexec_fn=as_in_the_foreground)
    process.stdin.write((pets / "train").read_bytes() * 200)  # returns once the command is reading
    process.send_signal(number)
    _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (-number, b"")


def test_symlinks_and_permissions_are_kept(cli, spawn, command, pets, tmp_path):
    assert spawn(*command, pets / "train", "-o", tmp_path / "file", umask=0o027).wait() == 0
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o640
    expected = (tmp_path / "file").read_bytes()
    (tmp_path / "file").write_text("")
    (tmp_path / "file").chmod(0o604)
    (tmp_path / "link").symlink_to("file")
    cli(*command, pets / "train", "-o", tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "file").read_bytes() == expected
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o604


def test_streams_get_the_same_bytes_as_files(cli, spawn, command, pets, tmp_path):
    cli(*command, pets / "train", "-o", tmp_path / "file")
    expected = (tmp_path / "file").read_bytes()

    os.mkfifo(tmp_path / "fifo")
    reader = os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    cli(*command, pets / "train", "-o", tmp_path / "fifo")
    with os.fdopen(reader, "rb") as fifo:
        assert fifo.read() == expected

    with (tmp_path / "file").open("ab") as appended:
        assert spawn(*command, pets / "train", "-o", "/dev/stdout", stdout=appended).wait() == 0
    assert (tmp_path / "file").read_bytes() == 2 * expected


def test_a_closed_pipe_ends_quietly(spawn, pets):
    process = spawn("predict", pets / "model", "-", "-q")
    process.stdout.close()
    process.stdin.write((pets / "test").read_bytes())
    process.stdin.close()
    assert process.stderr.read() == b""
    assert process.wait() == -signal.SIGPIPE


def test_a_terminal_gets_bars_and_standard_output_stays_clean(spawn, pets, tmp_path):
    screen, terminal = pty.openpty()
    arguments = ("train", pets / "train", "-o", tmp_path / "m", "--json")
    process = spawn(*arguments, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as stream, suppress(OSError):  # EIO once it is closed
        while piece := stream.read(4096):
            shown += piece
    assert b"Training" in shown
    assert b"\x1b[" in shown
    assert process.stdout.read().startswith(b'{"task"')

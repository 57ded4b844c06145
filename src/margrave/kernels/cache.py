"""Kernels' object code: kept on disk, loaded through llvmlite, compiled when missing."""

import atexit
import fcntl
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from xxhash import xxh3_128_digest

from margrave import __version__
from margrave.files import atomic_output
from margrave.kernels.naming import compiler_digest, kernel_name

_CHECKSUM_BYTES = 16
_UNUSED_SECONDS = 30 * 86400  # after which another version's kernels are deleted
_POLL_SECONDS, _POLLS = 0.02, 1500  # a process that holds a lock for longer may be suspended

_logger = logging.getLogger("margrave")
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire,
    after_in_parent=_lock.release,
    after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
)


def folder() -> Path:
    """Where this version's object code is kept."""
    root = os.environ.get("MARGRAVE_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR")
    if not root:
        import platformdirs

        root = platformdirs.user_cache_dir("margrave")
    return Path(root, f"kernels-{__version__}-{compiler_digest()[:8]}")


def load(function: Callable[..., Any], signature: tuple) -> tuple[int, str]:
    """The address of a kernel's code, and the kind of its result."""
    with _lock:
        path = _folder_in_use() / f"{kernel_name(function, signature)}.kernel"
        if not (record := _read(path)):
            with _turn_to_compile(path):
                record = _read(path) or _build(function, signature)
        return _link(record)


@cache
def _link(record: bytes) -> tuple[int, str]:
    name, result, code = record.split(b"\0", 2)
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(name.decode()), result.decode()


@cache
def _engine() -> Any:
    """It owns the code, which threads may be running until the process ends."""
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@cache
def _folder_in_use() -> Path:
    chosen = folder().absolute()
    with suppress(OSError):
        os.utime(chosen)  # keeps other versions from deleting it
    return chosen


def _read(path: Path) -> bytes | None:
    """A cached record, unless it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    record = stored[_CHECKSUM_BYTES:]
    return record if stored[:_CHECKSUM_BYTES] == xxh3_128_digest(record) else None


@contextmanager
def _turn_to_compile(path: Path) -> Iterator[None]:
    """Wait while another process compiles this kernel. The lock only saves work, so it may fail."""
    lock = path.with_suffix(".lock")
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            held = stack.enter_context(lock.open("ab"))
            for _ in range(_POLLS):
                with suppress(BlockingIOError):
                    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(_POLL_SECONDS)
        yield
        with suppress(OSError):
            lock.unlink()


def _build(function: Callable[..., Any], signature: tuple) -> bytes:
    record = _compiler(os.getpid()).compile(function, signature)
    # The compiler names the code, as the sources may have changed since this process read them.
    name = record.partition(b"\0")[0].decode()
    try:
        with atomic_output(_folder_in_use() / f"{name}.kernel") as stream:
            stream.write(xxh3_128_digest(record) + record)
    except OSError as error:
        _report_unkept(error.strerror)
    return record


@cache
def _report_unkept(cause: str) -> None:
    _logger.info(
        "cannot keep kernels in %s (%s), so every run compiles them; set MARGRAVE_CACHE_DIR to "
        "a folder that can be written",
        _folder_in_use().parent,
        cause,
    )


@cache
def _compiler(process_id: int) -> Any:
    from margrave.kernels.compile_client import Compiler

    root = _folder_in_use().parent
    _logger.info("compiling kernels for this kind of job, once; they are kept in %s", root)
    _delete_unused(root)
    compiler = Compiler()
    atexit.register(compiler.dismiss)
    return compiler


def _delete_unused(root: Path) -> None:
    """Delete the kernels of versions that have not run for long, and nothing else."""
    with suppress(OSError):
        for other in root.glob(f"kernels-*-{'[0-9a-f]' * 8}"):
            with suppress(OSError):
                unused = time.time() - other.stat().st_mtime > _UNUSED_SECONDS
                if unused and other != _folder_in_use() and not other.is_symlink():
                    for path in other.glob(f"*_{'[0-9a-f]' * 32}.*"):
                        if path.suffix in (".kernel", ".lock"):
                            path.unlink()
                    other.rmdir()

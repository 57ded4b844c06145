"""Kernels' object code: kept on disk, loaded through llvmlite, compiled when missing."""

import atexit
import contextlib
import hashlib
import logging
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"from margrave\.([\w.]+) import ([\w, ]*)")
_DIGEST_BYTES = 16

_lock = threading.RLock()
_engines: dict[str, tuple[Any, int, str]] = {}  # an engine owns its code, so none is ever dropped
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire,
        after_in_parent=_lock.release,
        after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


def folder() -> Path:
    """Where object code is kept."""
    if chosen := os.environ.get("MARGRAVE_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("margrave")


def load(function: Callable[..., Any], signature: tuple) -> tuple[int, str]:
    """The address of a kernel's code, and the kind of its result."""
    with _lock:
        name = f"{function.__name__}-{_key(function, signature)}.kernel"
        if name not in _engines:
            path = folder() / name
            symbol, result, code = (_read(path) or _build(function, signature, path)).split(
                b"\0", 2
            )
            machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _engines[name] = engine, engine.get_function_address(symbol.decode()), result.decode()
        return _engines[name][1:]


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=_DIGEST_BYTES).digest()


def _read(path: Path) -> bytes | None:
    """A cached record, unless it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    record = stored[_DIGEST_BYTES:]
    return record if stored[:_DIGEST_BYTES] == _digest(record) else None


def _build(function: Callable[..., Any], signature: tuple, path: Path) -> bytes:
    record = _compiler(os.getpid()).compile(function, signature)
    # Racing writers write the same record, and a torn one fails its digest.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_digest(record) + record)
    return record


@cache
def _compiler(process_id: int) -> Any:
    from margrave.kernels.compile_client import Compiler

    logging.getLogger("margrave").info(
        "compiling kernels for this kind of job, once; they are kept in %s", folder()
    )
    compiler = Compiler()
    atexit.register(compiler.dismiss)
    return compiler


def _key(function: Callable[..., Any], signature: tuple) -> str:
    """A digest of all that shapes the code: sources, argument types and the processor."""
    modules = {function.__module__, *_classes_modules(signature)}
    waiting = [Path(sys.modules[module].__file__ or "") for module in modules]
    waiting.append(Path(__file__).with_name("compiler.py"))
    sources: dict[Path, bytes] = {}
    while waiting:
        if (path := waiting.pop()) not in sources:
            sources[path], imported = _source(path)
            waiting += imported
    build = target(), os.environ.get("NUMBA_BOUNDSCHECK"), llvmlite.__version__, sys.version
    described = repr((function.__name__, signature, build)).encode()
    return _digest(described + b"".join(sorted(sources.values()))).hex()


def _classes_modules(signature: Any) -> Iterator[str]:
    if isinstance(signature, tuple):
        for member in signature:
            yield from _classes_modules(member)
    elif isinstance(signature, type) and signature is not tuple:
        yield signature.__module__


@cache
def _source(path: Path) -> tuple[bytes, list[Path]]:
    """The digest of a source file, and the package's files that it imports."""
    text = path.read_bytes()
    imported = []
    for module, names in _IMPORT.findall(text):
        stem = _PACKAGE.joinpath(*module.decode().split("."))
        if stem.is_dir():
            imported += [stem / f"{name.strip()}.py" for name in names.decode().split(",")]
        else:
            imported.append(stem.with_suffix(".py"))
    return _digest(text), [file for file in imported if file.is_file()]


@cache
def target() -> tuple[str, str, str]:
    """The platform, processor and features that code is made for. Numba's settings apply."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = os.environ.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name())
    features = "" if processor == "generic" else llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), processor, os.environ.get("NUMBA_CPU_FEATURES", features)


def register_bytes() -> int:
    """The length of the processor's vector registers."""
    features = target()[2].split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

"""Names for compiled kernels, which change with everything that shapes their code."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from xxhash import xxh3_128_hexdigest as digest

from margrave.kernels.processor import target

_PACKAGE = str(Path(__file__).parents[1])
# Only a module's own imports give the names that its kernels can see.
_IMPORT = re.compile(r"\nfrom margrave([\w.]*) import (\([^)]*|.*)")


def kernel_name(function: Callable[..., Any], signature: tuple) -> str:
    """The function's name, and a digest of its sources, its argument types and the processor."""
    modules = sorted({function.__module__, *_modules_of_classes(signature)})
    sources = [_digest_with_imports(sys.modules[module].__file__) for module in modules]
    build = compiler_digest(), target(), os.environ.get("NUMBA_BOUNDSCHECK")
    return f"{function.__name__}_{digest(repr((signature, sources, build)).encode())}"


@cache
def compiler_digest() -> str:
    """A digest of what all kernels are made with."""
    sources = _digest_with_imports(f"{_PACKAGE}/kernels/compiler.py")
    return digest(f"{sources} {llvmlite.__version__} {sys.version}".encode())


def _modules_of_classes(signature: Any) -> Iterator[str]:
    if isinstance(signature, tuple):
        for member in signature:
            yield from _modules_of_classes(member)
    elif isinstance(signature, type) and signature is not tuple:
        yield signature.__module__


@cache
def _digest_with_imports(path: str) -> str:
    waiting, digests = [path], {}
    while waiting:
        if (path := waiting.pop()) not in digests:
            digests[path], imported = _source(path)
            waiting += imported
    return digest("".join(sorted(digests.values())).encode())


@cache
def _source(path: str) -> tuple[str, list[str]]:
    """The digest of a source file, and the package's files that it imports."""
    text = Path(path).read_bytes()
    imported = []
    for module, names in _IMPORT.findall(f"\n{text.decode()}"):
        stem = _PACKAGE + module.replace(".", "/")
        if _is_file(f"{stem}.py"):
            imported.append(f"{stem}.py")
        else:
            for name in re.findall(r"\w+", names):
                inner = f"{stem}/{name}.py", f"{stem}/{name}/__init__.py"
                imported.append(next(filter(_is_file, inner), f"{stem}/__init__.py"))
    return digest(text), imported


_is_file = cache(os.path.isfile)

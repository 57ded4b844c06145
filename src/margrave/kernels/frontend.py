"""Numba as a front end only: from a Python function to one unoptimised LLVM module.

Left to itself, Numba links, optimises and makes machine code for every helper, so that the work
grows with the depth of the calls. Here a helper's module is only kept, and linked once into each
kernel. This reaches below Numba's public interface, which is why its version is pinned.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import cgutils, codegen, compiler, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.datamodel import StructModel
from numba.core.runtime import rtsys


class _Pipeline(compiler.CompilerBase):
    """The passes that code without closures, generators or reference counts needs."""

    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("kernel")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.RewriteSemanticConstants,
            untyped_passes.DeadBranchPrune,
            untyped_passes.GenericRewrites,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]


# Without Numba's runtime there is no allocation and no reference counting.
OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "forceinline": True,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "pipeline_class": _Pipeline,
}


class _Library(codegen.JITCodeLibrary):
    """One function's code, and the libraries that it calls."""

    def __init__(self, generator: Any, name: str) -> None:
        codegen.CodeLibrary.__init__(self, generator, name)
        self._sources: list[Any] = []
        self.callees: list[_Library] = []

    def add_ir_module(self, module: Any) -> None:
        self._sources.append(module)

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:
            self.callees.append(library)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @cached_property
    def modules(self) -> list[Any]:
        """Parsed late, since many are made only to find a type."""
        sources, self._sources = self._sources, []
        return [llvm.parse_assembly(cgutils.normalize_ir_text(str(text))) for text in sources]


def _remembered(resolve: Callable[..., Any]) -> Callable[..., Any]:
    """Type inference asks for the type of the same call many times over."""
    plain = cache(lambda function, context, arguments: resolve(function, context, arguments, {}))

    def get_call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return resolve(function, context, arguments, keywords)
        return plain(function, context, tuple(arguments))

    return get_call_type


def install() -> None:
    """Change Numba for the rest of this process, in which it can then run nothing."""
    changes: list[tuple[Any, str, Any]] = [
        (codegen.JITCPUCodegen, "_library_class", _Library),
        (codegen.JITCPUCodegen, "set_env", lambda *_: None),
        (types.Function, "get_call_type", _remembered(types.Function.get_call_type)),
        # Arrays and tuples are passed whole, not taken apart and put together at every call.
        (StructModel, "get_argument_type", StructModel.get_value_type),
        (StructModel, "as_argument", lambda model, builder, value: value),
        (StructModel, "from_argument", lambda model, builder, value: value),
    ]
    for change in changes:
        setattr(*change)


def translate(function: Callable[..., Any], *arguments: Any) -> tuple[Any, str, Any]:
    """A module with a function and all that it calls, the function's symbol, and its result."""
    dispatcher = numba.njit(**OPTIONS)(function)
    dispatcher.compile(arguments)
    (compiled,) = dispatcher.overloads.values()
    libraries = [compiled.library]
    for library in libraries:
        libraries += [
            callee for callee in dict.fromkeys(library.callees) if callee not in libraries
        ]
    whole, *parts = (module.clone() for library in libraries for module in library.modules)
    for part in parts:
        whole.link_in(part)
    return whole, compiled.fndesc.llvm_func_name, compiled.signature.return_type

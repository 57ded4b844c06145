"""The child process that turns kernels into self-contained object code with Numba."""

import gc
import importlib
import inspect
import os
import pickle
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from itertools import count
from typing import Any, cast

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload_method, register_jitable, register_model

from margrave.kernels import frontend
from margrave.kernels.jit import HELPERS
from margrave.kernels.lowering import Vector, make_array
from margrave.kernels.naming import kernel_name
from margrave.kernels.processor import target

_SCALARS = {"int": types.int64, "float": types.float64, "bool": types.boolean}
_RESULTS = {types.none: b"n", types.int64: b"i", types.uint64: b"i", types.float64: b"f"}
_NEEDS_NUMBA = re.compile(r"call [^\n]*@((?:numba_|NRT_|Py)\w+)\(")
_WORD = ir.IntType(64)


def serve() -> None:
    """Answer each request on standard input with a record, or with the text of an error."""
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # Numba's diagnostics must not mix with the replies
    # Rows are short and of uneven length, where an unrolled loop's remainder is mispredicted.
    llvm.set_option("", "-unroll-runtime=false")
    frontend.install()
    gc.set_threshold(100_000, 10, 1000)  # Numba keeps most of what it makes, so walks are wasted
    with suppress(EOFError, BrokenPipeError):
        while True:
            module, name, signature = pickle.load(sys.stdin.buffer)
            reply: bytes | str
            try:
                function = getattr(importlib.import_module(module), name).__wrapped__
                reply = b"\0".join(_compile(function, signature))
            except Exception:
                reply = traceback.format_exc()
            replies.write(pickle.dumps(reply))


def _compile(function: Callable[..., Any], signature: tuple) -> tuple[bytes, bytes, bytes]:
    """The entry's name, the kind of its result (none, int, float) and the object code."""
    while HELPERS:
        register_jitable(**frontend.OPTIONS)(HELPERS.pop())
    name, arguments = kernel_name(function, signature), _numba_type(signature)

    @intrinsic
    def unpack(typing_context: Any, frame: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
            words = (builder.load(cgutils.gep(builder, values[0], index)) for index in count())
            return _unpack(context, builder, arguments, words)

        return arguments(frame), build

    def entry(frame: Any) -> Any:
        return function(*unpack(frame))  # type: ignore[call-arg]

    module, symbol, result = frontend.translate(entry, types.CPointer(types.int64))
    module.get_function(symbol).name = name
    return name.encode(), _RESULTS[result], _optimise(module, name)


def _optimise(module: Any, entry: str) -> bytes:
    triple, processor, features = target()
    machine = llvm.Target.from_triple(triple).create_target_machine(
        processor, features, opt=3, jit=True
    )
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != entry:
            value.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    if needed := _NEEDS_NUMBA.search(str(module)):
        raise TypeError(f"it would need Numba's {needed[1]} at run time")
    return machine.emit_object(module)


def _numba_type(described: Any) -> Any:
    match described:
        case str():
            return _SCALARS[described]
        case "array", dtype, dimensions, None:
            return types.Array(numba.from_dtype(dtype), dimensions, "C")
        case "array", dtype, dimensions, width:
            element = Vector(numba.from_dtype(dtype), width)
            return types.Array(element, dimensions - 1, "C", aligned=False)
    tuple_class, *members = described
    kinds = [_numba_type(member) for member in members]
    if tuple_class is tuple:
        return types.BaseTuple.from_types(kinds)
    return _type_with_methods(tuple_class)(kinds, tuple_class)


@cache
def _type_with_methods(tuple_class: type) -> type:
    """A Numba type for one class of named tuples, on which kernels can call its methods."""
    always_true = {"__bool__": lambda self: True}  # or Numba drops `self` for an empty tuple
    kind = type(tuple_class.__name__, (types.NamedTuple,), always_true)
    register_model(kind)(models.TupleModel)
    for name, method in vars(tuple_class).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            select = wraps(method)(lambda *arguments, method=method: method)
            settings: dict[str, Any] = {"jit_options": frontend.OPTIONS, "strict": False}
            overload_method(kind, name, **settings)(select)
    return kind


def _unpack(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """Emit the code that reads a value of the type `kind` from the argument frame."""
    if isinstance(kind, types.BaseTuple):
        members = [_unpack(context, builder, member, words) for member in cast(Any, kind)]
        return context.make_tuple(builder, kind, members)
    word = next(words)
    if isinstance(kind, types.Array):
        # The word is a PyArrayObject: after its header come data, ndim and the shape's address.
        fields = builder.inttoptr(
            builder.add(word, _WORD(object.__basicsize__)), _WORD.as_pointer()
        )
        data, shape = (
            builder.inttoptr(builder.load(cgutils.gep(builder, fields, index)), _WORD.as_pointer())
            for index in (0, 2)
        )
        lengths = [builder.load(cgutils.gep(builder, shape, axis)) for axis in range(kind.ndim)]
        return make_array(context, builder, kind, data, lengths)
    if kind == types.float64:
        return builder.bitcast(word, ir.DoubleType())
    return context.cast(builder, word, types.int64, kind)


if __name__ == "__main__":
    serve()

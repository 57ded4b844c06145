"""LLVM code for the vocabulary in `simd`. Generic vectors lower to AVX-512, AVX2 or NEON."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from numba.np.arrayobj import populate_array

from margrave.kernels import simd

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_FUSE = ("contract",)  # allows fused multiply-add, and no other liberty
_FLOAT_LAYOUT = {32: (23, 127), 64: (52, 1023)}  # mantissa bits, exponent bias


class Vector(types.Type):
    def __init__(self, scalar: Any, width: int) -> None:
        self.scalar, self.width = scalar, width
        super().__init__(name=f"{scalar}x{width}")

    @property
    def pack(self) -> "Vector":
        return Vector(self.scalar, max(self.width, simd.PACK_BYTES * 8 // self.scalar.bitwidth))


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.scalar).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


def make_array(context: Any, builder: Any, kind: Any, data: Any, lengths: list[Any]) -> Any:
    """A C-ordered array value over memory that someone else owns."""
    array = context.make_array(kind)(context, builder)
    size = _WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = [size]
    for length in lengths[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    populate_array(array, builder.bitcast(data, array.data.type), lengths, strides, size, None)
    return array._getvalue()


class _Call:
    """One call being lowered: its typed arguments, and the IR idioms that rules share."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.kinds, self.result = signature.args, signature.return_type

    def argument(self, index: int, wanted: Any) -> Any:
        return self.convert(self.values[index], self.kinds[index], wanted)

    def convert(self, value: Any, kind: Any, wanted: Any) -> Any:
        if kind == wanted:
            return value
        if not isinstance(wanted, Vector):
            return self.context.cast(self.builder, value, kind, wanted)
        target = self.context.get_value_type(wanted)
        if isinstance(kind, Vector):
            widen = kind.scalar.bitwidth < wanted.scalar.bitwidth
            return (self.builder.fpext if widen else self.builder.fptrunc)(value, target)
        scalar = self.convert(value, kind, wanted.scalar)
        first = self.builder.insert_element(target(ir.Undefined), scalar, _INT(0))
        return self.shuffle(first, [0] * wanted.width)

    def shuffle(self, vector: Any, lanes: Any) -> Any:
        picks = ir.VectorType(_INT, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(vector, vector, picks)

    def halve(self, vector: Any, width: int) -> Any:
        """Add a vector's halves until `width` lanes are left."""
        while (count := vector.type.count) > width:
            halves = range(count // 2), range(count // 2, count)
            vector = self.builder.fadd(*(self.shuffle(vector, half) for half in halves))
        return vector

    def array(self, index: int) -> Any:
        return self.context.make_array(self.kinds[index])(
            self.context, self.builder, self.values[index]
        )

    def address(self) -> Any:
        """The address of the element that the first two arguments name."""
        return self.builder.gep(self.array(0).data, [self.argument(1, types.int64)])

    def load(self, kind: Any) -> Any:
        pointer = self.builder.bitcast(self.address(), kind.as_pointer())
        return self.builder.load(pointer, align=1)

    def intrinsic(self, name: str, returns: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, arguments)


def _rule(function: Any, result: Callable[..., Any], *patterns: tuple) -> Callable[[Any], Any]:
    """Register the decorated IR builder for `function`; `result` types the call, or gives None."""

    def register(build: Callable[[_Call], Any]) -> Any:
        class Template(AbstractTemplate):
            key = function

            def generic(self, arguments: Any, keywords: Any) -> Any:
                kinds = [types.unliteral(kind) for kind in arguments]
                returns = result(*kinds)
                return None if returns is None else returns(*kinds)

        infer_global(function)(Template)
        for pattern in patterns or [(types.VarArg(types.Any),)]:
            lower_builtin(function, *pattern)(lambda *call: build(_Call(*call)))
        return build

    return register


def _common(*kinds: Any) -> Vector | None:
    """The most precise vector type among operands that are all vectors or numbers."""
    found = [kind for kind in kinds if isinstance(kind, Vector)]
    if not found or not all(isinstance(kind, Vector | types.Number) for kind in kinds):
        return None
    return max(found, key=lambda kind: getattr(kind.scalar, "bitwidth", 1))


def _mask(*kinds: Any) -> Vector | None:
    common = _common(*kinds)
    return common and Vector(types.boolean, common.width)


def _element(kind: Any) -> Vector:
    """The vector type of a vector or of an array; a plain array has vectors of one lane."""
    kind = kind.dtype if isinstance(kind, types.Array) else kind
    return kind if isinstance(kind, Vector) else Vector(kind, 1)


def _operands(call: _Call) -> list[Any]:
    return [call.argument(index, _common(*call.kinds)) for index in range(len(call.kinds))]


def _arithmetic(instruction: str, call: _Call) -> Any:
    flags = _FUSE if instruction.startswith("f") else ()
    return getattr(call.builder, instruction)(*_operands(call), flags=flags)


def _compare(symbol: str, call: _Call) -> Any:
    return call.builder.fcmp_ordered(symbol, *_operands(call))


def _extreme(symbol: str, call: _Call) -> Any:
    first, second = _operands(call)
    return call.builder.select(call.builder.fcmp_ordered(symbol, first, second), first, second)


def _unary(name: str, call: _Call) -> Any:
    (value,), kind = call.values, call.result
    return call.intrinsic(f"{name}.v{kind.width}f{kind.scalar.bitwidth}", value.type, value)


_BINARY = (Vector, Vector), (Vector, types.Number), (types.Number, Vector)
for _names, _instruction in {
    "add iadd": "fadd",
    "sub isub": "fsub",
    "mul imul": "fmul",
    "truediv itruediv": "fdiv",
    "and_ iand": "and_",
    "or_ ior": "or_",
}.items():
    for _name in _names.split():
        _rule(getattr(operator, _name), _common, *_BINARY)(partial(_arithmetic, _instruction))
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _rule(getattr(operator, _name), _mask, *_BINARY)(partial(_compare, _symbol))
_rule(operator.neg, _common, (Vector,))(lambda call: call.builder.fneg(*call.values))
_rule(operator.invert, _common, (Vector,))(lambda call: call.builder.not_(*call.values))
_rule(abs, _common, (Vector,))(partial(_unary, "fabs"))
_rule(simd.sqrt, _common)(partial(_unary, "sqrt"))
_rule(simd.rint, _common)(partial(_unary, "rint"))
_rule(simd.maximum, _common)(partial(_extreme, ">"))
_rule(simd.minimum, _common)(partial(_extreme, "<"))
_rule(simd.like, lambda model, value: _element(model))(lambda call: call.argument(1, call.result))
_rule(simd.double, lambda vector: Vector(types.float64, vector.width))(
    lambda call: call.argument(0, call.result)
)
_rule(simd.width, lambda model: types.int64)(lambda call: _WORD(_element(call.kinds[0]).width))
_rule(simd.is_single, lambda vector: types.boolean)(
    lambda call: ir.IntType(1)(call.kinds[0].scalar == types.float32)
)


@_rule(simd.where, lambda mask, *choices: _common(*choices) or Vector(types.float32, mask.width))
def _where(call: _Call) -> Any:
    return call.builder.select(call.values[0], *(call.argument(at, call.result) for at in (1, 2)))


@_rule(simd.any_of, lambda mask: types.boolean)
def _any_of(call: _Call) -> Any:
    bits = call.builder.bitcast(call.values[0], ir.IntType(call.kinds[0].width))
    return call.builder.icmp_unsigned("!=", bits, bits.type(0))


@_rule(simd.total, lambda vector: vector.scalar)
def _total(call: _Call) -> Any:
    return call.builder.extract_element(call.halve(call.values[0], 1), _INT(0))


@_rule(simd.largest, lambda vector: vector.scalar)
def _largest(call: _Call) -> Any:
    builder, (vector,) = call.builder, call.values
    while (count := vector.type.count) > 1:
        low, high = (call.shuffle(vector, range(at, at + count // 2)) for at in (0, count // 2))
        vector = builder.select(builder.fcmp_ordered(">", low, high), low, high)
    return builder.extract_element(vector, _INT(0))


def _float_layout(kind: Vector) -> tuple[Any, Any, Any]:
    """The integer vector type of a float vector's bits, its mantissa length and exponent bias."""
    bits = ir.VectorType(ir.IntType(kind.scalar.bitwidth), kind.width)
    mantissa, bias = _FLOAT_LAYOUT[kind.scalar.bitwidth]
    return bits, bits([mantissa] * kind.width), bits([bias] * kind.width)


@_rule(simd.power_of_two, _common)
def _power_of_two(call: _Call) -> Any:
    builder, (value,) = call.builder, call.values
    bits, mantissa, bias = _float_layout(call.result)
    whole = builder.fptosi(value, ir.VectorType(_INT, bits.count))  # AVX2 converts only to int32
    biased = builder.add(builder.sext(whole, bits), bias)
    return builder.bitcast(builder.shl(biased, mantissa), value.type)


@_rule(simd.exponent, _common)
def _exponent(call: _Call) -> Any:
    builder, (value,) = call.builder, call.values
    bits, mantissa, bias = _float_layout(call.result)
    whole = builder.sub(builder.lshr(builder.bitcast(value, bits), mantissa), bias)
    return builder.sitofp(builder.trunc(whole, ir.VectorType(_INT, bits.count)), value.type)


@_rule(simd.rough_inverse_sqrt, _common)
def _rough_inverse_sqrt(call: _Call) -> Any:
    # A float's bits are nearly its logarithm, so halve and negate them (Lomont, 2003).
    builder, (value,) = call.builder, call.values
    bits, _, _ = _float_layout(call.result)
    halved = builder.lshr(builder.bitcast(value, bits), bits([1] * bits.count))
    return builder.bitcast(builder.sub(bits([0x5F375A86] * bits.count), halved), value.type)


@_rule(simd.packed, lambda array: types.Array(_element(array).pack, 1, "C", aligned=False))
def _packed(call: _Call) -> Any:
    array, element = call.array(0), _element(call.kinds[0])
    count = call.builder.udiv(array.nitems, _WORD(element.pack.width // element.width))
    return make_array(call.context, call.builder, call.result, array.data, [count])


@_rule(simd.spread, lambda values, at, array: _element(array).pack)
def _spread(call: _Call) -> Any:
    width, pack = _element(call.kinds[2]).width, call.result
    loaded = Vector(call.kinds[0].dtype, pack.width // width)
    values = call.load(call.context.get_value_type(loaded))
    values = call.convert(values, loaded, Vector(pack.scalar, loaded.width))
    return call.shuffle(values, [lane // width for lane in range(pack.width)])


@_rule(simd.load_within, lambda values, at, model: model)
def _load_within(call: _Call) -> Any:
    builder, width = call.builder, call.result.width
    loaded, positions = Vector(call.kinds[0].dtype, width), Vector(types.int32, width)
    left = builder.sub(call.array(0).nitems, call.argument(1, types.int64))
    left = builder.select(builder.icmp_signed("<", left, _WORD(width)), left, _WORD(width))
    limit = call.convert(left, types.int64, positions)
    inside = builder.icmp_signed("<", limit.type(list(range(width))), limit)
    kind = call.context.get_value_type(loaded)
    name = f"masked.load.v{width}f{loaded.scalar.bitwidth}.p0"
    values = call.intrinsic(name, kind, call.address(), _INT(1), inside, kind(None))
    return call.convert(values, loaded, call.result)


@_rule(simd.tile, lambda vector, model: Vector(vector.scalar, model.width))
@_rule(simd.repeat, lambda vector: vector.pack)
def _repeat(call: _Call) -> Any:
    width = call.kinds[0].width
    return call.shuffle(call.values[0], [lane % width for lane in range(call.result.width)])


@_rule(simd.fold, lambda pack, array: _element(array))
def _fold(call: _Call) -> Any:
    return call.halve(call.values[0], call.result.width)


@_rule(simd.prefetch, lambda array, index: types.none)
def _prefetch(call: _Call) -> Any:
    address = call.builder.bitcast(call.address(), _BYTE.as_pointer())
    size = call.context.get_abi_sizeof(call.context.get_data_type(call.kinds[0].dtype))
    for offset in range(0, size, simd.PACK_BYTES):
        line = call.builder.gep(address, [_WORD(offset)])
        call.intrinsic("prefetch.p0", ir.VoidType(), line, _INT(0), _INT(3), _INT(1))
    return call.context.get_dummy_value()


@_rule(simd.load_word, lambda text, at: types.uint64)
def _load_word(call: _Call) -> Any:
    return call.load(_WORD)


@_rule(simd.byte_mask, lambda text, at, byte: types.uint64)
def _byte_mask(call: _Call) -> Any:
    wanted = call.argument(2, Vector(types.uint8, 64))
    equal = call.builder.icmp_unsigned("==", call.load(wanted.type), wanted)
    return call.builder.bitcast(equal, _WORD)


@_rule(simd.trailing_zeros, lambda word: types.uint64)
def _trailing_zeros(call: _Call) -> Any:
    return call.builder.cttz(call.argument(0, types.uint64), ir.IntType(1)(0))


@_rule(simd.range_mask, lambda text, at, low, high: types.uint64)
def _range_mask(call: _Call) -> Any:
    builder = call.builder
    low, high = (call.argument(at, Vector(types.uint8, 32)) for at in (2, 3))
    above_low = builder.sub(call.load(low.type), low)  # wraps around for the bytes below
    inside = builder.icmp_unsigned("<=", above_low, builder.sub(high, low))
    return builder.zext(builder.bitcast(inside, _INT), _WORD)


@_rule(simd.count_ones, lambda word: types.int64)
def _count_ones(call: _Call) -> Any:
    return call.builder.ctpop(call.argument(0, types.uint64))

"""Vectors of eight floats for Numba, whose own vectoriser gives up on these kernels.

LLVM maps them to whatever the CPU has. Arithmetic mixes them with numbers, and a comparison gives
ones and zeros. A place in an array is a tuple of indices, or a count of floats from its first
element. Places are not checked, and a negative one does not wrap around.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from st_stereo_ros.models import layers
from st_stereo_ros.runtime.cpu.compiling import inline, intrinsic

LANES = 8
Vector = Any
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(cgutils.int32_t, LANES)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType(f'{LANES} x float32')
extending.register_model(_VectorType)(
    functools.partial(extending.models.PrimitiveModel, be_type=_FLOATS)
)


def emit_repeated(builder: Any, number: Any, lanes: int = LANES) -> Any:
    """Emit a vector that has one number in every lane."""
    blank = ir.VectorType(number.type, lanes)(ir.Undefined)
    first = builder.insert_element(blank, number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(cgutils.int32_t, lanes)(None))


def emit_choice(order: str, builder: Any, first: Any, second: Any) -> Any:
    """Emit the first vector where it is in that order to the second, which wins against NaN."""
    return builder.select(builder.fcmp_ordered(order, first, second), first, second)


def _emit_shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    mask = ir.VectorType(cgutils.int32_t, len(order))(list(order))
    return builder.shuffle_vector(first, second, mask)


def emit_pair_sums(builder: Any, first: Any, second: Any, apart: int = 1) -> Any:
    """Emit the sums of lanes that are one or four apart, in the order that AVX makes cheaply."""
    lower = (0, 2, 8, 10, 4, 6, 12, 14) if apart == 1 else (0, 1, 2, 3, 8, 9, 10, 11)
    upper = _emit_shuffle(builder, first, second, [lane + apart for lane in lower])
    # Without the fence this would become x86's horizontal addition, which is slower.
    upper = _emit_call('arithmetic.fence', builder, upper)
    return builder.fadd(_emit_shuffle(builder, first, second, lower), upper)


def _emit_comparison(order: str, builder: Any, first: Any, second: Any) -> Any:
    return builder.uitofp(builder.fcmp_ordered(order, first, second), _FLOATS)


def _emit_call(name: str, builder: Any, *values: Any, result: Any = _FLOATS) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f'llvm.{name}.v{LANES}f32')
    return builder.call(function, values, fastmath=('reassoc',))


def _operation(count: int, emit: Callable, result: Any = _VECTOR) -> Any:
    """Return a function for kernels, of `count` vectors or numbers, that `emit` computes."""

    def function() -> None:
        raise TypeError('vectors exist only inside kernels')

    extending.type_callable(function)(lambda _: lambda a=None, b=None, c=None: result)
    extending.lower_builtin(function, *[types.Any] * count)(_lowering(emit))
    return function


def _lowering(emit: Callable) -> Callable:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value
            if kind == _VECTOR
            else emit_repeated(builder, context.cast(builder, value, kind, types.float32))
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *vectors)

    return lower


def _extend(function: Callable, emit: Callable) -> None:
    """Give one of Python's operators a meaning where an operand is a vector."""
    extending.type_callable(function)(
        lambda _: lambda a, b=None: _VECTOR if _VECTOR in (a, b) else None
    )
    for kinds in ([_VectorType], [_VectorType, types.Any], [types.Number, _VectorType]):
        extending.lower_builtin(function, *kinds)(_lowering(emit))


for _plain, _in_place, _emit in (
    (operator.add, operator.iadd, ir.IRBuilder.fadd),
    (operator.sub, operator.isub, ir.IRBuilder.fsub),
    (operator.mul, operator.imul, ir.IRBuilder.fmul),
    (operator.truediv, operator.itruediv, ir.IRBuilder.fdiv),
):
    _extend(_plain, _emit)
    _extend(_in_place, _emit)
for _name, _order in (('lt', '<'), ('le', '<='), ('gt', '>'), ('ge', '>=')):
    _extend(getattr(operator, _name), functools.partial(_emit_comparison, _order))
_extend(operator.neg, ir.IRBuilder.fneg)
_extend(abs, functools.partial(_emit_call, 'fabs'))

full = _operation(1, lambda _, value: value)
lanes = _operation(0, lambda _: _FLOATS([float(lane) for lane in range(LANES)]))
maximum = _operation(2, functools.partial(emit_choice, '>'))
minimum = _operation(2, functools.partial(emit_choice, '<'))
floor, sqrt = (_operation(1, functools.partial(_emit_call, name)) for name in ('floor', 'sqrt'))
where = _operation(
    3, lambda b, mask, yes, no: b.select(b.fcmp_unordered('!=', mask, _FLOATS(None)), yes, no)
)
total = _operation(
    1,
    lambda b, value: _emit_call(
        'vector.reduce.fadd', b, ir.FloatType()(-0.0), value, result=ir.FloatType()
    ),
    types.float32,
)
_pair_sums = _operation(2, emit_pair_sums)
_half_sums = _operation(2, functools.partial(emit_pair_sums, apart=4))
_as_bits = _operation(1, lambda b, value: b.bitcast(b.fptosi(value, _INTEGERS), _FLOATS))


def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the pointer to the place that a function's first two arguments name."""
    kind, place = signature.args[:2]
    array = context.make_array(kind)(context, builder, values[0])
    if not isinstance(place, types.BaseTuple):
        return builder.gep(array.data, [context.cast(builder, values[1], place, types.intp)])
    pairs = zip(cgutils.unpack_tuple(builder, values[1]), signature.args[1], strict=True)
    indices = [context.cast(builder, index, each, types.intp) for index, each in pairs]
    return cgutils.get_item_pointer(context, builder, kind, array, indices)


@intrinsic
def address(_: Any, array: Any, place: Any) -> Any:
    """Return the address of a place."""

    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.ptrtoint(_pointer(context, builder, *call), cgutils.intp_t)

    return types.intp(array, place), emit


@intrinsic
def load(_: Any, array: Any, place: Any) -> Any:
    """Return the floats, or bytes as floats, that lie in memory from a place on."""

    def emit(context: Any, builder: Any, *call: Any) -> Any:
        pointer = _pointer(context, builder, *call)
        stored = ir.VectorType(context.get_data_type(array.dtype), LANES)
        found = builder.load(builder.bitcast(pointer, stored.as_pointer()), align=1)
        return found if stored == _FLOATS else builder.uitofp(found, _FLOATS)

    return _VECTOR(array, place), emit


@intrinsic
def read(_: Any, array: Any, place: Any) -> Any:
    """Return the float at a place, in every lane."""

    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return emit_repeated(builder, builder.load(_pointer(context, builder, *call)))

    return _VECTOR(array, place), emit


@intrinsic
def prefetch(_: Any, array: Any, place: Any) -> Any:
    """Ask for a place to be brought into the cache. It need not exist."""

    def emit(context: Any, builder: Any, *call: Any) -> None:
        pointer = builder.bitcast(_pointer(context, builder, *call), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic('llvm.prefetch', [pointer.type], kind)
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 3, 1))])

    return types.void(array, place), emit


@intrinsic
def store(_: Any, array: Any, place: Any, vector: Any) -> Any:
    """Write a vector into memory from a place on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)

    return types.void(array, place, _VECTOR), emit


@intrinsic
def store_halves(_: Any, array: Any, place: Any, apart: Any, vector: Any) -> Any:
    """Write a vector's first half from a place on, and its second so many floats later."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = _pointer(context, builder, signature, values)
        for start, pointer in ((0, first), (LANES // 2, builder.gep(first, [values[2]]))):
            half = _emit_shuffle(builder, values[3], values[3], range(start, start + LANES // 2))
            builder.store(half, builder.bitcast(pointer, half.type.as_pointer()), align=4)

    return types.void(array, place, types.intp, _VECTOR), emit


@intrinsic
def gather(_: Any, array: Any, place: Any, offsets: Any) -> Any:
    """Return the floats that lie a vector of whole numbers after a place."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _pointer(context, builder, signature, values)
        whole, found = builder.fptosi(values[2], _INTEGERS), _FLOATS(ir.Undefined)
        for lane in map(cgutils.int32_t, range(LANES)):
            number = builder.load(builder.gep(pointer, [builder.extract_element(whole, lane)]))
            found = builder.insert_element(found, number, lane)
        return found

    return _VECTOR(array, place, _VECTOR), emit


squash = inline(layers.squash)


@inline
def totals(array: Any, at: int, factors: Vector) -> Vector:
    """Return the scalar products with `factors` of the eight vectors from a place on."""
    return _half_sums(_four_totals(array, at, factors), _four_totals(array, at + 32, factors))


@inline
def _four_totals(array: Any, at: int, factors: Vector) -> Vector:
    first = _pair_sums(load(array, at) * factors, load(array, at + 8) * factors)
    return _pair_sums(
        first, _pair_sums(load(array, at + 16) * factors, load(array, at + 24) * factors)
    )


@inline
def clamp(value: Vector, low: float, high: float) -> Vector:
    """Limit a vector. NaN becomes `low`."""
    return minimum(maximum(value, low), high)


@inline
def exp(value: Vector, low: float, high: float) -> Vector:
    """Return the exponential within 3 in a million, of a value clamped inside -87..87."""
    power = minimum(maximum(value, low), high) * (1 / math.log(2))
    whole = floor(power)
    x = power - whole
    rest = (((0.01353417 * x + 0.05201146) * x + 0.24144275) * x + 0.69300383) * x + 1.0000026
    return rest * _as_bits(whole * 2**23 + 127 * 2**23)


@inline
def sigmoid(value: Vector) -> Vector:
    """Return the logistic function. NaN counts as no chance."""
    return 1 / (1 + exp(-maximum(value, -80), -80, 80))

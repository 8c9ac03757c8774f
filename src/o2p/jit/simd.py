"""Fixed-width float32 vectors for Numba kernels.

Numba's vectoriser leaves short loops scalar and keeps no accumulators in registers across an outer loop. A
`VectorType` value is an LLVM vector, which the compiler maps onto the target's SIMD registers. `+`, `-` and `*`
work between vectors, and between a vector and a number on its right. Offsets count elements from the start of a
C-contiguous array and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba.extending
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from o2p.jit.float16_codegen import emit_widen
from o2p.jit.options import FASTMATH_FLAGS

intrinsic: Any = numba.extending.intrinsic  # its stubs do not model that callers omit the first argument
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class VectorType(types.Type):
    """The Numba type of a vector of `width` float32 values."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"float32x{width}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: VectorType) -> None:
        super().__init__(manager, lanes, ir.VectorType(_FLOAT, lanes.width))


def _get_vector_pointer(context: Any, builder: Any, signature: Any, args: Any, vector_type: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), vector_type.as_pointer())


def _broadcast_scalar(context: Any, builder: Any, value: Any, value_type: Any, width: int) -> Any:
    if isinstance(value_type, VectorType):
        return value
    undefined = ir.Constant(ir.VectorType(_FLOAT, width), ir.Undefined)
    first = builder.insert_element(undefined, context.cast(builder, value, value_type, types.float32), _INT(0))
    return builder.shuffle_vector(first, undefined, ir.Constant(ir.VectorType(_INT, width), None))


def _call_llvm_intrinsic(builder: Any, name: str, result: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{args[-1].type.count}f32")
    return builder.call(function, args, fastmath=FASTMATH_FLAGS)


@intrinsic(prefer_literal=True)
def load_vector(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """Return `width` (a literal) values from `offset` of `array`: float32, int8, or float16 viewed as uint16."""
    if not isinstance(width, types.IntegerLiteral) or array.dtype not in (types.float32, types.uint16, types.int8):
        return None
    count = width.literal_value

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored_type = ir.VectorType(context.get_data_type(array.dtype), count)
        pointer = _get_vector_pointer(context, builder, signature, args, stored_type)
        value = builder.load(pointer, align=array.dtype.bitwidth // 8, typ=stored_type)
        if array.dtype == types.int8:
            return builder.sitofp(value, ir.VectorType(_FLOAT, count))
        return emit_widen(context, builder, value) if array.dtype == types.uint16 else value

    return VectorType(count)(array, offset, width), emit


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write the vector `value` at `offset` of the float32 `array`."""
    if array.dtype != types.float32:
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _get_vector_pointer(context, builder, signature, args, args[2].type), align=4)
        return context.get_dummy_value()

    return types.none(array, offset, value), emit


@intrinsic(prefer_literal=True)
def make_zero_vector(_: Any, width: Any) -> Any:
    """Return a vector of `width` (a literal) zeros."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    return VectorType(width.literal_value)(width), lambda *_: ir.Constant(
        ir.VectorType(_FLOAT, width.literal_value), None
    )


@intrinsic
def concatenate_vectors(_: Any, left: Any, right: Any) -> Any:
    """Return the concatenation of `left` and `right`, two vectors of equal width."""
    shuffle_mask = ir.Constant(ir.VectorType(_INT, 2 * left.width), list(range(2 * left.width)))
    return VectorType(2 * left.width)(left, right), lambda _, builder, __, args: builder.shuffle_vector(
        *args, shuffle_mask
    )


@intrinsic
def reduce_sum(_: Any, value: Any) -> Any:
    """Return the float32 sum of the elements of the vector `value`, in unspecified order."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _call_llvm_intrinsic(builder, "vector.reduce.fadd", _FLOAT, _FLOAT(0), args[0])

    return types.float32(value), emit


@intrinsic
def compute_sqrt(_: Any, value: Any) -> Any:
    """Return the elementwise square root of the vector `value`."""
    return value(value), lambda _, builder, __, args: _call_llvm_intrinsic(builder, "sqrt", args[0].type, args[0])


def _make_binary_intrinsic(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return combine(
                builder, args[0], _broadcast_scalar(context, builder, args[1], signature.args[1], left.width)
            )

        return left(left, right), emit

    return operation


def _overload_operator(symbol: Any, instruction: str) -> None:
    operation = _make_binary_intrinsic(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=FASTMATH_FLAGS))
    overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if isinstance(a, VectorType) else None)


compute_minimum = _make_binary_intrinsic(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")

"""LLVM IR for conversions between float16 bit patterns and float32.

On a target without conversion instructions, LLVM lowers `fpext` and `fptrunc` to runtime calls that Numba does not
link. Such a target gets integer code with bit-identical results. The choice is made at compile time.
"""

from functools import partial
from typing import Any

from llvmlite import ir

_INT16, _INT32, _FLOAT32 = ir.IntType(16), ir.IntType(32), ir.FloatType()
_MANTISSA_SHIFT = 23 - 10
_EXPONENT_OFFSET = (127 - 15) << 23  # the difference of the exponent biases, in float32 position
_FLOAT16_MIN_NORMAL, _FLOAT16_INFINITY, _FLOAT16_QUIET_NAN = 0x0400, 0x7C00, 0x7E00
_FLOAT32_INFINITY, _FLOAT32_QUIET_NAN = 0x7F800000, 0x7FC00000


def has_native_float16(context: Any) -> bool:
    """Return whether the target of the Numba `context` has float16 conversion instructions."""
    triple, _, features = context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or {"+avx", "+f16c"} <= set(features.split(","))


def emit_widen(context: Any, builder: Any, bits: Any) -> Any:
    """Emit the exact conversion of `bits`, an `<n x i16>` of float16 patterns, and return the `<n x float>`."""
    width = bits.type.count
    float_type, integer_type = ir.VectorType(_FLOAT32, width), ir.VectorType(_INT32, width)
    if has_native_float16(context):
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), width)), float_type)

    def splat(value: int) -> Any:
        return ir.Constant(integer_type, [value] * width)

    bits = builder.zext(bits, integer_type)
    magnitude = builder.and_(bits, splat(0x7FFF))
    shifted = builder.shl(magnitude, splat(_MANTISSA_SHIFT))
    subnormal = builder.fmul(builder.sitofp(magnitude, float_type), ir.Constant(float_type, [2.0**-24] * width))
    result = builder.add(shifted, splat(_EXPONENT_OFFSET))
    for comparison, limit, special_result in (
        ("<", _FLOAT16_MIN_NORMAL, builder.bitcast(subnormal, integer_type)),
        ("==", _FLOAT16_INFINITY, splat(_FLOAT32_INFINITY)),
        (">", _FLOAT16_INFINITY, builder.or_(shifted, splat(_FLOAT32_QUIET_NAN))),
    ):
        result = builder.select(builder.icmp_unsigned(comparison, magnitude, splat(limit)), special_result, result)
    sign = builder.shl(builder.xor(bits, magnitude), splat(16))
    return builder.bitcast(builder.or_(result, sign), float_type)


def emit_narrow(context: Any, builder: Any, value: Any) -> Any:
    """Emit the rounding of the `float` `value` to the nearest float16, ties to even, and return its `i16` pattern."""
    if has_native_float16(context):
        return builder.bitcast(builder.fptrunc(value, ir.HalfType()), _INT16)
    constant = partial(ir.Constant, _INT32)
    bits = builder.bitcast(value, _INT32)
    magnitude = builder.and_(bits, constant(0x7FFFFFFF))
    truncated = builder.lshr(magnitude, constant(_MANTISSA_SHIFT))
    # Add just under half a unit in the last place, plus 1 if the truncated mantissa is odd.
    increment = builder.add(builder.and_(truncated, constant(1)), constant(0xFFF - _EXPONENT_OFFSET))
    result = builder.lshr(builder.add(magnitude, increment), constant(_MANTISSA_SHIFT))
    # Float32 values from 0.5 are spaced like float16 subnormals, so adding 0.5 (0x3F000000) does the rounding.
    rounded = builder.fadd(builder.bitcast(magnitude, _FLOAT32), _FLOAT32(0.5))
    subnormal = builder.sub(builder.bitcast(rounded, _INT32), constant(0x3F000000))
    nan = builder.or_(builder.and_(truncated, constant(0x3FF)), constant(_FLOAT16_QUIET_NAN))
    for comparison, limit, special_result in (
        ("<", (_FLOAT16_MIN_NORMAL << _MANTISSA_SHIFT) + _EXPONENT_OFFSET, subnormal),
        (">=", (_FLOAT16_INFINITY << _MANTISSA_SHIFT) + _EXPONENT_OFFSET, constant(_FLOAT16_INFINITY)),
        (">", _FLOAT32_INFINITY, nan),
    ):
        result = builder.select(builder.icmp_unsigned(comparison, magnitude, constant(limit)), special_result, result)
    sign = builder.lshr(builder.xor(bits, magnitude), constant(16))
    return builder.trunc(builder.or_(result, sign), _INT16)

"""Array conversions between float16 and float32, with SIMD instructions that NumPy does not use."""

from typing import Any

import numpy as np
from numba import types

from o2p.jit.float16_codegen import emit_narrow
from o2p.jit.options import jit_strict
from o2p.jit.simd import intrinsic, load_vector, store_vector

_VECTOR_WIDTH = 64


@intrinsic
def _round_to_float16_bits(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return emit_narrow(context, builder, args[0])

    return types.uint16(types.float32), emit


@jit_strict
def _narrow_array(values: np.ndarray, bits: np.ndarray) -> None:
    for index in range(len(values)):
        bits[index] = _round_to_float16_bits(values[index])


def convert_to_float16(values: np.ndarray) -> np.ndarray:
    """Return the float32 array `values` as float16 of the same shape, rounded to nearest with ties to even."""
    out = np.empty(values.shape, np.float16)
    _narrow_array(values.ravel(), out.view(np.uint16).ravel())
    return out


def get_kernel_view(rows: np.ndarray) -> np.ndarray:
    """Return a view of the array `rows` for a kernel. Numba lacks float16, so that becomes uint16.

    The view is read-only, so that writable and memory-mapped arrays share one compiled signature.
    """
    view = rows.view(np.uint16 if rows.dtype == np.float16 else rows.dtype)
    view.flags.writeable = False
    return view


@jit_strict
def _widen_array(source: np.ndarray, out: np.ndarray) -> None:
    vectorized_length = len(out) - len(out) % _VECTOR_WIDTH
    for index in range(0, vectorized_length, _VECTOR_WIDTH):
        store_vector(out, index, load_vector(source, index, _VECTOR_WIDTH))
    for index in range(vectorized_length, len(out)):
        store_vector(out, index, load_vector(source, index, 1))


def copy_to_float32(source: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Copy the float16 array `source` into `out`, a C-contiguous float32 array of the same shape, and return `out`."""
    assert out.shape == source.shape and out.flags.c_contiguous
    _widen_array(get_kernel_view(source.ravel()), out.ravel())
    return out


def convert_to_float32(rows: np.ndarray) -> np.ndarray:
    """Return the array `rows` as float32 of the same shape. A float32 array is not copied."""
    if rows.dtype != np.float16:
        return rows.astype(np.float32, copy=False)
    return copy_to_float32(rows, np.empty(rows.shape, np.float32))

"""The tiled Gram matrix X^T X, for X of about 143 columns.

At this size, BLAS spends half its time on packing and symmetrization. Here X stays packed as *panels* of shape (columns
/ TILE_SIDE, rows, TILE_SIDE), in which a tile is one contiguous SIMD vector that fits the registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, config

from o2p.jit.options import jit_fastmath
from o2p.jit.simd import intrinsic, load_vector, make_zero_vector, store_vector

_CONFIGURED_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]  # None unless a target CPU is configured
_CPU_FEATURES = codegen.get_host_cpu_features() if _CONFIGURED_FEATURES is None else _CONFIGURED_FEATURES
TILE_SIDE = 16 if "+avx512f" in _CPU_FEATURES else 8  # the largest tile that fits the registers
TILE_SIZE = TILE_SIDE * TILE_SIDE
_CACHE_LINE_BYTES = 64  # a load that spans two cache lines takes twice as long


def _shuffle_lanes(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """Return the given `lanes` of the concatenation of the vectors `first` and `second`."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes)))


def _split_rows(builder: Any, tile: Any) -> list[Any]:
    return [
        _shuffle_lanes(builder, tile, tile, range(start, start + TILE_SIDE)) for start in range(0, TILE_SIZE, TILE_SIDE)
    ]


def _concatenate_rows(builder: Any, rows: list[Any]) -> Any:
    while len(rows) > 1:
        rows = [
            _shuffle_lanes(builder, a, b, range(2 * a.type.count)) for a, b in zip(rows[::2], rows[1::2], strict=True)
        ]
    return rows[0]


@intrinsic
def _add_outer_product(_: Any, tile: Any, array: Any, offset: Any, right: Any) -> Any:
    """Return `tile` plus the outer product of the TILE_SIDE values at `offset` of `array` and the vector `right`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left = builder.gep(context.make_array(signature.args[1])(context, builder, args[1]).data, [args[2]])
        vector_type, rows = args[3].type, _split_rows(builder, args[0])
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector_type, [vector_type] * 3), f"llvm.fmuladd.v{TILE_SIDE}f32"
        )
        for i, row in enumerate(rows):
            factor = builder.insert_element(
                vector_type(None), builder.load(cgutils.gep(builder, left, i)), ir.IntType(32)(0)
            )
            rows[i] = builder.call(
                multiply_add, [_shuffle_lanes(builder, factor, factor, [0] * TILE_SIDE), args[3], row]
            )
        return _concatenate_rows(builder, rows)

    return tile(tile, array, offset, right), emit_ir


@intrinsic
def transpose_tile(_: Any, tile: Any) -> Any:
    """Return the transpose of `tile`, a row-major (TILE_SIDE, TILE_SIDE) matrix in one vector."""

    def emit_ir(_: Any, builder: Any, __: Any, args: Any) -> Any:
        rows, half = _split_rows(builder, args[0]), TILE_SIDE // 2
        interleavings = [[start + i + side for i in range(half) for side in (0, TILE_SIDE)] for start in (0, half)]
        for _ in range(half.bit_length()):  # each pass moves one bit from the row index to the column index
            rows = [
                _shuffle_lanes(builder, rows[i], rows[i + half], lanes) for i in range(half) for lanes in interleavings
            ]
        return _concatenate_rows(builder, rows)

    return tile(tile), emit_ir


@jit_fastmath
def allocate_panels(row_count: int, column_count: int) -> np.ndarray:
    """Return zeroed, cache-line-aligned float32 panels for a (`row_count`, `column_count`) matrix, padded to tiles."""
    shape = -(-column_count // TILE_SIDE), -(-row_count // TILE_SIDE) * TILE_SIDE, TILE_SIDE
    size = shape[0] * shape[1] * TILE_SIDE
    buffer = np.zeros(size + _CACHE_LINE_BYTES // 4, np.float32)
    start = -np.int64(buffer.ctypes.data) % _CACHE_LINE_BYTES // 4
    return buffer[start : start + size].reshape(shape)


@jit_fastmath
def get_panel_offset(panels: np.ndarray, row: int, panel: int) -> int:
    """Return the flat offset in `panels` of the TILE_SIDE values of `row` in `panel`."""
    return (panel * panels.shape[1] + row) * TILE_SIDE


@jit_fastmath
def write_panel_row(source: np.ndarray, panels: np.ndarray, row: int) -> None:
    """Copy the (columns,) float32 vector `source` to `row` of `panels`."""
    full_panel_count = len(source) // TILE_SIDE
    for panel in range(full_panel_count):
        store_vector(panels, get_panel_offset(panels, row, panel), load_vector(source, panel * TILE_SIDE, TILE_SIDE))
    for k in range(len(source) % TILE_SIDE):
        panels[full_panel_count, row, k] = source[np.uint64(full_panel_count * TILE_SIDE + k)]


@jit_fastmath
def compute_gram_tile(panels: np.ndarray, row_count: int, i: int, j: int) -> Any:
    """Return tile (`i`, `j`) of X^T X as one vector, where X is the first `row_count` rows of `panels`."""
    tile = make_zero_vector(TILE_SIZE)
    for row in range(row_count):
        tile = _add_outer_product(
            tile,
            panels,
            get_panel_offset(panels, row, i),
            load_vector(panels, get_panel_offset(panels, row, j), TILE_SIDE),
        )
    return tile


@jit_fastmath
def pack_panels(panels: np.ndarray, dims: int, out: np.ndarray) -> None:
    """Copy the upper triangle of the (`dims`, `dims`) matrix in `panels` to `out`, in `np.triu_indices` order."""
    row_buffer, start = np.empty(len(panels) * TILE_SIDE, np.float32), 0
    for row in range(dims):
        for panel in range(row // TILE_SIDE, len(panels)):
            store_vector(
                row_buffer, panel * TILE_SIDE, load_vector(panels, get_panel_offset(panels, row, panel), TILE_SIDE)
            )
        for k in range(dims - row):
            out[np.uint64(start + k)] = row_buffer[np.uint64(row + k)]
        start += dims - row

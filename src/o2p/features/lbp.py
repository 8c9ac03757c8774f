"""Uniform local binary patterns as in VLFeat: one 58-bin histogram per cell."""

import numpy as np

from o2p.jit.options import jit_fastmath
from o2p.jit.simd import compute_sqrt, load_vector, reduce_sum, store_vector

LBP_DIMS = 58
_HISTOGRAM_STRIDE = 64  # histograms are padded to the SIMD vector width
# Bit k compares the neighbour at this (row, column) offset: clockwise from the east.
_NEIGHBOUR_OFFSETS = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))


def _build_bin_table() -> np.ndarray:
    table = np.full(256, 57, np.uint8)
    table[[0, 255]] = 56
    for first_bit in range(8):
        for length in range(1, 8):
            bit_run = ((1 << length) - 1) << first_bit
            table[(bit_run | bit_run >> 8) & 255] = 7 * first_bit + length - 1
    return table


_BIN_TABLE = _build_bin_table()


def compute_lbp_bins(grey: np.ndarray) -> np.ndarray:
    """Return the (H - 2, W - 2) uint8 uniform-LBP bin of each interior pixel of an (H, W) uint8 `grey` image."""
    height, width = grey.shape
    centre = grey[1:-1, 1:-1]
    code = np.zeros(centre.shape, np.uint8)
    for bit, (dy, dx) in enumerate(_NEIGHBOUR_OFFSETS if centre.size else ()):
        code += (grey[1 + dy : height - 1 + dy, 1 + dx : width - 1 + dx] > centre) * np.uint8(1 << bit)
    return _BIN_TABLE[code]


@jit_fastmath
def write_lbp_histograms(bins: np.ndarray, cell_size: int, cells_per_row: int, out: np.ndarray) -> None:
    """Write the square root of each cell's L1-normalized histogram to the first 58 columns of `out`.

    `bins` comes from `compute_lbp_bins`. `out` is float32 with one row per cell, in row-major order with
    `cells_per_row` cells of `cell_size` pixels. Each pixel votes bilinearly into its four nearest cells.
    """
    if len(out) == 0:
        return
    position = ((np.arange(1, max(bins.shape) + 1) + 0.5) / cell_size + 0.5).astype(np.float32)  # 1 padding cell
    cell_index = position.astype(np.uint32)
    fraction = position - np.floor(position)
    # Two rows of cells accumulate votes at a time; the upper one is written once all its pixel rows are processed.
    upper_cells = np.zeros((cells_per_row + 3) * _HISTOGRAM_STRIDE, np.float32)
    lower_cells = np.zeros_like(upper_cells)
    y = 0
    for row in range(len(out) // cells_per_row + 1):
        while y < len(bins) and cell_index[y] == row:
            lower_weight, upper_weight = fraction[y], np.float32(1) - fraction[y]
            for x in range(bins.shape[1]):
                left = np.uint64(cell_index[x] * _HISTOGRAM_STRIDE + bins[y, x])
                right, left_weight = left + np.uint64(_HISTOGRAM_STRIDE), np.float32(1) - fraction[x]
                upper_cells[left] += upper_weight * left_weight
                upper_cells[right] += upper_weight * fraction[x]
                lower_cells[left] += lower_weight * left_weight
                lower_cells[right] += lower_weight * fraction[x]
            y += 1
        for column in range(cells_per_row if row else 0):
            votes = load_vector(upper_cells, (column + 1) * _HISTOGRAM_STRIDE, _HISTOGRAM_STRIDE)
            store_vector(upper_cells, 0, compute_sqrt(votes * (1 / (reduce_sum(votes) + 1e-10))))
            target = out[(row - 1) * cells_per_row + column]
            for k in range(LBP_DIMS):
                target[k] = upper_cells[k]
        upper_cells, lower_cells = lower_cells, upper_cells
        lower_cells[:] = 0

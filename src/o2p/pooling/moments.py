"""Sums and maxima of x and x x^T over regions, cached per superpixel."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from o2p.jit.options import jit_fastmath
from o2p.jit.simd import load_vector, store_vector
from o2p.pooling.tiles import (
    TILE_SIDE,
    TILE_SIZE,
    allocate_panels,
    compute_gram_tile,
    get_panel_offset,
    pack_panels,
    write_panel_row,
)

_MAX_BLOCK_BYTES = 24 << 20  # memory limit of the per-superpixel statistics
_ROW_BATCH_SIZE = 64  # 64 rows of 143 values fit the L1 cache


def get_triangle_size(dims: int) -> int:
    """Return d (d + 1) / 2, the entry count of the upper triangle of a matrix with d = `dims` rows."""
    return dims * (dims + 1) // 2


@jit_fastmath
def unpack_triangle(triangle: np.ndarray, out: np.ndarray) -> None:
    """Fill the symmetric (d, d) matrix `out` from its packed upper `triangle`, in `np.triu_indices` order."""
    start = 0
    for i in range(len(out)):
        source, row, column = triangle[start:], out[i, i:], out[i:, i]
        for j in range(len(row)):
            row[j] = column[j] = source[j]
        start += len(row)


@jit_fastmath
def _sum_outer_products(values: np.ndarray, order: np.ndarray, bounds: np.ndarray, out: np.ndarray) -> None:
    dims = values.shape[1]
    gathered, accumulator = allocate_panels(_ROW_BATCH_SIZE, dims), allocate_panels(dims, dims)
    for superpixel in range(len(out)):
        for start in range(bounds[superpixel], bounds[superpixel + 1], _ROW_BATCH_SIZE):
            row_count = min(_ROW_BATCH_SIZE, bounds[superpixel + 1] - start)
            for row in range(row_count):
                write_panel_row(values[order[start + row]], gathered, row)
            for i in range(len(accumulator)):
                for j in range(i, len(accumulator)):
                    tile, offset = (
                        compute_gram_tile(gathered, row_count, i, j),
                        get_panel_offset(accumulator, i * TILE_SIDE, j),
                    )
                    store_vector(
                        accumulator,
                        offset,
                        tile + load_vector(accumulator, offset, TILE_SIZE) if start > bounds[superpixel] else tile,
                    )
        pack_panels(accumulator, dims, out[superpixel])


def compute_outer_mean(values: np.ndarray) -> np.ndarray:
    """Return the (d, d) float32 mean of x x^T over the rows x of (n, d) `values`, with n >= 1."""
    row_count, dims = values.shape
    packed, mean = np.empty((1, get_triangle_size(dims)), np.float32), np.empty((dims, dims), np.float32)
    _sum_outer_products(
        np.ascontiguousarray(values, np.float32), np.arange(row_count), np.array([0, row_count]), packed
    )
    unpack_triangle(packed[0] / row_count, mean)
    return mean


@jit_fastmath
def update_outer_maximum(left: np.ndarray, right: np.ndarray, maxima: np.ndarray) -> None:
    """Set maxima[i, j] = max(maxima[i, j], left[n, i] * right[n, j]) for every row n, in place."""
    for n in range(len(left)):
        row = right[n]
        for i in range(left.shape[1]):
            factor, target = left[n, i], maxima[i]
            for j in range(len(row)):
                target[j] = max(target[j], factor * row[j])


def compute_outer_maximum(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the (a, b) float32 element-wise maximum of l r^T over paired rows of (n, a) `left` and (n, b) `right`."""
    maxima = np.full((left.shape[1], right.shape[1]), -np.inf, np.float32)
    update_outer_maximum(np.ascontiguousarray(left, np.float32), np.ascontiguousarray(right, np.float32), maxima)
    return maxima


def _iterate_superpixel_blocks(
    superpixel_ids: np.ndarray, members: np.ndarray, statistic_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield blocks of used superpixels: their ids, the row indices sorted by superpixel, and their bounds."""
    is_used = members.sum(axis=0) > 0
    counts = np.bincount(superpixel_ids, minlength=len(is_used)) * is_used
    occupied = np.flatnonzero(counts)
    # NumPy uses radix sort for keys of at most 16 bits.
    keys = np.where(is_used[superpixel_ids], superpixel_ids, len(is_used)).astype(np.min_scalar_type(len(is_used)))
    order = np.argsort(keys, kind="stable")
    bounds = np.concatenate([[0], np.cumsum(counts[occupied])])
    block_size = max(1, _MAX_BLOCK_BYTES // (4 * statistic_size))
    for start in range(0, len(occupied), block_size):
        yield occupied[start : start + block_size], order, bounds[start : start + block_size + 1]


def sum_by_superpixel(values: np.ndarray, superpixel_ids: np.ndarray, superpixel_count: int) -> np.ndarray:
    """Return the (`superpixel_count`, d) float64 sums of (n, d) `values`, grouped by (n,) `superpixel_ids`."""
    sums = np.zeros((superpixel_count, values.shape[1]))
    _accumulate_rows(values, superpixel_ids, sums)
    return sums


@jit_fastmath
def _accumulate_rows(values: np.ndarray, superpixel_ids: np.ndarray, sums: np.ndarray) -> None:
    for n in range(len(values)):
        source, target = values[n], sums[superpixel_ids[n]]
        for j in range(len(source)):
            target[j] += source[j]


def compute_region_outer_sums(
    values: np.ndarray, superpixel_ids: np.ndarray, members: np.ndarray, combine: Callable[..., np.ndarray] = np.matmul
) -> np.ndarray:
    """Return each region's packed sum of x x^T, as (regions, d (d + 1) / 2) float32.

    `values` is (n, d), `superpixel_ids` is (n,) and `members` is (regions, superpixels) bool. `combine` multiplies a
    column block of `members` by the sums of those superpixels.
    """
    values, size = np.ascontiguousarray(values, np.float32), get_triangle_size(values.shape[1])
    sums = np.zeros((len(members), size), np.float32)
    for block, order, bounds in _iterate_superpixel_blocks(superpixel_ids, members, size):
        cached = np.empty((len(block), size), np.float32)
        _sum_outer_products(values, order, bounds, cached)
        sums += combine(members[:, block], cached)
    return sums


def compute_region_maxima(
    values: np.ndarray, superpixel_ids: np.ndarray, members: np.ndarray, outer: bool
) -> np.ndarray:
    """Return each region's float32 maximum of x, (regions, d), or of x x^T if `outer`, (regions, d, d).

    The other parameters are as in `compute_region_outer_sums`. A region without descriptors gets -inf.
    """
    shape = values.shape[1:] * (2 if outer else 1)
    maxima = np.full((len(members), *shape), -np.inf, np.float32)
    for block, order, bounds in _iterate_superpixel_blocks(superpixel_ids, members, int(np.prod(shape))):
        groups = (values[order[start:stop]] for start, stop in pairwise(bounds))
        cached = np.stack([compute_outer_maximum(group, group) if outer else group.max(axis=0) for group in groups])
        for region, is_member in enumerate(members[:, block]):
            np.maximum(maxima[region], cached[is_member].max(axis=0, initial=-np.inf), out=maxima[region])
    return maxima

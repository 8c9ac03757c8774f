"""Correlation of many filters with many feature maps, by Fourier transforms of small tiles.

The maps are packed into one mosaic, so that small maps share tiles. Per frequency, the sum over channels for all
tiles and filters is one matrix product. Transforms of such small tiles are fastest as matrix products too.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from o2p.jit.options import jit_fastmath

# Tiles per matrix product: large enough for BLAS, small enough that their spectra stay in cache.
_BATCH_SIZE = 32


class Responses(NamedTuple):
    """One filter group's responses on all feature maps."""

    mosaic: np.ndarray
    windows: np.ndarray  # (maps, 4): top, left, and exclusive bottom and right

    def get_map_responses(self, index: int) -> np.ndarray:
        """Return map `index`'s full correlation, (rows + filter rows - 1, columns + filter columns - 1, filters).

        At position `filter size - 1`, the filter's top left corner is on the map's.
        """
        return self.mosaic[_make_slices(self.windows[index, :2], self.windows[index, 2:])]


class FilterBank:
    """Groups of filters, each group (filters, rows, cols, channels), all of one size.

    `tile` is the transform's size, odd along both axes. It changes the speed and not the result.
    """

    def __init__(self, groups: Sequence[np.ndarray], tile: tuple[int, int]) -> None:
        self.size = np.array(groups[0].shape[1:3])
        self.tile = np.array(tile)
        self.step = self.tile - self.size + 1
        self._spectra = [self._compute_filter_spectra(group) for group in groups]
        self._inverse_y = _build_inverse_dft_matrix(tile[0], self.step[0])[:, np.arange(tile[0] + 1) != 1].copy()
        self._inverse_x = _build_inverse_dft_matrix(tile[1], self.step[1])

    def correlate_maps(self, maps: Sequence[np.ndarray]) -> Iterator[Responses]:
        """Yield each group's responses on all (rows, columns, channels) `maps`, which are zero-padded.

        Each result overwrites the buffer of the preceding one.
        """
        mosaic, windows, corners = self._build_mosaic(maps)
        batches = np.array_split(corners, -(-len(corners) // _BATCH_SIZE))
        spectra = [self._compute_tile_spectra(mosaic, batch) for batch in batches]
        max_filter_count = max(group.shape[2] for group in self._spectra) // 2
        response_buffer = np.empty(mosaic.shape[0] * mosaic.shape[1] * max_filter_count, np.float32)
        product_buffer = np.empty(spectra[0].shape[0] * _BATCH_SIZE * 2 * max_filter_count, np.float32)
        for group in self._spectra:
            responses = _view_buffer(response_buffer, (*mosaic.shape[:2], group.shape[2] // 2))
            for batch, tiles in zip(batches, spectra, strict=True):
                products = np.matmul(tiles, group, out=_view_buffer(product_buffer, (*tiles.shape[:2], group.shape[2])))
                _invert_tile_spectra(products, self._inverse_y, self._inverse_x, batch, responses)
            yield Responses(responses, windows)

    def _build_mosaic(self, maps: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the packed `maps`, each map's response window, and the corners of the tiles that cover the windows."""
        padding = self.size - 1
        sizes = np.array([features.shape[:2] for features in maps]) + padding
        width = max(sizes[:, 1].max(), np.sqrt(sizes.prod(axis=1).sum()))
        starts = _pack_rectangles(sizes, int(np.ceil(width / self.step[1]) * self.step[1]))
        ends = starts + sizes
        covered = np.zeros(-(-ends.max(axis=0) // self.step), bool)
        mosaic = np.zeros((*(covered.shape * self.step + padding), maps[0].shape[2]), np.float32)
        for features, start, end in zip(maps, starts, ends, strict=True):
            mosaic[_make_slices(start + padding, end)] = features
            covered[_make_slices(start // self.step, -(-end // self.step))] = True
        return mosaic, np.hstack([starts, ends]), np.argwhere(covered) * self.step

    def _compute_tile_spectra(self, mosaic: np.ndarray, corners: np.ndarray) -> np.ndarray:
        """Return (frequencies, tiles, 2 channels), real and imaginary parts interleaved."""
        tiles = np.stack(
            [mosaic[_make_slices(corner, corner + self.tile)] for corner in corners], 2, dtype=np.complex64
        )
        return _compute_rfft2(tiles, self.tile).view(np.float32)

    def _compute_filter_spectra(self, filters: np.ndarray) -> np.ndarray:
        """Return (frequencies, 2 channels, 2 filters): multiplication by the conjugate spectrum, as a real matrix."""
        spectra = _compute_rfft2(filters.transpose(1, 2, 3, 0).astype(np.float32), self.tile)
        real, imaginary = spectra.real, spectra.imag
        blocks = np.stack([np.concatenate([real, -imaginary], axis=2), np.concatenate([imaginary, real], axis=2)], 2)
        return blocks.reshape(len(blocks), -1, 2 * len(filters))


def _make_slices(start: np.ndarray, end: np.ndarray) -> tuple[slice, slice]:
    return slice(start[0], end[0]), slice(start[1], end[1])


def _view_buffer(buffer: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return buffer[: np.prod(shape)].reshape(shape)


def _pack_rectangles(sizes: np.ndarray, width: int) -> np.ndarray:
    """Return the (n, 2) corners of rectangles of (n, 2) `sizes` in a strip of `width`, by skyline packing."""
    skyline = np.zeros(width, int)
    corners = np.empty_like(sizes)
    for corner, (rows, columns) in zip(corners, sizes, strict=True):
        tops = sliding_window_view(skyline, columns).max(axis=1)
        corner[:] = tops.min(), tops.argmin()
        skyline[corner[1] : corner[1] + columns] = corner[0] + rows
    return corners


def _build_dft_matrix(period: int, frequency_count: int, sample_count: int) -> np.ndarray:
    return np.exp(-2j * np.pi * np.outer(np.arange(frequency_count), np.arange(sample_count)) / period).astype(
        np.complex64
    )


def _compute_rfft2(values: np.ndarray, tile: np.ndarray) -> np.ndarray:
    """Return `rfft2` over the first two axes of (rows, cols, a, b), zero-padded to the tile: (frequencies, a, b)."""
    rows, columns, *trailing_shape = values.shape
    dft_matrix = _build_dft_matrix(tile[1], tile[1] // 2 + 1, columns)
    along_x = dft_matrix @ values.reshape(rows, columns, -1)
    return (_build_dft_matrix(tile[0], tile[0], rows) @ along_x.reshape(rows, -1)).reshape(-1, *trailing_shape)


def _build_inverse_dft_matrix(period: int, sample_count: int) -> np.ndarray:
    """Return the first rows of `irfft`'s matrix, for a half spectrum with real and imaginary parts interleaved."""
    dft_matrix = _build_dft_matrix(period, period // 2 + 1, sample_count)
    dft_matrix[1:] *= 2
    return (dft_matrix.T / np.float32(period)).copy().view(np.float32)


@jit_fastmath
def _invert_tile_spectra(
    products: np.ndarray, inverse_y: np.ndarray, inverse_x: np.ndarray, corners: np.ndarray, responses: np.ndarray
) -> None:
    """Write the valid part of each tile's inverse transform into `responses`."""
    (rows, period), (columns, depth), filter_count = inverse_y.shape, inverse_x.shape, responses.shape[2]
    half_depth, one_half = depth // 2, np.float32(0.5)
    folded = np.empty((period, depth * filter_count), np.float32)
    lines = np.empty((rows, depth * filter_count), np.float32)
    for tile in range(len(corners)):
        # Folding frequencies v and -v together leaves real transforms along both axes, at half the cost.
        for u in range(half_depth):
            start = 2 * u * filter_count
            constant, target = products[u, tile], folded[0, start:]
            for i in range(2 * filter_count):
                target[i] = constant[i]
            for v in range(1, period // 2 + 1):
                positive, negative = products[v * half_depth + u, tile], products[(period - v) * half_depth + u, tile]
                even, odd = folded[2 * v - 1, start:], folded[2 * v, start:]
                for i in range(2 * filter_count):
                    even[i] = one_half * (positive[i] + negative[i])
                positive_imaginary, negative_imaginary, odd_imaginary = (
                    positive[filter_count:],
                    negative[filter_count:],
                    odd[filter_count:],
                )
                for i in range(filter_count):
                    odd[i] = one_half * (positive_imaginary[i] - negative_imaginary[i])
                for i in range(filter_count):
                    odd_imaginary[i] = one_half * (negative[i] - positive[i])
        np.dot(inverse_y, folded, lines)
        top, left = corners[tile]
        for y in range(rows):
            np.dot(inverse_x, lines[y].reshape(depth, filter_count), responses[top + y, left : left + columns])

"""The HOG of deformable part models (Felzenszwalb et al., TPAMI 2010)."""

import numpy as np

from o2p.jit.options import jit_fastmath

HOG_ORIENTATION_COUNT = 18
HOG_DIMS = 31
# The source index of each feature of a cell under a horizontal flip.
HOG_FLIP_PERMUTATION = np.array([*range(9, -1, -1), *range(17, 9, -1), 18, *range(26, 18, -1), 29, 30, 27, 28])

_UNSIGNED_BIN_COUNT = HOG_ORIENTATION_COUNT // 2
_MAX_BIN_VALUE = np.float32(0.2)
# Slopes of the boundaries between the five orientation bins of a quadrant.
_BIN_BOUNDARY_SLOPES = tuple(np.tan(np.radians([10, 30, 50, 70])).astype(np.float32))


def compute_hog(image: np.ndarray, cell: int = 8) -> np.ndarray:
    """Return the (round(H / cell) - 2, round(W / cell) - 2, 31) float32 HOG of an (H, W, 3) `image` in 0..255.

    `cell` is the cell size in pixels. A cell has 18 signed orientations, 9 unsigned ones and 4 texture features. The
    border cells only normalize their neighbours, so cell (0, 0) starts at pixel (cell, cell). The result is empty for
    an image of fewer than 3 cells per side.
    """
    return compute_hog_from_gradients(*compute_oriented_gradients(image), cell)


def compute_hog_from_gradients(magnitude: np.ndarray, orientation: np.ndarray, cell: int) -> np.ndarray:
    """Return `compute_hog` for the size `cell` from the (H, W) outputs of `compute_oriented_gradients`."""
    row_count, column_count = (int(side / cell + 0.5) for side in magnitude.shape)
    if min(row_count, column_count) < 3 or min(magnitude.shape) < 3:
        return np.zeros((max(row_count - 2, 0), max(column_count - 2, 0), HOG_DIMS), np.float32)
    return _normalize_histograms(_compute_cell_histograms(magnitude, orientation, cell, row_count, column_count))


def compute_oriented_gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W) float32 gradient magnitude and uint8 orientation bin (of 18) of an (H, W, C) `image`.

    Each pixel uses the central differences of the channel with the largest magnitude. Border pixels are zero.
    """
    return _compute_plane_gradients(np.ascontiguousarray(np.moveaxis(image, 2, 0), dtype=np.float32))


@jit_fastmath
def _compute_plane_gradients(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    channel_count, height, width = planes.shape
    magnitude = np.zeros((height, width), np.float32)
    orientation = np.zeros((height, width), np.uint8)
    inner_width = max(width - 2, 0)
    best_dx, best_dy = np.zeros(inner_width, np.float32), np.zeros(inner_width, np.float32)
    for y in range(1, height - 1):
        energy, bins = magnitude[y, 1:], orientation[y, 1:]
        for channel in range(channel_count):
            left, right = planes[channel, y], planes[channel, y, 2:]
            above, below = planes[channel, y - 1, 1:], planes[channel, y + 1, 1:]
            for x in range(inner_width):
                dx, dy = right[x] - left[x], below[x] - above[x]
                if dx * dx + dy * dy > energy[x]:
                    energy[x], best_dx[x], best_dy[x] = dx * dx + dy * dy, dx, dy
        for x in range(inner_width):
            energy[x] = np.sqrt(energy[x])
            bins[x] = _quantize_orientation(best_dx[x], best_dy[x]) if energy[x] > 0 else 0
    return magnitude, orientation


@jit_fastmath
def _quantize_orientation(dx: float, dy: float) -> int:
    abs_dx, abs_dy = abs(dx), abs(dy)
    bin_index = 0
    for slope in _BIN_BOUNDARY_SLOPES:
        bin_index += abs_dy > slope * abs_dx
    # A vertical gradient is on a bin boundary, and is assigned to the lower bin.
    if dx < 0 or (dx == 0 and dy < 0):
        return _UNSIGNED_BIN_COUNT - bin_index if dy > 0 else _UNSIGNED_BIN_COUNT + bin_index
    return HOG_ORIENTATION_COUNT - bin_index if dy < 0 and bin_index > 0 else bin_index


@jit_fastmath
def _compute_cell_histograms(
    magnitude: np.ndarray, orientation: np.ndarray, cell: int, row_count: int, column_count: int
) -> np.ndarray:
    """Return (rows, 18, columns) bilinear votes. Cells beyond the image replicate its last interior pixel."""
    height, width = magnitude.shape
    # One cell of padding receives the out-of-bounds votes.
    histograms = np.zeros((row_count + 2, HOG_ORIENTATION_COUNT, column_count + 2), np.float32)
    position = (np.arange(column_count * cell) + 0.5) / cell + 0.5
    left_cell = position.astype(np.uint32)
    right_weight = (position - left_cell).astype(np.float32)
    row_votes = np.empty((HOG_ORIENTATION_COUNT, column_count + 2), np.float32)
    for y in range(1, row_count * cell - 1):
        magnitudes, orientations = magnitude[min(y, height - 2)], orientation[min(y, height - 2)]
        row_votes[:] = 0
        for x in range(1, column_count * cell - 1):
            pixel = np.uint32(min(x, width - 2))
            right_vote = magnitudes[pixel] * right_weight[x]
            row_votes[orientations[pixel], left_cell[x]] += magnitudes[pixel] - right_vote
            row_votes[orientations[pixel], left_cell[x] + np.uint32(1)] += right_vote
        centre = (y + 0.5) / cell + 0.5
        lower_weight = np.float32(centre - int(centre))
        votes, upper, lower = row_votes.ravel(), histograms[int(centre)].ravel(), histograms[int(centre) + 1].ravel()
        for i in range(votes.size):
            upper[i] += votes[i] - lower_weight * votes[i]
            lower[i] += lower_weight * votes[i]
    return np.ascontiguousarray(histograms[1:-1, :, 1:-1])


@jit_fastmath
def _normalize_histograms(histograms: np.ndarray) -> np.ndarray:
    row_count, _, column_count = histograms.shape
    energy = np.zeros((row_count, column_count), np.float32)
    for y in range(row_count):
        for o in range(_UNSIGNED_BIN_COUNT):
            for x in range(column_count):
                energy[y, x] += (histograms[y, o, x] + histograms[y, o + _UNSIGNED_BIN_COUNT, x]) ** 2
    blocks = energy[:-1, :-1] + energy[1:, :-1] + energy[:-1, 1:] + energy[1:, 1:]
    gains = np.float32(1) / np.sqrt(blocks + np.float32(1e-4))

    features = np.empty((row_count - 2, column_count - 2, HOG_DIMS), np.float32)
    row_features = np.empty((HOG_DIMS, column_count - 2), np.float32)
    for y in range(row_count - 2):
        row_features[:] = 0
        for block, (row_offset, column_offset) in enumerate(((1, 1), (0, 1), (1, 0), (0, 0))):
            gain, texture = (
                gains[y + row_offset, column_offset:],
                row_features[HOG_ORIENTATION_COUNT + _UNSIGNED_BIN_COUNT + block],
            )
            for o in range(_UNSIGNED_BIN_COUNT):
                positive_bins, negative_bins = histograms[y + 1, o, 1:], histograms[y + 1, o + _UNSIGNED_BIN_COUNT, 1:]
                for x in range(column_count - 2):
                    positive_value, negative_value = (
                        min(positive_bins[x] * gain[x], _MAX_BIN_VALUE),
                        min(negative_bins[x] * gain[x], _MAX_BIN_VALUE),
                    )
                    row_features[o, x] += np.float32(0.5) * positive_value
                    row_features[o + _UNSIGNED_BIN_COUNT, x] += np.float32(0.5) * negative_value
                    row_features[o + HOG_ORIENTATION_COUNT, x] += np.float32(0.5) * min(
                        positive_value + negative_value, _MAX_BIN_VALUE
                    )
                    texture[x] += np.float32(0.2357) * (positive_value + negative_value)
        for x in range(column_count - 2):
            for channel in range(HOG_DIMS):
                features[y, x, channel] = row_features[channel, x]
    return features

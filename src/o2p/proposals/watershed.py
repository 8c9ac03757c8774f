"""The initial region graph of an image: per-pixel colour and texture features, and a watershed."""

import cv2
import numpy as np

from o2p.jit.options import jit_fastmath
from o2p.proposals.feature_names import PIXEL_EDGE_NAMES
from o2p.proposals.graph import COLOUR_COLUMNS, TEXTURE_COLUMNS, RegionGraph, aggregate_edges

_CHROMA_BIN_EDGES = (-14, -4, 4, 14), (-12, -2, 8, 22)  # for a and b, which concentrate near 0
_TEXTURE_BIN_EDGES = (0.7, 2.5)


def _compute_gradients(planes: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    smoothed = cv2.GaussianBlur(planes, (0, 0), sigma)
    return cv2.Sobel(smoothed, -1, 1, 0, ksize=1, scale=0.5), cv2.Sobel(smoothed, -1, 0, 1, ksize=1, scale=0.5)


def _compute_gradient_magnitude(planes: list[np.ndarray], sigma: float) -> np.ndarray:
    return np.sqrt(sum(derivative * derivative for plane in planes for derivative in _compute_gradients(plane, sigma)))


def _compute_pixel_features(lab: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return (H, W, 9) `PIXEL_EDGE_NAMES` except "horizontal_fraction", and the (H, W) texture bins."""
    dx, dy = _compute_gradients(lab[0], 0.8)
    luminance_gradient, chroma_gradient = np.sqrt(dx * dx + dy * dy), _compute_gradient_magnitude(lab[1:], 1.3)
    gradient = np.sqrt(luminance_gradient * luminance_gradient + 4 * chroma_gradient * chroma_gradient)
    local_mean = cv2.GaussianBlur(gradient, (0, 0), 4)
    xx, yy, xy = (cv2.GaussianBlur(product, (0, 0), 2.5) for product in (dx * dx, dy * dy, dx * dy))
    coherence = np.sqrt((xx - yy) ** 2 + 4 * xy * xy) / (xx + yy + np.float32(0.01))
    planes = {
        "gradient": gradient,
        "luminance_gradient": luminance_gradient,
        "chroma_gradient": chroma_gradient,
        "normalized_gradient": gradient / (local_mean + np.float32(0.3)),
        "orientation_coherence": coherence,
        "luminance_gradient_sigma_2": _compute_gradient_magnitude(lab[:1], 2),
        "luminance_gradient_sigma_5": _compute_gradient_magnitude(lab[:1], 5),
        "chroma_gradient_sigma_4": _compute_gradient_magnitude(lab[1:], 4),
        "texture_gradient": _compute_gradient_magnitude([np.log1p(gradient)], 4),
    }
    features = [planes[name] for name in PIXEL_EDGE_NAMES[:-1]]
    orientation = (np.arctan2(dy, dx) * np.float32(8 / np.pi) + np.float32(8.5)).astype(np.uint8) & 7
    return cv2.merge(features), orientation + 8 * _assign_bins(luminance_gradient, _TEXTURE_BIN_EDGES)


def _assign_bins(values: np.ndarray, bin_edges: tuple[float, ...]) -> np.ndarray:
    return np.add.reduce([values > edge for edge in bin_edges], dtype=np.uint8)


@jit_fastmath
def _label_basins(gradient: np.ndarray) -> np.ndarray:
    """Return consecutive (H, W) basin labels by steepest descent over 4-neighbours; the lowest index breaks ties."""
    height, width = gradient.shape
    values, parents = gradient.ravel(), np.empty(height * width, np.int32)
    for y in range(height):
        for x in range(width):
            index = lowest = y * width + x
            for neighbour, is_inside in (
                (index - width, y > 0),
                (index - 1, x > 0),
                (index + 1, x < width - 1),
                (index + width, y < height - 1),
            ):
                if is_inside and (
                    values[neighbour] < values[lowest] or (values[neighbour] == values[lowest] and neighbour < lowest)
                ):
                    lowest = neighbour
            parents[index] = lowest
    labels, count = np.empty(height * width, np.int32), 0
    for pixel in range(len(parents)):
        if parents[pixel] == pixel:
            labels[pixel], count = count, count + 1
    for pixel in range(len(parents)):
        root = parents[pixel]
        while parents[root] != root:
            root = parents[root]
        parents[pixel], labels[pixel] = root, labels[root]
    return labels.reshape(height, width)


_COLOUR_START, _TEXTURE_START = COLOUR_COLUMNS.start, TEXTURE_COLUMNS.start


@jit_fastmath
def _accumulate_pixels(
    labels: np.ndarray,
    lab: np.ndarray,
    features: np.ndarray,
    colour_bins: np.ndarray,
    texture_bins: np.ndarray,
    sums: np.ndarray,
    extents: np.ndarray,
) -> None:
    height, width = labels.shape
    side = np.sqrt(height * width)
    for row in range(height):
        for column in range(width):
            region_sums, extent = sums[labels[row, column]], extents[labels[row, column]]
            y, x = (row + 0.5 - height / 2) / side, (column + 0.5 - width / 2) / side
            lightness, a, b = (
                np.float64(lab[row, column, 0]),
                np.float64(lab[row, column, 1]),
                np.float64(lab[row, column, 2]),
            )
            moments = (1.0, y, x, y * y, x * x, x * y, lightness, a, b, lightness * lightness, a * a, b * b)
            for k in range(12):
                region_sums[k] += moments[k]
            region_sums[12] += features[row, column, 0]
            region_sums[13] += row == 0
            region_sums[14] += column == 0
            region_sums[15] += row == height - 1
            region_sums[16] += column == width - 1
            region_sums[_COLOUR_START + colour_bins[row, column]] += 1
            region_sums[_TEXTURE_START + texture_bins[row, column]] += 1
            extent[0], extent[1] = max(extent[0], -row), max(extent[1], -column)
            extent[2], extent[3] = max(extent[2], row + 1), max(extent[3], column + 1)


def find_boundary_pixel_pairs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two (pairs,) arrays: the flat indices of adjacent pixels that differ in the (H, W) `labels`."""
    above = np.flatnonzero(labels[:-1] != labels[1:])
    left = np.flatnonzero(np.diff(labels, append=labels[:, -1:]))
    return np.concatenate([above, left]), np.concatenate([above + labels.shape[1], left + 1])


def build_watershed_graph(image: np.ndarray) -> tuple[np.ndarray, RegionGraph]:
    """Return the (H, W) int32 watershed basins of the (H, W, 3) uint8 RGB `image`, and their graph."""
    lab = cv2.cvtColor(image * np.float32(1 / 255), cv2.COLOR_RGB2Lab)
    lightness, a, b = cv2.split(lab)
    features, texture_bins = _compute_pixel_features([lightness, a, b])
    labels = _label_basins(cv2.GaussianBlur(features[..., 0], (0, 0), 0.8))
    colour_bins = (
        25 * _assign_bins(lightness, (25, 48, 72))
        + 5 * _assign_bins(a, _CHROMA_BIN_EDGES[0])
        + _assign_bins(b, _CHROMA_BIN_EDGES[1])
    )
    sums = np.zeros((labels.max() + 1, TEXTURE_COLUMNS.stop), np.float32)
    extents = np.full((len(sums), 4), -np.inf, np.float32)
    _accumulate_pixels(labels, lab, features, colour_bins, texture_bins, sums, extents)

    flat_labels, features = labels.ravel(), features.reshape(labels.size, -1)
    first, second = find_boundary_pixel_pairs(labels)
    is_horizontal = second - first > 1
    pair_features = np.column_stack(
        [np.maximum(features.take(first, axis=0), features.take(second, axis=0)), is_horizontal]
    )
    boundaries = aggregate_edges(
        flat_labels[first], flat_labels[second], np.ones(len(first), np.float32), pair_features
    )
    return labels, RegionGraph((image.shape[0], image.shape[1]), sums, extents, *boundaries)

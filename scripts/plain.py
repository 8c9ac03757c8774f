"""Reference descriptors composed from libraries: the oracle of the tests and the baseline of the benchmarks.

It shares no code with the package. SIFT and LBP are VLFeat's; LBP is called through ctypes, since cyvlfeat does not
wrap it.
"""

import ctypes
import ctypes.util
from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
import scipy.linalg
from cyvlfeat.sift import dsift
from PIL import Image
from scipy.ndimage import gaussian_filter

LocalDescriptors = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # values with colour, rows, columns, sizes
MatrixLogarithm = Callable[[np.ndarray], np.ndarray]


def convert_to_grey(image: np.ndarray) -> np.ndarray:
    """Return the (H, W) luma of an (H, W, 3) RGB `image`."""
    return image @ np.array([0.2989, 0.5870, 0.1140], np.float32)


def compute_colour_features(image: np.ndarray) -> np.ndarray:
    """Return the (H, W, 9) RGB, HSV and Lab features of an RGB uint8 `image`, scaled to about 0..1."""
    rgb = image.astype(np.float32) / 255
    hsv = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV) / np.float32([360, 1, 1])
    lab = (cv2.cvtColor(rgb, cv2.COLOR_LRGB2Lab) + np.float32([0, 110, 110])) / np.float32([100, 220, 220])
    return np.dstack([rgb, hsv, lab])


def _concatenate_with_colour(image: np.ndarray, parts: list[LocalDescriptors]) -> LocalDescriptors:
    values, rows, columns, sizes = map(np.concatenate, zip(*parts, strict=True))
    return np.hstack([values, compute_colour_features(image)[rows, columns]]), rows, columns, sizes


def _compute_sift(plane: np.ndarray, size: int, min_size: int, step: int, sigma: float = 0) -> LocalDescriptors:
    pad = 3 * (size - min_size) // 2
    padded = gaussian_filter(np.pad(plane, pad), sigma, mode="nearest")
    centres, values = dsift(padded, step=step, size=size, fast=True, window_size=1.5, float_descriptors=True)
    rows, columns = np.ceil(centres - pad).astype(int).T
    return values, rows, columns, np.full(len(rows), size)


def compute_dense_sift(image: np.ndarray) -> LocalDescriptors:
    """Return the (n, 128 + 9) dense SIFT and colour values of an RGB uint8 `image`, with their coordinates."""
    plane = convert_to_grey(image) / 255
    parts = [_compute_sift(plane, size, 2, 4) for size in (2, 4, 6, 8)]
    return _concatenate_with_colour(image, [(values / 255, *rest) for values, *rest in parts])


@cache
def _load_vlfeat_lbp() -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    library = ctypes.CDLL(ctypes.util.find_library("vl"))
    library.vl_lbp_new.restype = ctypes.c_void_p
    return library, ctypes.c_void_p(library.vl_lbp_new(0, 0))


def compute_dense_lbp(image: np.ndarray) -> LocalDescriptors:
    """Return the (n, 58 + 9) LBP and colour values of an RGB uint8 `image`, with their coordinates."""
    (library, handle), plane, parts = _load_vlfeat_lbp(), np.rint(convert_to_grey(image)), []
    for cell in (2, 4, 6, 8, 10):
        out = np.zeros((58, image.shape[0] // cell, image.shape[1] // cell), np.float32)
        library.vl_lbp_process(handle, out.ctypes, plane.ctypes, *map(ctypes.c_size_t, (*plane.shape[::-1], cell)))
        rows, columns = (np.indices(out.shape[1:]).reshape(2, -1) + 1) * cell - 1
        parts.append((out.reshape(58, -1).T, rows, columns, np.full(len(rows), cell)))
    return _concatenate_with_colour(image, parts)


def get_bounding_box(mask: np.ndarray) -> tuple[int, int, int, int]:
    """Return the inclusive (top, left, bottom, right) box of an (H, W) bool `mask`."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return top, left, top + height - 1, left + width - 1


def compute_geometry_features(
    rows: np.ndarray, columns: np.ndarray, sizes: np.ndarray, box: tuple, scale_factor: int = 8
) -> np.ndarray:
    """Return the (n, 6) positions and scales of (n,) `rows`, `columns` and `sizes`, relative to `box`."""
    dy, dx, h, w = rows - box[0], columns - box[1], max(box[2] - box[0], 1), max(box[3] - box[1], 1)
    return np.array([dx / w, dy / h, dx / h, dy / w, scale_factor * sizes / h, scale_factor * sizes / w], np.float32).T


def compute_masked_sift(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the (n, 143) enriched masked-SIFT descriptors of the (H, W) bool `mask` in `image`."""
    if not mask.any():
        return np.zeros((0, 143), np.float32)
    top, left, bottom, right = get_bounding_box(mask)
    scale = min(75 / max(bottom - top, 1), 300 / max(right - left, 1))
    size = int(np.ceil((right - left + 1) * scale)), int(np.ceil((bottom - top + 1) * scale))
    crop, inside = (
        np.array(Image.fromarray(array[top : bottom + 1, left : right + 1]).resize(size, Image.Resampling.BILINEAR))
        for array in (image, mask * np.uint8(255))
    )
    inside = inside > 127
    plane = (0.6 * convert_to_grey(crop) + 102) * inside / 255
    parts = []
    for bin_size in (1, 3, 5, 7):
        descriptors = _compute_sift(plane, bin_size, 1, 2, bin_size / 6)
        values, *rest = (array[inside[descriptors[1], descriptors[2]]] for array in descriptors)
        parts.append((np.sqrt(values / 512), *rest))
    values, *coordinates = _concatenate_with_colour(crop, parts)
    return np.hstack([values, compute_geometry_features(*coordinates, get_bounding_box(inside))])


def compute_log_syevd(matrix: np.ndarray) -> np.ndarray:
    """Return the logarithm of a symmetric (d, d) `matrix` by eigendecomposition."""
    values, vectors = scipy.linalg.eigh(matrix, driver="evd", check_finite=False)
    return (vectors * np.log(np.maximum(values, 1e-3))) @ vectors.T


def compute_log_logm(matrix: np.ndarray) -> np.ndarray:
    """Return the logarithm of a (d, d) `matrix` by `scipy.linalg.logm`."""
    return scipy.linalg.logm(matrix.astype(np.float64)).real


_get_triangle_indices = cache(np.triu_indices)


def compute_packed_logarithm(outer_sum: np.ndarray, count: int, log: MatrixLogarithm = compute_log_syevd) -> np.ndarray:
    """Return the upper triangle of log(`outer_sum` / `count` + 0.001 I), or zeros if `count` < 2."""
    if count < 2:
        return np.zeros(len(_get_triangle_indices(len(outer_sum))[0]), np.float32)
    return log(outer_sum / np.float32(count) + np.float32(0.001) * np.eye(len(outer_sum), dtype=np.float32))[
        _get_triangle_indices(len(outer_sum))
    ]


def pool_regions(
    local_descriptors: LocalDescriptors,
    superpixels: np.ndarray,
    members: np.ndarray,
    reference_boxes: list[tuple],
    log: MatrixLogarithm,
    cached: bool,
) -> np.ndarray:
    """Return the (regions, d (d + 1) / 2) log-pooled descriptors, given each region's (box, scale factor).

    With `cached`, as in the paper, the region-independent block is summed once per superpixel.
    """
    values, *coordinates = local_descriptors
    superpixel_ids, dims = superpixels[coordinates[0], coordinates[1]], values.shape[1]
    if cached:
        groups = np.split(
            values[np.argsort(superpixel_ids)], np.cumsum(np.bincount(superpixel_ids, minlength=members.shape[1]))[:-1]
        )
        cached_sums = members.astype(np.float32) @ np.array([(group.T @ group).ravel() for group in groups])
    pooled = []
    for index, (region_members, reference_box) in enumerate(zip(members, reference_boxes, strict=True)):
        inside = region_members[superpixel_ids]
        geometry_features = compute_geometry_features(*(array[inside] for array in coordinates), *reference_box)
        if not cached:
            samples = np.hstack([values[inside], geometry_features])
            outer_sum = samples.T @ samples
        else:
            if inside.mean() < 0.2:
                cross_moments = geometry_features.T @ values[inside]
            else:  # a product with zero rows is faster than gathering most rows
                scattered = np.zeros((len(values), 6), np.float32)
                scattered[inside] = geometry_features
                cross_moments = scattered.T @ values
            outer_sum = np.block(
                [
                    [cached_sums[index].reshape(dims, dims), cross_moments.T],
                    [cross_moments, geometry_features.T @ geometry_features],
                ]
            )
        pooled.append(compute_packed_logarithm(outer_sum, len(geometry_features), log))
    return np.array(pooled)


def describe(
    image: np.ndarray,
    superpixels: np.ndarray,
    members: np.ndarray,
    log: MatrixLogarithm = compute_log_syevd,
    cached: bool = True,
) -> dict[str, np.ndarray]:
    """Return the four descriptors of `o2p.describe` for the regions `members[:, superpixels]` of `image`."""
    masks = members.take(superpixels, axis=1)
    figures = [(get_bounding_box(mask), 8) for mask in masks]
    grounds = [((0, 0, image.shape[0] - 1, image.shape[1] - 1), 24)] * len(masks)
    sift_pooled = pool_regions(
        compute_dense_sift(image), superpixels, np.vstack([members, ~members]), figures + grounds, log, cached
    )
    masked = (compute_masked_sift(image, mask) for mask in masks)
    return {
        "esift_f": sift_pooled[: len(masks)],
        "esift_g": sift_pooled[len(masks) :],
        "emsift_f": np.array([compute_packed_logarithm(samples.T @ samples, len(samples), log) for samples in masked]),
        "elbp_f": pool_regions(compute_dense_lbp(image), superpixels, members, figures, log, cached),
    }


def compute_off_diagonal_cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n,) cosines between the off-diagonal entries of paired packed triangles; 1 if both are zero."""
    is_off_diagonal = np.not_equal(*_get_triangle_indices(int((2 * first.shape[1]) ** 0.5)))
    a, b = first[:, is_off_diagonal].astype(np.float64), second[:, is_off_diagonal].astype(np.float64)
    cosines = (a * b).sum(axis=1) / np.maximum(np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1), 1e-30)
    return np.where(a.any(axis=1) | b.any(axis=1), cosines, 1)

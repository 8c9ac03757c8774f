"""Enriched local descriptors: dense SIFT, LBP and masked SIFT, with colour, position and scale."""

from dataclasses import dataclass

import cv2
import numpy as np

from o2p.features.colour import COLOUR_DIMS, compute_colour_features, convert_to_grey
from o2p.features.lbp import LBP_DIMS, compute_lbp_bins, write_lbp_histograms
from o2p.features.sift import SIFT_DIMS, write_sift_descriptors
from o2p.jit.options import jit_fastmath

SIFT_BIN_SIZES, MASKED_SIFT_BIN_SIZES, LBP_CELL_SIZES = (2, 4, 6, 8), (1, 3, 5, 7), (2, 4, 6, 8, 10)
GEOMETRY_DIMS = 6


@dataclass(frozen=True)
class LocalDescriptors:
    """The n local descriptors of an image. Each row of `values` ends in the coordinates (1, column, row, size)."""

    values: np.ndarray  # (n, d + 4) float32
    rows: np.ndarray  # (n,) int
    columns: np.ndarray  # (n,) int


def compute_box_transforms(boxes: np.ndarray, scale_factor: float = 8) -> np.ndarray:
    """Return (n, 6, 4) linear maps from (1, x, y, size) to the geometry features in each of the (n, 4) `boxes`.

    The features are (dx / w, dy / h, dx / h, dy / w, s size / h, s size / w), where s is `scale_factor`, and (dx, dy)
    is the offset from the top-left corner of an inclusive (top, left, bottom, right) box of extent (w, h).
    """
    top, left, bottom, right = boxes.T
    height, width = np.maximum(bottom - top, 1), np.maximum(right - left, 1)
    transforms = np.zeros((len(boxes), GEOMETRY_DIMS, 4))
    for index, (axis, origin, extent) in enumerate(
        [(1, left, width), (2, top, height), (1, left, height), (2, top, width)]
    ):
        transforms[:, index, 0], transforms[:, index, axis] = -origin / extent, 1 / extent
    transforms[:, 4, 3], transforms[:, 5, 3] = scale_factor / height, scale_factor / width
    return transforms


_IDENTITY_TRANSFORM = np.eye(4)


@jit_fastmath
def _write_enrichment(
    colours: np.ndarray, rows: np.ndarray, columns: np.ndarray, size: int, transform: np.ndarray, out: np.ndarray
) -> None:
    """Write `colours` and `transform @ (1, column, row, size)` to the last columns of `out`."""
    offset = out.shape[1] - len(transform) - colours.shape[1]
    for n in range(len(out)):
        target = out[n, offset:]
        for k in range(colours.shape[1]):
            target[k] = colours[n, k]
        for k in range(len(transform)):
            value = transform[k, 0] + transform[k, 1] * columns[n] + transform[k, 2] * rows[n] + transform[k, 3] * size
            target[colours.shape[1] + k] = value


def _compute_optional_colours(image: np.ndarray, rows: np.ndarray, columns: np.ndarray, enabled: bool) -> np.ndarray:
    return compute_colour_features(image, rows, columns) if enabled else np.empty((len(rows), 0), np.float32)


def _make_grid_positions(shape: tuple[int, ...], start: int, step: int, margin: int) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.arange(start, shape[0] - margin, step), np.arange(start, shape[1] - margin, step)
    return np.repeat(rows, len(columns)), np.tile(columns, len(rows))


def _pad_plane(plane: np.ndarray, size: int, min_size: int) -> np.ndarray:
    """Zero-pad `plane` so that descriptors of bin size `size` have the same centres as those of `min_size`."""
    padding = 3 * (size - min_size) // 2
    return cv2.copyMakeBorder(plane, padding, padding, padding, padding, cv2.BORDER_CONSTANT, value=[0])


def compute_dense_sift(image: np.ndarray, colour: bool = True, backend: str = "numba") -> LocalDescriptors:
    """Return SIFT descriptors of an RGB uint8 `image` at four bin sizes, centred on rows and columns 3, 7, 11, ...

    `values` is (n, 128 + 9 + 4), without the 9 if not `colour`; n = 46,128 for 500 x 375 pixels. `backend` is one of
    `SIFT_BACKENDS`.
    """
    rows, columns = _make_grid_positions(image.shape, start=3, step=4, margin=3)
    colours, plane = _compute_optional_colours(image, rows, columns, colour), convert_to_grey(image) / np.float32(255)
    values = np.empty((len(SIFT_BIN_SIZES), len(rows), SIFT_DIMS + colours.shape[1] + 4), np.float32)
    for size, out in zip(SIFT_BIN_SIZES, values, strict=True):
        write_sift_descriptors(
            _pad_plane(plane, size, SIFT_BIN_SIZES[0]), size, (rows - 3, columns - 3), out, False, backend
        )
        _write_enrichment(colours, rows, columns, size, _IDENTITY_TRANSFORM, out)
    return LocalDescriptors(
        values.reshape(-1, values.shape[2]), np.tile(rows, len(values)), np.tile(columns, len(values))
    )


def compute_dense_lbp(image: np.ndarray, colour: bool = True) -> LocalDescriptors:
    """Return LBP histograms of an RGB uint8 `image` at five cell sizes, positioned at each cell's bottom-right pixel.

    `values` is (n, 58 + 9 + 4), without the 9 if not `colour`.
    """
    bins = compute_lbp_bins(np.rint(convert_to_grey(image)).astype(np.uint8))
    grids = [
        _make_grid_positions(image.shape, start=cell_size - 1, step=cell_size, margin=0) for cell_size in LBP_CELL_SIZES
    ]
    rows, columns = np.hstack(grids)
    values = np.empty((len(rows), LBP_DIMS + COLOUR_DIMS * colour + 4), np.float32)
    output_blocks = np.split(values, np.cumsum([len(grid[0]) for grid in grids])[:-1])
    # Every cell size is even, so the finest grid contains the positions of all the other grids.
    finest_colours = _compute_optional_colours(image, *grids[0], colour)
    for cell_size, (cell_rows, cell_columns), out in zip(LBP_CELL_SIZES, grids, output_blocks, strict=True):
        write_lbp_histograms(bins, cell_size, image.shape[1] // cell_size, out)
        colours = finest_colours[cell_rows // 2 * (image.shape[1] // 2) + cell_columns // 2]
        _write_enrichment(colours, cell_rows, cell_columns, cell_size, _IDENTITY_TRANSFORM, out)
    return LocalDescriptors(values, rows, columns)


def sample_feature_map(image: np.ndarray, feature_map: np.ndarray, colour: bool = True) -> LocalDescriptors:
    """Return local descriptors from an (h, w, d) `feature_map` that covers the RGB uint8 `image`.

    The map is upsampled by 2 so that small regions contain descriptors. `values` is (4 h w, d + 9 + 4), without the 9
    if not `colour`.
    """
    shape = 2 * feature_map.shape[0], 2 * feature_map.shape[1]
    rows, columns = ((np.indices(shape).reshape(2, -1).T + 0.5) * image.shape[:2] // shape).T.astype(np.int64, "C")
    colours = _compute_optional_colours(image, rows, columns, colour)
    values = np.empty((len(rows), feature_map.shape[2] + colours.shape[1] + 4), np.float32)
    values[:, : feature_map.shape[2]] = cv2.resize(feature_map, shape[::-1]).reshape(len(rows), -1)
    _write_enrichment(colours, rows, columns, 1, _IDENTITY_TRANSFORM, values)
    return LocalDescriptors(values, rows, columns)


def enrich_descriptors(
    image: np.ndarray, values: np.ndarray, positions: np.ndarray, scales: np.ndarray, colour: bool = True
) -> LocalDescriptors:
    """Return (n, d) `values` followed by the 9 colour features of `image`, if `colour`, and the 4 coordinates.

    `positions` is (n, 2) integer (row, column) inside the image, and `scales` is (n,), in pixels.
    """
    rows, columns = positions.T.astype(np.int64, "C")
    colours = _compute_optional_colours(image, rows, columns, colour)
    coordinates = np.column_stack([np.ones(len(rows)), columns, rows, scales])
    return LocalDescriptors(
        np.ascontiguousarray(np.hstack([values, colours, coordinates], dtype=np.float32)), rows, columns
    )


def compute_masked_sift(
    crop: np.ndarray, mask: np.ndarray, colour: bool = True, geometry: bool = True, backend: str = "numba"
) -> np.ndarray:
    """Return the (n, 128 + 9 + 6) float32 enriched masked-SIFT descriptors of one region (Carreira et al., 2012).

    `crop` and `mask` come from `resize_region_crop`. Descriptors are centred on rows and columns 2, 4, 6, ... inside
    the mask, at four bin sizes. `colour` and `geometry` enable the 9 and the 6 features; `backend` is one of
    `SIFT_BACKENDS`.
    """
    rows, columns = (2 * index + 2 for index in np.nonzero(mask[2:-1:2, 2:-1:2]))
    colours = _compute_optional_colours(crop, rows, columns, colour)
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    transform = compute_box_transforms(np.array([[top, left, top + height - 1, left + width - 1]]))[
        0, : GEOMETRY_DIMS * geometry
    ]
    plane = (convert_to_grey(crop) * np.float32(0.6 / 255) + np.float32(102 / 255)) * mask
    values = np.empty(
        (len(MASKED_SIFT_BIN_SIZES), len(rows), SIFT_DIMS + colours.shape[1] + len(transform)), np.float32
    )
    corners = rows - 2, columns - 2
    for size, out in zip(MASKED_SIFT_BIN_SIZES, values, strict=True):
        sigma = size / 6
        tap_count = 2 * int(4 * sigma + 0.5) + 1
        smoothed = cv2.GaussianBlur(
            _pad_plane(plane, size, MASKED_SIFT_BIN_SIZES[0]),
            (tap_count, tap_count),
            sigma,
            borderType=cv2.BORDER_REPLICATE,
        )
        write_sift_descriptors(smoothed, size, corners, out, True, backend)
        _write_enrichment(colours, rows, columns, size, transform, out)
    return values.reshape(-1, values.shape[2])

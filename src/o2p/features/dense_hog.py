"""Dense HOG descriptors for image classification: 4 x 4 cells of 8 orientations, in the SIFT layout."""

from collections.abc import Sequence

import cv2
import numpy as np

from o2p.features.sift import SIFT_DIMS, write_sift_descriptors
from o2p.jit.options import jit_fastmath

_CELLS_PER_SIDE = 4
# For each descriptor entry: its source index under a horizontal flip, and the cosine of its orientation.
_FLIP_PERMUTATION = (
    np.arange(SIFT_DIMS, dtype=np.uint32)
    .reshape(_CELLS_PER_SIDE, _CELLS_PER_SIDE, 8)[:, ::-1, (4 - np.arange(8)) % 8]
    .ravel()
)
_HORIZONTAL_COMPONENTS = np.tile(np.cos(np.arange(8) * np.pi / 4), _CELLS_PER_SIDE**2).astype(np.float32)


def compute_dense_hog(image: np.ndarray, cell_sizes: Sequence[int], step: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 128) float32 descriptors of an RGB uint8 `image`, and their (2, n) centre rows and columns.

    Descriptors have a stride of `step` pixels for each of `cell_sizes`, on the image smoothed by a Gaussian with sigma
    = cell size / 6. Values are square roots of the normalized histogram. They are invariant to horizontal flips: a
    descriptor whose net horizontal gradient is negative is flipped.
    """
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32) / 255
    spans = [(_CELLS_PER_SIDE - 1) * cell_size for cell_size in cell_sizes]
    grids = [step * np.indices([len(range(0, side - span, step)) for side in grey.shape]) for span in spans]
    corners = [grid.reshape(2, -1) for grid in grids]
    ends = np.cumsum([grid.shape[1] for grid in corners])
    values = np.empty((ends[-1], SIFT_DIMS), np.float32)
    for cell_size, (rows, columns), out in zip(cell_sizes, corners, np.split(values, ends[:-1]), strict=True):
        write_sift_descriptors(
            cv2.GaussianBlur(grey, (0, 0), cell_size / 6),
            cell_size,
            (rows, columns),
            out,
            apply_sqrt=True,
            backend="numba",
        )
    _flip_descriptors(values, np.flatnonzero(values @ _HORIZONTAL_COMPONENTS < 0))
    return values, np.hstack([grid + span // 2 for grid, span in zip(corners, spans, strict=True)])


@jit_fastmath
def _flip_descriptors(values: np.ndarray, row_indices: np.ndarray) -> None:
    original = np.empty(SIFT_DIMS, np.float32)
    for n in row_indices:
        row = values[n]
        for i in range(SIFT_DIMS):
            original[i] = row[i]
        for i in range(SIFT_DIMS):
            row[i] = original[_FLIP_PERMUTATION[i]]

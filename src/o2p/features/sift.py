"""Dense SIFT as in VLFeat's fast mode (window size 1.5, no contrast threshold), at given pixels.

A descriptor has 4 x 4 spatial bins, one bin size apart, of 8 orientations: index = orientation + 8 x-bin + 32 y-bin.
Its position is the pixel of its top-left bin, the *corner*: with a bin size of 2, the corner (0, 0) has bins at 0, 2,
4, 6 and its centre at (3, 3).
"""

from functools import cache

import numpy as np

from o2p.errors import O2PError
from o2p.jit.options import jit_fastmath
from o2p.jit.simd import compute_minimum, compute_sqrt, concatenate_vectors, load_vector, reduce_sum, store_vector

SIFT_DIMS = 128
SIFT_BACKENDS = ("numba", "vlfeat")
_ORIENTATION_COUNT = 8
_VECTOR_WIDTH = 64  # float32 values per vector: 8 pixels
_EPSILON = np.float32(1.1920929e-07)


def write_sift_descriptors(
    grey: np.ndarray,
    bin_size: int,
    corners: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
    apply_sqrt: bool,
    backend: str,
) -> None:
    """Write descriptors v in 0..255 to the first 128 columns of `out`: sqrt(v / 512) if `apply_sqrt`, else v / 255.

    `grey` is (H, W) float32 in 0..1, `corners` holds the (n,) rows and columns, and `backend` is one of
    `SIFT_BACKENDS`. Every bin of `bin_size` pixels must lie in the image, and `out` must be C-contiguous float32.
    """
    if len(out) == 0:
        return
    if backend == "vlfeat":
        values = _compute_vlfeat_sift(grey, bin_size, *corners)
        out[:, :SIFT_DIMS] = np.sqrt(values / 512) if apply_sqrt else values / 255
    else:
        _compute_descriptors(
            np.ascontiguousarray(grey, np.float32),
            bin_size,
            *corners,
            _compute_window_weights(bin_size),
            apply_sqrt,
            out,
        )


def require_vlfeat() -> None:
    """Raise `O2PError` unless cyvlfeat can be imported."""
    try:
        import cyvlfeat.sift  # noqa: F401
    except ImportError as error:
        raise O2PError(
            f"features.sift=vlfeat needs cyvlfeat ({error}); run `make vlfeat` or use environment.yml"
        ) from None


def _compute_vlfeat_sift(grey: np.ndarray, bin_size: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    require_vlfeat()
    from cyvlfeat.sift import dsift

    step = int(np.gcd.reduce(np.concatenate([rows, columns]))) or max(grey.shape)
    _, values = dsift(grey, step=step, size=bin_size, fast=True, window_size=1.5, float_descriptors=True)
    column_count = (grey.shape[1] - 1 - 3 * bin_size) // step + 1
    return values[rows // step * column_count + columns // step]


@cache
def _compute_window_weights(bin_size: int) -> np.ndarray:
    """Return the (128,) weights of the descriptor entries: the mean of the Gaussian window over each spatial bin."""
    offsets = np.arange(1 - bin_size, bin_size)[None] - bin_size * (np.arange(4)[:, None] - 1.5)
    means = np.exp(-0.5 * (offsets / (1.5 * bin_size)) ** 2).mean(axis=1)
    return np.repeat(np.outer(means, means).ravel(), _ORIENTATION_COUNT).astype(np.float32)


@jit_fastmath
def _compute_orientation_planes(grey: np.ndarray) -> np.ndarray:
    """Return (H, 8 W padded to the vector width) gradient magnitudes, interpolated between two orientation bins."""
    height, width = grey.shape
    planes = np.empty((height, -(-width * _ORIENTATION_COUNT // _VECTOR_WIDTH) * _VECTOR_WIDTH), np.float32)
    row_dx, lower_vote, upper_vote = (
        np.empty(width, np.float32),
        np.empty(width, np.float32),
        np.empty(width, np.float32),
    )
    bins = np.empty(width, np.uint32)
    for y in range(height):
        row, above, below = grey[y], grey[max(y - 1, 0)], grey[min(y + 1, height - 1)]
        next_pixels, interior_dx = row[2:], row_dx[1:]
        for x in range(width - 2):
            interior_dx[x] = np.float32(0.5) * (next_pixels[x] - row[x])
        row_dx[0], row_dx[width - 1] = row[1] - row[0], row[width - 1] - row[width - 2]
        weight = np.float32(0.5 if 0 < y < height - 1 else 1)
        for x in range(width):
            dx, dy = row_dx[x], weight * (below[x] - above[x])
            # VLFeat's cubic approximation of atan2, in units of pi / 4, to match its output.
            abs_dy = abs(dy) + _EPSILON
            ratio = (abs(dx) - abs_dy) / (abs(dx) + abs_dy)
            angle = np.float32(1) + (np.float32(0.231857) * ratio * ratio - np.float32(1.231859)) * ratio
            angle = max(angle, np.float32(0))
            angle = np.float32(4) - angle if dx < 0 else angle
            angle = np.float32(8) - angle if dy < 0 else angle
            lower_bin, magnitude = np.floor(angle), np.sqrt(dx * dx + dy * dy)
            bins[x] = np.int32(lower_bin)
            upper_vote[x] = magnitude * (angle - lower_bin)
            lower_vote[x] = magnitude - upper_vote[x]
        target = planes[y]
        target[:] = 0
        for x in range(width):
            target[np.uint64(8 * x + (bins[x] & 7))] = lower_vote[x]
            target[np.uint64(8 * x + ((bins[x] + 1) & 7))] = upper_vote[x]
    return planes


@jit_fastmath
def _smooth_planes(planes: np.ndarray, width: int, bin_size: int, is_row_required: np.ndarray) -> np.ndarray:
    """Apply a separable triangle filter with replicated edges to the rows where `is_row_required`.

    Taps are summed directly: running sums leave rounding error in constant areas, which normalization amplifies.
    """
    if bin_size == 1:
        return planes
    height, row_length = planes.shape
    out = np.empty_like(planes)
    padding = (bin_size - 1) * _ORIENTATION_COUNT
    row_buffer = np.empty(row_length + 2 * padding, np.float32)
    for y in range(height):
        if not is_row_required[y]:
            continue
        for x in range(0, row_length, _VECTOR_WIDTH):
            accumulator = load_vector(planes, y * row_length + x, _VECTOR_WIDTH)
            for d in range(1, bin_size):
                above = load_vector(planes, max(y - d, 0) * row_length + x, _VECTOR_WIDTH)
                accumulator = accumulator + (
                    above + load_vector(planes, min(y + d, height - 1) * row_length + x, _VECTOR_WIDTH)
                ) * (1 - d / bin_size)
            store_vector(row_buffer, padding + x, accumulator)
        for x in range(0, padding, _ORIENTATION_COUNT):
            store_vector(row_buffer, x, load_vector(row_buffer, padding, _ORIENTATION_COUNT))
        end = padding + width * _ORIENTATION_COUNT
        for x in range(end, len(row_buffer), _ORIENTATION_COUNT):
            store_vector(row_buffer, x, load_vector(row_buffer, end - _ORIENTATION_COUNT, _ORIENTATION_COUNT))
        for x in range(padding, padding + row_length, _VECTOR_WIDTH):
            accumulator = load_vector(row_buffer, x, _VECTOR_WIDTH)
            for d in range(1, bin_size):
                accumulator = accumulator + (
                    load_vector(row_buffer, x - 8 * d, _VECTOR_WIDTH)
                    + load_vector(row_buffer, x + 8 * d, _VECTOR_WIDTH)
                ) * (1 - d / bin_size)
            store_vector(out, y * row_length + x - padding, accumulator)
    return out


@jit_fastmath
def _load_bin_row(planes: np.ndarray, start: int, step: int) -> object:
    left = concatenate_vectors(load_vector(planes, start, 8), load_vector(planes, start + step, 8))
    return concatenate_vectors(
        left, concatenate_vectors(load_vector(planes, start + 2 * step, 8), load_vector(planes, start + 3 * step, 8))
    )


@jit_fastmath
def _compute_descriptors(
    grey: np.ndarray,
    bin_size: int,
    rows: np.ndarray,
    columns: np.ndarray,
    window: np.ndarray,
    apply_sqrt: bool,
    out: np.ndarray,
) -> None:
    is_row_required = np.zeros(len(grey), np.bool_)
    for row in rows:
        for y_bin in range(4):
            is_row_required[row + y_bin * bin_size] = True
    planes = _smooth_planes(_compute_orientation_planes(grey), grey.shape[1], bin_size, is_row_required)
    x_stride, y_stride = bin_size * _ORIENTATION_COUNT, bin_size * planes.shape[1]
    for n in range(len(rows)):
        start = rows[n] * planes.shape[1] + columns[n] * _ORIENTATION_COUNT
        top = concatenate_vectors(
            _load_bin_row(planes, start, x_stride), _load_bin_row(planes, start + y_stride, x_stride)
        )
        bottom = concatenate_vectors(
            _load_bin_row(planes, start + 2 * y_stride, x_stride), _load_bin_row(planes, start + 3 * y_stride, x_stride)
        )
        values = concatenate_vectors(top, bottom) * load_vector(window, 0, SIFT_DIMS)
        values = compute_minimum(values * (np.float32(1) / (np.sqrt(reduce_sum(values * values)) + _EPSILON)), 0.2)
        values = compute_minimum(
            values * (np.float32(1) / (np.sqrt(reduce_sum(values * values)) + _EPSILON)), 255 / 512
        )
        store_vector(out, n * out.shape[1], compute_sqrt(values) if apply_sqrt else values * (512 / 255))

"""Cropping and resizing of a region for masked SIFT."""

import numpy as np

from o2p.jit.options import jit_fastmath
from o2p.jit.simd import load_vector, make_zero_vector, store_vector

_TARGET_HEIGHT, _MAX_WIDTH = 75, 300  # the limit bounds the crop size of thin regions
_VECTOR_WIDTH = 32


def compute_crop_shape(box: np.ndarray) -> tuple[int, int]:
    """Return the resized (height, width) of an inclusive (top, left, bottom, right) `box`.

    The box is scaled to a height of about 75 pixels, or less if its width would exceed about 300.
    """
    height, width = int(box[2] - box[0]), int(box[3] - box[1])
    scale = min(_TARGET_HEIGHT / max(height, 1), _MAX_WIDTH / max(width, 1))
    return int(np.ceil((height + 1) * scale)), int(np.ceil((width + 1) * scale))


def make_crop_buffer(image: np.ndarray) -> np.ndarray:
    """Return an (H, W + padding, 4) float32 buffer: the RGB `image`, and a mask channel for `resize_region_crop`."""
    buffer = np.zeros((image.shape[0], image.shape[1] + _VECTOR_WIDTH // 4, 4), np.float32)
    buffer[:, : image.shape[1], :3] = image
    return buffer


@jit_fastmath
def _compute_filter_taps(input_length: int, output_length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first input index, tap count and weights of each output of an antialiased bilinear filter."""
    step = input_length / output_length
    radius = max(step, 1.0)
    first_index, tap_count = np.empty(output_length, np.int64), np.empty(output_length, np.int64)
    weights = np.zeros((output_length, 2 * int(radius) + 3), np.float32)
    for i in range(output_length):
        centre = (i + 0.5) * step
        first_index[i] = max(int(centre - radius + 0.5), 0)
        tap_count[i] = min(int(centre + radius + 0.5), input_length) - first_index[i]
        weight_sum = 0.0
        for k in range(tap_count[i]):
            weights[i, k] = max(1 - abs(first_index[i] + k + 0.5 - centre) / radius, 0)
            weight_sum += weights[i, k]
        for k in range(tap_count[i]):
            weights[i, k] /= weight_sum
    return first_index, tap_count, weights


@jit_fastmath
def resize_region_crop(
    buffer: np.ndarray, superpixels: np.ndarray, members: np.ndarray, box: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (h, w, 3) uint8 image crop and the (h, w) bool mask of one region, resized to `shape`.

    `buffer` comes from `make_crop_buffer`, and its mask channel is overwritten. The region is `members[superpixels]`,
    and `box` is its inclusive (top, left, bottom, right). Resampling matches Pillow's bilinear filter.
    """
    top, left, height, width = box[0], box[1], box[2] - box[0] + 1, box[3] - box[1] + 1
    membership = members.astype(np.float32)
    for y in range(top, top + height):
        superpixel_ids, target = superpixels[y, left:], buffer[y, left:]
        for x in range(width):
            target[x, 3] = membership[np.uint32(superpixel_ids[x])]
    row_starts, row_tap_counts, row_weights = _compute_filter_taps(height, shape[0])
    column_starts, column_tap_counts, column_weights = _compute_filter_taps(width, shape[1])
    crop, mask = np.empty((shape[0], shape[1], 3), np.uint8), np.empty(shape, np.bool_)
    row_buffer, pixel = np.empty(4 * width + _VECTOR_WIDTH, np.float32), np.empty(4, np.float32)
    for y in range(shape[0]):
        start = ((top + row_starts[y]) * buffer.shape[1] + left) * 4
        for x in range(0, 4 * width, _VECTOR_WIDTH):
            accumulator = make_zero_vector(_VECTOR_WIDTH)
            for k in range(row_tap_counts[y]):
                accumulator = (
                    accumulator
                    + load_vector(buffer, start + 4 * k * buffer.shape[1] + x, _VECTOR_WIDTH) * row_weights[y, k]
                )
            store_vector(row_buffer, x, accumulator)
        for x in range(shape[1]):
            interpolated = make_zero_vector(4) + 0.5
            for k in range(column_tap_counts[x]):
                interpolated = (
                    interpolated + load_vector(row_buffer, 4 * (column_starts[x] + k), 4) * column_weights[x, k]
                )
            store_vector(pixel, 0, interpolated)
            for channel in range(3):
                crop[y, x, channel] = np.int32(pixel[channel])
            mask[y, x] = pixel[3] >= 1
    return crop, mask

"""Boxes are rows of (top, left, bottom, right), zero-based and inclusive; a detection adds its score."""

import numpy as np

from o2p.jit.options import jit_strict


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (...,) pixel counts of (..., 4 or more) `boxes`."""
    return np.prod(boxes[..., 2:4] - boxes[..., :2] + 1, axis=-1)


def compute_box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n, m) intersection over union of (n, 4 or more) `first` and (m, 4 or more) `second`."""
    first = first[:, None]
    sides = np.minimum(first[..., 2:4], second[:, 2:4]) - np.maximum(first[..., :2], second[:, :2]) + 1
    intersections = sides.clip(0).prod(axis=-1)
    return intersections / (compute_box_areas(first) + compute_box_areas(second) - intersections)


def clip_boxes(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return (n, 4) `boxes` clipped to an image of `shape`. A box outside the image gets a negative size."""
    return np.hstack([np.maximum(boxes[:, :2], 0), np.minimum(boxes[:, 2:4], np.subtract(shape[:2], 1))])


def suppress_non_maxima(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the indices, by descending (n,) `scores`, of the (n, 4) `boxes` that non-maximum suppression keeps.

    As in voc-release5, a box is dropped if it is empty or a kept box covers more than half of its area.
    """
    order = np.argsort(-scores, kind="stable")
    order = order[(boxes[order, 2:4] > boxes[order, :2]).all(axis=1)]
    return order[_select_uncovered(boxes[order])]


@jit_strict
def _select_uncovered(boxes: np.ndarray) -> np.ndarray:
    kept = np.empty(len(boxes), np.int64)
    kept_count = 0
    for index in range(len(boxes)):
        top, left, bottom, right = boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]
        for kept_index in kept[:kept_count]:
            rows = min(bottom, boxes[kept_index, 2]) - max(top, boxes[kept_index, 0]) + 1
            columns = min(right, boxes[kept_index, 3]) - max(left, boxes[kept_index, 1]) + 1
            if rows > 0 and 2 * rows * columns > (bottom - top + 1) * (right - left + 1):
                break
        else:
            kept[kept_count] = index
            kept_count += 1
    return kept[:kept_count]


def rescale_boxes(boxes: np.ndarray, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> np.ndarray:
    """Return (n, 4) `boxes` mapped from an image of `shape` to the same image resized to `new_shape`."""
    scale = np.divide(new_shape[:2], shape[:2])
    return np.hstack([boxes[:, :2] * scale, (boxes[:, 2:4] + 1) * scale - 1])

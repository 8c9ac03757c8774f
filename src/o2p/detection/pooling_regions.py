"""The regions that an image is pooled over: pyramid cells, the whole image, and one region per class."""

import numpy as np

from o2p.pooling.pyramid import make_grid_masks
from o2p.structures.regions import Regions

_GRIDS = ((2, 2), (3, 1), (1, 1))
# The whole image is between the pyramid cells and the class regions, so either group plus it is a slice, not a copy.
PYRAMID_REGION_NAMES = (
    *("top left", "top right", "bottom left", "bottom right"),
    *("top band", "middle band", "bottom band", "whole image"),
)
_WHOLE_IMAGE_INDEX = len(PYRAMID_REGION_NAMES) - 1
WHOLE_IMAGE_SLICE = slice(_WHOLE_IMAGE_INDEX, _WHOLE_IMAGE_INDEX + 1)
PYRAMID_SLICE = slice(0, _WHOLE_IMAGE_INDEX + 1)
SEMANTIC_SLICE = slice(_WHOLE_IMAGE_INDEX, None)


def build_pyramid_masks(shape: tuple[int, ...]) -> np.ndarray:
    """Return (8, H, W) bool masks for an image of `shape`, in the order of `PYRAMID_REGION_NAMES`."""
    return make_grid_masks(shape, _GRIDS)


def build_detection_masks(
    detections: np.ndarray, class_count: int, shape: tuple[int, ...], max_boxes: int, margin: float
) -> np.ndarray:
    """Return (class_count, H, W) bool for an image of `shape`: the union of each class's top `max_boxes` boxes.

    Each side moves outwards by `margin` times the box size. `detections` has rows of (class id, top, left, bottom,
    right, score). A class without detections gets an empty mask.
    """
    masks = np.zeros((class_count, *shape[:2]), bool)
    ranked = detections[np.argsort(-detections[:, 5], kind="stable")]
    for class_id, mask in enumerate(masks):
        for box in ranked[ranked[:, 0] == class_id][:max_boxes, 1:5]:
            start, end = box[:2], box[2:] + 1
            expanded = np.r_[start - margin * (end - start), end + margin * (end - start)]
            top, left, bottom, right = np.rint(expanded).clip(0, max(shape)).astype(int)
            mask[top:bottom, left:right] = True
    return masks


def build_pooling_regions(class_masks: np.ndarray) -> Regions:
    """Return the 8 pyramid regions, followed by the (classes, H, W) bool `class_masks`."""
    return Regions.from_masks(np.concatenate([build_pyramid_masks(class_masks.shape[1:]), class_masks]))

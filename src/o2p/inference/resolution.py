"""The resolution at which the pixel classifier works, chosen from the training masks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from o2p.structures.ground_truth import VOID

_MIN_SIDE, _TILE_SIDE, _MAX_UNTILED_SIDE = 512, 1024, 2048
_PREFERRED_THICKNESS, _MIN_THICKNESS = 8, 3  # of the thinnest class, in working pixels
_MIN_CLASS_AREA = 64  # in pixels; a smaller class is noise in the masks, unless it is one of the two largest
_FAMILIAR_SIDE_RATIO = 1.5


@dataclass(frozen=True)
class Resolution:
    """An image's long side is reduced to at most `side` pixels, of which a tile spans `tile_side`."""

    side: int
    tile_side: int
    training_sides: tuple[int, int, int]  # the minimum, median and maximum long side of the training images

    def compute_layout(self, shape: tuple[int, ...], is_absolute: bool = False) -> tuple[tuple[int, int], int]:
        """Return the working (h, w) of an image of `shape`, and its tile side in working pixels.

        With `is_absolute`, the image is scaled by the same factor as the median training image, whatever its size.
        """
        reference = self.training_sides[1] if is_absolute else max(shape[:2])
        scale = min(1, self.side / reference)
        height, width = (max(1, round(scale * length)) for length in shape[:2])
        return (height, width), max(1, round(scale * reference * self.tile_side / self.side))

    def is_familiar(self, shape: tuple[int, ...]) -> bool:
        """Return whether an image of `shape` has about the size of a training image."""
        minimum, _, maximum = self.training_sides
        return minimum / _FAMILIAR_SIDE_RATIO <= max(shape[:2]) <= maximum * _FAMILIAR_SIDE_RATIO


def measure_classes(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return the (2, `class_count`) area and perimeter, in pixels, of each class in the (H, W) uint8 `labels`."""
    areas, perimeters = np.zeros((2, VOID + 1), np.int64)
    for rows in np.array_split(labels, labels.size // 2**22 + 1):  # `bincount` converts its input to 64 bits
        areas += np.bincount(rows.ravel(), minlength=VOID + 1)
    for first, second in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        is_boundary = first != second
        perimeters += np.bincount(np.concatenate([first[is_boundary], second[is_boundary]]), minlength=VOID + 1)
    return np.stack([areas, perimeters])[:, :class_count]


def select_resolution(measures: np.ndarray, long_sides: Sequence[int], side: int | None = None) -> Resolution:
    """Return the resolution for masks with these (images, 2, classes) `measure_classes` and `long_sides`.

    A class's thickness is 2 area / perimeter, which is the width of a line. Unless `side` is given, the thinnest class
    gets 8 pixels if a side of 1,024 allows it, and otherwise 3.
    """
    sides = np.asarray(long_sides, float)[:, None]
    areas, perimeters = (measures[:, 0] / sides**2).sum(axis=0), (measures[:, 1] / sides).sum(axis=0)
    pixel_counts = measures[:, 0].sum(axis=0)
    is_measurable = pixel_counts >= np.clip(np.sort(pixel_counts)[-2], 1, _MIN_CLASS_AREA)
    inverse_thickness = (perimeters[is_measurable] / (2 * areas[is_measurable])).max(initial=0)
    if side is None:
        preferred = min(_PREFERRED_THICKNESS * inverse_thickness, _TILE_SIDE)
        side = int(min(sides.max(), max(_MIN_SIDE, preferred, _MIN_THICKNESS * inverse_thickness)))
    training_sides = int(sides.min()), int(np.median(sides)), int(sides.max())
    return Resolution(side, side if side <= _MAX_UNTILED_SIDE else _TILE_SIDE, training_sides)

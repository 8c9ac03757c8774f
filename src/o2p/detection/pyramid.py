"""The HOG pyramid that part models are evaluated on."""

from dataclasses import dataclass

import cv2
import numpy as np

from o2p.detection.model import CELL_SIZE
from o2p.features.hog import compute_hog_from_gradients, compute_oriented_gradients

_MIN_CELL_COUNT = 5


@dataclass(frozen=True)
class FeaturePyramid:
    """Level i has a root cell every `strides[i]` pixels; `parts[i]` covers it at twice the resolution."""

    roots: list[np.ndarray]
    parts: list[np.ndarray]
    strides: np.ndarray


def build_feature_pyramid(image: np.ndarray, levels_per_octave: int) -> FeaturePyramid:
    """Return HOG of the (H, W, 3) `image` at scales 2^(-i / `levels_per_octave`), down to a short side of 5 cells."""
    size = np.array(image.shape[:2])
    level_count = max(1 + int(np.floor(levels_per_octave * np.log2(size.min() / (_MIN_CELL_COUNT * CELL_SIZE)))), 0)
    original = image.astype(np.float32)
    scaled: list[np.ndarray] = []
    roots: list[np.ndarray] = []
    parts: list[np.ndarray] = []
    for level in range(level_count):
        finer_level = level - levels_per_octave
        scaled.append(
            _downscale_image(original, 2 ** (-level / levels_per_octave))
            if finer_level < 0
            else _downscale_image(scaled[finer_level], 0.5)
        )
        gradients = compute_oriented_gradients(scaled[level])
        roots.append(compute_hog_from_gradients(*gradients, CELL_SIZE))
        parts.append(compute_hog_from_gradients(*gradients, CELL_SIZE // 2) if finer_level < 0 else roots[finer_level])
    return FeaturePyramid(roots, parts, CELL_SIZE * 2 ** (np.arange(level_count) / levels_per_octave))


def _downscale_image(image: np.ndarray, factor: float) -> np.ndarray:
    height, width = (int(side * factor + 0.5) for side in image.shape[:2])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)

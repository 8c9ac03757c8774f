"""Plots of learned region weights, and images that highlight a region."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import binary_erosion

from o2p.detection.pooling_regions import PYRAMID_REGION_NAMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _create_region_axes(region_names: Sequence[str], height: float) -> tuple[Figure, Axes]:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((2.5 + 0.26 * len(region_names), height), layout="constrained")
    axes = figure.subplots()
    axes.set_xticks(range(len(region_names)), region_names, rotation=90, parse_math=False)
    axes.set_xlabel("region")
    return figure, axes


def plot_weight_matrix(weights: np.ndarray, class_names: Sequence[str], region_names: Sequence[str]) -> Figure:
    """Return a heat map of the (classes, regions) kernel `weights`, with a line after the pyramid regions."""
    figure, axes = _create_region_axes(region_names, 2.4 + 0.24 * len(class_names))
    figure.colorbar(axes.imshow(weights, cmap="Blues", vmin=0, aspect="auto"), label="kernel weight")
    if len(region_names) > len(PYRAMID_REGION_NAMES):
        axes.axvline(len(PYRAMID_REGION_NAMES) - 0.5, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(class_names)), class_names, parse_math=False)
    axes.set_ylabel("class")
    return figure


def plot_weight_bars(weights: np.ndarray, class_name: str, region_names: Sequence[str]) -> Figure:
    """Return a bar chart of the (regions,) kernel `weights` of `class_name`."""
    figure, axes = _create_region_axes(region_names, 3.8)
    axes.bar(range(len(region_names)), weights)
    axes.set_ylabel("kernel weight")
    axes.set_title(f"The regions that classify {class_name}", parse_math=False)
    return figure


def highlight_mask(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the (H, W, 3) uint8 `image`, darkened outside the (H, W) bool `mask`, with the mask outlined."""
    highlighted = np.where(mask[..., None], image, image // 3)
    highlighted[mask & ~binary_erosion(mask, iterations=3)] = 255, 210, 0
    return highlighted

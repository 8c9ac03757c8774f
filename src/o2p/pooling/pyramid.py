"""Spatial pyramids as regions."""

from collections.abc import Sequence

import numpy as np

from o2p.structures.regions import Regions


def make_grid_masks(shape: tuple[int, ...], grids: Sequence[tuple[int, int]]) -> np.ndarray:
    """Return the (cells, H, W) bool cell masks of each (rows, columns) grid in `grids`, in row-major order.

    `shape` starts with the image's (H, W).
    """
    rows, columns = np.indices(shape[:2])
    label_maps = [
        (rows * row_count // shape[0]) * column_count + columns * column_count // shape[1]
        for row_count, column_count in grids
    ]
    masks = [
        labels == cell
        for labels, (row_count, column_count) in zip(label_maps, grids, strict=True)
        for cell in range(row_count * column_count)
    ]
    return np.array(masks)


def make_grid_regions(shape: tuple[int, ...], grids: Sequence[tuple[int, int]]) -> Regions:
    """Return the masks of `make_grid_masks(shape, grids)` as `Regions` (Lazebnik et al., CVPR 2006)."""
    return Regions.from_masks(make_grid_masks(shape, grids))

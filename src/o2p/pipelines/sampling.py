"""Seeded subsets of a split, and the points of a curve over their sizes."""

from collections.abc import Sequence

import numpy as np


def sample_indices(count: int, max_count: int | None, seed: int) -> list[int]:
    """Return at most `max_count` sorted indices below `count`. For one `seed`, a sample contains every smaller one."""
    return np.sort(np.random.default_rng(seed).permutation(count)[:max_count]).tolist()


def clip_curve_points(points: Sequence[int], last: int) -> list[int]:
    """Return the sorted `points` below `last`, followed by `last`."""
    return sorted({min(point, last) for point in points} | {last})

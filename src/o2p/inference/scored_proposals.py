"""One image's proposals with their class scores, for inspection."""

from dataclasses import dataclass

import numpy as np

from o2p.structures.regions import Regions


@dataclass(frozen=True, eq=False)
class ScoredProposals:
    """An image's n proposals in descending order of their maximum class score, and the labels inferred from them."""

    regions: Regions  # at the image's size (H, W)
    # (n, classes - 1) float32 predicted overlaps. Column c is label c + 1; it is -inf for an untrained class.
    scores: np.ndarray
    class_names: tuple[str, ...]  # of the columns of `scores`, so without class 0
    ranks: np.ndarray  # (n,) the index of each region in the order of its proposal source
    labels: np.ndarray  # (H, W) uint8, equal to the result of `predict`

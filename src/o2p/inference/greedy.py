"""From segment scores to a label map: the paper's greedy threshold rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from o2p.structures.regions import Regions


@dataclass(frozen=True)
class GreedyInference:
    """Greedy segment selection (Carreira et al., ECCV 2012). The threshold rises by `step` with each rank."""

    max_segments: int = 3
    step: float = 0.02

    def compute_margins(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the top `max_segments` rows of (segments, classes) `scores`, and their margins.

        The margin at rank k is the maximum class score - `step` k; a segment is selected if it exceeds the threshold.
        """
        max_scores = scores.max(axis=1)
        order = np.argsort(-max_scores, kind="stable")[: self.max_segments]
        return order, max_scores[order] - self.step * np.arange(len(order))

    def predict_labels(self, regions: Regions, scores: np.ndarray, threshold: float) -> np.ndarray:
        """Return (H, W) uint8 labels from the (segments, classes) `scores` of `regions`; column c is label c + 1.

        The segment of rank k is selected if its score exceeds `threshold` + `step` k. Higher scores win overlaps.
        """
        order, margins = self.compute_margins(scores)
        labels = np.zeros(regions.members.shape[1], np.uint8)
        for segment in order[margins > threshold][::-1]:
            labels[regions.members[segment]] = 1 + scores[segment].argmax()
        return labels[regions.superpixels]

    def calibrate_threshold(self, scores: Sequence[np.ndarray], segments_per_image: float) -> float:
        """Return the threshold that selects `segments_per_image` on average from (segments, classes) `scores`."""
        margins = np.sort(np.concatenate([self.compute_margins(image_scores)[1] for image_scores in scores]))[::-1]
        bounded = np.concatenate([[margins.max(initial=0) + 1], margins, [margins.min(initial=0) - 1]])
        selected_count = min(round(segments_per_image * len(scores)), len(margins))
        return float(bounded[selected_count : selected_count + 2].mean())

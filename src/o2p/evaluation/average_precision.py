"""Average precision by the VOC2007 protocol: 11 recall levels, difficult cases ignored."""

from collections.abc import Sequence

import numpy as np

from o2p.structures.boxes import compute_box_iou


def compute_classification_ap(scores: np.ndarray, truth: np.ndarray) -> float:
    """Return AP in 0..1 from (images,) `scores` and `truth` of 1, -1 or 0 (difficult); NaN without a positive."""
    is_scored = truth != 0
    return _compute_eleven_point_ap(scores[is_scored], truth[is_scored] > 0, int((truth > 0).sum()))


def compute_class_aps(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the (classes,) `compute_classification_ap` in percent, from (images, classes) `scores` and `truth`."""
    return 100 * np.array([compute_classification_ap(*pair) for pair in zip(scores.T, truth.T, strict=True)])


def compute_mean_ap(aps: np.ndarray) -> float:
    """Return the mean of the (classes,) `aps` over the classes that have a positive; NaN if none has."""
    defined = aps[np.isfinite(aps)]
    return float(defined.mean()) if len(defined) else float("nan")


def compute_detection_ap(detections: Sequence[np.ndarray], objects: Sequence[np.ndarray]) -> float:
    """Return one class's AP in 0..1; NaN without a positive.

    For each image, `detections` has (n, 5) boxes with scores and `objects` has (k, 5) boxes with a difficult flag.
    A detection matches the object of highest IoU, if that is at least 0.5. An object's first match is a true positive
    and later ones are false positives; matches to a difficult object are ignored.
    """
    scores, is_true_positive = [], []
    for image_detections, truth in zip(detections, objects, strict=True):
        matched = set()
        ranked = image_detections[np.argsort(-image_detections[:, 4], kind="stable")]
        for score, overlaps in zip(ranked[:, 4], compute_box_iou(ranked, truth), strict=True):
            match = int(overlaps.argmax()) if overlaps.max(initial=0) >= 0.5 else None
            if match is None or not truth[match, 4]:
                scores.append(score)
                is_true_positive.append(match is not None and match not in matched)
                matched.add(match)
    positive_count = sum(int((truth[:, 4] == 0).sum()) for truth in objects)
    return _compute_eleven_point_ap(np.array(scores), np.array(is_true_positive, bool), positive_count)


def _compute_eleven_point_ap(scores: np.ndarray, is_true_positive: np.ndarray, positive_count: int) -> float:
    if positive_count == 0:
        return float("nan")
    true_positives = np.cumsum(is_true_positive[np.argsort(-scores, kind="stable")])
    precision = true_positives / np.arange(1, len(true_positives) + 1)
    # Recall is compared in integers, because 3 * 0.1 > 0.3 in floating point.
    return float(
        np.mean([precision[10 * true_positives >= level * positive_count].max(initial=0) for level in range(11)])
    )

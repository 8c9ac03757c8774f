"""VOC segmentation scores, classification accuracy, and bootstrap intervals over test images."""

import numpy as np

from o2p.structures.ground_truth import VOID
from o2p.structures.regions import compute_contingency_matrix


def compute_confusion_matrix(truth: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """Return the (class_count, class_count) int64 pixel counts, with true classes as rows.

    `truth` and `predicted` are label arrays of one shape. Pixels that are void in `truth` are skipped.
    """
    valid = truth != VOID
    return compute_contingency_matrix(truth[valid], predicted[valid], class_count, class_count)


def compute_overlap_counts(matrix: np.ndarray) -> np.ndarray:
    """Return (2, classes) TP and TP + FP + FN from a confusion `matrix`. The counts are additive over images."""
    true_positives = np.diagonal(matrix)
    return np.stack([true_positives, matrix.sum(axis=0) + matrix.sum(axis=1) - true_positives])


def compute_class_scores(counts: np.ndarray) -> np.ndarray:
    """Return (..., classes) 100 TP / total from (..., 2, classes) `counts`; NaN where the total is 0."""
    true_positives, totals = counts[..., 0, :], counts[..., 1, :]
    return np.where(totals > 0, 100 * true_positives / np.maximum(totals, 1), np.nan)


def compute_macro_average(counts: np.ndarray) -> np.ndarray:
    """Return the (...,) mean of `compute_class_scores` of (..., 2, classes) `counts`, ignoring NaN.

    A class that is predicted but absent has an IoU of 0 and is included.
    """
    scores = compute_class_scores(counts)
    defined = np.isfinite(scores).sum(axis=-1)
    return np.nansum(scores, axis=-1) / np.where(defined, defined, np.nan)


def compute_micro_average(counts: np.ndarray) -> np.ndarray:
    """Return (...,) 100 sum(TP) / sum(total) over the classes of (..., 2, classes) `counts`."""
    return compute_class_scores(counts.sum(axis=-1, keepdims=True))[..., 0]


def compute_accuracy_counts(
    truth: np.ndarray, predicted: np.ndarray, image_ids: np.ndarray, class_count: int
) -> np.ndarray:
    """Return (images, 2, class_count): the correct and the total item count of each true class.

    `truth`, `predicted` and `image_ids` are (items,).
    """
    image_count, is_correct = image_ids.max(initial=0) + 1, truth == predicted
    return np.stack(
        [
            compute_contingency_matrix(image_ids[kept], truth[kept], image_count, class_count)
            for kept in (is_correct, ...)
        ],
        axis=1,
    )

import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve

from o2p.evaluation.average_precision import compute_classification_ap, compute_detection_ap


@pytest.mark.parametrize("seed", range(5))
def test_classification_ap_matches_scikit_learn_curve(seed):
    rng = np.random.default_rng(seed)
    truth = rng.permutation([1] * 10 + [0] * 5 + [-1] * 40)
    scores = rng.normal(size=55) + truth
    precision, recall, _ = precision_recall_curve(truth[truth != 0] > 0, scores[truth != 0])
    expected = np.mean([precision[:-1][recall[:-1] >= level / 10].max() for level in range(11)])
    assert compute_classification_ap(scores, truth) == pytest.approx(expected)


def test_classification_ap_is_nan_without_positives():
    assert np.isnan(compute_classification_ap(np.ones(2), np.array([0, -1])))


def test_detection_ap_matches_manual_calculation():
    objects = [np.array([[0, 0, 9, 9, 0], [20, 20, 29, 29, 1]]), np.array([[0, 0, 9, 9, 0]]), np.empty((0, 5))]
    detections = [
        np.array([[0, 0, 9, 9, 0.7], [0, 0, 9, 8, 0.8], [20, 20, 29, 29, 0.9]]),  # duplicate, true positive, difficult
        np.array([[0, 0, 4, 9, 0.5]]),  # an IoU of exactly 0.5
        np.array([[0, 0, 9, 9, 0.6]]),  # no object
    ]
    # Ranked: TP, FP, FP, TP. Precision is 1 up to a recall of 0.5, then 1/2.
    assert compute_detection_ap(detections, objects) == pytest.approx((6 + 5 / 2) / 11)
    assert compute_detection_ap([np.empty((0, 5))] * 3, objects) == 0

import numpy as np
import pytest
from sklearn.metrics import jaccard_score

from o2p import Regions
from o2p.evaluation.bootstrap import compute_confidence_interval
from o2p.inference.greedy import GreedyInference
from o2p.learning.metrics import (
    compute_accuracy_counts,
    compute_class_scores,
    compute_confusion_matrix,
    compute_macro_average,
    compute_overlap_counts,
)
from o2p.reporting.claims import BootstrapEstimate, build_difference_claim

REGIONS = Regions.from_masks(np.array([[[1, 1, 0, 0, 0]], [[0, 1, 1, 0, 0]], [[0, 0, 0, 1, 0]], [[0, 0, 0, 0, 1]]]))
SCORES = np.array([[0.5, 0], [0, 0.9], [0.33, 0], [0.32, 0]])


@pytest.mark.parametrize(
    ("threshold", "labels"), [(1, [0] * 5), (0.3, [1, 2, 2, 0, 0]), (0.28, [1, 2, 2, 1, 0]), (-9, [1, 2, 2, 1, 0])]
)
def test_greedy_inference_raises_threshold_with_rank_and_resolves_overlaps_by_score(threshold, labels):
    assert GreedyInference().predict_labels(REGIONS, SCORES, threshold)[0].tolist() == labels


def test_greedy_inference_predicts_background_without_proposals():
    assert not GreedyInference().predict_labels(REGIONS[:0], SCORES[:0], 0).any()


@pytest.mark.parametrize("segments_per_image", [0, 1.5, 2.2, 3, 5])
def test_calibration_selects_requested_segment_count(segments_per_image):
    scores, inference = list(np.random.default_rng(0).random((50, 20, 4))), GreedyInference()
    threshold = inference.calibrate_threshold(scores, segments_per_image)
    assert np.mean([(inference.compute_margins(image)[1] > threshold).sum() for image in scores]) == pytest.approx(
        min(segments_per_image, 3)
    )


def test_iou_matches_scikit_learn_with_many_classes():
    truth, predicted = np.random.default_rng(0).integers(0, 200, (2, 90, 90), np.uint8)
    predicted[:40], truth[-9:] = truth[:40], 255
    counts = compute_overlap_counts(compute_confusion_matrix(truth, predicted, 200))
    np.testing.assert_allclose(
        compute_class_scores(counts) / 100, jaccard_score(truth[:-9].ravel(), predicted[:-9].ravel(), average=None)
    )


def test_mean_iou_includes_absent_class_only_if_predicted():
    counts = compute_overlap_counts(compute_confusion_matrix(np.array([0, 0, 255]), np.array([0, 1, 2]), 3))
    np.testing.assert_array_equal(compute_class_scores(counts), [50, 0, np.nan])
    assert compute_macro_average(counts) == 25


def test_bootstrap_intervals_have_binomial_width_and_are_paired():
    truth, images = np.zeros(400, int), np.arange(400)
    worse, better = (
        BootstrapEstimate.from_counts(compute_accuracy_counts(truth, images >= correct_count, images, 2))
        for correct_count in (200, 208)
    )
    assert compute_confidence_interval(worse.samples) == pytest.approx((45.1, 54.9), abs=0.4)
    assert build_difference_claim("", 2, better - worse)["verdict"] == "reproduced in size"
    assert build_difference_claim("", 2, worse - better)["verdict"] == "not reproduced"

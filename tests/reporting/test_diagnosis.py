import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from o2p.learning.metrics import compute_overlap_counts
from o2p.reporting.diagnosis import add_diagnosis
from o2p.reporting.iou_table import build_iou_table
from o2p.reporting.report import Report


def diagnose_matrix(confusion, names):
    report = Report([build_iou_table(compute_overlap_counts(np.array(confusion))[None], names, "")])
    add_diagnosis(report, np.array(confusion), names)
    return report


def test_scores_match_scikit_learn_and_skip_unnamed_classes():
    rng = np.random.default_rng(0)
    expected = rng.integers(1, 4, 500)
    actual = np.where(rng.random(500) < 0.7, expected, rng.integers(1, 4, 500))
    report = diagnose_matrix(confusion_matrix(expected, actual, labels=range(4)), ["", "a", "b", "true class"])
    scores = 100 * np.transpose(precision_recall_fscore_support(expected, actual, average=None)[:3])
    np.testing.assert_allclose(report.tables[0].frame[["precision", "recall", "Dice"]], [*scores, scores.mean(axis=0)])
    np.testing.assert_allclose(
        report.tables[1].frame.iloc[:, 1:], 100 * confusion_matrix(expected, actual, normalize="true")
    )
    assert not report.notes


@pytest.mark.parametrize(
    ("confusion", "cause"), [([[950, 0], [50, 0]], "data.void=0"), ([[10, 40], [40, 10]], "o2p check")]
)
def test_result_no_better_than_the_majority_class_gets_a_cause(confusion, cause):
    (note,) = diagnose_matrix(confusion, ["a", "b"]).notes
    assert "no better than" in note and cause in note

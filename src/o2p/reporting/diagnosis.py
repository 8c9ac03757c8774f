"""What a confusion matrix says about a segmentation: further scores, and whether anything was learned."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from o2p.learning.metrics import compute_class_scores, compute_macro_average, compute_overlap_counts
from o2p.reporting.report import Report
from o2p.reporting.tables import Table

_MIN_LEAD = 1  # over the majority-class predictor, in points of mean IoU
_DOMINANT_FRACTION = 0.8


def add_diagnosis(report: Report, confusion: np.ndarray, class_names: Sequence[str]) -> None:
    """Extend `report`, whose first table is `build_iou_table`, from the pixel counts in `confusion` (truth in rows)."""
    table, true_counts, predicted_counts = report.tables[0], confusion.sum(axis=1), confusion.sum(axis=0)
    totals = {"Dice": (true_counts + predicted_counts) / 2, "precision": predicted_counts, "recall": true_counts}
    for name, total in totals.items():
        counts = np.stack([confusion.diagonal(), total])
        # The index aligns the rows, of which unnamed classes have none.
        table.frame[name] = pd.Series([*compute_class_scores(counts), float(compute_macro_average(counts))])

    majority, constant = int(true_counts.argmax()), np.zeros_like(confusion)
    constant[:, majority] = true_counts
    score, baseline = (float(compute_macro_average(compute_overlap_counts(matrix))) for matrix in (confusion, constant))
    table.notes.append(
        f"Predicting the majority class, {class_names[majority]}, everywhere has a mean IoU of {baseline:.1f}."
    )
    if np.count_nonzero(true_counts) > 1 and score < baseline + _MIN_LEAD:
        cause = _find_likely_cause(true_counts, predicted_counts, class_names)
        report.notes.insert(
            0, f"The mean IoU of {score:.1f} is no better than predicting the majority class ({baseline:.1f}). {cause}"
        )

    named = [index for index, name in enumerate(class_names) if name]
    percentages = 100 * confusion / np.where(true_counts, true_counts, np.nan)[:, None]
    frame = pd.DataFrame(percentages[np.ix_(named, named)], columns=[class_names[index] for index in named])
    frame.insert(0, "true class", frame.columns, allow_duplicates=True)
    note = "The percentage of each true class's pixels that is predicted as the column's class."
    report.tables.append(Table("Confusion matrix", frame, [note], "confusion"))


def _find_likely_cause(true_counts: np.ndarray, predicted_counts: np.ndarray, class_names: Sequence[str]) -> str:
    majority = int(true_counts.argmax())
    if min(true_counts[majority], predicted_counts[majority]) > _DOMINANT_FRACTION * true_counts.sum():
        return (
            f"The class {class_names[majority]} fills {true_counts[majority] / true_counts.sum():.0%} of the masks. "
            "If it marks unlabelled pixels, as around brush strokes, "
            "set data.void to its mask value, as in data.void=0. "
            "Otherwise the other classes need more labelled examples."
        )
    return (
        "The likely cause is masks that do not match their images, or test images unlike the training images. "
        "`o2p check DIR --out DIR2` draws each mask on its image."
    )

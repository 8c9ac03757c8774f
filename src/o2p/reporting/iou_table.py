"""The per-class IoU table, with bootstrap intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from o2p.evaluation.bootstrap import bootstrap_metric, compute_confidence_interval
from o2p.learning.metrics import compute_class_scores, compute_macro_average
from o2p.reporting.tables import Interval, Table, format_interval


def build_iou_table(counts: np.ndarray, classes: Sequence[str], title: str) -> Table:
    """Return the IoU of each of `classes` and their mean, from the (images, 2, classes) intersections and unions."""
    total = counts.sum(axis=0)
    scores = compute_class_scores(total)
    samples = np.column_stack([bootstrap_metric(counts, compute_class_scores), bootstrap_metric(counts)])
    image_counts = [*(counts[:, 1] > 0).sum(axis=0), len(counts)]  # resampling a single one would show no spread
    frame = pd.DataFrame(
        {
            "class": [*classes, "mean"],
            "IoU": [*scores, float(compute_macro_average(total))],
            "95% interval": [
                Interval("one image") if count == 1 else format_interval(compute_confidence_interval(column))
                for column, count in zip(samples.T, image_counts, strict=True)
            ],
        }
    )
    notes = ["VOC's protocol, in percent: one confusion matrix, void pixels skipped. Intervals resample the images."]
    if absent := [name for name, score in zip(classes, scores, strict=True) if name and np.isnan(score)]:
        notes.append(f"In neither the truth nor the predictions, so left out of the mean: {', '.join(absent)}.")
    return Table(title, frame[frame["class"] != ""], notes)  # a gap in the numbering has no name

"""An image classifier's per-image scores, per-class table and confusion matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from o2p.evaluation.average_precision import compute_class_aps
from o2p.io.atomic_write import write_atomically
from o2p.io.output_directory import encode_text
from o2p.learning.metrics import compute_class_scores
from o2p.reporting.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLASSIFIER_OUTPUTS = ("model.h5", "scores.csv", "per_class.csv", "confusion.csv", "confusion.png")
_MAX_ANNOTATED_CLASSES = 25  # a larger confusion matrix has no room for the counts


def build_score_frame(image_names: Sequence[str], class_names: Sequence[str], scores: np.ndarray) -> pd.DataFrame:
    """Return the columns `image`, `label` (the top class) and `score_<class>` for (images, classes) `scores`."""
    frame = pd.DataFrame(scores.astype(float), columns=[f"score_{name}" for name in class_names])
    frame.insert(0, "image", list(image_names))
    frame.insert(1, "label", [class_names[index] for index in scores.argmax(axis=1)])
    return frame


def encode_csv(frame: pd.DataFrame) -> bytes:
    """Return `frame` as UTF-8 CSV, with 6 decimals and with spreadsheet formulas escaped."""
    return encode_text(Table("", frame, digits=3).to_csv())


def write_table(
    path: Path, heading: str, row_names: Sequence[str], column_names: Sequence[str], values: np.ndarray
) -> None:
    """Write the (rows, columns) `values` to the CSV file `path`, after a column `heading` of `row_names`."""
    frame = pd.DataFrame(values, columns=list(column_names))
    frame.insert(0, heading, list(row_names), allow_duplicates=True)
    write_atomically(path, encode_csv(frame))


@dataclass(frozen=True)
class ClassificationResults:
    """The saved model's scores on a run's test images."""

    method: str
    class_names: Sequence[str]
    image_ids: Sequence[str]
    scores: np.ndarray  # (images, classes)
    truth: np.ndarray  # (images, classes): 1, -1, or 0 for difficult

    def compute_confusion_matrix(self) -> np.ndarray:
        """Return (classes, classes) image counts by true class and top-scoring class. Each true label counts once."""
        matrix = np.zeros((len(self.class_names),) * 2, int)
        image_indices, true_classes = np.nonzero(self.truth > 0)
        np.add.at(matrix, (true_classes, self.scores.argmax(axis=1)[image_indices]), 1)
        return matrix

    def build_class_table(self) -> Table:
        """Return each class's test image count, and its recall, precision and AP in percent."""
        matrix = self.compute_confusion_matrix()
        image_counts = matrix.sum(axis=1)
        predicted_counts = np.bincount(self.scores.argmax(axis=1), minlength=len(matrix))
        columns = {
            "class": self.class_names,
            "test images": image_counts,
            "recall": compute_class_scores(np.array([matrix.diagonal(), image_counts])),
            "precision": compute_class_scores(np.array([matrix.diagonal(), predicted_counts])),
            "AP": compute_class_aps(self.scores, self.truth),
        }
        note = "In percent. Recall and precision are those of each image's top-scoring class; AP is the 11-point AP."
        return Table(f"The saved model ({self.method}), by class", pd.DataFrame(columns), [note], name="per_class")

    def plot_confusion_matrix(self) -> Figure:
        """Return a heat map of `compute_confusion_matrix`, with each row normalized to 100."""
        from matplotlib.figure import Figure  # slow to import

        matrix, class_count = self.compute_confusion_matrix(), len(self.class_names)
        percentages = 100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        side = min(3.5 + 0.25 * class_count, 14)
        figure = Figure((side + 1, side), layout="constrained")
        axes = figure.subplots()
        heat_map = axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100)
        figure.colorbar(heat_map, label="percent of the true class", shrink=0.7)
        font_size = min(10, 700 / class_count)
        axes.set_xticks(range(class_count), self.class_names, rotation=90, parse_math=False, fontsize=font_size)
        axes.set_yticks(range(class_count), self.class_names, parse_math=False, fontsize=font_size)
        axes.set(xlabel="top-scoring class", ylabel="true class", title=self.method)
        if class_count <= _MAX_ANNOTATED_CLASSES:
            for row, column in np.argwhere(matrix):
                colour = "white" if percentages[row, column] > 55 else "black"
                axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=colour, fontsize=8)
        return figure

    def write_files(self, directory: Path) -> None:
        """Write `scores.csv` and `confusion.csv` to `directory`."""
        frame = build_score_frame(self.image_ids, self.class_names, self.scores)
        frame.insert(2, "truth", [";".join(compress(self.class_names, row > 0)) for row in self.truth])
        write_atomically(directory / "scores.csv", encode_csv(frame))
        write_table(
            directory / "confusion.csv",
            "true class",
            self.class_names,
            self.class_names,
            self.compute_confusion_matrix(),
        )

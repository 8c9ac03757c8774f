"""The per-class table, galleries and files of a segmented test split, for a training run or an evaluation."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from o2p.config.sections import DataConfig
from o2p.engine.store import Shard
from o2p.inference.greedy import GreedyInference
from o2p.io.images import read_working_image
from o2p.io.label_files import write_predictions
from o2p.learning.metrics import compute_macro_average
from o2p.pipelines.segmentation.prediction import read_counts, read_test_labels
from o2p.pipelines.splits import SegmentationSplits
from o2p.reporting.diagnosis import add_diagnosis
from o2p.reporting.iou_table import build_iou_table
from o2p.reporting.report import Gallery, Report
from o2p.reporting.tables import Table
from o2p.reporting.visualization import OVERLAY_PALETTE, draw_overlay
from o2p.segmenter import Model
from o2p.serialization.image_counts import COUNTS_NAME, ImageCounts, write_image_counts
from o2p.structures.ground_truth import VOID
from o2p.structures.label_format import has_background_class

OUTPUT_PATTERNS = (COUNTS_NAME, "confusion.csv", "predictions/**/*.png", "predictions/**/*.tif")
_GALLERY_SIZE = 6


def needs_diagnosis(data: DataConfig, model: Model) -> bool:
    """Return False for the paper's rule on data in VOC's layout, whose table keeps the paper's columns."""
    return data.type != "voc" or not isinstance(model.inference, GreedyInference)


@dataclass(frozen=True)
class SegmentedSplit:
    """The shards of the test images of `splits`. `scores` is empty if they have no masks."""

    splits: SegmentationSplits
    checks: list[Shard]
    predictions: list[Shard]
    scores: list[Shard]
    class_indices: tuple[int, ...] | None = None  # as in `read_test_labels`

    def build_report(self, diagnoses: bool) -> Report:
        """Return the IoU table with the best and the worst images, or only some predictions if there are no masks.

        With `diagnoses`, the report has the additions of `add_diagnosis`.
        """
        splits, image_count = self.splits, len(self.predictions)
        if not splits.has_test_labels:
            outcome = "has no labels: there are predictions" if image_count else "is empty: there is a model"
            table = Table(splits.name, pd.DataFrame({"predicted images": [image_count]}))
            gallery = self._build_gallery("Image and prediction", dict.fromkeys(range(image_count)[:_GALLERY_SIZE], ""))
            notes = [f"The test split {outcome} and no score."]
            return Report([table], galleries=[gallery], notes=notes, write_files=self.write_files)
        counts = read_counts(self.scores)
        image_scores = np.nan_to_num(compute_macro_average(counts))
        order, galleries = np.argsort(-image_scores, kind="stable").tolist(), []
        for title, indices in (("Best", order[:_GALLERY_SIZE]), ("Worst", order[::-1][:_GALLERY_SIZE])):
            captions = {index: f", mean IoU {image_scores[index]:.0f}" for index in indices}
            galleries.append(self._build_gallery(f"{title} images: image, truth, prediction", captions))
        table = build_iou_table(counts, splits.class_names, splits.name)
        report = Report([table], galleries=galleries, write_files=self.write_files)
        if diagnoses:
            add_diagnosis(report, np.sum([shard["confusion"] for shard in self.scores], axis=0), splits.class_names)
        return report

    def read_png_files(self) -> dict[str, bytes]:
        """Return each prediction's PNG file, by image id."""
        pairs = zip(self.splits.test, self.predictions, strict=True)
        return {record.id: shard["png"].tobytes() for record, shard in pairs}

    def write_files(self, directory: Path) -> None:
        """Write the predictions and the per-image counts into `directory`."""
        splits = self.splits
        void_value = splits.label_format.void_value if splits.label_format else VOID
        sources = {record.id: record.image for record in splits.test}
        write_predictions(directory / "predictions", self.read_png_files(), sources, void_value)
        if scored := [pair for pair in zip(splits.test, self.checks, strict=True) if pair[0].labels]:
            image_ids, digests = (
                [record.id for record, _ in scored],
                np.array([check["digests"] for _, check in scored]),
            )
            counts = ImageCounts(image_ids, splits.class_names, digests, read_counts(self.scores))
            write_image_counts(directory / COUNTS_NAME, counts)

    def _build_gallery(self, title: str, captions: dict[int, str]) -> Gallery:
        rows, has_background = [], has_background_class(self.splits.class_names)
        shown_labels: set[int] = set()
        for index, caption in captions.items():
            record = self.splits.test[index]
            image = read_working_image(record.image)
            label_maps = [read_test_labels(record, self.class_indices)] if record.labels else []
            label_maps.append(self.predictions[index]["labels"])
            shown_labels.update(*(np.flatnonzero(np.bincount(labels.ravel())) for labels in label_maps))
            rows.append(
                (record.id + caption, [image, *(draw_overlay(image, labels, has_background) for labels in label_maps)])
            )
        legend = {
            name: tuple(OVERLAY_PALETTE[label].tolist())
            for label, name in enumerate(self.splits.class_names)
            if label >= has_background and label in shown_labels
        }
        return Gallery(title, rows, legend)

"""Table 5: image classification with a spatial pyramid, on random splits of Caltech101 or of any class directories."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from o2p.config.schemas import Table5Config
from o2p.datasets.class_directories import encode_one_vs_all
from o2p.engine.graph import JobGraph
from o2p.experiments.definition import Experiment, ReportBuilder
from o2p.learning.metrics import compute_accuracy_counts, compute_macro_average, compute_micro_average
from o2p.pipelines.classification.model import build_pyramid_model
from o2p.pipelines.classification.pyramids import MODEL_VARIANT, VARIANT_DIMS, PyramidPlan, plan_pyramid_classification
from o2p.pipelines.classification.splits import ClassSplits, load_class_splits
from o2p.pipelines.data_loader import DataLoader
from o2p.reporting.claims import INTERVAL_NOTE, BootstrapEstimate, build_bound_claim, build_difference_claim
from o2p.reporting.classification import CLASSIFIER_OUTPUTS, ClassificationResults
from o2p.reporting.report import Report
from o2p.reporting.tables import Table

_PUBLISHED_PROTOCOL = 30, 50  # training and test images per class
_MEASURE_NOTES = {
    "per image": "The authors' software reports this measure, so the paper probably does too.",
    "per class": "The usual measure on Caltech101, which applies if the paper follows it and not its software.",
}


def _load_data(loader: DataLoader, config: Table5Config) -> ClassSplits:
    return load_class_splits(loader, config.protocol, config.protocol.splits)


def _plan_jobs(graph: JobGraph, config: Table5Config, data: ClassSplits) -> ReportBuilder:
    return partial(_build_report, config, data, plan_pyramid_classification(graph, config, data))


def _build_report(config: Table5Config, data: ClassSplits, plan: PyramidPlan) -> Report:
    published, protocol, rows, accuracies = config.published, config.protocol, [], {}
    test_splits = [test for _, test in data.splits]
    tested = np.concatenate(test_splits)
    image_indices = np.unique_inverse(tested).inverse_indices  # an image in several test splits is resampled once
    split_indices = np.repeat(np.arange(len(test_splits)), list(map(len, test_splits)))
    for name, shards in plan.scores.items():
        predicted = np.concatenate([shard["scores"].argmax(axis=1) for shard in shards])
        image_counts, split_counts = (
            compute_accuracy_counts(data.labels[tested], predicted, groups, data.labels.max() + 1)
            for groups in (image_indices, split_indices)
        )
        accuracies[name, "per image"] = BootstrapEstimate.from_counts(image_counts, compute_micro_average)
        accuracies[name, "per class"] = BootstrapEstimate.from_counts(image_counts, compute_macro_average)
        per_image, per_class = compute_micro_average(split_counts), compute_macro_average(split_counts)
        rows.append(
            {
                "method": name,
                "per image": per_image.mean(),
                "deviation": per_image.std(),
                "95% interval": accuracies[name, "per image"].format_interval(),
                "per class": per_class.mean(),
                "deviation, per class": per_class.std(),
            }
        )
    notes = [f"Accuracy in percent: the mean and the standard deviation over the splits. {INTERVAL_NOTE}"]
    if data.is_caltech101:
        rows = [row | {"published": published.o2p.get(row["method"])} for row in rows]
        rows += [{"method": name, "published": accuracy} for name, accuracy in published.others.items()]
        notes.append(
            "The published figures are for the paper's own 5 random splits, which are different from ours. The "
            "authors' software reports accuracy per image, so we take the paper's O2P figures to be per image too. "
            "The other methods' figures are as the paper lists them, and the usual protocol is per class."
        )
    if protocol.rbf:
        notes.append("The RBF kernel's width is the mean squared distance between training images.")
    sizes = f"{len(data.splits[0][0]):,} training and {len(test_splits[0]):,} test images"
    split_text = f"{len(data.splits)} random split{'s' * (len(data.splits) > 1)} of " if data.is_random else ""
    title = f"{data.name}: {split_text}{sizes}"
    follows_protocol = (
        data.is_random
        and not config.data.limit
        and (protocol.train_images, protocol.test_images) == _PUBLISHED_PROTOCOL
    )
    claims = _build_claims(config, accuracies) if data.is_caltech101 and follows_protocol and published.o2p else []
    results = _collect_model_results(data, plan)
    return Report(
        [Table(title, pd.DataFrame(rows), notes), results.build_class_table()],
        {"confusion": results.plot_confusion_matrix()},
        claims=claims,
        write_files=partial(_write_files, data, plan, results),
    )


def _collect_model_results(data: ClassSplits, plan: PyramidPlan) -> ClassificationResults:
    test, class_count = data.splits[0][1], len(data.class_names)
    scores = plan.scores[MODEL_VARIANT][0]["scores"]
    # `data.limit` can exclude the last classes from the split.
    scores = np.pad(scores, [(0, 0), (0, class_count - scores.shape[1])], constant_values=-np.inf)
    title = f"{MODEL_VARIANT}, linear" + ", first split" * (len(data.splits) > 1)
    truth = encode_one_vs_all(data.labels[test], class_count)
    return ClassificationResults(title, data.class_names, [data.ids[index] for index in test], scores, truth)


def _write_files(data: ClassSplits, plan: PyramidPlan, results: ClassificationResults, directory: Path) -> None:
    results.write_files(directory)
    build_pyramid_model(plan, data.class_names).save(directory / "model.h5")


def _build_claims(config: Table5Config, accuracies: dict[tuple[str, str], BootstrapEstimate]) -> list[dict[str, Any]]:
    published = config.published.o2p
    claims = [
        build_bound_claim(
            f"{name} reaches its accuracy, {measure}", (expected, None), accuracies[name, measure], note=note
        )
        for measure, note in _MEASURE_NOTES.items()
        for name, expected in published.items()
    ]
    plain, enriched = VARIANT_DIMS
    gain = accuracies[enriched, "per image"] - accuracies[plain, "per image"]
    claims.append(build_difference_claim("Enrichment helps", published[enriched] - published[plain], gain))
    if config.protocol.rbf:
        gain = accuracies[f"{enriched}, RBF", "per image"] - accuracies[enriched, "per image"]
        claims.append(build_bound_claim("An RBF kernel is no better", (None, 0.0), gain))
    return claims


EXPERIMENT = Experiment(_load_data, _plan_jobs, CLASSIFIER_OUTPUTS)

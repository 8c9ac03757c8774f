"""The comparison of finished segmentation runs on the same test images, with paired intervals."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from o2p.errors import O2PError
from o2p.evaluation.bootstrap import bootstrap_metric
from o2p.experiments.saved_run import load_run_record
from o2p.learning.metrics import compute_class_scores, compute_macro_average
from o2p.reporting.claims import BootstrapEstimate
from o2p.reporting.tables import Table
from o2p.serialization.image_counts import COUNTS_NAME, ImageCounts, read_image_counts


def compare_runs(directories: Sequence[str | Path]) -> Table:
    """Return the IoU per class and its mean for each run, and each later run's difference from the first.

    `directories` are the output directories of segmentation runs or evaluations. Each difference has a 95% percentile
    interval from a paired bootstrap over the test images. Raises `O2PError` if the images, masks or classes differ.
    """
    paths = list(map(Path, directories))
    if len(paths) < 2:
        raise O2PError(f"compare needs at least 2 run directories, got {len(paths)}")
    runs = [_read_run_counts(path) for path in paths]
    aligned = [_align_counts(runs[0], run, paths[0], path) for run, path in zip(runs, paths, strict=True)]
    counts = np.stack(aligned, axis=1)  # (images, runs, 2, classes), so that all runs share each resample
    scores, samples = _compute_scores(counts.sum(axis=0)), bootstrap_metric(counts, _compute_scores)
    names = _name_runs(paths)
    frame = pd.DataFrame({"class": [*runs[0].class_names, "mean"], **dict(zip(names, scores, strict=True))})
    for index, name in enumerate(names[1:], start=1):
        differences = zip(scores[index] - scores[0], (samples[:, index] - samples[:, 0]).T, strict=True)
        frame[f"{name} - {names[0]}"] = [
            BootstrapEstimate(value, resampled).format_difference() if np.isfinite(value) else None
            for value, resampled in differences
        ]
    note = "IoU in percent. Each difference has a 95% interval from a paired bootstrap over the test images."
    return Table(f"Comparison on {len(counts):,} test images", frame[frame["class"] != ""], [note], "comparison")


def _compute_scores(counts: np.ndarray) -> np.ndarray:
    """Return (..., classes + 1): each class's IoU from (..., 2, classes) `counts`, then their mean."""
    return np.concatenate([compute_class_scores(counts), compute_macro_average(counts)[..., None]], axis=-1)


def _read_run_counts(directory: Path) -> ImageCounts:
    if not (directory / COUNTS_NAME).is_file():
        name = load_run_record(directory)["settings"]["name"]
        raise O2PError(
            f"{directory}: has no {COUNTS_NAME} (experiment={name}); compare takes scored segmentation runs, "
            "and `o2p evaluate` gives one for a model of o2p 0.2"
        )
    return read_image_counts(directory / COUNTS_NAME)


def _align_counts(first: ImageCounts, run: ImageCounts, first_path: Path, path: Path) -> np.ndarray:
    """Return the counts of `run` in the image order of `first`."""
    if run.class_names != first.class_names:
        raise O2PError(f"{path}: has the classes {run.class_names}, but {first_path} has {first.class_names}")
    if unshared := sorted(set(run.image_ids) ^ set(first.image_ids)):
        raise O2PError(
            f"{path}: has different test images than {first_path} ({len(unshared):,} are in only one, such as "
            f"{unshared[0]}); use `o2p evaluate` to score both models on one split"
        )
    index_by_id = {image_id: index for index, image_id in enumerate(run.image_ids)}
    order = [index_by_id[image_id] for image_id in first.image_ids]
    if len(changed := np.flatnonzero((run.digests[order] != first.digests).any(axis=1))):
        raise O2PError(
            f"{path}: has different test images or masks than {first_path} under {len(changed):,} ids, such as "
            f"{first.image_ids[changed[0]]}; use `o2p evaluate` to score both models on one dataset"
        )
    return run.counts[order]


def _name_runs(paths: list[Path]) -> list[str]:
    """Return distinct column names: the directories' names, or else their numbered paths."""
    names = [path.resolve().name for path in paths]
    is_distinct = len({"class", *names}) > len(names)
    return names if is_distinct else [f"{number}: {path}" for number, path in enumerate(paths, start=1)]

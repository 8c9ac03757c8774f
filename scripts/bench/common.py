"""Data loading and timing functions that the benchmarks share."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

import o2p
from o2p.config.loading import load_config
from o2p.descriptors.region_descriptors import Features, compute_fused_descriptors
from o2p.engine.runner import GraphRunner
from o2p.experiments.run_record import describe_environment
from o2p.features.crop import compute_crop_shape, make_crop_buffer, resize_region_crop
from o2p.io.images import read_image
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.segmentation.proposals import plan_proposals
from o2p.pipelines.segmentation.timing import measure_seconds
from o2p.pipelines.segmentation.training import TrainingPlan, plan_training
from o2p.pipelines.splits import SegmentationSplits, load_splits


def time_call(function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    """Return the seconds that `function(*args)` takes, and its result."""
    results = []
    return measure_seconds(lambda: results.append(function(*args))), results[0]


def measure_mean_seconds(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> float:
    """Return the mean seconds of `function` over `calls`, after one call that compiles and loads."""
    function(*calls[0])
    return float(np.mean([measure_seconds(function, *call) for call in calls]))


def load_voc2007(overrides: Sequence[str]) -> tuple[DataLoader, SegmentationSplits]:
    """Return the loader and the splits of `experiment=voc2007` with `overrides`."""
    config = load_config(["experiment=voc2007", *overrides])
    loader = DataLoader.from_config(config)
    return loader, load_splits(loader, config)


def train_voc2007(overrides: Sequence[str]) -> TrainingPlan:
    """Execute and return the training plan of `experiment=voc2007` with `overrides`."""
    loader, splits = load_voc2007(overrides)
    graph = loader.create_graph()
    training = plan_training(graph, loader.config, splits, plan_proposals(graph, loader.config, splits))
    GraphRunner(graph).execute_jobs()
    return training


def load_training_rows(overrides: list[str], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The float32 eSIFT-F rows of the first `count` proposals in the training images, and their centred targets."""
    rows, targets = [], []
    for record in load_voc2007(overrides)[1].train:
        image, truth = record.read_working_pair()
        regions = o2p.propose(image)
        rows.append(compute_fused_descriptors(image, regions, Features(descriptors=("esift_f",))))
        targets.append(truth.reduce_overlaps_by_class(truth.compute_overlaps(regions), record.class_count - 1))
        if sum(map(len, rows)) >= count:
            break
    x, y = (np.vstack(parts, dtype=np.float32)[:count] for parts in (rows, targets))
    return x, y - y.mean(axis=0)


def iterate_crops(image: np.ndarray, regions: o2p.Regions) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each region's resized crop and mask, as masked SIFT takes them."""
    source = make_crop_buffer(image)
    for row, box in zip(regions.members, regions.compute_boxes(), strict=True):
        yield resize_region_crop(source, regions.superpixels, row, box, compute_crop_shape(box))


def sample_images(overrides: list[str], count: int, scale: float = 1) -> list[np.ndarray]:
    """Test images spread evenly over the split."""
    test = load_voc2007(overrides)[1].test
    images = [read_image(test[n].image) for n in np.linspace(0, len(test) - 1, count).astype(int)]
    return [
        cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale <= 1 else cv2.INTER_CUBIC)
        for image in images
    ]


def run_from_empty_caches(overrides: list[str], parent_directory: Path) -> tuple[float, dict[str, Any], pd.DataFrame]:
    """`o2p run` in a new process and cache directory: its wall time, run.json and table."""
    parent_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        command = [sys.executable, "-m", "o2p", "run", *overrides, f"workdir={directory}", f"out={directory}/out"]
        seconds = measure_seconds(subprocess.check_output, command)
        return (
            seconds,
            json.loads(Path(directory, "out/run.json").read_bytes()),
            pd.read_csv(Path(directory, "out/table.csv")),
        )


def format_hardware_note() -> str:
    result = describe_environment()
    processor, cores, kernel = (result["hardware"][name] for name in ("processor", "cores", "blas_kernel"))
    return f"{processor}, {cores} cores, BLAS kernel {kernel}, commit {result['commit']}."

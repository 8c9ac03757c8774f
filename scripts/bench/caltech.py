"""One linear split of Table 5 against VLFeat, eigh and scikit-learn's SVC."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import plain
from bench.common import run_from_empty_caches, time_call
from sklearn.svm import SVC

from o2p.config.loading import load_config
from o2p.datasets.class_directories import ClassDirectoryDataset, read_class_directories, read_resized_image
from o2p.pipelines.classification.pyramids import CELL_WEIGHTS
from o2p.pipelines.data_loader import DataLoader
from o2p.reporting.tables import Table

TARGET = 2.5


def _compute_reference_rows(path: Path) -> list[np.ndarray]:
    image = read_resized_image(path)
    (values, rows, columns, sizes), (height, width) = plain.compute_dense_sift(image), image.shape[:2]
    x = np.hstack([values, plain.compute_geometry_features(rows, columns, sizes, (0, 0, height - 1, width - 1))])
    cells = [x[rows * n // height * n + columns * n // width == cell] for n in (1, 2, 4) for cell in range(n * n)]
    sums = [(cell.T @ cell, len(cell)) for cell in cells]
    pooled = (
        np.array([plain.compute_packed_logarithm(total[:dims, :dims], count) for total, count in sums])
        * CELL_WEIGHTS[:, None]
        for dims in (128, 143)
    )
    return [(np.sign(row) * np.abs(row) ** 0.75).ravel() for row in pooled]


def _evaluate_reference_split(loader: DataLoader, dataset: ClassDirectoryDataset) -> list[float]:
    protocol = loader.config.protocol
    train, test = dataset.draw_split(protocol.train_images, protocol.test_images, (loader.config.seed, 0))
    variants = [np.empty((len(train) + len(test), 21 * dims * (dims + 1) // 2), np.float32) for dims in (128, 143)]
    for number, rows in enumerate(
        loader.compute.map(_compute_reference_rows, ((dataset.paths[n],) for n in [*train, *test]))
    ):
        variants[0][number], variants[1][number] = rows

    def compute_accuracy(x: np.ndarray) -> float:
        x -= x[: len(train)].mean(axis=0)
        train_kernel, test_kernel = (
            np.asarray(part @ x[: len(train)].T, np.float64) for part in np.split(x, [len(train)])
        )

        def compute_scores(label: int) -> np.ndarray:
            return (
                SVC(kernel="precomputed", C=protocol.C)
                .fit(train_kernel, dataset.labels[train] == label)
                .decision_function(test_kernel)
            )

        with ThreadPoolExecutor(loader.compute.workers) as pool:
            predicted = np.argmax(list(pool.map(compute_scores, np.unique(dataset.labels))), axis=0)
        return 100 * np.mean(predicted == dataset.labels[test])

    return list(map(compute_accuracy, variants))


def run_benchmark(overrides: list[str]) -> Table:
    benchmark_overrides = ["experiment=table5", "protocol.splits=1", "protocol.rbf=false"]
    overrides = [*benchmark_overrides, *(argument for argument in overrides if not argument.startswith("data.root="))]
    loader = DataLoader.from_config(load_config(overrides))
    dataset, parent_directory = (
        read_class_directories(loader.locate_dataset()).remove_duplicates(loader.store.get_digest),
        Path(loader.config.workdir),
    )
    run_from_empty_caches([*overrides, "data.limit=4"], parent_directory)  # compiles
    ours, _, table = run_from_empty_caches(overrides, parent_directory)
    theirs, accuracies = time_call(_evaluate_reference_split, loader, dataset)
    rows = [
        ["o2p", ours, theirs / ours, TARGET, *table["per image"][:2]],
        ["VLFeat, eigh and SVC", theirs, None, None, *accuracies],
    ]
    note = (
        f"One split with a linear kernel, from the images to the accuracies, with empty caches and "
        f"{loader.compute.workers} workers on both sides. o2p's time is the whole command's. It scores the test images "
        "by each class's weights, where SVC takes their kernel with the training images."
    )
    columns = ["route", "s", "ratio", "target", "SIFT-O2P", "eSIFT-O2P"]
    return Table("Caltech101", pd.DataFrame(rows, columns=columns), [note])

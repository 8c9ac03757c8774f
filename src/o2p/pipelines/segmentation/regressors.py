"""The stages `train` and `calibrate`: one linear SVR per class, and out-of-fold scores from the same training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from o2p.config.schemas import TrainingRunConfig
from o2p.engine.compute import ComputeBackend
from o2p.engine.jobs import define_stage
from o2p.engine.limits import GB
from o2p.engine.store import Arrays, Shard
from o2p.learning.coordinate_descent import Solver
from o2p.learning.mining import Block, MiningResult, mine_hard_negatives
from o2p.pipelines.segmentation.descriptors import MASKS_PER_IMAGE
from o2p.pipelines.segmentation.projection import read_rows

BASE_MEMORY = 0.5 * GB  # the main process with its libraries
ROW_MEMORY_FRACTION = 0.9  # of the rest of compute.memory, for the rows that training holds
_MAX_HELD_OUT_IMAGES = 1000  # calibration needs no more, and each fold is a complete training


@dataclass(frozen=True)
class TrainingShards:
    """One training image. Rows and targets are separate, because rows cost far more and change less often."""

    rows: Shard
    targets: Shard


@dataclass(frozen=True)
class RegressorTrainer:
    """Hard-negative mining over the rows of training images."""

    solver: Solver
    chunk_count: int
    warm_start: bool
    memory: int | None  # bytes for the rows in memory; None if they all fit

    def fit(self, images: Sequence[TrainingShards], threads: int) -> tuple[MiningResult, np.ndarray, int]:
        """Return the regressors of `images`, their offsets (0, or -inf for an empty class) and the row count."""
        image_targets = [image.targets.read("targets", "positive") for image in images]
        targets = np.vstack([arrays["targets"] for arrays in image_targets])
        # The means are not added back to the scores, which keeps frequent classes from outscoring rare ones.
        means = targets.sum(axis=0) / max(len(targets), 1)

        def iterate_blocks(indices: range, positive: bool) -> Iterator[Block]:
            for index in indices:
                selected = image_targets[index]["positive"] == positive
                arrays = images[index].rows.read(mapped=True)
                yield (
                    arrays["rows"][selected],
                    arrays["scales"][selected],
                    image_targets[index]["targets"][selected] - means,
                )

        indices = range(len(images))
        chunks = (iterate_blocks(indices[start :: self.chunk_count], False) for start in indices[: self.chunk_count])
        capacity = 2 * len(targets) + 1  # so large that mining evicts no row
        if self.memory:
            capacity = min(capacity, self.memory // images[0].rows["rows"].shape[1])
        positives = iterate_blocks(indices, True)
        result = mine_hard_negatives(positives, chunks, self.solver, capacity, self.warm_start, threads)
        return result, np.where(targets.any(axis=0), 0, -np.inf).astype(np.float32), len(targets)

    def fit_on_backend(
        self, compute: ComputeBackend, images: Sequence[TrainingShards]
    ) -> tuple[MiningResult, np.ndarray, int]:
        """Return `fit` of `images`, run with all the threads of one machine of `compute`."""
        return compute.run_threaded(self.fit, images, fills_memory=bool(self.memory))


def build_trainer(config: TrainingRunConfig, memory: int, image_count: int, dims: int) -> RegressorTrainer:
    """Return the trainer for `image_count` images with rows of at most `dims` values, within `memory` bytes."""
    train, row_count = config.train, (config.proposals.count + 4 * MASKS_PER_IMAGE) * image_count
    solver = Solver(train.C, train.epsilon, train.tolerance, seed=config.seed)
    return RegressorTrainer(solver, train.chunks, train.warm_start, compute_row_memory(memory, row_count, dims))


def compute_row_memory(memory: int, row_count: int, dims: int) -> int | None:
    """Return the bytes of rows that training may hold within `memory`, or None if all fit beside idle workers.

    With None, a model's cache key does not depend on a memory limit that has no effect on it.
    """
    return None if row_count * dims < 0.6 * memory else int(ROW_MEMORY_FRACTION * (memory - BASE_MEMORY))


@define_stage("train", 1, in_main_process=True)
def train_regressors(images: list[TrainingShards], trainer: RegressorTrainer, compute: ComputeBackend) -> Arrays:
    """Return the (classes, projected dims) `weights`, their `offsets`, and the `rows` and `support` counts."""
    result, offsets, row_count = trainer.fit_on_backend(compute, images)
    return {"weights": result.weights, "offsets": offsets, "rows": row_count, "support": result.support_vector_count}


@define_stage("calibrate", 1, in_main_process=True)
def score_out_of_fold(
    masked: list[TrainingShards],
    boxed: list[TrainingShards],
    trainer: RegressorTrainer,
    fold_count: int,
    compute: ComputeBackend,
) -> Arrays:
    """Return (proposals, classes) scores of `masked` images, by index, from regressors that did not train on them.

    A fold is a fraction of all the training images, so many `boxed` images leave fewer folds to train.
    """

    def score_images(indices: range, train: list[TrainingShards]) -> Arrays:
        result, offsets, _ = trainer.fit_on_backend(compute, train + boxed)
        rows = ((index, read_rows(masked[index].rows)[: masked[index].targets["proposals"]]) for index in indices)
        return {str(index): values @ result.weights.T + offsets for index, values in rows}

    fold_count = min(ceil(fold_count * len(masked) / (len(masked) + len(boxed))), len(masked))
    scores: Arrays = {}
    for fold in range(fold_count):
        if len(scores) < _MAX_HELD_OUT_IMAGES:
            train = [image for index, image in enumerate(masked) if index % fold_count != fold]
            scores |= score_images(range(fold, len(masked), fold_count), train)
    has_scored_object = any(
        (np.isfinite(values) & masked[int(index)].targets["targets"].any(axis=0)).any()
        for index, values in scores.items()
    )
    # If each class lies in one fold, no held-out object has a score, and only the training scores can calibrate.
    return scores if has_scored_object else score_images(range(len(masked)), masked)

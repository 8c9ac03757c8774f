"""How a run grows with images and workers, Dask against local workers, and training against `compute.memory`."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from bench.common import run_from_empty_caches
from scipy.fft import dct

from o2p.config.loading import load_config
from o2p.engine.limits import GB
from o2p.engine.runner import GraphRunner, StageRecord
from o2p.engine.store import Shard
from o2p.jit.int8 import quantize_rows
from o2p.learning.coordinate_descent import Solver
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.segmentation.regressors import RegressorTrainer, TrainingShards, compute_row_memory, train_regressors
from o2p.reporting.tables import Table

SMALL_IMAGE_COUNT = 3  # images a split
MEMORY_GB = 2
_PER_IMAGE = ("proposals", "objects", "descriptors", "rows", "targets", "predict", "score")
_SHARDS, _PASSES, _ROWS, _DIMS = 25, 30, 1000, 4000


def _measure_image_stages(overrides: list[str], limit: int, workers: int, compute: str) -> list:
    arguments = ["experiment=voc2007", *overrides, "proposals=shipped", f"data.limit={limit}", f"compute={compute}"]
    work = Path(load_config(overrides).workdir)
    seconds, record, _ = run_from_empty_caches([*arguments, f"compute.workers={workers}"], work)
    stages = [record["stages"][name] for name in _PER_IMAGE]
    return [
        f"{record['data']['train_images'] + record['data']['test_images']} images, compute={compute}",
        record["workers"],
        sum(stage["seconds"] for stage in stages),
        max(stage["peak_memory_gb"] for stage in stages),
        seconds,
    ]


def _generate_shards(directory: Path) -> list[TrainingShards]:
    """Rows whose first columns tell their 20 targets, but for some noise. Each shard is listed several times."""
    rng, shards = np.random.default_rng(0), [Shard(directory / f"{number}.h5") for number in range(_SHARDS)]
    for shard in shards:
        rows, signal = 0.005 * rng.standard_normal((_ROWS, _DIMS), np.float32), rng.random((_ROWS, 20), np.float32)
        rows[:, :20] = signal - 0.5
        targets = signal + 0.05 * rng.standard_normal(signal.shape, np.float32)
        values, scales = quantize_rows(dct(rows, norm="ortho"))
        shard.write({"rows": values, "scales": scales, "targets": targets, "positive": np.arange(_ROWS) < 10})
    return [TrainingShards(shard, shard) for shard in shards] * _PASSES


def _train_regressors(training_shards: list[TrainingShards], overrides: list[str]) -> tuple[int, StageRecord]:
    graph = DataLoader.from_config(load_config(overrides)).create_graph()
    memory = compute_row_memory(graph.compute.memory, len(training_shards) * _ROWS, _DIMS)
    graph.add_job(train_regressors, training_shards, RegressorTrainer(Solver(), 1, True, memory), graph.compute)
    runner = GraphRunner(graph)
    runner.execute_jobs()
    return graph.compute.workers, runner.records["train"]


def _measure_training(training_shards: list[TrainingShards], directory: Path) -> list:
    overrides = [f"workdir={directory}", f"compute.memory={MEMORY_GB}GB"]
    # A new process, so that nothing of this one counts.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        workers, record = pool.submit(_train_regressors, training_shards, overrides).result()
    return ["training", workers, record.seconds, record.peak_memory_gb, None]


def run_benchmark(overrides: list[str]) -> Table:
    _measure_image_stages(overrides, 2, 1, "local")  # pays for compiling
    cases = [
        (SMALL_IMAGE_COUNT, 2, "local"),
        (10 * SMALL_IMAGE_COUNT, 2, "local"),
        (10 * SMALL_IMAGE_COUNT, 1, "local"),
        (10 * SMALL_IMAGE_COUNT, 2, "dask"),
    ]
    few, many, single, dask = rows = [_measure_image_stages(overrides, *case) for case in cases]
    with tempfile.TemporaryDirectory() as directory:
        rows.append(_measure_training(_generate_shards(Path(directory)), Path(directory)))
    notes = [
        f"VOC2007 from empty caches, with proposals=shipped; the stages are {', '.join(_PER_IMAGE)}. Starting the "
        "workers counts only in the whole command. Memory is the resident size of all processes, summed. "
        f"Ten times the images take {many[2] / few[2]:.1f} times as long, at {many[3] / few[3]:.2f} times the memory. "
        f"Two workers are {single[2] / many[2]:.2f} times as fast as one. "
        f"Dask takes {dask[2] / many[2]:.2f} times as long as local workers.",
        f"Training is on {_PASSES * _SHARDS * _ROWS * _DIMS / GB:.1f} GB of generated rows ({_PASSES} copies of "
        f"each), with compute.memory={MEMORY_GB}GB.",
    ]
    columns = ["work", "workers", "stages, s", "peak memory, GB", "whole command, s"]
    return Table("Scaling", pd.DataFrame(rows, columns=columns), notes, digits=2)

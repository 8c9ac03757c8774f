"""A rerun with everything cached, `o2p status`, the stores and the report, on 10,000 generated images."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from bench.common import time_call
from PIL import Image
from scipy.io import savemat

from o2p.config.loading import load_config
from o2p.experiments.runner import prepare_run
from o2p.io.atomic_write import write_atomically
from o2p.io.images import write_labels
from o2p.reporting.report import Report
from o2p.reporting.tables import Table

IMAGE_COUNT = 10_000
_SIDE = 16
_FAST_OVERRIDES = ["proposals=files", "features.descriptors=[elbp_f]", "features.pooling=1avg", "pca.enabled=false"]


def write_tiny_dataset(root: Path, count: int) -> None:
    """Distinct pictures of a bright square on noise, half for training, each with four proposals in a file."""
    rng, ids = np.random.default_rng(0), [f"tiny_{number}" for number in range(count)]
    quarters = np.kron([[1, 2], [3, 4]], np.ones((_SIDE // 2, _SIDE // 2), int))
    for directory in ("JPEGImages", "proposals"):
        (root / directory).mkdir(parents=True)
    for name in ids:
        labels = (quarters == rng.integers(1, 5)) * rng.integers(1, 4)
        image = rng.integers(0, 60, (_SIDE, _SIDE, 3)) + 190 * (labels[..., None] == [1, 2, 3])
        Image.fromarray(image.astype(np.uint8)).save(root / f"JPEGImages/{name}.jpg")
        write_labels(root / f"SegmentationClass/{name}.png", labels)
        savemat(root / f"proposals/{name}.mat", {"sp": quarters, "sp_app": np.eye(4, dtype=bool)})
    for split, members in {"trainval": ids[::2], "test": ids[1::2]}.items():
        write_atomically(root / f"ImageSets/Segmentation/{split}.txt", "\n".join(members))


def _write_report(build_report: Callable[[], Report], out: Path) -> None:
    out.mkdir()
    build_report().write_outputs(out, "", json.loads(out.with_name("out").joinpath("run.json").read_bytes()))


def run_benchmark(overrides: list[str]) -> Table:
    with tempfile.TemporaryDirectory() as directory:
        write_tiny_dataset(Path(directory, "data"), IMAGE_COUNT)
        arguments = [
            "experiment=demo",
            *_FAST_OVERRIDES,
            f"data.root={directory}/data",
            f"proposals.folder={directory}/data/proposals",
        ]
        arguments += [f"workdir={directory}/work", f"out={directory}/out"]
        commands = {
            "the first run": ["run", *arguments],
            "the same again, all cached": ["run", *arguments],
            "o2p status": ["status", *arguments],
            "o2p status on 2 images a split": ["status", *arguments, "data.limit=2"],
        }
        rows = [
            [name, time_call(subprocess.check_output, [sys.executable, "-m", "o2p", *command])[0]]
            for name, command in commands.items()
        ]
        run = prepare_run(load_config(arguments))
        shards = [job.shard for job in run.graph.jobs.values() if job.stage.name == "rows"]
        rows += [
            [f"in process: reading {len(shards):,} shards", time_call(lambda: [shard.read() for shard in shards])[0]],
            [
                "in process: the table, pictures and predictions",
                time_call(_write_report, run.build_report, Path(directory, "again"))[0],
            ],
        ]
        stages = json.loads(Path(directory, "out/run.json").read_bytes())["stages"].values()
    note = (
        f"{IMAGE_COUNT:,} generated images of {_SIDE} x {_SIDE} pixels with cheap settings: "
        f"{sum(stage['jobs'] for stage in stages):,} jobs, of which the second run computed "
        f"{sum(stage['computed'] for stage in stages)}. It still writes every prediction and the report. "
        "A command's time includes starting Python."
    )
    return Table("Cached runs", pd.DataFrame(rows, columns=["command", "s"]), [note])

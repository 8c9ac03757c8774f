"""The whole VOC2007 run from empty caches, within 4 GB."""

from pathlib import Path

import pandas as pd
import plain
from bench.common import load_voc2007, run_from_empty_caches, sample_images

import o2p
from o2p.jit.threads import limit_threads
from o2p.pipelines.segmentation.timing import measure_seconds
from o2p.reporting.tables import Table


def run_benchmark(overrides: list[str]) -> Table:
    loader, splits = load_voc2007(overrides)
    with limit_threads():
        calls = [(image, o2p.propose(image)) for image in sample_images(overrides, 4)]
        seconds_per_image = sum(
            measure_seconds(plain.describe, x, result.superpixels, result.members) for x, result in calls
        ) / len(calls)
    seconds, record, table = run_from_empty_caches([*overrides, "compute.memory=4GB"], Path(loader.config.workdir))
    rows = [[name, stage["seconds"], stage["peak_memory_gb"]] for name, stage in record["stages"].items()]
    rows.append(["the whole command", seconds, max(row[2] for row in rows)])
    note = (
        f"{splits.name}, {record['workers']} workers, compute.memory=4GB; mean IoU "
        f"{table['IoU'].iloc[-1]:.1f}. Memory is the resident size of all processes, summed. The plain route's "
        f"descriptors alone take {seconds_per_image:.2f} s an image here, which extrapolates to "
        f"{seconds_per_image * (len(splits.train) + len(splits.test)) / record['workers']:.0f} s on these "
        "workers, before any proposals or training. The target is half the plain route's time."
    )
    return Table("The whole run", pd.DataFrame(rows, columns=["stage", "s", "peak memory, GB"]), [note])

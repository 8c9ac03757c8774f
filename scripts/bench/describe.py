"""`o2p.describe` against plain compositions of libraries."""

import pandas as pd
import plain
from bench.common import measure_mean_seconds, sample_images

import o2p
from o2p.jit.threads import limit_threads
from o2p.pipelines.segmentation.timing import measure_seconds
from o2p.reporting.tables import Table

CACHED, NAIVE = "VLFeat, superpixel caching, syevd", "VLFeat, naive pooling, logm"
TARGETS = {CACHED: 5.0, NAIVE: 18.0}
CASES = [("VOC", 1, 6, CACHED), ("VOC halved", 0.5, 6, CACHED), ("VOC doubled", 2, 2, CACHED), ("VOC", 1, 2, NAIVE)]


@limit_threads()
def run_benchmark(overrides: list[str]) -> Table:
    rows = []
    for size, scale, count, peer in CASES:
        calls = [(image, o2p.propose(image)) for image in sample_images(overrides, count, scale)]
        route = (plain.compute_log_syevd, True) if peer == CACHED else (plain.compute_log_logm, False)
        theirs = (
            sum(measure_seconds(plain.describe, x, result.superpixels, result.members, *route) for x, result in calls)
            / count
        )
        ours = measure_mean_seconds(o2p.describe, calls)
        rows.append([f"{count} {size}", peer, ours, theirs, theirs / ours, TARGETS[peer]])
    frame = pd.DataFrame(rows, columns=["images", "peer", "o2p, s", "peer, s", "ratio", "target"])
    return Table(
        "Describing 150 regions",
        frame,
        ["Seconds an image on one thread, on VOC2007 test images. The peer is scripts/plain.py."],
        digits=2,
    )

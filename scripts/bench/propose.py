"""`o2p.propose` against OpenCV's fast Selective Search."""

import cv2
import numpy as np
import pandas as pd
from bench.common import load_voc2007, measure_mean_seconds, sample_images

import o2p
from o2p.jit.threads import limit_threads
from o2p.reporting.tables import Table
from o2p.structures.images import WORKING_SIDE

TARGET = 1.0
CASES = [("VOC", 1, 15), ("VOC halved", 0.5, 15), ("VOC doubled", 2, 4)]


def _run_selective_search(image: np.ndarray) -> np.ndarray:
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    search.switchToSelectiveSearchFast()
    return search.process()


@limit_threads()
def run_benchmark(overrides: list[str]) -> Table:
    rows = []
    for size, scale, count in CASES:
        calls = [(image,) for image in sample_images(overrides, count, scale)]
        ours, theirs = measure_mean_seconds(o2p.propose, calls), measure_mean_seconds(_run_selective_search, calls)
        rows.append([f"{len(calls)} {size}", ours, theirs, theirs / ours, TARGET])
    loaded = (record.read_working_pair() for record in load_voc2007(overrides)[1].test)
    best = np.concatenate([truth.compute_overlaps(o2p.propose(image)).max(axis=0) for image, truth in loaded])
    notes = [
        f"Seconds an image on one thread. The shipped generator's 150 proposals have a mean best IoU of "
        f"{best.mean():.3f} on the {len(best)} objects of VOC2007 test.",
        f"o2p works at a long side of at most {WORKING_SIDE} pixels, so it shrinks a doubled image and enlarges the "
        "regions, while Selective Search works on all its pixels.",
    ]
    columns = ["images", "o2p, s", "Selective Search, s", "ratio", "target"]
    return Table("Proposals", pd.DataFrame(rows, columns=columns), notes, digits=2)

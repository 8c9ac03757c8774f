"""The table of what cross-validation selected for a run's pixel classifier."""

import pandas as pd

from o2p.engine.store import Shard
from o2p.pipelines.segmentation.pixels import read_selection
from o2p.reporting.tables import Table
from o2p.segmenter import Model


def describe_selection(pixels: Shard, model: Model) -> Table:
    """Return the candidates in the `pixels` shard of `model`, with the selected one marked."""
    selection, candidates = read_selection(pixels)
    rows = [
        [
            ", ".join(one.sources) or "none",
            f"{one.region_weight:g}",
            f"{one.balance:g}",
            one.score,
            "yes" * (one == selection or not candidates),
        ]
        for one in candidates or [selection]
    ]
    frame = pd.DataFrame(rows, columns=["feature maps", "region weight", "class balance", "mean IoU", "selected"])
    notes = [
        "Cross-validation on sampled pixels of the training images."
        if candidates
        else "There are too few training images for cross-validation, so these are the defaults."
    ]
    if classifier := model.pixel_classifier:
        notes.append(f"Images are reduced to a long side of at most {classifier.resolution.side:,} pixels.")
    if not model.uses_regions:
        notes.append(
            "Prediction omits the region stage, so the settings of proposals and descriptors do not affect it."
        )
    return Table("Selection of the pixel classifier", frame, notes, "selection")

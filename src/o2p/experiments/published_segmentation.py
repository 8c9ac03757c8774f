"""A segmentation run beside Table 4: the published scores, the other methods' means, and the claims."""

from typing import Any

import pandas as pd

from o2p.config.schemas import SegmentationConfig
from o2p.datasets.voc import VOC_CLASS_NAMES
from o2p.engine.graph import JobGraph
from o2p.engine.limits import GB
from o2p.experiments.published_data import is_complete_voc
from o2p.pipelines.feature_config import uses_patches_in_regions
from o2p.pipelines.splits import SegmentationSplits
from o2p.reporting.claims import BootstrapEstimate, build_bound_claim
from o2p.reporting.tables import Table
from o2p.reporting.verdicts import Evidence

_SOFTWARE_DISK_GB = 460.0


def build_disk_claim(size_gb: float, evidence: Evidence, note: str) -> dict[str, Any]:
    """Return the claim that a run fits on one disk, given its `size_gb` and a `note` on how that was obtained."""
    note += " The bound is from the README of the authors' software, not the paper."
    return build_bound_claim(
        "The run fits on one machine's disk", (None, _SOFTWARE_DISK_GB), size_gb, evidence, note, "GB"
    )


def compare_with_published(
    table: Table, mean_iou: BootstrapEstimate, graph: JobGraph, config: SegmentationConfig, splits: SegmentationSplits
) -> tuple[list[Table], list[dict[str, Any]]]:
    """Add each entry of `config.published` that has class scores to the IoU `table`; return more tables and claims.

    An entry with only a mean is another method's. `mean_iou` is the score on `splits` of the executed `graph`. Nothing
    is added unless the classes are VOC's.
    """
    if not config.published or splits.class_names != VOC_CLASS_NAMES:
        return [], []
    data, claims = config.data, []
    follows_paper = (
        bool(data.sbd)
        and is_complete_voc(data, len(splits.train), len(splits.test))
        and config.inference.rule == "greedy"
        and not uses_patches_in_regions(config)
    )
    for entry in (entry for entry in config.published if entry.iou):
        table.frame[entry.name] = [*entry.iou, entry.mean]
        table.notes.append(f"{entry.name}: {entry.source}")
        is_comparable = follows_paper and entry.name.endswith(f"({data.name} {data.test})")
        claims.append(
            build_bound_claim(
                f"Mean IoU as {entry.name}",
                (entry.mean, None),
                mean_iou,
                Evidence.DIRECT if is_comparable else Evidence.INVALID,
                "" if is_comparable else f"The data or the recipe differs: ours is {splits.name}.",
            )
        )
    size_gb = sum(path.stat().st_size for path in graph.jobs if path.exists()) / GB
    evidence = Evidence.DIRECT if follows_paper else Evidence.INVALID
    claims.append(
        build_disk_claim(size_gb, evidence, f"Measured: the caches of {len(splits.train):,} training images.")
    )
    rows = [[entry.name, entry.mean, entry.source] for entry in config.published if not entry.iou]
    frame = pd.DataFrame(rows, columns=["method", "mean IoU", "source"])
    return [Table("Other published methods", frame, name="competitors")] if rows else [], claims

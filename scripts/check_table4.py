"""What can be shown of Table 4's full protocol without its images. Writes results/table4-checks/.

    python scripts/check_table4.py LISTS

LISTS holds sbd/ (SBD's lists) and splits/VOC2011 and splits/VOC2012 (the segmentation lists).
"""

import json
import sys
import tempfile
from itertools import product
from pathlib import Path

import pandas as pd

from o2p.config.loading import load_config
from o2p.datasets.records import ImageRecord
from o2p.datasets.voc import VOC_CLASS_NAMES, merge_training_sets, read_sbd_records, read_split_ids
from o2p.engine.compute import ComputeBackend
from o2p.engine.graph import JobGraph
from o2p.engine.limits import GB
from o2p.engine.store import Shard, Store
from o2p.experiments.run_directory import RESULTS
from o2p.experiments.run_record import RECORD_FORMAT, describe_environment
from o2p.io.atomic_write import write_atomically
from o2p.io.output_directory import stage_outputs
from o2p.pipelines.segmentation.proposals import ImageArtifacts, ProposalPlan
from o2p.pipelines.segmentation.training import plan_training
from o2p.pipelines.splits import SegmentationSplits
from o2p.reporting.claims import build_bound_claim
from o2p.reporting.index import update_index
from o2p.reporting.report import Report
from o2p.reporting.tables import Table

IMAGE_COUNTS, PROPOSAL_COUNTS = (6212, 12_031), (100, 150)
CLASS_COUNT = len(VOC_CLASS_NAMES)
TITLE = "Table 4: checks of the protocol"


def build_split_table(samples: Path) -> Table:
    """Return, for each year's lists in `samples`, the training set's size and its overlap with the val split."""
    rows, sbd = [], read_sbd_records(samples / "sbd", CLASS_COUNT)
    for year in ("VOC2011", "VOC2012"):
        train, val = (
            [
                ImageRecord(name, Path(), None, None, CLASS_COUNT)
                for name in read_split_ids(samples / "splits" / year / f"{split}.txt")
            ]
            for split in ("train", "val")
        )
        merged, excluded_count = merge_training_sets([train, sbd], val)
        shared_ids = {record.id for record in merged} & {record.id for record in val}
        rows.append([year, len(val), excluded_count, len(merged), len(shared_ids)])
    columns = ["year", "val images", "SBD images left out", "training images", "in both"]
    return Table("The real split lists", pd.DataFrame(rows, columns=columns), name="splits")


def estimate_resources(directory: Path, image_count: int, proposal_count: int = 100) -> tuple[float, float]:
    """Return the planner's disk and memory in GB for training Table 4, with `directory` as its cache."""
    graph = JobGraph(Store(directory), ComputeBackend(2, 32 * GB))
    records = [ImageRecord(str(index), directory / "none", None, None, CLASS_COUNT) for index in range(image_count)]
    images = [ImageArtifacts(record, *[Shard(Path(record.id))] * 2) for record in records]
    splits = SegmentationSplits(VOC_CLASS_NAMES, records, [], "")
    plan_training(
        graph,
        load_config(["experiment=table4", f"proposals.count={proposal_count}"]),
        splits,
        ProposalPlan(images, [], None),
    )
    return sum(job.size for job in graph.jobs.values()) / GB, graph.min_memory / GB


def run_checks(samples: Path) -> None:
    """Write results/table4-checks from the lists in `samples`."""
    with tempfile.TemporaryDirectory() as name:
        rows = [
            [*counts, *estimate_resources(Path(name), *counts)] for counts in product(IMAGE_COUNTS, PROPOSAL_COUNTS)
        ]
    frame = pd.DataFrame(rows, columns=["training images", "proposals", "disk, GB", "minimum memory, GB"])
    note = "These are not measurements, and the test split's caches come on top. results/table4 measures the first row."
    tables = [Table("The planner's estimates for training", frame, [note]), build_split_table(samples)]
    claims = [
        build_bound_claim("Mean IoU on VOC2011 test", (47.6, None), None, note="The test labels are private."),
    ]
    record = {
        "format": RECORD_FORMAT,
        "settings": {"name": "table4-checks", "title": TITLE},
        "data": {"name": "the official split lists"},
        **describe_environment(),
        "stages": {},
        "claims": claims,
    }
    report = Report(tables)
    with update_index(RESULTS), stage_outputs(RESULTS / "table4-checks") as staging:
        report.write_outputs(staging, TITLE, record)
        write_atomically(staging / "run.json", json.dumps(record, indent=1) + "\n")
    print(report.format_markdown(TITLE))


if __name__ == "__main__":
    run_checks(Path(sys.argv[1]).absolute())

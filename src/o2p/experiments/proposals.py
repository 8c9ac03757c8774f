"""How well the proposals cover the test objects, and the best segmentation that they allow."""

from dataclasses import astuple
from functools import partial

import numpy as np
import pandas as pd

from o2p.config.schemas import ProposalQualityConfig
from o2p.engine.graph import JobGraph
from o2p.engine.store import Shard
from o2p.experiments.definition import Experiment, ReportBuilder
from o2p.inference.greedy import GreedyInference
from o2p.learning.metrics import compute_macro_average, compute_micro_average
from o2p.pipelines.sampling import clip_curve_points
from o2p.pipelines.segmentation.diagnostics import MIN_ORACLE_OVERLAP, plan_proposal_quality
from o2p.pipelines.segmentation.proposals import plan_proposals
from o2p.pipelines.splits import SegmentationSplits, load_splits
from o2p.reporting.claims import BootstrapEstimate
from o2p.reporting.report import Report
from o2p.reporting.tables import Table
from o2p.reporting.visualization import plot_curves

_ORACLE_COLUMNS = {"pasted": "mean IoU, best segments", "inferred": "mean IoU, perfect scores"}


def _plan_jobs(graph: JobGraph, config: ProposalQualityConfig, splits: SegmentationSplits) -> ReportBuilder:
    counts = clip_curve_points(config.curve, config.proposals.count)
    inference = GreedyInference(config.inference.max_segments, config.inference.step)
    shards = plan_proposal_quality(graph, plan_proposals(graph, config, splits).test, counts, inference)
    return partial(_build_report, config, splits, counts, shards)


def _build_report(
    config: ProposalQualityConfig, splits: SegmentationSplits, proposal_counts: list[int], shards: list[Shard]
) -> Report:
    images, rows = [shard.read() for shard in shards], []
    for index, count in enumerate(proposal_counts):
        best = [image["best"][index] for image in images]
        sums = np.array([[[overlaps.sum() / 100], [len(overlaps)]] for overlaps in best])
        quality = BootstrapEstimate.from_counts(sums, compute_micro_average)
        row = {"proposals": count, "mean best IoU": quality.value, "95% interval": quality.format_interval(3)}
        row |= {f"recall at {threshold}": np.mean(np.concatenate(best) >= threshold) for threshold in (0.5, 0.7)}
        for name, column in _ORACLE_COLUMNS.items():
            row[column] = float(compute_macro_average(np.sum([image[name][index] for image in images], axis=0))) / 100
        rows.append(row)
    frame = pd.DataFrame(rows)
    note = (
        "Mean best IoU and recall are over the test objects, void pixels left out. The last two columns are VOC's "
        "mean IoU for two oracles. One pastes each object's best proposal. The other gives the true overlaps as "
        f"scores to the paper's inference, which takes at most {config.inference.max_segments} segments. Both ignore "
        f"overlaps under {MIN_ORACLE_OVERLAP}."
    )
    published = pd.DataFrame(
        list(map(astuple, config.published.rows)), columns=["method", "proposals", "mean best IoU", "recall at 0.5"]
    )
    curves = {name: frame[name].tolist() for name in frame.columns.drop(["proposals", "95% interval"])}
    return Report(
        [
            Table(splits.name, frame, [note], digits=3),
            Table(f"Published, on a different split: {config.published.split}", published, [], "published", 3),
        ],
        {"proposals": plot_curves(proposal_counts, curves, "proposals an image", "")},
    )


EXPERIMENT = Experiment(load_splits, _plan_jobs, ("proposals.png", "published.csv"))

"""Table 1: which pooling operator and which enrichment classify ground-truth regions best."""

from dataclasses import replace
from functools import partial
from typing import Any

from o2p.config.schemas import Table1Config
from o2p.descriptors.region_descriptors import Features
from o2p.engine.graph import JobGraph
from o2p.experiments.definition import Experiment, ReportBuilder
from o2p.experiments.region_tables import RegionTable
from o2p.pipelines.classification.regions import pool_variants
from o2p.pipelines.feature_config import build_features
from o2p.pipelines.segmentation.proposals import plan_proposals
from o2p.pipelines.splits import SegmentationSplits, load_splits
from o2p.reporting.claims import build_bound_claim, build_difference_claim

_OPERATOR_NAMES = {"1max": "1MaxP", "1avg": "1AvgP", "2max": "2MaxP", "2avg": "2AvgP", "log2avg": "log(2AvgP)"}
_BEST = "eSIFT log(2AvgP)"
_EQUIVALENCE_MARGIN = 2.0  # points
_COMPARISONS = {
    "Enrichment helps": (_BEST, "SIFT log(2AvgP)"),
    "Average beats max, first order": ("eSIFT 1AvgP", "eSIFT 1MaxP"),
    "Average beats max, second order": ("eSIFT 2AvgP", "eSIFT 2MaxP"),
    "Second order beats first, average": ("eSIFT 2AvgP", "eSIFT 1AvgP"),
    "Second order beats first, max": ("eSIFT 2MaxP", "eSIFT 1MaxP"),
    "The logarithm helps": (_BEST, "eSIFT 2AvgP"),
    "Power normalisation helps": (_BEST, f"{_BEST}, no power"),
    "Second-order pooling beats HOG": (_BEST, "HOG"),
}


def _build_variants(config: Table1Config) -> dict[str, Features]:
    variants = {
        f"{descriptor} {name}": build_features(config.features, pooling=operator, colour=enriched, geometry=enriched)
        for descriptor, enriched in (("SIFT", False), ("eSIFT", True))
        for operator, name in _OPERATOR_NAMES.items()
    }
    best = variants[_BEST]
    variants[f"{_BEST}, no power"] = replace(best, power=1.0)
    variants[f"{_BEST}, colour only"] = replace(best, geometry=False)
    variants[f"{_BEST}, geometry only"] = replace(best, colour=False)
    return variants | {f"eSIFT {name}": replace(best, pooling=name) for name in config.extra_poolings}


def _plan_jobs(graph: JobGraph, config: Table1Config, splits: SegmentationSplits) -> ReportBuilder:
    variants, proposals = _build_variants(config), plan_proposals(graph, config, splits)
    images = proposals.train + proposals.test
    descriptors = [graph.add_job(pool_variants, image.record, image.proposals, variants) for image in images]
    table = RegionTable(graph, config, splits, descriptors)
    for name in [*variants, "HOG"]:
        table.add_method(name, name, config.svm.C)
    return partial(table.build_report, _BEST, _build_claims)


def _build_claims(table: RegionTable) -> list[dict[str, Any]]:
    geometry, colour = (table.estimate_accuracy(f"{_BEST}, {name} only") for name in ("geometry", "colour"))
    return [
        *(
            build_difference_claim(f"{text}: {better} over {worse}", *table.compute_gains(better, worse))
            for text, (better, worse) in _COMPARISONS.items()
        ),
        build_difference_claim(
            "Power normalisation helps on superpixel masks",
            *table.compute_gains(*_COMPARISONS["Power normalisation helps"], ("superpixels", "superpixels")),
        ),
        build_bound_claim(
            "Colour and geometry add about the same: geometry only over colour only",
            (-_EQUIVALENCE_MARGIN, _EQUIVALENCE_MARGIN),
            geometry - colour,
            note="The paper gives no figure, so the bound is ours.",
        ),
        build_difference_claim(
            f"Superpixel masks cost accuracy: {_BEST}",
            *table.compute_gains(_BEST, _BEST, ("exact", "superpixels")),
            note="Our superpixels are not the paper's. The ablations give their IoU with the exact masks.",
        ),
    ]


EXPERIMENT = Experiment(load_splits, _plan_jobs)

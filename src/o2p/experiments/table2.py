"""Table 2: the fused descriptor, what each part adds, and the SVR-SEGM baseline, on ground-truth regions."""

from functools import partial
from typing import Any

from o2p.config.schemas import Table2Config
from o2p.engine.graph import JobGraph
from o2p.experiments.definition import Experiment, ReportBuilder
from o2p.experiments.published_data import APPROXIMATE_BASELINE_NOTE
from o2p.experiments.region_tables import RegionTable
from o2p.pipelines.classification.regions import fuse_variants, plan_codebooks
from o2p.pipelines.feature_config import build_features
from o2p.pipelines.segmentation.proposals import plan_proposals
from o2p.pipelines.splits import SegmentationSplits, load_splits
from o2p.reporting.claims import build_difference_claim
from o2p.reporting.verdicts import Evidence

_SUBSETS = {
    "O2P": ["esift_f", "esift_g", "emsift_f", "elbp_f"],
    "without eSIFT": ["emsift_f", "elbp_f"],
    "without eMSIFT": ["esift_f", "esift_g", "elbp_f"],
    "without eLBP": ["esift_f", "esift_g", "emsift_f"],
}
_LINEAR, _KERNEL = "SVR-SEGM, linear", "SVR-SEGM, exp-chi2"
_LINEAR_L1 = "SVR-SEGM, linear on L1 histograms"
_LINEAR_NOTES = {
    _LINEAR_L1: "Both have the same input. We do not know how the paper normalises its linear form.",
    _LINEAR: "This linear form has L2 and power normalisation, which give most of the kernel's gain.",
}
_BASELINE_NOTE = (
    "Our SVR-SEGM follows the original's outline only: 300-word bags of grey and of opponent-colour SIFT on "
    "figure and on ground, and HOG of the masked box, the whole box and the mask. The exp-chi2 row "
    "averages one kernel for each of these seven L1-normalised histograms. The linear row has O2P's L2 and power "
    "normalisation, and the row on L1 histograms has the kernel's input."
)


def _plan_jobs(graph: JobGraph, config: Table2Config, splits: SegmentationSplits) -> ReportBuilder:
    features, proposals = build_features(config.features), plan_proposals(graph, config, splits)
    codebooks = plan_codebooks(graph, splits.train, config.seed)
    descriptors = [
        graph.add_job(fuse_variants, image.record, image.proposals, features, _SUBSETS, codebooks)
        for image in proposals.train + proposals.test
    ]
    table = RegionTable(graph, config, splits, descriptors)
    for name in _SUBSETS:
        table.add_method(name, name, config.svm.fused_C)
    table.add_method(_LINEAR, "linear", config.svm.C)
    table.add_method(_LINEAR_L1, "histograms", config.svm.C)
    table.add_method(_KERNEL, "histograms", config.svm.C, chi2=True)
    return partial(table.build_report, "O2P", _build_claims, [_BASELINE_NOTE])


def _build_claims(table: RegionTable) -> list[dict[str, Any]]:
    claims = [
        build_difference_claim(f"O2P beats itself {name}", *table.compute_gains("O2P", name))
        for name in _SUBSETS
        if name != "O2P"
    ]
    claims.append(
        build_difference_claim(
            f"O2P beats {_LINEAR}", *table.compute_gains("O2P", _LINEAR), Evidence.INDIRECT, APPROXIMATE_BASELINE_NOTE
        )
    )
    published_gain, kernel_accuracy = table.compute_gains(_KERNEL, _LINEAR)[0], table.estimate_accuracy(_KERNEL)
    kernel_gains = {name: kernel_accuracy - table.estimate_accuracy(name) for name in _LINEAR_NOTES}
    claims += [
        build_difference_claim(f"{_KERNEL} beats {name}", published_gain, gain, Evidence.INDIRECT, _LINEAR_NOTES[name])
        for name, gain in kernel_gains.items()
    ]
    evidence, note = Evidence.INDIRECT, APPROXIMATE_BASELINE_NOTE
    if min(gain.value for gain in kernel_gains.values()) <= 0:
        evidence, note = Evidence.INVALID, "Unlike the paper's, our kernel baseline does not beat its linear form."
    return [
        *claims,
        build_difference_claim(f"O2P beats {_KERNEL}", *table.compute_gains("O2P", _KERNEL), evidence, note),
    ]


EXPERIMENT = Experiment(load_splits, _plan_jobs)

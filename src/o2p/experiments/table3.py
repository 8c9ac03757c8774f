"""Table 3: what O2P costs beside a kernel method, and what caching saves."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from o2p.config.schemas import Table3Config
from o2p.engine.graph import JobGraph
from o2p.engine.store import Shard
from o2p.experiments.definition import Experiment, ReportBuilder
from o2p.experiments.published_data import APPROXIMATE_BASELINE_NOTE, is_complete_voc
from o2p.pipelines.boxed_images import load_training_splits
from o2p.pipelines.classification.regions import plan_codebooks
from o2p.pipelines.segmentation.descriptors import plan_descriptors
from o2p.pipelines.segmentation.proposals import plan_proposals
from o2p.pipelines.segmentation.timing import (
    POOLING_METHODS,
    time_codebooks,
    time_images,
    time_kernel_baseline,
    time_learning,
    time_projection,
)
from o2p.pipelines.segmentation.training import plan_training
from o2p.pipelines.splits import SegmentationSplits
from o2p.reporting.claims import build_speedup_claim
from o2p.reporting.report import Report
from o2p.reporting.tables import Table
from o2p.reporting.verdicts import Evidence

_STEPS = ("features, s an image", "prediction, s an image", "learning, s a class")
_POOLING_CLAIMS = ("Caching speeds pooling up", "Favourable complements speed it up further")


@dataclass(frozen=True)
class _Timings:
    regressors: Shard
    per_image: Shard
    projection: Shard
    regression: Shard
    codebooks: Shard
    baseline: Shard


def _plan_jobs(graph: JobGraph, config: Table3Config, splits: SegmentationSplits) -> ReportBuilder:
    proposals = plan_proposals(graph, config, splits)
    training = plan_training(graph, config, splits, proposals)
    codebooks, bases = plan_codebooks(graph, splits.train, config.seed), training.artifacts.bases
    timed, sample = proposals.test[: config.timing.images], proposals.train[: config.timing.kernel_images]
    timed_inputs = [image.record.image for image in timed], [image.proposals for image in timed]
    sample_inputs = [image.record for image in sample], [image.proposals for image in sample]
    sample_descriptors = plan_descriptors(graph, config, splits, sample)
    basis_calls, codebook_calls = ([graph.jobs[shard.path].args for shard in shards] for shards in (bases, codebooks))
    timings = _Timings(
        training.artifacts.regressors,
        graph.add_job(time_images, *timed_inputs, training.model, codebooks),
        graph.add_job(time_projection, basis_calls, bases, sample_descriptors),
        graph.add_job(time_learning, training.images, training.trainer),
        graph.add_job(time_codebooks, codebook_calls),
        graph.add_job(time_kernel_baseline, *sample_inputs, codebooks, training.trainer),
    )
    return partial(_build_report, config, splits, timings)


def _build_learning_table(timings: _Timings) -> Table:
    """The seconds of each step between the training segments' descriptors and the regressors of all classes."""
    row_count, baseline = timings.regressors["rows"], timings.baseline.read()
    scale = (row_count / baseline["rows"]) ** 2
    rows = [
        ["O2P", "PCA", timings.projection["pca"], "measured"],
        ["O2P", "projection", timings.projection["seconds_per_row"] * row_count, "extrapolated linearly"],
        ["O2P", "regressors", timings.regression["seconds"], "measured"],
        ["exp-chi2", "codebooks", timings.codebooks["seconds"], "measured"],
        ["exp-chi2", "kernel", baseline["kernel"] / 2 * scale, "extrapolated quadratically"],
        ["exp-chi2", "regressors", baseline["fit"] * scale, "extrapolated quadratically"],
    ]
    frame = pd.DataFrame(rows, columns=["method", "step", "s", "the figure is"]).astype({"s": float})
    note = (
        f"All classes together, on {row_count:,} segments. The baseline's classes share one symmetric kernel, so it is "
        "charged for half of that matrix. Both sides omit proposals, descriptors and the inference threshold."
    )
    return Table("Learning", frame, [note], "learning", 3)


def _build_report(config: Table3Config, splits: SegmentationSplits, timings: _Timings) -> Report:
    per_image, baseline, published = timings.per_image.read(), timings.baseline.read(), config.published
    support_count, learning = config.timing.support_vectors, _build_learning_table(timings)
    per_class = learning.frame.groupby("method")["s"].sum() / (len(splits.class_names) - 1)
    kernel_prediction = baseline["kernel"] / baseline["rows"] ** 2 * config.proposals.count * support_count
    seconds = [  # of O2P and of the baseline
        (per_image["features"], per_image["baseline_features"]),
        (per_image["prediction"], kernel_prediction),
        (per_class["O2P"], per_class["exp-chi2"]),
    ]
    steps = list(zip(_STEPS, seconds, ("measured", "extrapolated", "extrapolated"), published.seconds, strict=True))
    frame = pd.DataFrame(
        [[step, *measured, basis, *expected] for step, measured, basis, expected in steps],
        columns=["step", "O2P", "exp-chi2", "the exp-chi2 figure is", "published O2P", "published exp-chi2"],
    )
    notes = [
        f"Ours: one core, {splits.name}, {config.proposals.count} segments an image, the mean of "
        f"{min(config.timing.images, len(splits.test))} test images. Published: {published.setting}.",
        f"The exp-chi2 baseline ran on {baseline['rows']:,} segments of {baseline['dims']:,} dims: "
        f"{baseline['kernel']:.1f} s for scikit-learn's kernel and {baseline['fit']:.2f} s for all its regressors. "
        f"Prediction is scaled linearly to {support_count:,} support vectors, which all classes share.",
    ]
    pooling = pd.DataFrame(
        {"route": list(POOLING_METHODS), "s an image": per_image["pooling"], "published": [*published.pooling, np.nan]}
    )
    pooling_note = (
        "The sums of outer products for eSIFT-F, eSIFT-G and eLBP-F. Ours leave out the local descriptors and the "
        "logarithms, which cost the same on every route; the published times are for the three descriptors whole."
    )
    claims = [
        build_speedup_claim(
            f"O2P is faster than exp-chi2 in {step.partition(',')[0]}",
            expected[1] / expected[0],
            measured[1] / measured[0],
            Evidence.INDIRECT,
            f"{basis.capitalize()}. {APPROXIMATE_BASELINE_NOTE}",
        )
        for step, measured, basis, expected in steps
    ]
    claims += [
        build_speedup_claim(
            text,
            published.pooling[index] / published.pooling[index + 1],
            per_image["pooling"][index] / per_image["pooling"][index + 1],
            Evidence.INDIRECT,
            "We time the sums of outer products, and the paper times whole descriptors.",
        )
        for index, text in enumerate(_POOLING_CLAIMS)
    ]
    return Report(
        [Table("Times", frame, notes, digits=3), learning, Table("Pooling", pooling, [pooling_note], "pooling", 3)],
        claims=claims if is_complete_voc(config.data, len(splits.train), len(splits.test)) else [],
    )


EXPERIMENT = Experiment(load_training_splits, _plan_jobs, ("learning.csv", "pooling.csv"))

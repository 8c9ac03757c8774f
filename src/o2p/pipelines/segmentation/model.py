"""The stage `model`: the regressors' weights in descriptor space, with an inference rule fitted to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from o2p.config.schemas import TrainingRunConfig
from o2p.config.sections import PROPOSAL_TYPES
from o2p.config.training_settings import get_training_settings
from o2p.datasets.records import ImageRecord
from o2p.descriptors.region_descriptors import Features
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.errors import O2PError
from o2p.features.dinov2 import Backbone
from o2p.inference.greedy import GreedyInference
from o2p.inference.voting import VotingMLP, extract_voting_features, train_voting_mlp
from o2p.io.backbones import get_portable_backbone
from o2p.io.images import get_decoding
from o2p.pipelines.feature_config import build_backbone, build_features
from o2p.pipelines.segmentation.patch_features import read_feature_maps, read_probe_head
from o2p.pipelines.segmentation.projection import unproject_weights
from o2p.pipelines.segmentation.proposals import ImageArtifacts, read_generator, read_proposal_set
from o2p.pipelines.splits import SegmentationSplits
from o2p.registry import Extension, resolve_extension
from o2p.segmenter import Model
from o2p.serialization.training_record import TrainingRecord
from o2p.structures.ground_truth import VOID
from o2p.structures.label_format import LabelFormat
from o2p.structures.regions import compute_contingency_matrix, resize_labels


@dataclass(frozen=True)
class ModelSpec:
    """The parts of a model that are not learned."""

    class_names: tuple[str, ...]
    proposal_count: int
    variety: str
    guided: bool
    proposal_extension: Extension | None
    requires_proposals: bool
    features: Features
    greedy: GreedyInference | None  # None selects voting
    segments_per_image: float | None  # the greedy rule's target; None selects the mean object count
    dense: bool  # whether the linear probe votes too
    backbone: Backbone | None
    label_format: LabelFormat | None
    settings: dict[str, Any]  # for the model's `TrainingRecord`
    seed: int

    @property
    def extensions(self) -> tuple[Extension, ...]:
        """The extensions that the model names. As a job's argument, they register themselves on its worker."""
        return (*self.features.extensions, *filter(None, [self.proposal_extension]))


@dataclass(frozen=True)
class ModelArtifacts:
    """The shards that a model is built from."""

    regressors: Shard
    bases: list[Shard]
    generator: Shard | None
    out_of_fold: Shard
    images: list[ImageArtifacts]  # the training images that have masks
    checks: list[Shard]  # of all the training images


def build_model_spec(config: TrainingRunConfig, splits: SegmentationSplits) -> ModelSpec:
    """Return the `ModelSpec` of a run with this `config` on `splits`."""
    inference, proposals, backbone = config.inference, config.proposals, build_backbone(config)
    settings = get_training_settings(config)
    if backbone:
        settings["features.backbone"] = get_portable_backbone(backbone).name
    return ModelSpec(
        class_names=splits.class_names,
        label_format=splits.label_format,
        settings=settings,
        backbone=backbone,
        proposal_count=proposals.count,
        variety=proposals.variety,
        guided=proposals.is_guided,
        proposal_extension=resolve_extension("proposals", proposals.type, PROPOSAL_TYPES),
        requires_proposals=proposals.type == "files",
        features=build_features(config.features),
        greedy=GreedyInference(inference.max_segments, inference.step) if inference.rule == "greedy" else None,
        segments_per_image=None if inference.segments_per_image == "auto" else float(inference.segments_per_image),
        dense=inference.dense,
        seed=config.seed,
    )


@define_stage("model", 6, in_main_process=True)
def build_model(spec: ModelSpec, artifacts: ModelArtifacts) -> Arrays:
    """Return the arrays of the model that `spec` describes, with its inference fitted to the out-of-fold scores."""
    regressors = artifacts.regressors.read("support", "offsets")
    # A pixel classifier can still learn objects that are too small for any region.
    if (
        not regressors["support"]
        and np.isfinite(regressors["offsets"]).any()
        and not spec.settings.get("pixel.enabled")
    ):
        raise O2PError(
            f"train.epsilon={spec.settings['train.epsilon']:g} leaves no support vectors: every IoU target is within "
            "it of its class's mean, so all weights are zero; lower train.epsilon"
        )
    inference: GreedyInference | VotingMLP
    if spec.greedy:
        inference, threshold = spec.greedy, _calibrate_greedy(spec, spec.greedy, artifacts)
    else:
        inference, threshold = _train_voting(spec, artifacts)
    patch_features = artifacts.images[0].patch_features
    return Model(
        spec.class_names,
        *unproject_weights(artifacts.regressors, artifacts.bases),
        threshold=threshold,
        proposals=spec.proposal_count,
        features=spec.features,
        inference=inference,
        generator=read_generator(artifacts.generator) if artifacts.generator else None,
        variety=spec.variety,
        guided=spec.guided,
        dense=spec.dense,
        head=read_probe_head(patch_features.probe) if patch_features else None,
        proposal_extension=spec.proposal_extension,
        requires_proposals=spec.requires_proposals,
        backbone=spec.backbone if patch_features else None,
        **describe_training_data(spec, [image.record for image in artifacts.images], artifacts.checks),
    ).to_arrays()


def describe_training_data(spec: ModelSpec, records: list[ImageRecord], checks: list[Shard]) -> dict[str, Any]:
    """Return the fields of a `Model` that follow from its training `records` and the `checks` of its images."""
    return {
        "label_format": spec.label_format,
        "training": TrainingRecord(spec.settings, np.unique([check["digests"][0] for check in checks])),
        "decoding": get_decoding(record.image for record in records),
    }


def _calibrate_greedy(spec: ModelSpec, rule: GreedyInference, artifacts: ModelArtifacts) -> float:
    segment_count = spec.segments_per_image
    if segment_count is None:
        object_count = np.mean([len(image.check["classes"]) for image in artifacts.images])
        segment_count = min(float(object_count), 0.9 * rule.max_segments)  # no threshold reaches the maximum itself
    scores = [values[: spec.proposal_count] for values in artifacts.out_of_fold.read().values()]
    return rule.calibrate_threshold(scores, segment_count)


def _train_voting(spec: ModelSpec, artifacts: ModelArtifacts) -> tuple[VotingMLP, float]:
    held_out_scores = artifacts.out_of_fold.read()

    def iterate_examples() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for index, scores in held_out_scores.items():
            image = artifacts.images[int(index)]
            proposals = read_proposal_set(image.proposals).select_top(spec.proposal_count)
            regions, maps = proposals.regions, read_feature_maps(image.patch_features if spec.dense else None)
            labels = resize_labels(image.record.read_labels(), regions.shape)
            pixel_counts = compute_contingency_matrix(regions.superpixels, labels, regions.members.shape[1], VOID + 1)
            # A class that only this fold holds has no scores. As a target, it would teach that no score means presence.
            pixel_counts[:, 1 + np.flatnonzero(np.isinf(scores).any(axis=0))] = 0
            features = extract_voting_features(proposals, scores[: spec.proposal_count], maps)
            yield features, pixel_counts[:, : len(spec.class_names)]

    return train_voting_mlp(iterate_examples, len(held_out_scores), spec.seed)


@lru_cache(1)
def read_model(model: Shard) -> Model:
    """Return the model in a `model` shard."""
    return Model.from_arrays(model.read())

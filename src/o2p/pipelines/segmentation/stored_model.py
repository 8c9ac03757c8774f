"""The job graph that applies a model file to a split. It reuses the shards of the run that trained the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from o2p.config.schemas import EvaluationConfig
from o2p.datasets.records import ImageRecord
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard, Store
from o2p.io.proposal_files import ProposalSource
from o2p.pipelines.segmentation.descriptors import plan_described_images
from o2p.pipelines.segmentation.model import read_model
from o2p.pipelines.segmentation.patch_features import PatchFeatureShards, plan_patch_extraction
from o2p.pipelines.segmentation.plan import ModelPlan, SegmentationPlan
from o2p.pipelines.segmentation.proposals import (
    ImageArtifacts,
    copy_generator,
    find_record_proposals,
    generate_proposals,
    load_proposals,
    run_extension,
)
from o2p.pipelines.segmentation.validation import check_record
from o2p.registry import Extension
from o2p.segmenter import Model, get_bundled_generator_path
from o2p.serialization.generator import encode_generator


@dataclass(frozen=True)
class StoredModel:
    """A model file, with the cached shards of its training run by role: `model`, `generator` and `probe`."""

    path: Path
    model: Model
    shards: dict[str, Shard]


@dataclass(frozen=True)
class StoredModelPlan:
    """The shards that apply a stored model to images."""

    model: Shard
    images: list[ImageArtifacts]
    descriptors: list[Shard]


def _get_index_shard(store: Store, model_path: Path) -> Shard:
    """The shard that names the training shards of the model file with this content."""
    return Shard(store.compute_key("model", ["training shards", model_path]).path)


def index_training_shards(store: Store, model_path: Path, plan: ModelPlan) -> None:
    """Record in `store` which shards of `plan` the file `model_path` was built from.

    Cache keys follow from how a shard was computed, so the file alone could not find its run's proposals.
    """
    shards: dict[str, Shard | None] = {"model": plan.model}
    if isinstance(plan, SegmentationPlan):
        patch_features = plan.proposals.train[0].patch_features
        shards |= {"generator": plan.proposals.generator, "probe": patch_features.probe if patch_features else None}
    names = {role: shard.path.relative_to(store.directory).as_posix() for role, shard in shards.items() if shard}
    _get_index_shard(store, model_path).write(names)


def load_stored_model(store: Store, path: Path) -> StoredModel:
    """Load the model file `path`, and find the shards of its training run that are still valid in `store`."""
    model, index = Model.load(path), _get_index_shard(store, path)
    shards = {role: Shard(store.directory / name) for role, name in (index.read() if index.is_valid() else {}).items()}
    return StoredModel(path, model, {role: shard for role, shard in shards.items() if shard.is_valid()})


def plan_model_shard(graph: JobGraph, stored: StoredModel) -> Shard:
    """Return the shard that holds the `stored` model."""
    return stored.shards.get("model") or graph.add_job(copy_model, stored.path, stored.model.extensions)


def plan_stored_model(
    graph: JobGraph, config: EvaluationConfig, stored: StoredModel, records: Sequence[ImageRecord]
) -> StoredModelPlan:
    """Add the checks, proposals and descriptors that the `stored` model needs for `records`, and return the shards."""
    model, source_type = stored.model, config.proposals.type
    model.require_regions()
    sources: Sequence[ProposalSource | None] = [None] * len(records)
    if source_type == "files":
        sources = find_record_proposals(config.proposals.folder or "", records)
    checks = [graph.add_job(check_record, *pair) for pair in zip(records, sources, strict=True)]
    model_shard = plan_model_shard(graph, stored)
    patch_features: Sequence[PatchFeatureShards | None] = [None] * len(records)
    if model.head and model.backbone:
        probe = stored.shards.get("probe") or graph.add_job(extract_probe, model_shard)
        patch_features = [
            PatchFeatureShards(shard, probe, None) for shard in plan_patch_extraction(graph, records, model.backbone)
        ]

    if source_type == "files":
        pairs = zip(records, sources, strict=True)
        proposals = [graph.add_job(load_proposals, record.image, source, model.proposals) for record, source in pairs]
    elif source_type == "model" and (extension := model.proposal_extension):
        proposals = [graph.add_job(run_extension, record.image, extension, model.proposals) for record in records]
    else:
        if source_type == "model" and model.generator:
            generator = stored.shards.get("generator") or graph.add_job(extract_generator, model_shard)
        else:
            generator = graph.add_job(copy_generator, get_bundled_generator_path(model.guided), model.guided)
        arguments = generator, model.proposals, model.variety, None
        proposals = [
            graph.add_job(generate_proposals, record.image, *arguments, shards if model.guided else None)
            for record, shards in zip(records, patch_features, strict=True)
        ]
    images = list(map(ImageArtifacts, records, checks, proposals, patch_features, strict=True))
    descriptors = plan_described_images(graph, config.compute, model.features, model.proposals, images, len(images))
    return StoredModelPlan(model_shard, images, descriptors)


@define_stage("model", 1, in_main_process=True)
def copy_model(path: Path, _extensions: tuple[Extension, ...]) -> Arrays:
    """Return the arrays of the model file `path`, in the current format."""
    return Model.load(path).to_arrays()


@define_stage("generator", 1, in_main_process=True)
def extract_generator(model: Shard) -> Arrays:
    """Return the arrays of the proposal generator in a `model` shard."""
    generator = read_model(model).generator
    assert generator
    return encode_generator(generator)


@define_stage("probe", 1, in_main_process=True)
def extract_probe(model: Shard) -> Arrays:
    """Return the linear probe in a `model` shard, as the arrays of `fit_probe` with no folds."""
    head = read_model(model).head
    assert head
    return {"mean": head.mean, "components": head.components, "weights": head.weights[None], "bias": head.bias[None]}

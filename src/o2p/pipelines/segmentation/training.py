"""The job graph from the training images' proposals to a model. Experiments share these jobs, and so their caches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from o2p.config.schemas import TrainingRunConfig
from o2p.engine.graph import JobGraph
from o2p.engine.store import Shard
from o2p.pipelines.segmentation.descriptors import MASKS_PER_IMAGE, plan_descriptors, plan_object_descriptors
from o2p.pipelines.segmentation.model import ModelArtifacts, ModelSpec, build_model, build_model_spec
from o2p.pipelines.segmentation.projection import plan_projection, project_rows
from o2p.pipelines.segmentation.proposals import ProposalPlan
from o2p.pipelines.segmentation.regressors import (
    BASE_MEMORY,
    ROW_MEMORY_FRACTION,
    RegressorTrainer,
    TrainingShards,
    build_trainer,
    score_out_of_fold,
    train_regressors,
)
from o2p.pipelines.segmentation.targets import plan_box_targets, plan_mask_targets
from o2p.pipelines.splits import SegmentationSplits

_SUPPORT_VECTOR_FRACTION = 0.55  # of all rows, as on VOC2007: the least that memory must hold


@dataclass(frozen=True)
class TrainingPlan:
    images: list[TrainingShards]
    trainer: RegressorTrainer
    spec: ModelSpec
    artifacts: ModelArtifacts
    model: Shard

    def plan_model_variant(self, graph: JobGraph, proposal_count: int) -> Self:
        """Return this plan with a model that has the same regressors but uses the best `proposal_count` proposals."""
        spec = replace(self.spec, proposal_count=proposal_count)
        return replace(self, spec=spec, model=graph.add_job(build_model, spec, self.artifacts))

    def plan_subset(self, graph: JobGraph, config: TrainingRunConfig, indices: Sequence[int]) -> Self:
        """Return this plan trained on only the masked images `indices`, with the same generator and PCA bases."""
        images, records = [self.images[index] for index in indices], [self.artifacts.images[index] for index in indices]
        artifacts = replace(
            self.artifacts,
            regressors=graph.add_job(train_regressors, images, self.trainer, graph.compute),
            out_of_fold=graph.add_job(
                score_out_of_fold, images, [], self.trainer, config.inference.folds, graph.compute
            ),
            images=records,
            checks=[record.check for record in records],
        )
        return replace(self, images=images, artifacts=artifacts, model=graph.add_job(build_model, self.spec, artifacts))


def plan_training(
    graph: JobGraph, config: TrainingRunConfig, splits: SegmentationSplits, proposals: ProposalPlan
) -> TrainingPlan:
    """Add the jobs that train a model on the training and boxed images of `proposals`, and return their shards."""
    spec, compute = build_model_spec(config, splits), graph.compute
    objects = plan_object_descriptors(graph, spec.features, proposals.train)
    projection = plan_projection(graph, config.pca, spec.features, objects)
    image_size = (config.proposals.count + MASKS_PER_IMAGE) * projection.expected_dims
    image_count = len(proposals.train) + len(proposals.boxed)
    row_memory = _SUPPORT_VECTOR_FRACTION * image_size * image_count / ROW_MEMORY_FRACTION
    graph.require_memory(int(BASE_MEMORY + max(projection.memory, row_memory)))

    descriptors = zip(plan_descriptors(graph, config, splits, proposals.train), objects, strict=True)
    rows = [graph.add_job(project_rows, list(pair), projection.bases, size=image_size) for pair in descriptors]
    masked = list(map(TrainingShards, rows, plan_mask_targets(graph, proposals.train, objects), strict=True))

    boxed = []
    if proposals.boxed:
        box_descriptors = plan_descriptors(graph, config, splits, proposals.boxed, persist=False)
        rows = [graph.add_job(project_rows, [shard], projection.bases, size=image_size) for shard in box_descriptors]
        mask_regressors = None
        if config.boxes.use == "masks":
            mask_trainer = build_trainer(config, compute.memory, len(masked), projection.max_dims)
            mask_regressors = graph.add_job(train_regressors, masked, mask_trainer, compute)
        targets = plan_box_targets(graph, proposals.boxed, rows, mask_regressors)
        boxed = list(map(TrainingShards, rows, targets, strict=True))

    trainer = build_trainer(config, compute.memory, image_count, projection.max_dims)
    regressors = graph.add_job(train_regressors, masked + boxed, trainer, compute)
    out_of_fold = graph.add_job(score_out_of_fold, masked, boxed, trainer, config.inference.folds, compute)
    checks = [image.check for image in proposals.train + proposals.boxed]
    artifacts = ModelArtifacts(regressors, projection.bases, proposals.generator, out_of_fold, proposals.train, checks)
    return TrainingPlan(masked + boxed, trainer, spec, artifacts, graph.add_job(build_model, spec, artifacts))

"""The complete job graph of segmentation: train on one split, then label and score another."""

from dataclasses import dataclass

from o2p.config.schemas import TrainingRunConfig
from o2p.engine.graph import JobGraph
from o2p.engine.store import Shard
from o2p.pipelines.segmentation.descriptors import plan_described_images
from o2p.pipelines.segmentation.model import build_model_spec
from o2p.pipelines.segmentation.pixels import add_pixel_classifier, build_pixel_model, plan_pixel_classifier
from o2p.pipelines.segmentation.prediction import plan_pixel_predictions, plan_predictions, plan_scores
from o2p.pipelines.segmentation.proposals import ProposalPlan, plan_proposals
from o2p.pipelines.segmentation.training import TrainingPlan, plan_training
from o2p.pipelines.segmentation.validation import plan_checks
from o2p.pipelines.splits import MIN_TRAINING_IMAGES, SegmentationSplits


@dataclass(frozen=True)
class ModelPlan:
    """The shards of a model and of its results."""

    model: Shard
    pixels: Shard | None  # the pixel classifier, with its cross-validation
    checks: list[Shard]  # of the test images, as are the next two
    predictions: list[Shard]
    scores: list[Shard]  # empty if the test split has no masks


@dataclass(frozen=True)
class SegmentationPlan(ModelPlan):
    """A `ModelPlan` with a region stage."""

    proposals: ProposalPlan
    training: TrainingPlan
    descriptors: list[Shard]  # of the test images


def get_min_training_images(config: TrainingRunConfig) -> int:
    """Return the image count that `plan_model` needs with `config`."""
    return 1 if config.uses_pixel_classifier else MIN_TRAINING_IMAGES


def plan_model(graph: JobGraph, config: TrainingRunConfig, splits: SegmentationSplits) -> ModelPlan:
    """Return `plan_segmentation`, or the pixel classifier alone if regions are disabled or have too few images."""
    if not config.uses_pixel_classifier or (config.pixel.regions and len(splits.train) >= MIN_TRAINING_IMAGES):
        return plan_segmentation(graph, config, splits)
    checks, spec = plan_checks(graph, splits, [None] * len(splits.records)), build_model_spec(config, splits)
    train_checks, test_checks = checks[: len(splits.train)], checks[len(splits.train) :][: len(splits.test)]
    pixels = plan_pixel_classifier(graph, config, splits.train, None)
    model = graph.add_job(build_pixel_model, spec, splits.train, train_checks, pixels)
    predictions = plan_pixel_predictions(graph, splits.test, model, spec.backbone)
    return ModelPlan(model, pixels, test_checks, predictions, plan_scores(graph, splits.test, predictions))


def plan_segmentation(graph: JobGraph, config: TrainingRunConfig, splits: SegmentationSplits) -> SegmentationPlan:
    """Add every stage of segmentation on `splits` to `graph`, and return the shards."""
    proposals = plan_proposals(graph, config, splits)
    training = plan_training(graph, config, splits, proposals)
    model, pixels, spec, test = training.model, None, training.spec, proposals.test
    if config.uses_pixel_classifier:
        pixels = plan_pixel_classifier(graph, config, splits.train, (model, training.artifacts))
        model = graph.add_job(add_pixel_classifier, spec, model, pixels)
    descriptors = plan_described_images(
        graph, config.compute, spec.features, spec.proposal_count, test, len(test), persist=not pixels
    )
    predictions = plan_predictions(graph, test, descriptors, model, spec.extensions, spec.backbone)
    checks, scores = [image.check for image in test], plan_scores(graph, splits.test, predictions)
    return SegmentationPlan(model, pixels, checks, predictions, scores, proposals, training, descriptors)

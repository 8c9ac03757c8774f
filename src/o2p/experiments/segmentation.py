"""Train on one split and segment another: the per-class table, the model and the predictions."""

from functools import partial
from pathlib import Path

from o2p.config.schemas import SegmentationConfig
from o2p.datasets.voc import build_submission_archive
from o2p.engine.graph import JobGraph
from o2p.experiments.definition import Experiment, ReportBuilder
from o2p.experiments.pixel_report import describe_selection
from o2p.experiments.published_segmentation import compare_with_published
from o2p.experiments.segmentation_report import OUTPUT_PATTERNS, SegmentedSplit, needs_diagnosis
from o2p.experiments.segmentation_study import STUDY_PATTERNS, StudyPlan, add_study, plan_study
from o2p.experiments.submission import find_submission_obstacle, format_submission_directory
from o2p.pipelines.boxed_images import load_training_splits
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.segmentation.model import read_model
from o2p.pipelines.segmentation.plan import ModelPlan, SegmentationPlan, get_min_training_images, plan_model
from o2p.pipelines.segmentation.prediction import read_counts
from o2p.pipelines.segmentation.stored_model import index_training_shards
from o2p.pipelines.splits import SegmentationSplits
from o2p.reporting.claims import BootstrapEstimate
from o2p.reporting.report import Report


def _load_data(loader: DataLoader, config: SegmentationConfig) -> SegmentationSplits:
    splits = load_training_splits(
        loader, config, needs_test_labels=False, min_training_images=get_min_training_images(config)
    )
    if config.submission and (obstacle := find_submission_obstacle(config)):
        loader.add_note(f"submission.tar.gz is not written: {obstacle}.")
    return splits


def _plan_jobs(graph: JobGraph, config: SegmentationConfig, splits: SegmentationSplits) -> ReportBuilder:
    plan = plan_model(graph, config, splits)
    study = plan_study(graph, config, splits, plan) if isinstance(plan, SegmentationPlan) else None
    return partial(_build_report, graph, config, splits, plan, study)


def _build_report(
    graph: JobGraph, config: SegmentationConfig, splits: SegmentationSplits, plan: ModelPlan, study: StudyPlan | None
) -> Report:
    segmented = SegmentedSplit(splits, plan.checks, plan.predictions, plan.scores)
    model = read_model(plan.model)
    report = segmented.build_report(needs_diagnosis(config.data, model))
    table = report.tables[0]
    if untrained := model.list_untrained_classes():
        report.notes.append(f"No training example, so never predicted: {', '.join(untrained)}.")
    if splits.has_test_labels:
        mean_iou = BootstrapEstimate.from_counts(read_counts(plan.scores))
        other_tables, report.claims = compare_with_published(table, mean_iou, graph, config, splits)
        report.tables += other_tables
    if study:
        add_study(report, study, len(splits.train))
    if isinstance(plan, SegmentationPlan) and model.uses_regions:
        regressors = plan.training.artifacts.regressors.read()
        table.notes.append(
            f"Trained on {regressors['rows']:,} segments of {regressors['weights'].shape[1]:,} dims, of which "
            f"{regressors['support']:,} are support vectors. The threshold is {model.threshold:.3f}."
        )
    if plan.pixels:
        report.tables.append(describe_selection(plan.pixels, model))

    def write_files(directory: Path) -> None:
        model.save(directory / "model.h5")
        index_training_shards(graph.store, directory / "model.h5", plan)
        segmented.write_files(directory)
        if config.submission and not find_submission_obstacle(config):
            archive = build_submission_archive(format_submission_directory(config), segmented.read_png_files())
            (directory / "submission.tar.gz").write_bytes(archive)

    report.write_files = write_files
    return report


EXPERIMENT = Experiment(_load_data, _plan_jobs, ("model.h5", "selection.csv", *OUTPUT_PATTERNS, *STUDY_PATTERNS))

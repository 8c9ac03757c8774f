"""A trained model on any split or dataset: the table, predictions and report of a run, with no training."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from o2p.config.composition import ExperimentFile, read_experiment_file
from o2p.config.loading import export_config, load_config
from o2p.config.overrides import get_override_key, quote_text
from o2p.config.schemas import EvaluationConfig, ProposalRunConfig
from o2p.datasets.voc import VOC_CLASS_NAMES
from o2p.engine.graph import JobGraph
from o2p.experiments.definition import Experiment, ReportBuilder
from o2p.experiments.runner import RunResult, run_experiment
from o2p.experiments.saved_run import CONFIG_NAME, escape_interpolations, load_run_config
from o2p.experiments.segmentation_report import OUTPUT_PATTERNS, SegmentedSplit, needs_diagnosis
from o2p.pipelines.segmentation.evaluation_data import EvaluationData, load_evaluation_data
from o2p.pipelines.segmentation.prediction import plan_pixel_predictions, plan_predictions, plan_scores
from o2p.pipelines.segmentation.stored_model import plan_model_shard, plan_stored_model
from o2p.pipelines.segmentation.validation import check_record
from o2p.segmenter import BUNDLED_MODEL_NAMES, load_model


def evaluate_model(model: str | Path, overrides: Sequence[str] = ()) -> RunResult:
    """Score `model`, a file or a bundled name, on the data that `overrides` select; write and return the results.

    The model's training images are left out. `load_evaluation_config` describes how the data is chosen.
    """
    return run_experiment(load_evaluation_config(model, overrides), [f"model={quote_text(str(model))}", *overrides])


def load_evaluation_config(model: str | Path, overrides: Sequence[str] = ()) -> EvaluationConfig:
    """Return the config that evaluates `model`, a file or a bundled name, under `overrides`.

    The dataset is the one that `data=` or `experiment=` selects. Otherwise a `data.root` selects the reader of its
    layout. Otherwise it is that of the run whose directory holds the model, or else VOC2007.
    """
    model, keys = str(model), set(map(get_override_key, overrides))
    experiment = read_experiment_file("evaluate")
    values: dict[str, Any] = {"model": model}
    run_directory, run = Path(model).parent, None
    if model not in BUNDLED_MODEL_NAMES and Path(model).name == "model.h5" and (run_directory / CONFIG_NAME).is_file():
        # The run's own directory may be a stranger's, so the extensions that it lists are not imported.
        own_extensions = [text for text in overrides if get_override_key(text) == "extensions"]
        run = load_run_config(run_directory, own_extensions or ["extensions=[]"])
        values["workdir"] = run.workdir

    def compose(group_choices: dict[str, Any], more_values: dict[str, Any]) -> EvaluationConfig:
        merged = experiment.values | escape_interpolations(values | more_values)
        own_overrides = [text for text in overrides if get_override_key(text) != "experiment"]
        config = load_config(own_overrides, replace(experiment, group_choices=group_choices, values=merged))
        assert isinstance(config, EvaluationConfig)
        return config

    if "experiment" in keys:
        selected: ExperimentFile = read_experiment_file(_get_last_value(overrides, "experiment"))
        return compose({"data": selected.group_choices.get("data", "voc2007")}, {})
    if keys & {"data", "data.type"}:
        return compose({}, {})
    root = Path(_get_root(overrides) or "") if "data.root" in keys else None
    if isinstance(run, ProposalRunConfig) and (not root or root.resolve() == Path(run.data.root or "").resolve()):
        run_values = {
            "data": export_config(run)["data"],
            "datadir": run.datadir,
            "seed": run.seed,
            "any_voc_year": False,
        }
        if run.proposals.type == "files" and "proposals" not in keys:
            run_values["proposals"] = {"type": "files", "folder": run.proposals.folder}
        return compose({"data": None}, run_values)
    if keys & {"data.images", "data.masks"} or (root and not (root / "ImageSets" / "Segmentation").is_dir()):
        return compose({"data": "custom"}, {})
    config = compose({}, {})
    # VOC's layout has no class list, so other data in it takes the model's.
    if root and not config.data.classes and not root.resolve().name.upper().startswith("VOC"):
        class_names = load_model(model).classes
        if all(class_names) and not set(class_names[1:]) <= set(VOC_CLASS_NAMES):
            config.data.classes = list(class_names)
    return config


def _get_last_value(overrides: Sequence[str], key: str) -> str:
    return [text.partition("=")[2] for text in overrides if get_override_key(text) == key][-1]


def _get_root(overrides: Sequence[str]) -> str | None:
    return load_config([text for text in overrides if get_override_key(text) == "data.root"]).data.root


def _plan_jobs(graph: JobGraph, config: EvaluationConfig, data: EvaluationData) -> ReportBuilder:
    model, records = data.stored.model, data.splits.test
    if model.uses_regions:
        plan = plan_stored_model(graph, config, data.stored, records)
        checks = [image.check for image in plan.images]
        predictions = plan_predictions(
            graph, plan.images, plan.descriptors, plan.model, model.extensions, model.backbone
        )
    else:
        checks, shard = (
            [graph.add_job(check_record, record, None) for record in records],
            plan_model_shard(graph, data.stored),
        )
        predictions = plan_pixel_predictions(graph, records, shard, model.backbone, model.extensions)
    scores = plan_scores(graph, records, predictions, data.class_indices, len(data.splits.class_names))
    segmented = SegmentedSplit(data.splits, checks, predictions, scores, data.class_indices)
    return partial(segmented.build_report, needs_diagnosis(config.data, model))


EXPERIMENT = Experiment(load_evaluation_data, _plan_jobs, OUTPUT_PATTERNS)

"""The images on which a stored model is evaluated, and how their classes correspond to the model's."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from o2p.config.schemas import EvaluationConfig
from o2p.datasets.class_table import restore_class_table
from o2p.datasets.image_ids import format_truncated_list
from o2p.datasets.records import ImageRecord
from o2p.engine.runner import GraphRunner
from o2p.errors import ConfigError, O2PError
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.image_decoding import bind_image_decoding
from o2p.pipelines.segmentation.stored_model import StoredModel, load_stored_model
from o2p.pipelines.segmentation.validation import check_record
from o2p.pipelines.splits import SegmentationSplits, load_test_split
from o2p.segmenter import Model, get_model_path
from o2p.structures.label_format import is_background


@dataclass(frozen=True)
class EvaluationData:
    """A model and its test images."""

    stored: StoredModel
    splits: SegmentationSplits  # with no training images; the model's classes, then any that only the dataset has
    class_indices: tuple[int, ...] | None  # into `splits.class_names`, for each class of the masks; None if the same


def load_evaluation_data(
    loader: DataLoader, config: EvaluationConfig, excludes_training: bool = True
) -> EvaluationData:
    """Load the model and the test split of `config`, without the model's training images if `excludes_training`."""
    stored = load_stored_model(loader.store, get_model_path(config.model))
    model, digests = stored.model, stored.model.training.image_digests
    if config.proposals.type == "files" and not (config.proposals.folder and Path(config.proposals.folder).exists()):
        raise ConfigError(f"proposals.folder is {config.proposals.folder}; set it to a directory of proposal files")
    if config.proposals.type == "model" and model.requires_proposals and model.uses_regions:
        raise ConfigError(
            f"{config.model}: was trained on external proposals; set proposals=files proposals.folder=DIR, "
            "or proposals=shipped to use the bundled generator"
        )
    # Without the digests, or under a limit, only the seeded holdout is known to be the run's own test split.
    ignores_holdout = excludes_training and digests is not None and not config.data.limit
    splits, class_indices = _match_classes(loader, model, load_test_split(loader, ignores_holdout))
    records = bind_image_decoding(loader, [], splits.test, model.decoding)[1]
    if excludes_training and digests is None:
        loader.add_note("The model does not record its training images, so any of them in this split raise its score.")
    elif excludes_training and digests is not None and not loader.dry_run:
        records = _exclude_images(loader, records, digests)
    loader.prepare_backbone(model.backbone)
    loader.record_split_ids(config.data.name, [], [record.id for record in records])
    splits = replace(splits, test=records, name=f"{Path(config.model).name} on {splits.name} ({len(records):,})")
    return EvaluationData(stored, splits, class_indices)


def _exclude_images(loader: DataLoader, records: list[ImageRecord], digests: np.ndarray) -> list[ImageRecord]:
    graph = loader.create_graph()
    checks = [graph.add_job(check_record, record, None) for record in records]
    GraphRunner(graph).execute_jobs()
    is_training = np.isin(np.array([check["digests"][0] for check in checks], np.uint64), digests)
    if is_training.all():
        raise O2PError(
            f"all {len(records):,} images of data.test={loader.config.data.test} are training images of the model, "
            "so a score would be meaningless; choose another split"
        )
    if is_training.any():
        loader.add_note(f"{is_training.sum():,} images are training images of the model, and were left out.")
    return [record for record, is_excluded in zip(records, is_training, strict=True) if not is_excluded]


def _match_classes(
    loader: DataLoader, model: Model, splits: SegmentationSplits
) -> tuple[SegmentationSplits, tuple[int, ...] | None]:
    """Return `splits` with the model's class names first, and the `class_indices` of `EvaluationData`."""
    names = splits.class_names
    matched = replace(splits, class_names=model.classes, label_format=model.label_format)
    if names == model.classes or not splits.has_test_labels:
        return matched, None
    object_names = [name for name in names if name and not is_background(name)]
    # A dataset with no class list names each class by its value or colour, which the model's table decodes.
    if all(name.isdigit() or name.startswith("#") for name in object_names):
        if model.label_format is None and splits.label_format and len(names) == len(model.classes) == 2:
            return matched, None  # masks of 0 and 255, which a model of format 2 does not record
        return replace(
            matched, test=restore_class_table(model.classes, model.label_format).bind_records(splits.test)
        ), None
    if not set(object_names) & set(model.classes):
        raise O2PError(
            f"the dataset's classes ({format_truncated_list(object_names)}) include none of the model's "
            f"({format_truncated_list([name for name in model.classes if name])}); name them alike with data.classes"
        )
    if is_background(names[0]) and is_background(model.classes[0]):
        names = (model.classes[0], *names[1:])
    extra_names = [name for name in names if name and name not in model.classes]
    if extra_names:
        loader.add_note(f"The model has no class {format_truncated_list(extra_names)}, so each scores 0.")
    all_names = (*model.classes, *extra_names)
    return replace(matched, class_names=all_names), tuple(all_names.index(name) if name else 0 for name in names)

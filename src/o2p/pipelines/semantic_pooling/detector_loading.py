"""The files of the detector that a run selects. They are read before planning, so that errors precede any work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from o2p.config.semantic_pooling import DetectorConfig
from o2p.datasets.image_boxes import list_box_classes, read_image_boxes
from o2p.datasets.part_models import read_part_model
from o2p.errors import O2PError
from o2p.io.download import download_file
from o2p.pipelines.data_loader import DataLoader
from o2p.registry import Extension
from o2p.segmenter import BUNDLED_DIRECTORY, BUNDLED_MODEL_NAMES, Model

_PART_MODEL_SUFFIX = "_final.mat"

# By split name, each record's id and the path, without extension, by which box lists refer to it.
type SplitIds = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class ModelFiles:
    """Model paths with their digests, so that a worker can keep the models loaded and still notice a changed file."""

    paths: tuple[Path, ...]
    digests: tuple[str, ...]
    extensions: tuple[Extension, ...] = field(default=(), hash=False)  # those that a segmentation model names


@dataclass(frozen=True)
class DetectorInputs:
    """The classes that give semantic regions, with either their model `files` or their `boxes`."""

    class_names: tuple[str, ...] = ()
    files: ModelFiles | None = None
    boxes: dict[str, np.ndarray] = field(default_factory=dict)  # by record id, as in `read_image_boxes`


def load_detector(
    loader: DataLoader, config: DetectorConfig, image_classes: tuple[str, ...], split_ids: SplitIds
) -> DetectorInputs:
    """Return the validated inputs of the detector `config`, for a dataset with `image_classes` and `split_ids`."""
    if config.type == "none":
        return DetectorInputs()
    if config.type == "boxes":
        return _load_boxes(loader, config, image_classes, split_ids)
    extensions: tuple[Extension, ...] = ()
    if config.type == "o2p":
        paths = [_locate_segmenter(config)]
        model = _load_segmenter(paths[0])
        class_names = _select_classes(loader, config, image_classes, list(filter(None, model.classes[1:])), paths[0])
        extensions = (*model.features.extensions, *filter(None, [model.proposal_extension]))
    else:
        directory = _get_part_model_directory(loader, config)
        names = [path.name.removesuffix(_PART_MODEL_SUFFIX) for path in directory.glob(f"[!.]*{_PART_MODEL_SUFFIX}")]
        available = sorted({*names, *(() if config.folder else config.sha256)})
        class_names = _select_classes(loader, config, image_classes, available, directory)
        paths = locate_part_models(loader, config, class_names)
    digests = tuple(map(loader.store.get_digest, paths))
    return DetectorInputs(class_names, ModelFiles(tuple(path.absolute() for path in paths), digests, extensions))


def locate_part_models(loader: DataLoader, config: DetectorConfig, class_names: Sequence[str]) -> list[Path]:
    """Return the part model file of each of `class_names`, validated, and downloaded if needed."""
    directory = _get_part_model_directory(loader, config)
    paths = [directory / f"{name}{_PART_MODEL_SUFFIX}" for name in class_names]
    for name, path in zip(class_names, paths, strict=True):
        if config.folder or name not in config.sha256:
            read_part_model(path)
        elif not loader.dry_run:
            url, checksum = f"{config.url}/{path.name}", f"sha256:{config.sha256[name]}"
            download_file(url, checksum, directory, alternative="set detector.folder to your own copy of the models")
    return paths


def _get_part_model_directory(loader: DataLoader, config: DetectorConfig) -> Path:
    return Path(config.folder or Path(loader.config.datadir, "dpm"))


def _select_classes(
    loader: DataLoader, config: DetectorConfig, image_classes: tuple[str, ...], available: list[str], source: Path
) -> tuple[str, ...]:
    """Return the classes that give regions, out of those `available` in the detector's file or directory `source`."""
    if not available:
        pattern = "<class>.txt" if config.type == "boxes" else f"<class>{_PART_MODEL_SUFFIX}"
        raise O2PError(f"{source}: has no {pattern} file; correct detector.folder, or choose detector=none")
    if config.classes:
        if missing := [name for name in config.classes if name not in available]:
            raise O2PError(
                f"{source}: has no class {', '.join(missing)}; choose detector.classes from {', '.join(available)}"
            )
        return tuple(dict.fromkeys(config.classes))
    if not (missing := [name for name in image_classes if name not in available]):
        return image_classes
    loader.add_note(
        f"The detector lacks {len(missing)} of the image classes, such as {missing[0]}, so its own "
        f"{len(available)} classes give the regions; detector.classes selects among them."
    )
    return tuple(available)


def _locate_segmenter(config: DetectorConfig) -> Path:
    if not config.model:
        raise O2PError("detector.model is not set; give classic, deep, or the model.h5 that a segmentation run wrote")
    return BUNDLED_DIRECTORY / f"{config.model}.h5" if config.model in BUNDLED_MODEL_NAMES else Path(config.model)


def _load_segmenter(path: Path) -> Model:
    model = Model.load(path)
    if model.requires_proposals:
        raise O2PError(
            f"{path}: was trained on proposal files, which a detector cannot read; set detector.model to a model "
            "that generates its proposals"
        )
    return model


def _load_boxes(
    loader: DataLoader, config: DetectorConfig, image_classes: tuple[str, ...], split_ids: SplitIds
) -> DetectorInputs:
    if not config.folder or not (directory := Path(config.folder)).is_dir():
        raise O2PError(f"detector.folder is {config.folder}; set it to a directory of box lists, one or more per class")
    available = list_box_classes(directory, [*image_classes, *(config.classes or ())])
    class_names = _select_classes(loader, config, image_classes, available, directory)
    names = {record_id: name for ids in split_ids.values() for record_id, name in ids.items()}
    boxes = dict(zip(names, read_image_boxes(directory, class_names, list(names.values())), strict=True))
    for split, ids in split_ids.items():
        empty_ids = [name for record_id, name in ids.items() if not len(boxes[record_id])]
        if len(empty_ids) == len(ids):
            raise O2PError(
                f"{directory}: has no box on any image of {split}, such as {empty_ids[0]}; list both splits' boxes"
            )
        detected = {index for record_id in ids for index in boxes[record_id][:, 0]}
        if undetected := [name for index, name in enumerate(class_names) if index not in detected]:
            loader.add_note(f"No box on any image of {split}: {', '.join(undetected)}.")
        if empty_ids:
            loader.add_note(
                f"{len(empty_ids):,} images of {split}, such as {empty_ids[0]}, have no box: "
                "their class regions are empty."
            )
    return DetectorInputs(class_names, boxes=boxes)

"""The labelled images of semantic pooling, from a dataset in VOC's layout or in class directories."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from o2p.config.schemas import SemanticMKLConfig
from o2p.datasets.annotations import read_image_labels, read_objects
from o2p.datasets.class_directories import encode_one_vs_all, rank_within_classes
from o2p.datasets.records import ImageRecord
from o2p.datasets.voc import VOC_CLASS_NAMES, find_image_paths, read_split_ids
from o2p.errors import O2PError, map_collecting_errors
from o2p.pipelines.classification.splits import load_class_splits
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.semantic_pooling.detector_loading import DetectorInputs, load_detector
from o2p.pipelines.splits import select_disjoint_splits


@dataclass(frozen=True)
class LabelledSplit:
    name: str
    records: list[ImageRecord]
    labels: np.ndarray  # (images, classes): 1, -1, or 0 for difficult
    objects: list[np.ndarray] | None  # each image's boxes, if the dataset has XML annotations

    @property
    def title(self) -> str:
        """The split's name with its image count, for table titles."""
        return f"{self.name} ({len(self.records):,})"


@dataclass(frozen=True)
class SemanticPoolingData:
    name: str
    class_names: tuple[str, ...]  # without the background
    train: LabelledSplit
    test: LabelledSplit
    is_validation: np.ndarray  # (training images,) bool: those on which C is chosen
    detector: DetectorInputs


def load_semantic_pooling_data(loader: DataLoader, config: SemanticMKLConfig) -> SemanticPoolingData:
    """Read the image labels, annotations and detector files of `config`."""
    data = config.data
    if data.type == "class_directories":
        return _load_class_directories(loader, config)
    if data.type != "voc":
        raise O2PError(f"data.type is {data.type}, which has no image labels; expected voc or class_directories")
    root, class_names = loader.locate_dataset(), tuple(data.classes or VOC_CLASS_NAMES)[1:]
    records = select_disjoint_splits(loader, [_list_records(root, data.train)], _list_records(root, data.test))
    train, test = (
        _read_labels(root, *pair, class_names) for pair in zip((data.train, data.test), records, strict=True)
    )
    is_validation = _select_validation_images(loader, _get_list_path(root, config.mkl.validation), train)
    split_ids = {split.name: {record.id: record.id for record in split.records} for split in (train, test)}
    detector = load_detector(loader, config.detector, class_names, split_ids)
    return SemanticPoolingData(data.name, class_names, train, test, is_validation, detector)


def build_single_label_data(
    loader: DataLoader,
    config: SemanticMKLConfig,
    name: str,
    class_names: tuple[str, ...],
    *splits: tuple[list[ImageRecord], np.ndarray],
) -> SemanticPoolingData:
    """Return the dataset `name` for the training and test `splits`, each as records and (images,) class indices.

    Record ids are POSIX paths. Every second training image of each class is a validation image.
    """
    train, test = (
        LabelledSplit(split_name, records, encode_one_vs_all(labels, len(class_names)), None)
        for split_name, (records, labels) in zip(("train", "test"), splits, strict=True)
    )
    split_ids = {
        split.name: {record.id: str(PurePosixPath(record.id).with_suffix("")) for record in split.records}
        for split in (train, test)
        if split.records
    }
    is_validation = rank_within_classes(splits[0][1]) % 2 == 1
    if not is_validation.any():
        loader.add_note("Each class has one training image, so none is held out and the first value of mkl.C is used.")
    detector = load_detector(loader, config.detector, class_names, split_ids)
    return SemanticPoolingData(name, class_names, train, test, is_validation, detector)


def _load_class_directories(loader: DataLoader, config: SemanticMKLConfig) -> SemanticPoolingData:
    data = load_class_splits(loader, config.protocol, 1)
    splits = [
        ([ImageRecord(data.ids[index], data.paths[index], None, None, 0) for index in indices], data.labels[indices])
        for indices in map(np.sort, data.splits[0])
    ]
    return build_single_label_data(loader, config, data.name, data.class_names, *splits)


def _get_list_path(root: Path, split: str) -> Path:
    return root / "ImageSets" / "Main" / f"{split}.txt"


def _list_records(root: Path, split: str) -> list[ImageRecord]:
    ids = read_split_ids(_get_list_path(root, split))
    return [ImageRecord(name, path, None, None, 0) for name, path in zip(ids, find_image_paths(root, ids), strict=True)]


def _read_labels(root: Path, split: str, records: list[ImageRecord], class_names: tuple[str, ...]) -> LabelledSplit:
    ids = [record.id for record in records]
    paths, objects = [root / "Annotations" / f"{name}.xml" for name in ids], None
    if any(map(Path.exists, paths)):
        objects = map_collecting_errors(partial(read_objects, classes=class_names), paths)
    return LabelledSplit(split, records, read_image_labels(root, split, ids, class_names), objects)


def _select_validation_images(loader: DataLoader, list_path: Path, train: LabelledSplit) -> np.ndarray:
    listed_ids = set(read_split_ids(list_path) if list_path.exists() else ())
    is_listed = np.array([record.id in listed_ids for record in train.records])
    if is_listed.any() and not is_listed.all():
        return is_listed
    loader.add_note(f"{list_path.name} does not divide the training images, so C is chosen on every second one.")
    return np.arange(len(is_listed)) % 2 == 1

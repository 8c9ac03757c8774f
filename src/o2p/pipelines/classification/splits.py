"""The training and test splits of a dataset that has one directory per class."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from o2p.config.schemas import ClassSplitConfig
from o2p.datasets.class_directories import ClassDirectoryDataset, read_class_directories
from o2p.io.traversal import decode_file_name
from o2p.pipelines.data_loader import DataLoader

_DEFAULT_DATASET_NAMES = ("Caltech101", "VOC2007")  # of the experiments' own data, which `data.root` replaces


@dataclass(frozen=True)
class ClassSplits:
    paths: list[Path]  # the images that some split trains on, followed by those that are only tested
    ids: list[str]  # their POSIX paths relative to the dataset
    labels: np.ndarray  # (images,) indices into `class_names`
    class_names: tuple[str, ...]
    train_count: int  # of the images that some split trains on
    splits: list[tuple[np.ndarray, np.ndarray]]  # the training and test indices into `paths`
    name: str
    is_caltech101: bool
    is_random: bool  # False if the directories define the split


def load_class_splits(loader: DataLoader, protocol: ClassSplitConfig, split_count: int) -> ClassSplits:
    """Read the run's dataset without duplicate files. Return its own split, or `split_count` drawn by `protocol`."""
    root, config = loader.locate_dataset(), loader.config
    listed = read_class_directories(root)
    dataset = listed.remove_duplicates(loader.store.get_digest)
    if duplicate_count := len(listed.paths) - len(dataset.paths):
        loader.add_note(f"{duplicate_count:,} images are copies of other files, and were left out.")
    if is_random := dataset.is_test is None:
        draws = _draw_splits(loader, dataset, protocol, split_count)
    else:
        draws = [dataset.get_predefined_split(config.data.limit)]
        train_name, test_name = (dataset.paths[indices[0]].parts[-3] for indices in draws[0])
        loader.add_note(
            f"The split is {train_name}/ -> {test_name}/, so the protocol's split and image counts do not apply."
        )
    train_indices, test_indices = (np.unique(np.concatenate(parts)) for parts in zip(*draws, strict=True))
    used = np.concatenate([train_indices, np.setdiff1d(test_indices, train_indices)])
    positions = np.zeros(len(dataset.paths), int)
    positions[used] = np.arange(len(used))
    splits = [(positions[train], np.sort(positions[test])) for train, test in draws]
    paths, name = [dataset.paths[index] for index in used], config.data.name
    class_names = tuple(map(decode_file_name, dataset.class_names))
    if name in _DEFAULT_DATASET_NAMES:
        directory_name = decode_file_name(root.resolve().name)
        name = "Caltech101" if listed.is_caltech101 else f"{directory_name} ({len(class_names)} classes)"
    ids = ["/".join(path.parts[-2 if is_random else -3 :]) for path in paths]
    loader.record_split_ids(name, *([ids[index] for index in indices] for indices in splits[0]))
    labels = dataset.labels[used]
    return ClassSplits(
        paths, ids, labels, class_names, len(train_indices), splits, name, listed.is_caltech101, is_random
    )


def _draw_splits(
    loader: DataLoader, dataset: ClassDirectoryDataset, protocol: ClassSplitConfig, split_count: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    seed, limit, image_counts = loader.config.seed, loader.config.data.limit, np.bincount(dataset.labels)
    if small_count := int((image_counts <= protocol.train_images).sum()):
        loader.add_note(
            f"{small_count} classes have at most {protocol.train_images} images, so half of each is trained on."
        )
    draws = [
        dataset.draw_split(protocol.train_images, protocol.test_images, (seed, index)) for index in range(split_count)
    ]
    if not dataset.is_caltech101 and (unused_count := len(dataset.paths) - sum(map(len, draws[0]))):
        loader.add_note(
            f"A split trains on {protocol.train_images} images per class and tests on at most {protocol.test_images}, "
            f"which leaves {unused_count:,} unused; protocol.train_images and protocol.test_images set these counts."
        )
    return [(train[:limit], test[:limit]) for train, test in draws]

"""Datasets with one directory of images per class, such as Caltech101, optionally below `train/` and `test/`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from o2p.errors import O2PError
from o2p.io.images import IMAGE_SUFFIXES, ImageSource, read_image
from o2p.io.output_filter import exclude_outputs

_MAX_LONG_SIDE, _MIN_SHORT_SIDE = 100, 45
_TEST_DIRECTORY_NAMES = ("test", "val", "valid", "validation")  # in order of preference
_CALTECH101_SIZES = {(102, 9144), (101, 8677)}  # (classes, images), with and without BACKGROUND_Google


@dataclass(frozen=True)
class ClassDirectoryDataset:
    paths: list[Path]
    labels: np.ndarray  # (images,) indices into `class_names`
    is_test: np.ndarray | None = None  # (images,) bool, if the directories define the split

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names of the class directories."""
        return tuple(self.paths[index].parent.name for index in np.unique_all(self.labels).indices)

    @property
    def is_caltech101(self) -> bool:
        """Whether the class and image counts are those of the complete Caltech101."""
        return (int(self.labels.max()) + 1, len(self.paths)) in _CALTECH101_SIZES

    def remove_duplicates(self, compute_digest: Callable[[Path], str]) -> ClassDirectoryDataset:
        """Return the dataset with only the first file of each content, so that no split tests on a training image.

        `compute_digest` returns a file's content hash, or "" for an unreadable file, which is kept. A file in
        the test directory takes precedence over its copies in the training directory.
        """
        first_indices: dict[str | Path, int] = {}
        for index in range(len(self.paths)) if self.is_test is None else np.argsort(~self.is_test, kind="stable"):
            first_indices.setdefault(compute_digest(self.paths[index]) or self.paths[index], index)
        indices = sorted(first_indices.values())
        labels, is_test = self.labels[indices], None if self.is_test is None else self.is_test[indices]
        trainable_labels, min_count = (labels, 2) if is_test is None else (labels[~is_test], 1)
        image_counts = np.bincount(trainable_labels, minlength=self.labels.max() + 1)
        if image_counts.min() < min_count:
            directory = self.paths[np.argmax(self.labels == image_counts.argmin())].parent
            raise O2PError(
                f"{directory}: has {image_counts.min()} images that are not copies of other files, expected at least "
                f"{min_count}; add distinct images or remove the class"
            )
        return ClassDirectoryDataset([self.paths[index] for index in indices], labels, is_test)

    def draw_split(self, train: int, test: int, seed: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Return random indices: `train` images per class, and at most `test` of the rest.

        A class with at most `train` images is halved. The classes are interleaved, so that any prefix is balanced.
        """
        rng = np.random.default_rng(seed)
        ranks = np.empty(len(self.paths), int)
        for label in range(self.labels.max() + 1):
            members = rng.permutation(np.flatnonzero(self.labels == label))
            ranks[members] = np.arange(len(members)) - (train if len(members) > train else len(members) // 2)
        order = np.argsort(ranks, kind="stable")
        return order[ranks[order] < 0][::-1], order[(ranks[order] >= 0) & (ranks[order] < test)]

    def get_predefined_split(self, limit: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the ascending training and test indices of `is_test`: at most `limit` each, balanced over classes."""
        assert self.is_test is not None
        train, test = (
            np.sort(indices[np.argsort(rank_within_classes(self.labels[indices]), kind="stable")][:limit])
            for indices in (np.flatnonzero(~self.is_test), np.flatnonzero(self.is_test))
        )
        return train, test


def rank_within_classes(labels: np.ndarray) -> np.ndarray:
    """Return, for each of the (images,) `labels`, the count of earlier images with the same label."""
    order, ranks = np.argsort(labels, kind="stable"), np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def encode_one_vs_all(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return (images, class_count) int8 with 1 at each of the (images,) class indices `labels`, and -1 elsewhere."""
    return np.where(labels[:, None] == np.arange(class_count), 1, -1).astype(np.int8)


def read_class_directories(root: Path) -> ClassDirectoryDataset:
    """Return the images in `root/<class>/`, or in `root/train/<class>/` and `root/test/<class>/`, sorted by path.

    `val`, `valid` or `validation` replaces a missing `test`. Raises `O2PError` for fewer than two classes.
    """
    if (root / "101_ObjectCategories").is_dir():
        root = root / "101_ObjectCategories"
    subdirectories = {path.name.lower(): path for path in sorted(root.glob("*/"))}
    train = _list_class_images(subdirectories["train"]) if "train" in subdirectories else {}
    test: dict[str, list[Path]] = {}
    if len(train) >= 2:
        candidates = (
            _list_class_images(subdirectories[name]) for name in _TEST_DIRECTORY_NAMES if name in subdirectories
        )
        root, test = subdirectories["train"], next(filter(None, candidates), {})
    else:  # `train` may be a class
        train = _list_class_images(root)
    if len(train) < 2:
        raise O2PError(
            f"{root}: has {len(train)} subdirectories with images, expected two or more class directories; set "
            "data.root to the directory that holds <class>/, or train/<class>/ and test/<class>/"
        )
    if unknown := [paths[0].parent for name, paths in test.items() if name not in train]:
        raise O2PError(f"{unknown[0]}: this class has no images in {root}; add some, or remove the directory")
    if not test and (singletons := [paths[0].parent for paths in train.values() if len(paths) < 2]):
        raise O2PError(f"{singletons[0]}: has 1 image, expected two or more; add images or remove the class")
    paths = [path for split in (train, test) for class_paths in split.values() for path in class_paths]
    class_indices = {name: index for index, name in enumerate(train)}
    labels = np.array([class_indices[path.parent.name] for path in paths])
    return ClassDirectoryDataset(
        paths, labels, np.arange(len(paths)) >= sum(map(len, train.values())) if test else None
    )


def _list_class_images(root: Path) -> dict[str, list[Path]]:
    """Return the images in each subdirectory of `root` that has any, by its name."""
    return {
        directory.name: paths
        for directory in exclude_outputs(sorted(root.glob("[!.]*/")))
        if (
            paths := exclude_outputs(
                sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES)
            )
        )
    }


def read_resized_image(source: ImageSource) -> np.ndarray:
    """Return `source` as RGB uint8 with a long side of at most 100, unless its short side would be under 45."""
    image = Image.fromarray(read_image(source))
    scale = max(min(1, _MAX_LONG_SIDE / max(image.size)), _MIN_SHORT_SIDE / min(image.size))
    return np.array(image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC))

"""Datasets of image files and mask files, in any directory layout."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path, PurePath

import numpy as np

from o2p.datasets.class_list import parse_class_list
from o2p.datasets.file_roles import (
    find_masks_by_content,
    find_split_word,
    get_named_role,
    has_instance_word,
    has_mask_word,
    has_preview_word,
    remove_role_words,
)
from o2p.datasets.image_ids import Note, find_entry, format_truncated_list, get_image_id, index_by_id
from o2p.datasets.masks import LOSSY_SUFFIXES, MaskStatistics, read_binary_mask
from o2p.datasets.matching import MaskSeries, Matching, describe_paths, match_masks
from o2p.datasets.records import ClassMasksRecord, ImageRecord
from o2p.datasets.splits import RecordIndex
from o2p.errors import O2PError
from o2p.io.images import IMAGE_SUFFIXES
from o2p.io.traversal import find_files, walk_directories
from o2p.structures.label_format import BACKGROUND, is_background

type Series = dict[MaskSeries, list[tuple[PurePath, PurePath]]]


@dataclass(frozen=True)
class FileSearch:
    """Where the files of a dataset are searched for."""

    root: Path
    excluded: Collection[Path] = ()
    keep_outputs: bool = False  # the dataset is itself an output of o2p

    def list_images(self, directory: Path) -> list[PurePath]:
        """Return the image files under `directory`, relative to `root`."""
        paths = find_files(directory, IMAGE_SUFFIXES, self.excluded, keep_outputs=self.keep_outputs)
        return [path.relative_to(self.root, walk_up=True) for path in paths]

    @cached_property
    def _top_directories(self) -> list[Path]:
        return sorted(walk_directories(self.root, self.excluded, 1, self.keep_outputs))

    def find_directories(self, name: str) -> list[Path]:
        """Return `root/name`, or else each `root/*/name`."""
        parents = [self.root] if find_entry(self.root, name) else self._top_directories
        return [path for parent in parents if (path := find_entry(parent, name)) and path.is_dir()]

    def list_named_directories(self, name: str) -> list[PurePath]:
        """Return the image files in `find_directories(name)`."""
        return [path for directory in self.find_directories(name) for path in self.list_images(directory)]

    def expand_pattern(self, pattern: str, key: str) -> list[PurePath]:
        """Return the image files of a directory or glob `pattern`, the setting `key`, under `root` or else here."""
        pattern = os.path.expanduser(pattern)  # noqa: PTH111
        for base in (self.root, Path.cwd()):
            names = [pattern] if (base / pattern).exists() else glob.glob(pattern, root_dir=base, recursive=True)  # noqa: PTH207
            files: set[PurePath] = set()
            for path in (Path(os.path.normpath(base / name)) for name in names):
                if path.is_dir():
                    files.update(self.list_images(path))
                elif path.suffix.lower() in IMAGE_SUFFIXES:
                    files.add(path.relative_to(self.root, walk_up=True))
            if files:
                return sorted(files)
        raise O2PError(f"{key} is {pattern}, which matches no image file in {self.root}; give a directory or a pattern")


@dataclass(frozen=True)
class _Pairing:
    images: list[PurePath]
    masks: list[PurePath]
    matching: Matching
    is_standard: bool = False  # the directories are images/, masks/ and instances/


def _find_pairing(
    search: FileSearch, image_pattern: str | None, mask_pattern: str | None, class_names: Collection[str]
) -> _Pairing | None:
    """Return the first selection of images and masks that gives any pair."""
    root = search.root
    if not image_pattern and not mask_pattern:
        images = search.list_named_directories("images")
        masks = search.list_named_directories("masks") + search.list_named_directories("instances")
        matching = match_masks(root, images, masks, class_names, allows_image_affix=False)
        if any(not has_instance_word(" ".join(series.directories)) for series in matching.series):
            return _Pairing(images, masks, matching, is_standard=True)
    files = [] if image_pattern and mask_pattern else search.list_images(root)
    given_images = search.expand_pattern(image_pattern, "data.images") if image_pattern else []
    named_masks = [path for path in files if get_named_role(path) == "mask"]
    selections: list[Callable[[], list[PurePath]]] = [lambda: named_masks, lambda: find_masks_by_content(root, files)]
    if mask_pattern:
        selections = [
            lambda: search.expand_pattern(mask_pattern, "data.masks") + search.list_named_directories("instances")
        ]
    for select_masks in selections:
        masks = sorted(set(select_masks()))
        # A directory given as data.images may also hold the masks.
        others = sorted(set(given_images or files) - set(masks))
        unnamed = others if given_images else sorted(set(others) - set(named_masks))
        for images in (unnamed, others)[: 1 + (unnamed != others)]:
            if (matching := match_masks(root, images, masks, class_names)).series:
                return _Pairing(images, masks, matching)
    return None


def _assign_image_ids(pairing: _Pairing) -> dict[PurePath, str]:
    """Return each image's id: its path without the extension and the parts that only mark it as an image."""
    if pairing.is_standard:
        return {image: get_image_id(image.with_suffix("")) for image in pairing.images}
    pairs = [pair for pairs in pairing.matching.series.values() for pair in pairs]
    mask_names = {part for _, mask in pairs for part in mask.parent.parts}
    common_names = set.intersection(*(set(directory.parts) for directory in {image.parent for image, _ in pairs}))
    affix = pairing.matching.image_affix

    def shorten_name(name: str) -> str:
        if name in mask_names or find_split_word(name, is_whole=True):
            return name
        words = remove_role_words(name)
        return words if find_split_word(words, is_whole=True) else "" if name in common_names else name

    def get_stem(image: PurePath) -> str:
        match = affix.search(image.stem) if affix else None
        return image.stem[: match.start()] if match and match.start() else image.stem

    return {one: get_image_id(PurePath(*map(shorten_name, one.parent.parts), get_stem(one))) for one in pairing.images}


def _has_conflict(series: Series) -> bool:
    """Return whether an image has masks in two of `series`."""
    counts = Counter(image for pairs in series.values() for image in {image for image, _ in pairs})
    return max(counts.values(), default=0) > 1


def _list_distinct_names(series: Series) -> dict[MaskSeries, list[str]]:
    """Return the names in each of `series` that not all of them have."""
    common = set.intersection(*(set(one.list_names()) for one in series))
    return {one: [name for name in one.list_names() if name not in common] for one in series}


def _partition_series(
    series: Series, has_word: Callable[[str], bool], class_names: Collection[str]
) -> tuple[Series, Series]:
    """Return the `series` without and with a name that `has_word`. If all have one, none counts as having it."""
    names = _list_distinct_names(series)
    selected = {
        one: pairs
        for one, pairs in series.items()
        if any(has_word(name) and name.lower() not in class_names for name in names[one])
    }
    others = {one: pairs for one, pairs in series.items() if one not in selected}
    return (others, selected) if others else (series, {})


def _are_disjoint_two_tone(root: Path, series: Series) -> bool:
    """Return whether the masks of the image that has most are two-tone and cover different pixels."""
    image = Counter(image for pairs in series.values() for image, _ in pairs).most_common(1)[0][0]
    paths = [root / mask for pairs in series.values() for other, mask in pairs if other == image]
    statistics = [one for one in map(MaskStatistics.from_file, paths) if not one.is_lossy]
    if any(len(one.values) not in (1, 2) for one in statistics):
        return False
    if len(paths) == 1:  # directories may also group ordinary masks by class, so require black and white
        return all(one.colours and set(one.colours) <= {0, 0xFFFFFF} for one in statistics)
    return all(
        first.shape == second.shape and np.count_nonzero(first & second) <= np.count_nonzero(first | second) / 2
        for first, second in combinations(map(read_binary_mask, paths), 2)
    )


def _find_series_classes(root: Path, series: Series, class_names: Collection[str]) -> dict[MaskSeries, str] | None:
    """Return the class of each of `series` if each is a two-tone mask of one class, and otherwise None."""
    names = {one: " ".join(distinct) for one, distinct in _list_distinct_names(series).items()}
    names = {one: name if name.lower() in class_names else remove_role_words(name) for one, name in names.items()}
    if len(series) < 2 or not all(names.values()):
        return None
    if class_names and not {name.lower() for name in names.values()} <= set(class_names):
        return None
    is_grouped = all(has_mask_word(" ".join(one.list_names())) for one in series)
    return (
        names
        if (class_names or (is_grouped and _has_conflict(series))) and _are_disjoint_two_tone(root, series)
        else None
    )


def _index_masks(root: Path, series: Series, ids: dict[PurePath, str]) -> dict[str, Path]:
    """Return the one mask of each image id. Raises `O2PError` with the setting for each series if there are several."""
    pairs = [pair for pairs in series.values() for pair in pairs]
    lossless = {image for image, mask in pairs if mask.suffix.lower() not in LOSSY_SUFFIXES}
    series = {
        one: kept
        for one, pairs in series.items()
        if (kept := [pair for pair in pairs if pair[1].suffix.lower() not in LOSSY_SUFFIXES or pair[0] not in lossless])
    }
    if _has_conflict(series):
        largest = sorted(series.values(), key=len, reverse=True)[:5]
        settings = " or ".join(f"data.masks='{describe_paths([mask for _, mask in pairs])}'" for pairs in largest)
        raise O2PError(f"{root}: has {len(series)} sets of masks for the same images; choose one with {settings}")
    return index_by_id(((ids[image], root / mask) for pairs in series.values() for image, mask in pairs), "masks")


def read_paired_files(
    search: FileSearch,
    image_pattern: str | None,
    mask_pattern: str | None,
    class_list: Sequence[str] | None,
    note: Note,
) -> tuple[Sequence[str] | None, RecordIndex] | None:
    """Return the class list and the records of the images and masks that `search` finds, or None if there is no pair.

    The patterns are `data.images` and `data.masks`. The records have no class table, unless each class has its own
    files; the `class_list` is then replaced by the class names. `note` receives what was paired.
    """
    root = search.root
    listed_names = [entry.name for entry in parse_class_list(class_list, "the class list")] if class_list else []
    class_names = {name.lower() for name in listed_names}
    if not (pairing := _find_pairing(search, image_pattern, mask_pattern, class_names)):
        return None
    ids = _assign_image_ids(pairing)
    images = index_by_id(((image_id, root / image) for image, image_id in ids.items()), "images")
    series, instance_series = _partition_series(pairing.matching.series, has_instance_word, class_names)
    if _has_conflict(series):
        series, _ = _partition_series(series, has_preview_word, class_names)
    if _has_conflict(instance_series):
        instance_series, _ = _partition_series(instance_series, has_preview_word, class_names)
    instances = _index_masks(root, instance_series, ids)

    records = {image_id: ImageRecord(image_id, images[image_id]) for image_id in sorted(images)}
    if series_classes := _find_series_classes(root, series, class_names):
        names = listed_names or sorted(set(series_classes.values()))
        class_list = [next(filter(is_background, names), BACKGROUND), *(one for one in names if not is_background(one))]
        indices = {name.lower(): index for index, name in enumerate(class_list)}
        class_masks: dict[str, list[tuple[int, Path]]] = {}
        for one, pairs in series.items():
            for image, mask in pairs:
                class_masks.setdefault(ids[image], []).append((indices[series_classes[one].lower()], root / mask))
        for image_id, masks in class_masks.items():
            sources = images[image_id], masks[0][1], instances.get(image_id)
            records[image_id] = ClassMasksRecord(image_id, *sources, len(class_list), class_masks=tuple(masks))
    else:
        for image_id, path in _index_masks(root, series, ids).items():
            records[image_id] = ImageRecord(image_id, images[image_id], path, instances.get(image_id))

    pairs = [pair for pairs in series.values() for pair in pairs]
    paired_images, paired_masks = ({pair[side] for pair in pairs} for side in (0, 1))
    details = ", one file per class" * bool(series_classes)
    if instances:
        details += f" and the instance masks {describe_paths([path.relative_to(root) for path in instances.values()])}"
    note(
        f"Paired {len(paired_images):,} images {describe_paths(paired_images)} with the masks "
        f"{describe_paths(paired_masks)}{details}."
    )
    matched = {mask for pairs in pairing.matching.series.values() for _, mask in pairs}
    if unmatched := [mask for mask in pairing.masks if mask not in matched]:
        note(f"{len(unmatched):,} masks have no image, and were left out: {format_truncated_list(unmatched)}.")
    example_image, example_mask = pairs[0]

    def make_placeholder(image_id: str) -> ImageRecord:
        name = image_id if pairing.is_standard else PurePath(image_id).name
        image_directory, mask_directory = (
            ("images", "masks") if pairing.is_standard else (example_image.parent, example_mask.parent)
        )
        image = images.get(image_id, root / image_directory / f"{name}{example_image.suffix}")
        return ImageRecord(image_id, image, root / mask_directory / f"{name}{example_mask.suffix}")

    aliases = {get_image_id(image.with_suffix("")): image_id for image, image_id in ids.items()}
    return class_list, RecordIndex(records, make_placeholder, aliases=aliases)

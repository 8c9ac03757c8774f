"""The training and test images of a user's own dataset: by its lists, by its directories, or a seeded hold-out."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PureWindowsPath

from o2p.datasets.image_ids import ImageIdIndex, Note, find_entry, format_truncated_list, get_image_id
from o2p.datasets.records import ImageRecord
from o2p.datasets.voc import read_split_entries
from o2p.errors import O2PError, map_collecting_errors
from o2p.io.text import read_yaml

_DEFAULT_NAMES = {"train": ("train", "training"), "test": ("test", "testing", "val", "valid", "validation")}
_LIST_DIRECTORIES = ("", "ImageSets/Segmentation", "splits")


@dataclass
class RecordIndex:
    """All images of a dataset, before they are split."""

    records: dict[str, ImageRecord]  # by id
    make_placeholder: Callable[[str], ImageRecord]  # for a listed id that lacks a file, which the file check then names
    groups: Mapping[str, list[str]] = field(default_factory=dict)  # ids by the splits that annotation files give
    aliases: Mapping[str, str] = field(default_factory=dict)  # ids by the other names that a list may use


@dataclass(frozen=True)
class TrainTestSplit:
    """The two splits, with their names for the report."""

    train_name: str
    train: list[ImageRecord]
    test_name: str
    test: list[ImageRecord]


def _find_split_list(root: Path, name: str) -> tuple[Path, Sequence[PurePath]] | None:
    """Return the file that lists the split `name` and its entries: a text file, or a key of a `*split*` document."""
    for directory in (root / relative for relative in _LIST_DIRECTORIES):
        if directory.is_dir() and (
            path := find_entry(directory, f"{name}.txt") or find_entry(directory, f"{name}_list.txt")
        ):
            return path, read_split_entries(path)
    for path in sorted(root.glob("[!.]*")):
        if "split" in path.stem.lower() and path.suffix.lower() in (".yaml", ".yml", ".json"):
            document = read_yaml(path)
            if isinstance(document, dict) and isinstance(entries := document.get(name), list) and entries:
                return path, read_split_entries(path, list(map(str, entries)))
    return None


def _resolve_entries(
    path: Path, entries: Sequence[PurePath], dataset: RecordIndex, may_be_unlabelled: bool
) -> list[ImageRecord]:
    id_by_name = {**dataset.aliases, **{image_id: image_id for image_id in dataset.records}}
    index = ImageIdIndex(id_by_name)
    ids_by_number: dict[str, list[str]] = {}
    for image_id in filter(str.isdecimal, dataset.records):
        ids_by_number.setdefault(image_id.lstrip("0"), []).append(image_id)

    def resolve_entry(entry: PurePath) -> str:
        names = index.find_ids(name := get_image_id(entry))
        if not names and len(columns := str(entry).split()) == 2:  # an image and a mask, without extensions
            names = index.find_ids(get_image_id(PureWindowsPath(columns[0])))
        if entry.anchor or ".." in entry.parts:  # the id omits these components, so compare the files
            target = path.parent / entry.as_posix()
            target = target.parent.resolve() / target.name
            images = {key: Path(str(dataset.records[id_by_name[key]].image)) for key in index.find_by_stem(name)}
            names = [key for key, image in images.items() if image.parent.resolve() / image.stem == target] or names
        ids = list(dict.fromkeys(id_by_name[one] for one in names)) or ids_by_number.get(name.lstrip("0"), [])
        if len(ids) > 1:
            raise O2PError(f"{path}: lists {name}, which fits {format_truncated_list(ids)}; write its directory too")
        return ids[0] if ids else name

    ids = list(dict.fromkeys(map_collecting_errors(resolve_entry, entries)))
    known = {image_id: dataset.records[image_id] for image_id in ids if image_id in dataset.records}
    if not known:
        raise O2PError(f"{path}: names none of the images; write an id on each line, such as {min(dataset.records)}")
    labelled = {image_id: record for image_id, record in known.items() if record.labels}
    usable = known if may_be_unlabelled and not labelled else labelled
    return map_collecting_errors(lambda image_id: usable.get(image_id) or dataset.make_placeholder(image_id), ids)


def _find_split(root: Path, dataset: RecordIndex, role: str, setting: str) -> tuple[str, list[ImageRecord]]:
    """Return the first name of `setting` that is a list, an annotation file's or a directory, with its records."""
    labelled = {image_id: record for image_id, record in dataset.records.items() if record.labels}
    for name in _DEFAULT_NAMES[role] if setting == "auto" else [setting]:
        if split_list := _find_split_list(root, name):
            return name, _resolve_entries(*split_list, dataset, may_be_unlabelled=role == "test")
        ids = dataset.groups.get(name) or [one for one in labelled if name.lower() in one.lower().split("/")[:-1]]
        if ids and (len(ids) < len(labelled) or setting != "auto"):  # a group of all the images splits nothing
            return name, [labelled[image_id] for image_id in ids]
    if setting != "auto":
        raise O2PError(f"{root}: has no list {setting}.txt and no labelled directory {setting}; correct data.{role}")
    return "", []


def _subtract_records(records: list[ImageRecord], removed: list[ImageRecord]) -> list[ImageRecord]:
    removed_ids = {record.id for record in removed}
    return [record for record in records if record.id not in removed_ids]


def choose_splits(
    root: Path, dataset: RecordIndex, settings: tuple[str, str], needs_test: bool, note: Note
) -> TrainTestSplit:
    """Return the splits of `dataset` that `settings` name: `data.train` and `data.test`, each of which may be `auto`.

    A missing split is the labelled images that the other leaves; for the test split, only if `needs_test`.
    """
    (train_name, train), (test_name, test) = (
        _find_split(root, dataset, role, setting) for role, setting in zip(_DEFAULT_NAMES, settings, strict=True)
    )
    records = list(dataset.records.values())
    labelled = [record for record in records if record.labels]
    if not train:
        train_name, train = "the rest" if test or needs_test else "all", _subtract_records(labelled, test)
    if not test and needs_test:
        test_name, test = "the rest", _subtract_records(labelled, train)
    unused = _subtract_records(records, train + test)
    for cause, has_labels in (("have no mask", False), ("are in neither split", True)):
        if ids := [record.id for record in unused if bool(record.labels) == has_labels]:
            note(f"{len(ids):,} images {cause}, and were left out: {format_truncated_list(ids)}.")
    return TrainTestSplit(train_name, train, test_name if test else "held out", test)


def hold_out_records(
    records: list[ImageRecord], classes: Sequence[Collection[int]], fraction: float, seed: int
) -> tuple[list[ImageRecord], list[ImageRecord]]:
    """Return `records` split into training images and a `fraction` of test images, given the `classes` in each.

    The images are ordered by a hash of `seed` and their id, so that adding images moves few others. An image is skipped
    if it is the last training image of a class. At least 2 images remain for training.
    """
    test_count = min(max(1, round(fraction * len(records))), max(0, len(records) - 2)) if fraction else 0
    image_counts = Counter(class_index for indices in classes for class_index in indices)
    pairs = zip(records, classes, strict=True)
    test: list[ImageRecord] = []
    for record, indices in sorted(pairs, key=lambda pair: hashlib.sha256(ascii((seed, pair[0].id)).encode()).digest()):
        if len(test) < test_count and all(image_counts[class_index] > 1 for class_index in indices):
            test.append(record)
            image_counts.subtract(indices)
    return _subtract_records(records, test), sorted(test, key=lambda record: record.id)

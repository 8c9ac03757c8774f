"""Datasets in the layouts of PASCAL VOC and SBD."""

import io
import re
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from o2p.datasets.records import ImageRecord
from o2p.errors import O2PError
from o2p.io.images import IMAGE_SUFFIXES
from o2p.io.text import read_entries
from o2p.io.traversal import decode_file_name

VOC_CLASS_NAMES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_EXTENSION_AND_REST = re.compile(rf"""({"|".join(map(re.escape, IMAGE_SUFFIXES))})([\s,;"].*)?$""", re.IGNORECASE)


def read_split_entries(path: Path, lines: Sequence[str] | None = None) -> list[PureWindowsPath]:
    """Return the images of the split list `path`, or of its given `lines`, without their extensions.

    A line is an id, an image's path, or that and a mask's path.
    """
    # A Windows path takes both kinds of slash.
    entries = [PureWindowsPath(_EXTENSION_AND_REST.sub("", line.strip('"'))) for line in lines or read_entries(path)]
    if not entries:
        raise O2PError(f"{path}: lists no images; put one id on each line")
    return entries


def read_split_ids(path: Path) -> list[str]:
    """Return the distinct ids of the split list `path`."""
    return list(dict.fromkeys(entry.name for entry in read_split_entries(path)))


def index_files_by_stem(directory: Path, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> dict[str, Path]:
    """Return the files of `directory` with these `suffixes`, in either case. For one stem, the earlier suffix wins."""
    files = [path for path in directory.glob("[!.]*") if path.suffix.lower() in suffixes]
    files.sort(key=lambda path: (-suffixes.index(path.suffix.lower()), path))
    return {decode_file_name(path.stem): path for path in files}


def find_image_paths(root: Path, ids: Sequence[str]) -> list[Path]:
    """Return the path in `root/JPEGImages` of each of `ids`; a missing image gets a .jpg path."""
    paths = index_files_by_stem(root / "JPEGImages")
    return [paths.get(name, root / "JPEGImages" / f"{name}.jpg") for name in ids]


def read_segmentation_split(root: Path, split: str, class_count: int) -> list[ImageRecord]:
    """Return the records of `split` in `root`. If no image has a class mask or an instance mask, those are None."""
    ids = read_split_ids(root / "ImageSets" / "Segmentation" / f"{split}.txt")

    def find_masks(directory: str) -> Sequence[Path | None]:
        paths = index_files_by_stem(root / directory, (".png",))
        if paths.keys().isdisjoint(ids):
            return [None] * len(ids)
        return [paths.get(name, root / directory / f"{name}.png") for name in ids]

    files = zip(
        ids, find_image_paths(root, ids), find_masks("SegmentationClass"), find_masks("SegmentationObject"), strict=True
    )
    return [ImageRecord(*row, class_count) for row in files]


@dataclass(frozen=True)
class VOCDataset:
    """A `Dataset` in VOC's layout under `root`."""

    root: Path
    class_names: Sequence[str] = VOC_CLASS_NAMES

    def read_split(self, name: str) -> list[ImageRecord]:
        """Return the records of `ImageSets/Segmentation/<name>.txt`."""
        return read_segmentation_split(self.root, name, len(self.class_names))


@dataclass(frozen=True)
class SBDDataset:
    """A `Dataset` in the layout of SBD, whose `dataset` directory is `root`."""

    root: Path
    class_names: Sequence[str] = VOC_CLASS_NAMES

    def read_split(self, name: str) -> list[ImageRecord]:
        """Return the records of the split `name`: train, val or trainval."""
        return read_sbd_records(self.root, len(self.class_names), ("train", "val") if name == "trainval" else (name,))


def read_sbd_records(root: Path, class_count: int, splits: Sequence[str] = ("train", "val")) -> list[ImageRecord]:
    """Return the records of SBD's `splits`. `root` is its `dataset` directory."""
    return [
        ImageRecord(name, root / f"img/{name}.jpg", root / f"cls/{name}.mat", root / f"inst/{name}.mat", class_count)
        for split in splits
        for name in read_split_ids(root / f"{split}.txt")
    ]


def normalize_image_id(name: str) -> str:
    """Return the id of a photograph in all years: VOC2007's 000032 is 2007_000032 in later sets."""
    return re.sub(r"^2007_(?=\d{6}$)", "", name)


def merge_training_sets(
    sources: Sequence[Sequence[ImageRecord]], held_out: Sequence[ImageRecord]
) -> tuple[list[ImageRecord], int]:
    """Return the union of `sources`, where earlier masks win, without the `held_out` images, and the removed count."""
    union: dict[str, ImageRecord] = {}
    for source in sources:
        for record in source:
            union.setdefault(normalize_image_id(record.id), record)
    held_out_ids = {normalize_image_id(record.id) for record in held_out}
    kept = [record for name, record in union.items() if name not in held_out_ids]
    return kept, len(union) - len(kept)


def build_submission_archive(directory: str, predictions: Mapping[str, bytes]) -> bytes:
    """Return the tar.gz for the evaluation server, with each id's palette PNG of `predictions` in `directory`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, png in predictions.items():
            entry = tarfile.TarInfo(f"{directory}/{name}.png")
            entry.size = len(png)
            archive.addfile(entry, io.BytesIO(png))
    return buffer.getvalue()

"""COCO JSON as labelling tools export it, and the rasterization of polygons."""

import hashlib
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from o2p.datasets.class_list import IGNORED, is_void_name, parse_class_list
from o2p.datasets.image_ids import ImageIdIndex, Note, format_truncated_list, get_image_id
from o2p.datasets.records import ImageRecord
from o2p.datasets.splits import RecordIndex
from o2p.errors import O2PError
from o2p.io.images import IMAGE_SUFFIXES, MAX_PIXELS, read_image
from o2p.io.rle import decode_rle
from o2p.io.text import read_text
from o2p.io.traversal import find_files
from o2p.structures.ground_truth import VOID
from o2p.structures.label_format import BACKGROUND, is_background

type Documents = dict[Path, dict[str, Any]]


@contextmanager
def report_invalid_annotations(location: object, format_name: str = "COCO") -> Iterator[None]:
    """Convert an exception from malformed annotations in the block into an `O2PError` that names `location`."""
    try:
        yield
    except O2PError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, OSError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise O2PError(f"{location}: is not valid {format_name} ({cause}); correct it or export it again") from None


@dataclass(frozen=True)
class PolygonRecord(ImageRecord):
    """Compared by its own annotations, not by the file that holds them, so an edit invalidates one image."""

    labels: Path | None = field(default=None, compare=False)
    instances: Path | None = field(default=None, compare=False)
    shape: tuple[int, int] = (0, 0)  # as the file states it, if it does
    objects: str = "[]"  # JSON: [class index, COCO segmentation] for each annotation
    is_normalised: bool = False  # coordinates are fractions of the width and the height
    format_name: str = field(default="COCO", compare=False)

    def _read_maps(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Void lies under the objects, and a larger object under a smaller one."""
        shape = self.shape if all(self.shape) else read_image(self.image).shape[:2]
        labels, instances = np.zeros(shape, np.uint8), np.zeros(shape, np.int32)
        with report_invalid_annotations(
            f"{self.labels}, an annotation of {Path(str(self.image)).name}", self.format_name
        ):
            objects = [(index, self._encode_object(one, shape)) for index, one in json.loads(self.objects)]
            objects.sort(key=lambda one: (one[0] != VOID, -int(coco_mask.area(one[1]))))
            for instance_id, (class_index, encoded) in enumerate(objects, start=1):
                mask = decode_rle(encoded, shape)
                labels[mask], instances[mask] = class_index, instance_id
        return labels, instances

    def _encode_object(self, segmentation: Any, shape: tuple[int, int]) -> dict[str, Any]:
        """Return the compressed RLE of a list of polygons or an RLE."""
        if not isinstance(segmentation, list):
            return coco_mask.encode(np.asfortranarray(decode_rle(segmentation, shape), np.uint8))
        scale = shape[::-1] if self.is_normalised else 1
        polygons = [np.array(part, float).reshape(-1, 2) * scale for part in segmentation]
        if not all((abs(points) < 10 * max(shape)).all() for points in polygons):
            raise ValueError("a polygon lies far outside the image")
        is_in_first_pixel = all(((points >= 0) & (points <= 1)).all() for points in polygons)
        if is_in_first_pixel and min(shape) > 1 and not self.is_normalised:
            raise ValueError("a polygon lies within the first pixel; coordinates are pixels, not fractions")
        return coco_mask.merge(coco_mask.frPyObjects([points.ravel().tolist() for points in polygons], *shape))

    def list_classes(self) -> set[int]:
        """Return the background and the class indices of the annotations."""
        return {0, *(class_index for class_index, _ in json.loads(self.objects))} - {VOID}


def _get_segmentation(annotation: dict[str, Any]) -> Any:
    """Return the RLE of `annotation`, or its polygons that have an area."""
    parts = annotation.get("segmentation") or []
    if isinstance(parts, dict):
        return parts
    if parts and (not isinstance(parts[0], list) or all(len(part) == 2 for part in parts)):  # one unnested polygon
        parts = [parts]
    return [part for part in parts if np.size(part) >= 6]


def read_json(path: Path) -> Any:
    """Return the JSON document in `path`. Raises `O2PError` if it is invalid."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise O2PError(f"{path}: is not JSON ({error}); export it again") from None


def read_coco_documents(root: Path, annotation_file: Path | None, excluded: Collection[Path] = ()) -> Documents:
    """Return `annotation_file`, or else the COCO files in `root` and its direct subdirectories outside `excluded`.

    Keypoint and panoptic files are skipped where there are instance files.
    """
    instance_documents: Documents = {}
    other_documents: Documents = {}
    for path in [annotation_file] if annotation_file else find_files(root, (".json",), excluded, max_depth=1):
        document = read_json(path)
        if isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys():
            with report_invalid_annotations(path):
                rows = [*document["categories"], *document["annotations"][:1]]
                is_other = bool(rows) and all(
                    row.get("keypoints") or "isthing" in row or "segments_info" in row for row in rows
                )
            (other_documents if is_other else instance_documents)[path] = document
    if annotation_file and not instance_documents and not other_documents:
        raise O2PError(f"{annotation_file}: lacks COCO's images, annotations or categories; export it as COCO")
    return instance_documents or other_documents


def _read_categories(document: dict[str, Any]) -> dict[str, str]:
    """Return names by id, in id order. Some tools add an unused parent of all the others, which is no class."""
    categories = document["categories"]
    used_ids = {str(annotation["category_id"]) for annotation in document["annotations"]}
    parents = {one.get("supercategory") for one in categories if one.get("supercategory") != one["name"]}
    if len({str(one["id"]) for one in categories}) < len(categories):
        raise ValueError("two categories have one id")
    if unnamed := [one["id"] for one in categories if one["name"] is None or not str(one["name"]).strip()]:
        raise ValueError(f"category {unnamed[0]} has no name")
    return {
        str(one["id"]): str(one["name"]).strip()
        for one in sorted(categories, key=lambda one: int(one["id"]))
        if str(one["id"]) in used_ids or one["name"] not in parents
    }


def _select_classes(
    documents: Documents, class_list: Sequence[str] | None, source: object, format_name: str, note: Note
) -> tuple[str, ...]:
    categories: dict[str, None] = {}
    for path, document in documents.items():
        with report_invalid_annotations(path, format_name):
            categories |= dict.fromkeys(_read_categories(document).values())
    found = [name for name in categories if name != IGNORED and not is_background(name)]
    if class_list and not set(class_list) <= {*categories, IGNORED, BACKGROUND}:
        entries = parse_class_list(class_list, source)
        class_list = [entry.name for entry in entries if not (entry.is_coded and is_void_name(entry.name))]
    selected = [name for name in class_list or found if name != IGNORED and not is_background(name)]
    if unknown := [name for name in selected if name not in found]:
        raise O2PError(
            f"{source}: {format_truncated_list(unknown)} is no category of the annotations, "
            f"which have {format_truncated_list(found)}"
        )
    if not 0 < len(selected) < VOID:
        raise O2PError(f"{min(documents)}: has {len(selected):,} categories; choose 1 to 254 with data.classes")
    if others := [name for name in found if name not in selected]:
        listed = format_truncated_list(others)
        note(f"{len(others):,} categories are not among the class names, and count as background: {listed}.")
    return BACKGROUND, *selected


class _RecordBuilder:
    def __init__(
        self,
        root: Path,
        class_names: tuple[str, ...],
        crowd_is_void: bool,
        excluded: Collection[Path],
        format_name: str,
    ) -> None:
        self.root, self.class_names, self.crowd_is_void, self.format_name = (
            root,
            class_names,
            crowd_is_void,
            format_name,
        )
        self.annotation_counts: Counter[str] = Counter()
        self.files: dict[str, list[Path]] = defaultdict(list)
        for path in find_files(root, IMAGE_SUFFIXES, excluded):
            self.files[get_image_id(path.relative_to(root).with_suffix(""))].append(path)
        self.index = ImageIdIndex(self.files)

    def _identify_file(self, file: Path) -> tuple[str, Path]:
        """Return the id and path of `file`. Outside the root, a digest of the relative path makes the id unique."""
        file = file.parent.resolve() / file.name
        relative = Path(os.path.relpath(file, self.root.resolve()))
        if relative.parts[0] != "..":
            return get_image_id(relative.with_suffix("")), self.root / relative
        digest = hashlib.sha256(os.fsencode(relative.as_posix())).hexdigest()[:8]
        return f"external-{digest}/{get_image_id(relative.with_suffix(''))}", file

    def _find_image(self, path: Path, file_name: str) -> tuple[str, Path]:
        """Return the id and the file that `path` means by `file_name`, which may be a path on another machine."""
        stated = PureWindowsPath(file_name)
        if ".." in stated.parts:
            for directory in (self.root, path.parent):
                if (file := directory / stated.as_posix()).is_file():
                    return self._identify_file(file)
        stated_id = get_image_id(stated.with_suffix(""))
        matches = [(image_id, file) for image_id in self.index.find_ids(stated_id) for file in self.files[image_id]]
        for is_preferred in (
            lambda file: file.suffix.lower() == stated.suffix.lower(),
            lambda file: file.is_relative_to(path.parent),
            lambda file: file.parent.name.lower() in path.stem.lower(),  # train2017 for instances_train2017.json
        ):
            matches = [match for match in matches if is_preferred(match[1])] or matches
        if len(matches) > 1:
            listed = format_truncated_list([file for _, file in matches])
            raise O2PError(f"{path}: {file_name} fits {listed}; write its directory too")
        if not matches and (file := Path(stated.as_posix())).is_absolute() and file.is_file():
            return self._identify_file(file)
        return matches[0] if matches else (stated_id, self.root / stated.as_posix().lstrip("/"))

    def _convert_annotation(self, annotation: dict[str, Any], name: str) -> list[Any] | None:
        class_index = VOID if name == IGNORED else self.class_names.index(name) if name in self.class_names else 0
        if not class_index and not annotation.get("is_hole"):
            return None
        if segmentation := _get_segmentation(annotation):
            is_void = self.crowd_is_void and bool(int(annotation.get("iscrowd") or 0))
            self.annotation_counts["crowd" if is_void else "object"] += 1
            return [VOID if is_void else class_index, segmentation]
        self.annotation_counts["box"] += 1
        if not annotation.get("bbox"):
            return None
        left, top, width, height = map(float, annotation["bbox"])
        return [VOID, [[left, top, left + width, top, left + width, top + height, left, top + height]]]

    def iterate_records(self, path: Path, document: dict[str, Any]) -> Iterator[PolygonRecord]:
        """Yield a record for each image of the `document` in `path`."""
        categories = _read_categories(document)
        objects: dict[str, list[Any]] = {str(image["id"]): [] for image in document["images"]}
        if len(objects) < len(document["images"]):
            raise ValueError("two images have one id")
        for number, annotation in enumerate(document["annotations"], start=1):
            with report_invalid_annotations(f"{path}, annotation {number}", self.format_name):
                for key, defined_ids in (("image_id", objects), ("category_id", categories)):
                    if str(annotation[key]) not in defined_ids:
                        raise ValueError(f"its {key} {annotation[key]} is not defined")
                if converted := self._convert_annotation(annotation, categories[str(annotation["category_id"])]):
                    objects[str(annotation["image_id"])].append(converted)
        for image in document["images"]:
            shape = int(image.get("height") or 0), int(image.get("width") or 0)
            if min(shape) < 0 or shape[0] * shape[1] > MAX_PIXELS:
                raise ValueError(f"{image['file_name']} is {shape[1]} x {shape[0]}; the limit is {MAX_PIXELS:,} pixels")
            yield PolygonRecord(
                *self._find_image(path, image["file_name"]),
                path,
                path,
                len(self.class_names),
                shape=shape,
                objects=json.dumps(objects[str(image["id"])], sort_keys=True),
                is_normalised=bool(image.get("is_normalised")),
                format_name=self.format_name,
                coco_image_id=str(image["id"]) if self.format_name == "COCO" else None,
            )


def _report_annotation_counts(counts: Counter[str], records: Collection[PolygonRecord], path: Path, note: Note) -> None:
    if counts["crowd"] and not counts["object"]:
        raise O2PError(f"{path}: marks every object as a crowd, which is void; set data.crowd=object")
    if not counts["object"]:
        raise O2PError(f"{path}: has no polygons or RLE masks, and boxes are not enough; export the segmentation")
    if counts["crowd"]:
        note(f"{counts['crowd']:,} crowd annotations are void. To train on them, set data.crowd=object.")
    if counts["box"]:
        note(f"{counts['box']:,} annotations have no outline, so their boxes are void.")
    if empty := [record.id for record in records if record.objects == "[]"]:
        note(f"{len(empty):,} images have no annotation, and count as all background: {format_truncated_list(empty)}.")


def read_polygon_records(
    root: Path,
    documents: Documents,
    format_name: str,
    class_list: Sequence[str] | None,
    source: object,
    crowd_is_void: bool,
    note: Note,
    excluded: Collection[Path] = (),
) -> tuple[tuple[str, ...], RecordIndex]:
    """Return the class names and the records of COCO `documents`, which were read from files of `format_name`.

    `class_list`, from `source`, selects and orders the categories. Images are searched for under `root`.
    """
    class_names = _select_classes(documents, class_list, source, format_name, note)
    builder = _RecordBuilder(root, class_names, crowd_is_void, excluded, format_name)
    records: dict[str, PolygonRecord] = {}
    groups: dict[str, list[str]] = defaultdict(list)
    for path, document in documents.items():
        with report_invalid_annotations(path, format_name):
            document_records = list(builder.iterate_records(path, document))
        for record in document_records:
            if (earlier := records.setdefault(record.id, record)) != record:
                raise O2PError(
                    f"{path}: describes {record.id} again after {earlier.labels}, in another way; "
                    "keep one, or choose one file with data.annotations"
                )
        if format_name == "COCO":
            for word in {path.stem, *re.findall("[a-z]+", path.stem.lower())}:  # instances_val2017.json gives val
                groups[word] = sorted({*groups[word], *(record.id for record in document_records)})
    _report_annotation_counts(builder.annotation_counts, records.values(), min(documents), note)
    note(f"Read the polygons of {len(records):,} images from {len(documents):,} {format_name} files.")
    if format_name == "labelme" and (unlabelled := sorted(builder.files.keys() - records.keys())):
        note(
            f"{len(unlabelled):,} images have no labelme file, and were left out: {format_truncated_list(unlabelled)}."
        )

    def reject_id(image_id: str) -> ImageRecord:
        raise O2PError(f"{min(documents)}: has no image {image_id}, which a split list names; remove it from the list")

    return class_names, RecordIndex(dict(sorted(records.items())), reject_id, groups)

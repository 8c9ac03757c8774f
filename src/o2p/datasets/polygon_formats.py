"""Polygon annotations of labelme and YOLO, converted to COCO documents so that one rasterizer draws them all."""

import base64
import io
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from o2p.datasets.class_list import parse_class_list
from o2p.datasets.coco import Documents, read_json, report_invalid_annotations
from o2p.datasets.image_ids import Note, format_truncated_list
from o2p.errors import O2PError
from o2p.io.images import IMAGE_SUFFIXES
from o2p.io.text import read_entries, read_yaml
from o2p.io.traversal import find_files
from o2p.structures.label_format import is_background

_CIRCLE_VERTEX_COUNT = 64


def _build_document(image: dict[str, Any], annotations: list[dict[str, Any]], names: Sequence[str]) -> dict[str, Any]:
    return {
        "images": [image | {"id": Path(image["file_name"]).stem}],
        "annotations": [annotation | {"image_id": Path(image["file_name"]).stem} for annotation in annotations],
        "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
    }


def _encode_labelme_mask(shape: dict[str, Any], size: tuple[int, int]) -> dict[str, Any]:
    """Return the COCO RLE, in an image of (H, W) `size`, of a PNG that lies at the shape's first point."""
    canvas = Image.new("L", size[::-1])
    left, top = map(int, shape["points"][0])
    canvas.paste(Image.open(io.BytesIO(base64.b64decode(shape["mask"]))).convert("L"), (left, top))
    pixels = np.asarray(canvas).ravel("F") > 0
    boundaries = np.flatnonzero(np.diff(pixels, prepend=False))
    return {"size": list(size), "counts": np.diff(boundaries, prepend=0, append=pixels.size).tolist()}


def _convert_labelme_shape(shape: dict[str, Any], size: tuple[int, int]) -> Any:
    """Return the COCO segmentation of a labelme `shape`, or None for a point or a line."""
    kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float).reshape(-1, 2)
    if kind == "mask":
        return _encode_labelme_mask(shape, size)
    if kind == "rectangle" and len(points) == 2:
        points = np.column_stack([points[[0, 1, 1, 0], 0], points[[0, 0, 1, 1], 1]])
    elif kind == "circle":
        angles = np.linspace(0, 2 * np.pi, _CIRCLE_VERTEX_COUNT, endpoint=False)
        points = points[0] + np.linalg.norm(points[1] - points[0]) * np.column_stack([np.cos(angles), np.sin(angles)])
    elif kind in ("point", "points", "line", "linestrip"):
        return None
    return [points.ravel().tolist()]


def read_labelme_documents(
    root: Path, excluded: Collection[Path], class_list: Sequence[str] | None, note: Note
) -> Documents:
    """Return a COCO document for each labelme JSON file under `root`. Names in `class_list` need not occur."""
    listed_names = [entry.name for entry in parse_class_list(class_list, "the class list")] if class_list else []
    documents, skipped_count = {}, 0
    for path in find_files(root, (".json",), excluded):
        content = read_json(path)
        if not isinstance(content, dict) or not {"shapes", "imagePath"} <= content.keys():
            continue
        with report_invalid_annotations(path, "labelme"):
            size = int(content.get("imageHeight") or 0), int(content.get("imageWidth") or 0)
            names = list(dict.fromkeys([*(str(shape["label"]).strip() for shape in content["shapes"]), *listed_names]))
            objects: dict[object, dict[str, Any]] = {}
            for index, shape in enumerate(content["shapes"]):
                name, segmentation = str(shape["label"]).strip(), _convert_labelme_shape(shape, size)
                is_grouped = shape.get("group_id") is not None and isinstance(segmentation, list)
                key = (name, shape["group_id"]) if is_grouped else index
                if segmentation is None:
                    skipped_count += 1
                elif key in objects:
                    objects[key]["segmentation"] += segmentation
                else:
                    objects[key] = {
                        "category_id": names.index(name),
                        "segmentation": segmentation,
                        "is_hole": is_background(name),
                    }
            drawn_names = {names[annotation["category_id"]] for annotation in objects.values()} | set(listed_names)
            # The stored path is stale once files are moved or renamed, so the image beside the file is the fallback.
            stored = Path(os.path.normpath(path.parent / content["imagePath"].replace("\\", "/")))
            image = next(filter(Path.is_file, [path.with_suffix(stored.suffix), stored]), stored)
            file_name = image.relative_to(root, walk_up=True).as_posix()
            document = _build_document(
                {"file_name": file_name, "height": size[0], "width": size[1]}, [*objects.values()], names
            )
            document["categories"] = [one for one in document["categories"] if one["name"] in drawn_names]
            documents[path] = document
    if skipped_count:
        note(f"{skipped_count:,} labelme shapes are points or lines, which have no area, and were left out.")
    return documents


def _read_yolo_names(root: Path) -> list[str] | None:
    """Return the `names` of the first YAML file in `root` that has them, by YOLO's class number."""
    for path in find_files(root, (".yaml", ".yml"), max_depth=0):
        if isinstance(document := read_yaml(path), dict) and (names := document.get("names")):
            with report_invalid_annotations(path, "YOLO"):
                if isinstance(names, dict):
                    return [names[str(index)] for index in range(len(names))]
                return list(names)
    return None


def _get_yolo_label_path(root: Path, image: Path) -> Path:
    """Return the path with its last `images` directory replaced by `labels`, or else the text file beside `image`."""
    parts = list(image.relative_to(root).with_suffix(".txt").parts)
    if indices := [index for index, part in enumerate(parts[:-1]) if part == "images"]:
        parts[indices[-1]] = "labels"
    path = root.joinpath(*parts)
    return path if path.parent.is_dir() else image.with_suffix(".txt")


def _parse_yolo_line(line: str) -> dict[str, Any]:
    class_field, *fields = line.split()
    numbers = list(map(float, fields))
    annotation: dict[str, Any] = {"category_id": int(float(class_field))}
    if len(numbers) < 4 or max(map(abs, numbers)) > 2:
        raise ValueError("expected a class number and x y pairs from 0 to 1")
    if len(numbers) < 6:
        x, y, width, height = numbers[:4]
        return annotation | {"bbox": [x - width / 2, y - height / 2, width, height]}
    return annotation | {"segmentation": [numbers[: len(numbers) // 2 * 2]]}  # an odd last field is a confidence


def read_yolo_documents(
    root: Path, excluded: Collection[Path], class_list: Sequence[str] | None, note: Note
) -> Documents:
    """Return a COCO document, in normalised coordinates, for each image under `root` in a directory with YOLO labels.

    The classes are named by the dataset's YAML file, or else by `class_list`. An image without a file has no object.
    """
    label_paths = {image: _get_yolo_label_path(root, image) for image in find_files(root, IMAGE_SUFFIXES, excluded)}
    labelled_directories = {path.parent for path in label_paths.values() if path.is_file()}
    annotations: dict[Path, list[dict[str, Any]]] = {}
    for image, path in label_paths.items():
        if path.parent in labelled_directories:
            annotations[image] = []
            for line in read_entries(path) if path.is_file() else []:
                with report_invalid_annotations(f"{path}, object {len(annotations[image]) + 1}", "YOLO"):
                    annotations[image].append(_parse_yolo_line(line))
    if not annotations:
        return {}
    class_count = 1 + max((one["category_id"] for objects in annotations.values() for one in objects), default=0)
    names = _read_yolo_names(root) or [entry.name for entry in parse_class_list(class_list or [], "the class list")]
    if len(names) == class_count + 1 and is_background(names[0]) and class_list:
        names = names[1:]  # YOLO has no background class
    if not names and class_count > 254:
        raise O2PError(f"{root}: has the YOLO class {class_count - 1}, and the limit is 253; merge some classes")
    if unlabelled := [image.relative_to(root) for image in label_paths if image not in annotations]:
        note(f"{len(unlabelled):,} images have no YOLO labels, and were left out: {format_truncated_list(unlabelled)}.")
    return {
        label_paths[image]: _build_document(
            {"file_name": image.relative_to(root).as_posix(), "is_normalised": True},
            objects,
            names or list(map(str, range(class_count))),
        )
        for image, objects in annotations.items()
    }

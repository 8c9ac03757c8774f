"""VOC's files for classification and detection: image labels, XML annotations and lists of detections.

Boxes in these files are (left, top, right, bottom), one-based and inclusive.
"""

import math
from collections.abc import Container, Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
from lxml import etree

from o2p.datasets.voc import index_files_by_stem
from o2p.errors import O2PError
from o2p.io.images import IMAGE_SUFFIXES
from o2p.io.text import read_lines

_SIDES = ("xmin", "ymin", "xmax", "ymax")


def read_image_labels(root: Path, split: str, ids: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Return (images, classes) int8 from `ImageSets/Main/<class>_<split>.txt`: 1 present, -1 absent, 0 difficult."""
    labels = np.empty((len(ids), len(classes)), np.int8)
    for column, name in zip(labels.T, classes, strict=True):
        path = root / "ImageSets" / "Main" / f"{name}_{split}.txt"
        label_by_image = {}
        for location, image, (label,) in _iterate_rows(path, ["label"], set(ids)):
            if label not in (1, -1, 0):
                raise O2PError(f"{location}: the label is {label:g}; it must be 1, -1 or 0 (difficult)")
            label_by_image[image] = label
        if missing := [image for image in ids if image not in label_by_image]:
            raise O2PError(f"{path}: has no line for {missing[0]}; it must label every image of {split}.txt")
        column[:] = [label_by_image[image] for image in ids]
    return labels


def read_objects(path: Path, classes: Sequence[str], strict: bool = False) -> np.ndarray:
    """Return rows of (class number, top, left, bottom, right, difficult) for the objects of `classes` in `path`.

    An object of another class is skipped or, if `strict`, an error.
    """
    try:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
        objects = etree.fromstring(path.read_bytes(), parser).findall("object")
    except (OSError, etree.XMLSyntaxError) as error:
        raise O2PError(f"{path}: cannot be read as XML ({getattr(error, 'strerror', error)}); replace it") from None
    rows = []
    for number, entry in enumerate(objects, start=1):
        name, location = entry.findtext("name", "").strip(), f"{path}, object {number}"
        if name and name in classes:
            box = _convert_box(
                location, [_parse_number(location, side, entry.findtext(f"bndbox/{side}", "")) for side in _SIDES]
            )
            difficult = _parse_number(location, "difficult", entry.findtext("difficult", "").strip() or "0")
            rows.append([classes.index(name), *box, difficult])
        elif strict:
            raise O2PError(f"{location}: {name!r} is not a class; name it one of {', '.join(filter(None, classes))}")
    return np.array(rows, float).reshape(-1, 6)


def find_box_lists(directory: Path, classes: Sequence[str]) -> list[list[Path]]:
    """Return each class's lists in `directory`: `<class>.txt`, or names like VOC's `comp3_det_test_<class>.txt`."""
    files: dict[str, list[Path]] = {name: [] for name in classes}
    for stem, path in sorted(index_files_by_stem(directory, (".txt",)).items()):
        if matching_names := [name for name in classes if f"_{stem}".endswith(f"_{name}")]:
            files[max(matching_names, key=len)].append(path)  # hot_dog.txt is not the dog's
    if missing := [name for name in classes if not files[name]]:
        raise O2PError(f"{directory}: has no box list for {', '.join(missing)}; name each <class>.txt or *_<class>.txt")
    return list(files.values())


def read_box_list(path: Path, ids: Container[str]) -> dict[str, list[list[float]]]:
    """Return each image's rows of (top, left, bottom, right, score), from lines `id score xmin ymin xmax ymax`."""
    rows_by_image: dict[str, list[list[float]]] = {}
    for location, image, (score, *sides) in _iterate_rows(path, ["score", *_SIDES], ids):
        rows_by_image.setdefault(image, []).append([*_convert_box(location, sides), score])
    return rows_by_image


def _iterate_rows(path: Path, fields: Sequence[str], ids: Container[str]) -> Iterator[tuple[str, str, list[float]]]:
    """Yield each line's location, image id and numbers. An id may hold spaces, or be the image's file name."""
    for number, line in enumerate(read_lines(path), start=1):
        if columns := line.strip().rsplit(maxsplit=len(fields)):
            location = f"{path}, line {number}"
            image = PureWindowsPath(columns[0]).stem if columns[0].lower().endswith(IMAGE_SUFFIXES) else columns[0]
            # A field too many must not pass for an unknown id with a space in it.
            if len(columns) <= len(fields) or (image not in ids and any(word in ids for word in image.split())):
                expected = " ".join(["id", *fields])
                raise O2PError(f"{location}: has {len(line.split())} fields; write `{expected}`, with spaces between")
            yield location, image, [_parse_number(location, *pair) for pair in zip(fields, columns[1:], strict=True)]


def _parse_number(location: str, field: str, text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise O2PError(f"{location}: {field} is {text!r}; it must be a number, such as 12 or -0.5")


def _convert_box(location: str, sides: Sequence[float]) -> list[float]:
    left, top, right, bottom = sides
    if right < left or bottom < top:
        raise O2PError(f"{location}: the box ends before it starts; give {' '.join(_SIDES)}, not a width and height")
    return [top - 1, left - 1, bottom - 1, right - 1]

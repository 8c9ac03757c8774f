"""A directory of box lists, one or more per class, matched to images by their paths."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from o2p.datasets.annotations import find_box_lists, read_box_list
from o2p.errors import O2PError

_VOC_RESULTS_PREFIX = re.compile(r"^comp\d+_det_[^_]+_")


def list_box_classes(directory: Path, known_names: Sequence[str]) -> list[str]:
    """Return the sorted classes of the box lists in `directory`.

    A file's class is the longest of `known_names` that ends its stem after `_`, or else its stem without the prefix of
    VOC's results, such as `comp3_det_test_`.
    """
    class_names = set()
    for path in directory.glob("[!.]*.txt", case_sensitive=False):
        matches = [name for name in known_names if f"_{path.stem}".endswith(f"_{name}")]
        class_names.add(max(matches, key=len, default=_VOC_RESULTS_PREFIX.sub("", path.stem)))
    return sorted(class_names)


def read_image_boxes(directory: Path, class_names: Sequence[str], image_names: Sequence[str]) -> list[np.ndarray]:
    """Return each image's (boxes, 6) rows of (class index, top, left, bottom, right, score) from `directory`.

    `image_names` are POSIX paths without extension. An image takes the boxes of the longest listed id that is a
    trailing part of its name, such as `cat/001` or `001`. An id that two images take raises `O2PError`.
    """
    candidates = [
        ["/".join(parts[start:]) for start in range(len(parts))] for parts in (name.split("/") for name in image_names)
    ]
    known_ids = {image_id for ids in candidates for image_id in ids}
    boxes: dict[str, list[list[float]]] = {}
    for class_index, paths in enumerate(find_box_lists(directory, class_names)):
        for path in paths:
            for image_id, rows in read_box_list(path, known_ids).items():
                boxes.setdefault(image_id, []).extend([class_index, *row] for row in rows)
    matched_ids = [next((image_id for image_id in ids if image_id in boxes), "") for ids in candidates]
    first_indices: dict[str, int] = {}
    for index, image_id in enumerate(matched_ids):
        if image_id and (first := first_indices.setdefault(image_id, index)) != index:
            raise O2PError(
                f"{directory}: the id {image_id} matches both {image_names[first]} and {image_names[index]}; write "
                "each id as the image's path below the dataset, without its extension"
            )
    return [np.array(boxes.get(image_id, []), float).reshape(-1, 6) for image_id in matched_ids]

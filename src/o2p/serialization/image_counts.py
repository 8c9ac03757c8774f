"""The stored form of a run's per-image overlap counts, from which runs are compared."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from o2p.io.hdf5 import read_arrays, write_arrays

COUNTS_NAME, COUNTS_FORMAT = "counts.h5", 1


@dataclass(frozen=True, eq=False)
class ImageCounts:
    """The scored test images of one run."""

    image_ids: list[str]
    class_names: tuple[str, ...]
    digests: np.ndarray  # (images, 2) uint64: of each image's pixels and of its ground truth
    counts: np.ndarray  # (images, 2, classes) int64: intersections and unions, in pixels


def write_image_counts(path: Path, value: ImageCounts) -> None:
    """Write `value` to `path` in `COUNTS_FORMAT`."""
    entries = {
        "ids": json.dumps(value.image_ids),
        "classes": json.dumps(value.class_names),
        "digests": value.digests,
        "counts": value.counts,
    }
    write_arrays(path, entries, "counts", COUNTS_FORMAT, compress=True)


def read_image_counts(path: Path) -> ImageCounts:
    """Return the counts in the file `path`. Raises `O2PError` if it is missing, corrupt or of a newer format."""
    entries = read_arrays(path, "counts", COUNTS_FORMAT)
    class_names = tuple(json.loads(entries["classes"]))
    return ImageCounts(json.loads(entries["ids"]), class_names, entries["digests"], entries["counts"])

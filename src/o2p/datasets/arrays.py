"""Datasets given as arrays: their validation, and their conversion to image records."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from o2p.datasets.masks import MaskStatistics
from o2p.datasets.records import ImageRecord
from o2p.errors import O2PError
from o2p.io.images import ArraySource
from o2p.structures.ground_truth import VOID
from o2p.structures.rasters import Raster


class ArrayRecord(NamedTuple):
    image: Raster
    labels: np.ndarray  # (H, W) uint8 mask values
    instances: np.ndarray | None = None  # (H, W) non-negative integer ids of any magnitude


def _validate_map(values: Any, shape: tuple[int, ...], is_label_map: bool) -> np.ndarray:
    values = np.asarray(values)  # a Pillow palette image gives its indices
    if values.shape != shape:
        raise O2PError(f"has the shape {values.shape}; it must be the image's {shape}, with one integer per pixel")
    if values.dtype.kind not in "biuf" or (values.dtype.kind == "f" and (values != np.rint(values)).any()):
        raise O2PError(f"holds {values.dtype} values that are not whole numbers; convert it first")
    if (invalid := (values < 0) | (is_label_map and values > VOID)).any():
        expected = f"from 0 to {VOID}, which is void" if is_label_map else ">= 0"
        raise O2PError(f"holds {values[invalid][0]}; it must be {expected}")
    return values.astype(np.uint8) if is_label_map else values


def iterate_records(
    images: Iterable[Any], labels: Iterable[Any], instances: Iterable[Any] | None = None
) -> Iterator[ArrayRecord]:
    """Yield each image with its maps, validated. An error names the argument and index, such as `labels[3]`."""
    columns = {"images": images, "labels": labels} | ({} if instances is None else {"instances": instances})
    for index, row in enumerate(zip_longest(*columns.values())):
        arrays: list[Any] = []
        for name, value in zip(columns, row, strict=True):
            try:
                if value is None:
                    raise O2PError("is missing; give as many label maps as images")
                arrays.append(
                    _validate_map(value, arrays[0].shape, name == "labels") if arrays else Raster.from_image(value)
                )
            except O2PError as error:
                raise O2PError(f"{name}[{index}]: {error}") from None
        yield ArrayRecord(*arrays)


def build_image_records(records: Iterable[ArrayRecord]) -> tuple[list[ImageRecord], dict[str, MaskStatistics]]:
    """Return `records` as `ImageRecord`s that have no class table yet, and each label map's statistics."""
    image_records, statistics = [], {}
    for index, record in enumerate(records):
        instances = None
        if record.instances is not None:  # ranks keep the ids' order and fit in 32 bits
            ranks = np.unique_inverse(record.instances).inverse_indices.astype(np.int32)
            instances = ArraySource.from_array(f"instances[{index}]", ranks)
        # A copy, since an iterator may reuse its buffer.
        image = ArraySource.from_array(f"images[{index}]", record.image.samples.copy(), record.image.nodata)
        labels = ArraySource.from_array(f"labels[{index}]", record.labels)
        image_records.append(ImageRecord(f"{index:09}", image, labels, instances, 0))
        statistics[labels.name] = MaskStatistics.from_array(record.labels)
    return image_records, statistics

"""One image of a dataset, with its masks."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from o2p.datasets.masks import MaskEncoding, list_distinct_values, read_binary_mask, read_instance_map
from o2p.errors import O2PError
from o2p.io.images import ImageSource, mask_nodata, read_working_image, validate_labels
from o2p.structures.ground_truth import VOID, GroundTruth


@dataclass(frozen=True)
class ImageRecord:
    """An `image`, its class mask `labels` and its instance mask, under an `id` that is unique in its dataset.

    `labels` is None in a split without ground truth, and `instances` where there are none. A registered reader may give
    each of the three as a path or as an array, and leaves the other fields unset.
    """

    id: str = field(compare=False)
    image: ImageSource
    labels: ImageSource | None = None
    instances: ImageSource | None = None
    class_count: int = 0  # with the background; 0 until a class table is bound
    encoding: MaskEncoding = field(default_factory=MaskEncoding)  # of `labels`
    coco_image_id: str | None = field(default=None, compare=False, kw_only=True)  # the id in its COCO annotation file

    def _read_maps(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the (H, W) class indices, without a range check, and instance ids."""
        assert self.labels is not None
        return self.encoding.read_mask(self.labels), read_instance_map(self.instances) if self.instances else None

    def _read_valid_maps(self) -> tuple[np.ndarray, np.ndarray | None]:
        assert self.labels is not None
        labels, instances = self._read_maps()
        labels = validate_labels(self.labels, labels, self.class_count)
        if instances is not None and instances.shape != labels.shape:
            raise make_size_error(self.instances, instances.shape, self.labels, labels.shape)
        return mask_nodata(labels, self.image), instances

    def read_labels(self) -> np.ndarray:
        """Return the `labels` of `read_ground_truth`, without the cost of numbering the objects."""
        return self._read_valid_maps()[0]

    def read_ground_truth(self) -> GroundTruth:
        """Return the ground truth at the image's full size, void at no-data pixels. Raises `O2PError` if invalid."""
        return GroundTruth.from_maps(*self._read_valid_maps())

    def read_working_pair(self) -> tuple[np.ndarray, GroundTruth]:
        """Return the (H, W, 3) image and its ground truth, at the working size."""
        image = read_working_image(self.image)
        return image, self.read_ground_truth().resize_maps(image.shape)

    def list_classes(self) -> set[int]:
        """Return the class indices in the masks; none if they are invalid, which `read_ground_truth` reports."""
        try:
            return set(list_distinct_values(self._read_maps()[0])) - {VOID}
        except O2PError:
            return set()


@dataclass(frozen=True)
class ClassMasksRecord(ImageRecord):
    """An image with one two-tone mask per class. Where they overlap, the smaller is on top."""

    class_masks: tuple[tuple[int, Path], ...] = ()  # (class index, file)

    def _read_maps(self) -> tuple[np.ndarray, np.ndarray | None]:
        masks = [(index, path, read_binary_mask(path)) for index, path in self.class_masks]
        labels = np.zeros(masks[0][2].shape, np.uint8)
        for index, path, mask in sorted(masks, key=lambda row: (row[0] > 0, -np.count_nonzero(row[2]))):
            if mask.shape != labels.shape:
                raise make_size_error(path, mask.shape, masks[0][1], labels.shape)
            labels[mask] = index
        return labels, read_instance_map(self.instances) if self.instances else None


def make_size_error(
    source: ImageSource | None, shape: tuple[int, ...], reference: ImageSource, expected_shape: tuple[int, ...]
) -> O2PError:
    """Return the error for a `source` of (H, W) `shape` that should have the `expected_shape` of `reference`."""
    fix = "they must match" + " once each is turned upright by its EXIF tag" * (shape == expected_shape[::-1])
    return O2PError(
        f"{source}: is {shape[1]} x {shape[0]}, but {reference} is {expected_shape[1]} x {expected_shape[0]}; {fix}"
    )

"""An image's ground truth, and the regions and regression targets that it gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from skimage.measure import label
from skimage.segmentation import expand_labels

from o2p.structures.regions import Regions, apply_snapping_rule, compute_sparse_contingency_matrix, resize_labels

if TYPE_CHECKING:
    from scipy.sparse import coo_array

VOID = 255


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The class and instance maps of one image. Each instance has a single class."""

    labels: np.ndarray  # (H, W) uint8: 0 is background, 255 is void
    instances: np.ndarray  # (H, W) int32: objects are 1..n, and every other pixel is 0

    @classmethod
    def from_maps(cls, labels: np.ndarray, instances: np.ndarray | None = None) -> Self:
        """Return the ground truth of (H, W) `labels` and `instances`, with the objects renumbered 1..n in id order.

        Without `instances`, each connected component of a class is an object.
        """
        foreground = (labels != 0) & (labels != VOID)
        if instances is None:
            instances = label(np.where(foreground, labels, 0))
        # An object is a pair of instance id and class, since some tools number each class's instances from 1.
        keys = np.where(foreground, instances.astype(np.int64) * 256 + labels, 0)
        if keys.min() < 0 or keys.max() > keys.size:  # a lookup table would be larger than the image
            ranks = np.searchsorted(np.unique(keys[foreground]), keys)
            return cls(labels, np.where(foreground, ranks + 1, 0).astype(np.int32))
        is_present = np.bincount(keys.ravel()) > 0
        is_present[0] = False
        return cls(labels, np.cumsum(is_present, dtype=np.int32)[keys])

    @cached_property
    def class_ids(self) -> np.ndarray:
        """The (n,) class id of each object, from 1."""
        class_ids = np.zeros(self.instances.max() + 1, np.intp)
        class_ids[self.instances] = self.labels
        return class_ids[1:]

    @property
    def valid_mask(self) -> np.ndarray:
        """The (H, W) boolean mask of the pixels that are not void."""
        return self.labels != VOID

    def resize_maps(self, shape: tuple[int, ...]) -> Self:
        """Return the ground truth resampled to `shape[:2]`, without the objects that have no pixel left."""
        if shape[:2] == self.labels.shape:
            return self
        return self.from_maps(resize_labels(self.labels, shape), resize_labels(self.instances, shape))

    def build_object_regions(self, indices: slice = slice(None)) -> Regions:
        """Return the exact regions of the objects at `indices`. Memory is proportional to their number times n."""
        instance_ids = np.arange(len(self.class_ids) + 1)
        return Regions(self.instances, instance_ids == instance_ids[1:][indices, None])

    def snap_objects(self, superpixels: np.ndarray) -> Regions:
        """Return one region per object, made of the (H, W) `superpixels` by `apply_snapping_rule`.

        The objects are first dilated by 2 pixels into VOC's void border. A small object's region may be empty.
        """
        dilated = np.where(self.valid_mask, self.instances, expand_labels(self.instances, 2))
        shape = len(self.class_ids) + 1, int(superpixels.max()) + 1
        counts = compute_sparse_contingency_matrix(dilated, superpixels, *shape).tocoo()
        members = np.zeros(shape, bool)
        members[counts.row, counts.col] = apply_snapping_rule(
            counts.data.astype(np.float32),
            counts.sum(axis=0)[counts.col],
            counts.sum(axis=1)[counts.row].astype(np.float32),
        )
        return Regions(superpixels, members[1:])

    def snap_nonempty_objects(self, superpixels: np.ndarray) -> Regions:
        """Return the non-empty regions of `snap_objects` for the (H, W) `superpixels`: at most 3 per superpixel."""
        objects = self.snap_objects(superpixels)
        return objects[objects.members.any(axis=1)]

    def compute_sparse_overlaps(self, regions: Regions) -> coo_array:
        """Return the sparse (len(regions), n) float64 IoU of `regions` with the objects, excluding void pixels."""
        from scipy.sparse import coo_array, csr_array

        valid_mask, shape = self.valid_mask, (regions.members.shape[1], len(self.class_ids) + 1)
        counts = compute_sparse_contingency_matrix(regions.superpixels[valid_mask], self.instances[valid_mask], *shape)
        members, object_counts = csr_array(regions.members), counts[:, 1:]
        intersections = (members @ object_counts).tocoo()
        region_areas, object_areas = members @ counts.sum(axis=1), object_counts.sum(axis=0)
        unions = region_areas[intersections.row] + object_areas[intersections.col] - intersections.data
        return coo_array((intersections.data / unions, intersections.coords), shape=intersections.shape)

    def compute_overlaps(self, regions: Regions) -> np.ndarray:
        """Return `compute_sparse_overlaps` of `regions` as a dense (len(regions), n) array."""
        return self.compute_sparse_overlaps(regions).toarray()

    def reduce_overlaps_by_class(self, overlaps: np.ndarray | coo_array, class_count: int) -> np.ndarray:
        """Return (regions, class_count) float32 regression targets from dense or sparse (regions, n) `overlaps`.

        Column c is the maximum IoU with an object of class c + 1, or 0 (Carreira et al., ECCV 2012).
        """
        from scipy.sparse import coo_array

        entries = coo_array(overlaps)
        targets = np.zeros((entries.shape[0], class_count), np.float32)
        np.maximum.at(targets, (entries.row, self.class_ids[entries.col] - 1), entries.data.astype(np.float32))
        return targets

    def compute_targets(self, regions: Regions, class_count: int) -> np.ndarray:
        """Return the (len(regions), class_count) `reduce_overlaps_by_class` of `regions`, with no dense IoU matrix."""
        return self.reduce_overlaps_by_class(self.compute_sparse_overlaps(regions), class_count)

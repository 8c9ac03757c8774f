"""Regions of one image, represented as sets of superpixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import ndimage

from o2p.errors import O2PError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_COLUMN_BLOCK_SIZE = 256


@dataclass(frozen=True, eq=False)
class Regions:
    """Region `i` covers the pixels `members[i][superpixels]`. Regions may overlap, repeat or be empty."""

    superpixels: np.ndarray  # (H, W) int32 in 0..S-1
    members: np.ndarray  # (regions, S) bool

    def __post_init__(self) -> None:
        superpixels = np.ascontiguousarray(self.superpixels, np.int32)
        members = np.ascontiguousarray(self.members, bool)
        if superpixels.ndim != 2 or members.ndim != 2 or superpixels.size == 0:
            raise O2PError(
                f"regions need superpixels (H, W) and members (n, S), not {superpixels.shape} and {members.shape}"
            )
        if superpixels.min() < 0 or superpixels.max() >= members.shape[1]:
            raise O2PError(
                f"superpixel ids must be in 0..{members.shape[1] - 1}, one for each column of members, "
                f"got {superpixels.min()}..{superpixels.max()}"
            )
        object.__setattr__(self, "superpixels", superpixels)
        object.__setattr__(self, "members", members)

    @classmethod
    def from_masks(cls, masks: np.ndarray) -> Self:
        """Return regions equal to the (n, H, W) boolean `masks`; the superpixels are their common refinement."""
        masks = np.asarray(masks)
        if masks.ndim != 3:
            raise O2PError(f"masks must have the shape (n, H, W), not {masks.shape}")
        flat_masks = masks.reshape(len(masks), masks.shape[1] * masks.shape[2]).astype(bool, copy=False)
        # Adjacent pixels nearly always have equal membership, so only the first pixel of each run is sorted.
        run_starts = np.zeros(flat_masks.shape[1], bool)
        run_starts[:1] = True
        for mask in flat_masks:
            run_starts[1:] |= mask[1:] != mask[:-1]
        runs = flat_masks[:, run_starts]
        codes = np.ascontiguousarray(np.packbits(np.vstack([runs, run_starts[run_starts]]), axis=0).T)
        _, first_indices, superpixel_ids = np.unique(
            codes.view(f"V{codes.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        return cls(superpixel_ids[np.cumsum(run_starts) - 1].reshape(masks.shape[1:]), runs[:, first_indices])

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, indices: slice | np.ndarray | list[int]) -> Self:
        return type(self)(self.superpixels, self.members[indices])

    @property
    def shape(self) -> tuple[int, int]:
        """The (H, W) of the image."""
        return self.superpixels.shape[0], self.superpixels.shape[1]

    @cached_property
    def superpixel_areas(self) -> np.ndarray:
        """The (S,) pixel count of each superpixel."""
        return np.bincount(self.superpixels.ravel(), minlength=self.members.shape[1])

    def masks(self) -> np.ndarray:
        """Return the (n, H, W) boolean mask of each region."""
        return self.members.take(self.superpixels, axis=1)

    def compute_areas(self) -> np.ndarray:
        """Return the (n,) pixel count of each region."""
        return self.members @ self.superpixel_areas

    def compute_boxes(self) -> np.ndarray:
        """Return (n, 4) int32 inclusive [top, left, bottom, right] bounding boxes; zeros for an empty region."""
        sentinel = max(self.shape)
        corners = np.full((self.members.shape[1], 4), sentinel, np.int32)
        for label, slices in enumerate(ndimage.find_objects(self.superpixels + 1)):
            if slices:
                corners[label] = slices[0].start, slices[1].start, 1 - slices[0].stop, 1 - slices[1].stop
        boxes = np.array([corners[row].min(axis=0, initial=sentinel) for row in self.members], np.int32).reshape(-1, 4)
        boxes[boxes[:, 0] == sentinel] = 0
        return np.abs(boxes)

    def flip_columns(self) -> Self:
        """Return the regions of the horizontally flipped image."""
        return type(self)(self.superpixels[:, ::-1], self.members)

    def resize_superpixels(self, shape: tuple[int, int]) -> Self:
        """Return the regions resampled to `shape` (H, W) by nearest neighbour."""
        return type(self)(resize_labels(self.superpixels, shape), self.members)

    def snap_to_superpixels(self, superpixels: np.ndarray) -> Self:
        """Return these regions approximated by sets of the (H, W) `superpixels`, by `apply_snapping_rule`."""
        counts = compute_contingency_matrix(self.superpixels, superpixels, self.members.shape[1])
        intersections = self.members @ counts.astype(np.float32)
        region_areas = intersections.sum(axis=1, keepdims=True)
        return type(self)(superpixels, apply_snapping_rule(intersections, counts.sum(axis=0), region_areas))

    def compute_overlaps(self, other: Regions, valid_mask: np.ndarray | None = None) -> np.ndarray:
        """Return the (len(self), len(other)) float64 IoU, over the pixels of the (H, W) `valid_mask` or all."""
        pixel_mask = ... if valid_mask is None else valid_mask
        sizes = self.members.shape[1], other.members.shape[1]
        counts = compute_contingency_matrix(self.superpixels[pixel_mask], other.superpixels[pixel_mask], *sizes).astype(
            np.float64
        )
        region_counts = self.members @ counts
        intersections = region_counts @ other.members.T
        unions = region_counts.sum(axis=1)[:, None] + other.members @ counts.sum(axis=0) - intersections
        return intersections / np.maximum(unions, 1)


def apply_snapping_rule(
    intersections: np.ndarray, superpixel_areas: np.ndarray, region_areas: np.ndarray
) -> np.ndarray:
    """Return whether each superpixel joins each region, from pixel counts that broadcast together.

    The rule is that of the O2P software: the intersection exceeds 40% of the superpixel, or exceeds both 30% of the
    superpixel and 10% of the region.
    """
    fractions = intersections / np.maximum(superpixel_areas, 1)
    return (fractions > 0.4) | ((fractions > 0.3) & (intersections > 0.1 * region_areas))


def compute_contingency_matrix(
    row_labels: np.ndarray, column_labels: np.ndarray, row_count: int, column_count: int | None = None
) -> np.ndarray:
    """Return the (row_count, column_count) int64 count of each label pair in two arrays of equal shape.

    `column_count` defaults to `column_labels.max() + 1`.
    """
    column_count = int(column_labels.max()) + 1 if column_count is None else column_count
    pairs = row_labels.ravel().astype(np.int64) * column_count + column_labels.ravel()
    return np.bincount(pairs, minlength=row_count * column_count).reshape(row_count, column_count)


def compute_sparse_contingency_matrix(
    row_labels: np.ndarray, column_labels: np.ndarray, row_count: int, column_count: int
) -> csr_array:
    """Return the (row_count, column_count) int64 contingency matrix of two label arrays, in memory linear in them."""
    from scipy.sparse import csr_array

    if int(row_count) * int(column_count) <= row_labels.size:  # counting densely avoids a sort
        return csr_array(compute_contingency_matrix(row_labels, column_labels, row_count, column_count))
    coordinates = row_labels.ravel(), column_labels.ravel()
    return csr_array((np.ones(row_labels.size, np.int64), coordinates), shape=(row_count, column_count))


def iterate_column_blocks(matrix: csr_array) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield (column slice, dense block of at most 256 columns) for the whole of the sparse `matrix`."""
    for start in range(0, matrix.shape[1], _COLUMN_BLOCK_SIZE):
        columns = slice(start, start + _COLUMN_BLOCK_SIZE)
        yield columns, matrix[:, columns].toarray()


def resize_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the (H, W) `labels` resized to `shape[:2]` by nearest neighbour, with pixel centres aligned."""
    for axis in (1, 0):
        if labels.shape[axis] != shape[axis]:
            labels = labels.take((2 * np.arange(shape[axis]) + 1) * labels.shape[axis] // (2 * shape[axis]), axis)
    return labels

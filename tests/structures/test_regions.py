import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from o2p import O2PError, Regions
from o2p.structures.ground_truth import GroundTruth
from o2p.structures.regions import compute_contingency_matrix, compute_sparse_contingency_matrix, iterate_column_blocks

mask_stacks = arrays(bool, st.tuples(st.integers(0, 12), st.integers(1, 7), st.integers(1, 7)))


@given(mask_stacks)
def test_from_masks_preserves_masks_areas_and_boxes(masks):
    regions = Regions.from_masks(masks)
    np.testing.assert_array_equal(regions.masks(), masks)
    np.testing.assert_array_equal(regions.flip_columns().masks(), masks[..., ::-1])
    np.testing.assert_array_equal(regions.compute_areas(), masks.sum(axis=(1, 2)))
    for mask, box in zip(masks, regions.compute_boxes(), strict=True):
        points = np.argwhere(mask)
        assert box.tolist() == ([*points.min(axis=0), *points.max(axis=0)] if len(points) else [0] * 4)


@given(mask_stacks)
def test_overlaps_count_valid_pixels(masks):
    valid = np.random.default_rng(0).random(masks.shape[1:]) < 0.7
    regions = Regions.from_masks(masks)
    expected = [[(a & b & valid).sum() / max(((a | b) & valid).sum(), 1) for b in masks] for a in masks]
    np.testing.assert_allclose(regions.compute_overlaps(regions, valid).ravel(), np.ravel(expected))


@pytest.mark.parametrize(
    ("superpixel_count", "pixel_count", "expected"),
    [(1, 41, True), (9, 41, True), (1, 35, True), (9, 35, False), (1, 29, False)],
)
def test_snapping_applies_area_thresholds(superpixel_count, pixel_count, expected):
    superpixels = np.repeat(np.arange(10), 100).reshape(10, 100)
    mask = superpixels < superpixel_count
    mask[9, :pixel_count] = True
    assert Regions.from_masks(mask[None]).snap_to_superpixels(superpixels).members[0, 9] == expected


def test_regions_rejects_out_of_range_superpixel_ids():
    with pytest.raises(O2PError, match="superpixel ids"):
        Regions(np.array([[0, 2]]), np.ones((1, 2), bool))


def test_targets_are_maximum_iou_per_class():
    labels = np.array([[1, 1, 0, 1, 255, 3, 3, 0]], np.uint8)
    truth = GroundTruth.from_maps(labels)
    assert truth.class_ids.tolist() == [1, 1, 3]
    regions = Regions.from_masks(np.array([[[0, 1, 0, 1, 1, 1, 0, 0]]]))
    np.testing.assert_allclose(truth.reduce_overlaps_by_class(truth.compute_overlaps(regions), 3), [[1 / 3, 0, 1 / 4]])


def test_from_maps_separates_equal_ids_of_different_classes():
    truth = GroundTruth.from_maps(np.array([[1, 1, 2]], np.uint8), np.array([[1, 2, 1]], np.uint8))
    assert sorted(truth.class_ids) == [1, 1, 2]


def measure_peak_bytes(function):
    function()  # imports are not measured
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("instance_id", [3_226_956, 2**24 + 1, 2**31 - 1, 2**32 - 1])
def test_from_maps_memory_is_independent_of_instance_id(instance_id):
    labels, instances = np.array([[1, 0, 1, 2]], np.uint8), np.array([[instance_id, 0, 1, instance_id]], np.uint32)
    truth, peak_bytes = measure_peak_bytes(lambda: GroundTruth.from_maps(labels, instances))
    assert truth.instances.tolist() == [[2, 0, 1, 3]] and truth.class_ids.tolist() == [1, 1, 2]
    assert peak_bytes < 100_000


def test_targets_memory_is_linear_with_19600_components():
    labels = np.zeros((280, 280), np.uint8)
    labels[::2, ::2] = 1
    superpixels = np.arange(280)[:, None] // 14 * 20 + np.arange(280) // 14
    regions = Regions(superpixels, np.eye(400, dtype=bool))

    def compute_targets():
        truth = GroundTruth.from_maps(labels)
        return len(truth.class_ids), len(truth.snap_nonempty_objects(superpixels)), truth.compute_targets(regions, 1)

    (object_count, snapped_count, targets), peak_bytes = measure_peak_bytes(compute_targets)
    assert (object_count, snapped_count) == (19_600, 0)
    np.testing.assert_allclose(targets, 1 / 14**2)
    assert peak_bytes < 300 * labels.size


@pytest.mark.parametrize("class_ids", [[0], [255], [0, 1, 2], [0, 1, 2, 255]])
def test_sparse_overlaps_and_snapping_equal_dense_results(class_ids):
    rng = np.random.default_rng(0)
    truth = GroundTruth.from_maps(np.kron(rng.choice(class_ids, (8, 8)), np.ones((3, 3))).astype(np.uint8))
    superpixels = np.arange(24)[:, None] // 4 * 6 + np.arange(24) // 4
    regions = Regions(superpixels, rng.random((9, 36)) < 0.3)
    objects = truth.build_object_regions()
    np.testing.assert_array_equal(truth.compute_overlaps(regions), regions.compute_overlaps(objects, truth.valid_mask))
    assert truth.compute_overlaps(regions[:0]).shape == (0, len(objects))
    np.testing.assert_array_equal(
        truth.compute_targets(regions, 2), truth.reduce_overlaps_by_class(truth.compute_overlaps(regions), 2)
    )
    snapped = truth.snap_objects(superpixels)
    if 255 not in class_ids:
        np.testing.assert_array_equal(snapped.members, objects.snap_to_superpixels(superpixels).members)


def test_column_blocks_cover_sparse_contingency_matrix():
    labels = np.random.default_rng(0).integers(0, 600, (2, 1000))
    blocks = [block for _, block in iterate_column_blocks(compute_sparse_contingency_matrix(*labels, 600, 600))]
    assert len(blocks) == 3
    np.testing.assert_array_equal(np.hstack(blocks), compute_contingency_matrix(*labels, 600, 600))

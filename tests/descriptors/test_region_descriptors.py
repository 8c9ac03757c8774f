from pathlib import Path

import numpy as np
import pytest

import o2p
from o2p.descriptors.region_descriptors import fuse_descriptors
from o2p.io.images import read_image


@pytest.fixture
def plain():
    pytest.importorskip("cyvlfeat", reason="needs cyvlfeat: make vlfeat")
    import plain

    return plain


def assert_descriptors_close(actual, expected, min_percent=100):
    for name, rows in actual.items():
        is_off_diagonal = np.not_equal(*np.triu_indices(int((2 * rows.shape[1]) ** 0.5)))
        a, b = rows[:, is_off_diagonal], expected[name][:, is_off_diagonal]
        cosines = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        assert np.percentile(cosines, 100 - min_percent) > (0.995 if name == "emsift_f" else 0.9999), name
        assert np.median(np.linalg.norm(rows - expected[name], axis=1) / np.linalg.norm(rows, axis=1)) < 0.01, name


def test_describe_matches_reference_descriptors(shared):
    expected = np.load(shared / "expected/descriptors.npz")
    assert_descriptors_close(o2p.describe(read_image(shared / "cpmc/2007_009084.jpg"), expected["masks"]), expected)


def test_describe_matches_stored_vlfeat_output():
    expected = np.load(Path(__file__).parents[1] / "features/vlfeat_reference.npz")
    actual = o2p.describe(expected["image"], expected["masks"])
    assert list(actual) == ["esift_f", "esift_g", "emsift_f", "elbp_f"]
    assert_descriptors_close(actual, {name: expected[name].astype(np.float32) for name in actual})


@pytest.mark.parametrize("backend", ["numba", "vlfeat"])
def test_describe_matches_vlfeat_with_naive_pooling(photo, plain, backend):
    regions = o2p.propose(photo, 20)
    expected = plain.describe(photo, regions.superpixels, regions.members, cached=False)
    assert_descriptors_close(o2p.describe(photo, regions, o2p.Features(sift=backend)), expected, min_percent=90)


def test_reference_cached_pooling_matches_naive_pooling(photo, plain):
    regions = o2p.propose(photo, 6)
    assert_descriptors_close(
        *(plain.describe(photo, regions.superpixels, regions.members, cached=cached) for cached in (True, False))
    )


def test_describe_agrees_for_masks_regions_and_single_region(photo):
    regions = o2p.propose(photo, 5)
    batched, from_masks, single = (
        o2p.describe(photo, argument) for argument in (regions, regions.masks(), regions[3:4])
    )
    assert {name: rows.shape[1] for name, rows in batched.items()} == o2p.Features().get_dims()
    for name, rows in batched.items():
        np.testing.assert_allclose(from_masks[name], rows, atol=2e-3)
        np.testing.assert_allclose(single[name][0], rows[3], atol=2e-3)


@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (3, 2000), (2000, 3), (60, 70)])
@pytest.mark.parametrize("is_constant", [False, True])
def test_describe_is_finite_for_degenerate_images_and_regions(shape, is_constant):
    image = np.random.default_rng(0).integers(0, 1 if is_constant else 256, (*shape, 3), np.uint8)
    masks = np.zeros((6, *shape), bool)
    masks[1, 0, 0] = masks[2, min(3, shape[0] - 1)] = masks[3, :, -1] = masks[4:] = True
    pooled = o2p.describe(image, masks)
    assert np.isfinite(fuse_descriptors(pooled, 0.75)).all()
    assert not pooled["esift_f"][0].any() and not pooled["emsift_f"][0].any() and not pooled["esift_g"][4].any()
    assert o2p.describe(image, masks[:0])["elbp_f"].shape == (0, 2701)


def test_fusion_weights_three_blocks_equally():
    rng = np.random.default_rng(0)
    pooled = {name: rng.normal(size=(2, 5)).astype(np.float32) for name in o2p.Features().descriptors}
    normalized = fuse_descriptors(pooled, 1.0)
    for block in np.split(normalized, [10, 15], axis=1):
        np.testing.assert_allclose((block**2).sum(axis=1), 1 / 3, rtol=1e-5)
    np.testing.assert_allclose(
        fuse_descriptors(pooled, 0.75), np.sign(normalized) * np.abs(normalized) ** 0.75, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("image", "masks", "message"),
    [
        (np.zeros((9, 9, 3)), np.ones((1, 9, 9)), "uint8"),
        (np.zeros((9, 9, 3), np.uint8), np.ones((1, 9, 8)), "must match"),
        (np.zeros((9, 9, 3), np.uint8), np.ones((9, 9)), r"\(n, H, W\)"),
        (np.zeros((3000, 3000), np.uint8), None, "limit"),
    ],
)
def test_describe_rejects_invalid_arguments(image, masks, message):
    with pytest.raises(o2p.O2PError, match=message):
        o2p.describe(image, masks)

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from o2p import Regions
from o2p.features.crop import compute_crop_shape, make_crop_buffer, resize_region_crop
from o2p.features.local_descriptors import compute_dense_lbp, compute_dense_sift

EXTRACTORS = {"sift": compute_dense_sift, "lbp": compute_dense_lbp}


@pytest.mark.parametrize("kind", EXTRACTORS)
def test_local_descriptors_match_stored_vlfeat_output(kind):
    reference = np.load(Path(__file__).parent / "vlfeat_reference.npz")
    actual = EXTRACTORS[kind](reference["image"]).values[:: reference["stride"]]
    np.testing.assert_array_equal(actual[:, -3:], reference[f"{kind}_coordinates"])
    assert np.percentile(np.abs(actual[:, :-4] - reference[f"{kind}_values"]).max(axis=1), 90) < 0.005


@pytest.mark.parametrize("kind", EXTRACTORS)
def test_local_descriptors_match_vlfeat(photo, kind):
    pytest.importorskip("cyvlfeat", reason="needs cyvlfeat: make vlfeat")
    import plain

    image = photo[:97, :123]
    actual = EXTRACTORS[kind](image)
    values, rows, columns, sizes = {"sift": plain.compute_dense_sift, "lbp": plain.compute_dense_lbp}[kind](image)
    np.testing.assert_array_equal(actual.values[:, -4:], np.column_stack([np.ones(len(rows)), columns, rows, sizes]))
    # VLFeat's running sums leave rounding error in constant patches, which normalization amplifies.
    assert np.percentile(np.abs(actual.values[:, :-4] - values).max(axis=1), 90) < 0.005


def test_dense_sift_of_constant_image_has_documented_count_and_zeros():
    dense = compute_dense_sift(np.full((375, 500, 3), 90, np.uint8))
    assert dense.values.shape == (46_128, 141)
    assert not dense.values[: 46_128 // 4, :128].any()


@pytest.mark.parametrize("box", [(0, 0, 99, 127), (10, 20, 25, 50), (5, 3, 6, 120), (0, 127, 99, 127)])
def test_region_crop_matches_pillow(photo, box):
    top, left, bottom, right = box
    full_region = Regions.from_masks(np.ones((1, *photo.shape[:2])))
    shape = compute_crop_shape(np.array(box))
    crop, mask = resize_region_crop(
        make_crop_buffer(photo), full_region.superpixels, full_region.members[0], np.array(box, np.int32), shape
    )
    expected = Image.fromarray(photo[top : bottom + 1, left : right + 1]).resize(shape[::-1], Image.Resampling.BILINEAR)
    assert np.abs(crop.astype(int) - expected).max() <= 1
    assert mask.all() and shape[0] <= 150 and shape[1] <= 600

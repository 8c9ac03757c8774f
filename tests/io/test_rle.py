import numpy as np
import pytest
from proposal_fixtures import encode_rle
from pycocotools import mask as coco_mask

from o2p.io.rle import decode_rle


@pytest.mark.parametrize("density", [0, 0.0005, 0.02, 0.5, 0.999, 1])
def test_decode_rle_inverts_pycocotools(density):
    mask = np.random.default_rng(0).random((90, 130)) < density
    np.testing.assert_array_equal(decode_rle(encode_rle(mask), mask.shape), mask)


def test_decode_rle_accepts_runs_of_length_zero():
    encoded = coco_mask.frPyObjects({"size": [2, 3], "counts": [1, 0, 1, 3, 1]}, 2, 3)
    assert decode_rle(encoded, (2, 3)).tolist() == [[False, True, True], [False, True, False]]


@pytest.mark.parametrize("counts", ["", "5", "7", [], [7, -1]])
def test_decode_rle_rejects_invalid_counts(counts):
    with pytest.raises(ValueError, match="do not cover exactly 2 x 3"):
        decode_rle({"size": [2, 3], "counts": counts}, (2, 3))

import numpy as np
import pytest
from skimage import data
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from o2p import Features, O2PError, Regions
from o2p.descriptors.region_descriptors import compute_fused_descriptors
from o2p.estimators.pooling import SecondOrderPooling
from o2p.structures.images import resize_to_working_size


def test_transform_matches_fused_descriptors(photo):
    masks = np.stack([photo[..., 0] > 120, np.ones(photo.shape[:2], bool)])
    descriptors = SecondOrderPooling().transform([(photo, masks[0] * np.uint8(255)), photo])
    assert descriptors.dtype == np.float32
    np.testing.assert_allclose(
        descriptors, compute_fused_descriptors(photo, Regions.from_masks(masks), Features()), rtol=1e-3, atol=1e-4
    )


def test_transform_is_invariant_to_container_and_thread_count(photo):
    images = np.stack([photo[:48, :48], photo[48:96, :48], photo[:48, 48:96]])
    pooling = SecondOrderPooling(descriptors=("emsift_f", "elbp_f"), colour=False)
    descriptors = pooling.fit_transform(images)
    np.testing.assert_array_equal(clone(pooling).set_params(n_jobs=2).transform(list(images)), descriptors)
    assert len(np.unique(descriptors, axis=0)) == 3 and descriptors.shape[1] == len(pooling.get_feature_names_out())


def test_transform_handles_large_tiny_and_empty_inputs(photo):
    large = np.tile(photo[:40], (1, 8, 1))
    inputs = [
        (large, np.ones(large.shape[:2])),
        resize_to_working_size(large),
        photo[:1, :1],
        (photo, photo[..., 0] < 0),
    ]
    descriptors = SecondOrderPooling().transform(inputs)
    np.testing.assert_array_equal(descriptors[0], descriptors[1])
    assert np.isfinite(descriptors).all() and descriptors[0].any()


def test_pipeline_grid_search_classifies_textures():
    textures = data.brick(), data.gravel()
    tiles = [texture[top : top + 48, :48] for top in range(0, 300, 50) for texture in textures]
    pipeline = make_pipeline(SecondOrderPooling(descriptors=("esift_f",)), SVC(kernel="linear"))
    search = GridSearchCV(pipeline, {"secondorderpooling__pooling": ["1avg", "log2avg"]}, cv=2, error_score="raise")
    assert search.fit(tiles[:8], [0, 1] * 4).predict(tiles[8:]).tolist() == [0, 1] * 2


def test_pooling_rejects_invalid_inputs_and_parameters(photo):
    invalid_inputs = {
        r"X\[1\].*must match": [photo, (photo, photo[1:, :, 0])],
        "uint8": [photo / 255],
        r"\[image\]": photo,
    }
    for message, images in invalid_inputs.items():
        with pytest.raises(O2PError, match=message):
            SecondOrderPooling().transform(images)
    for name, value in {"pooling": "mean", "power": 0, "descriptors": ("patch_f",)}.items():
        with pytest.raises(O2PError, match=name):
            SecondOrderPooling(**{name: value}).fit([photo])

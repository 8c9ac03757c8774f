"""The bundled models, on images outside their training set."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage import data

import o2p
from o2p.datasets.voc import VOC_CLASS_NAMES
from o2p.inference.greedy import GreedyInference
from o2p.io.images import read_labels
from o2p.segmenter import BUNDLED_DIRECTORY, load_model


@pytest.mark.parametrize("model", ["classic", "deep"])
def test_bundled_model_segments_a_person_and_a_motorbike(model, o2p_command, tmp_path):
    images = {"person": data.astronaut(), "motorbike": data.stereo_motorcycle()[0]}
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / f"{name}.png")
    o2p_command("segment", ".", "--model", model, "--out", "out")
    for name in images:
        assert np.mean(read_labels(tmp_path / f"out/{name}.png") == VOC_CLASS_NAMES.index(name)) > 0.15


def test_bundled_models_total_under_10_mb():
    assert sum(path.stat().st_size for path in BUNDLED_DIRECTORY.glob("*.h5")) < 10e6


@pytest.mark.parametrize("shape", [(100, 128), (613, 777), (3, 1200), (1, 1)])
def test_score_proposals_is_consistent_with_predict(photo, shape):
    model = replace(
        load_model("classic"), proposals=8, inference=GreedyInference(), threshold=-1, pixel_classifier=None
    )
    image = np.asarray(Image.fromarray(photo).resize(shape[::-1]))
    scored, expected = model.score_proposals(image), model.predict(image)
    assert scored.regions.shape == shape and scored.scores.shape == (len(scored.regions), 20)
    assert scored.class_names == tuple(VOC_CLASS_NAMES[1:]) and (np.diff(scored.scores.max(axis=1)) <= 0).all()
    assert expected.any()
    np.testing.assert_array_equal(scored.labels, expected)
    np.testing.assert_array_equal(model.inference.predict_labels(scored.regions, scored.scores, -1), expected)


def test_class_without_scores_gets_no_vote(photo):
    model = replace(load_model("classic"), proposals=8, threshold=-np.inf)
    proposals, scores, _ = model.score_segments(photo)
    scores[:, :-1], scores[:, -1] = -np.inf, -5
    assert (model.infer_labels(proposals, scores) == 20).all()


def test_score_proposals_ranks_index_the_given_regions(photo):
    regions = o2p.propose(photo, 6)
    scored = load_model("classic").score_proposals(photo, proposals=regions)
    assert sorted(scored.ranks) == list(range(6)) != scored.ranks.tolist()
    np.testing.assert_array_equal(scored.regions.masks(), regions.masks()[scored.ranks])


def test_segmenter_module_loads_lazily_without_scikit_learn():
    code = "import o2p, sys; o2p.segmenter.load_model('classic'); assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)

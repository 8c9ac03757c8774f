from dataclasses import astuple

import numpy as np
import pytest
import scipy.io
from part_models import make_random_model, to_release5, write_model

from o2p.datasets.annotations import read_objects
from o2p.datasets.part_models import read_part_model
from o2p.detection.dpm import PartDetector
from o2p.errors import O2PError
from o2p.io.images import read_image
from o2p.structures.boxes import compute_box_iou


def test_read_part_model_round_trips(tmp_path):
    model = make_random_model(0, threshold=-0.5)
    write_model(tmp_path / "cat_final.mat", model)
    restored = read_part_model(tmp_path / "cat_final.mat")
    assert restored.threshold == -0.5
    for actual, written in zip(restored.components, model.components, strict=True):
        for pair in zip(astuple(actual), astuple(written), strict=True):
            np.testing.assert_allclose(*pair)


@pytest.mark.parametrize(
    ("corrupt_model", "message"),
    [
        (lambda model: model.pop("bboxpred"), r"model\.bboxpred is missing"),
        (lambda model: model.update(thresh="high"), r"model\.thresh is not a finite number"),
        (lambda model: model["blocks"][2].update(w=np.zeros(7)), r"model\.blocks\(3\)\.w is not 1,152 finite"),
        (lambda model: model["blocks"][0]["w"].fill(np.nan), r"model\.blocks\(1\)\.w is not 480 finite"),
        (lambda model: model["filters"][0].update(blocklabel=99), r"model\.blocks has 20 entries, but index 99"),
        (lambda model: model["rules"][0][1].pop("anchor"), r"model\.rules\(1\)\(2\)\.anchor is missing"),
    ],
)
def test_read_part_model_names_malformed_field(tmp_path, corrupt_model, message):
    model = to_release5(make_random_model(0))
    corrupt_model(model)
    scipy.io.savemat(tmp_path / "cat_final.mat", {"model": model})
    with pytest.raises(O2PError, match=rf"cat_final\.mat: {message}"):
        read_part_model(tmp_path / "cat_final.mat")


@pytest.mark.parametrize(
    ("modify_model", "cause"),
    [
        (lambda model: model["features"].update(extra_octave=1), r"model\.features\.extra_octave is 1, .* only 0;"),
        (lambda model: model.update(sbin=4), r"model\.sbin is 4, .* only 8;"),
        (lambda model: model["filters"][1].update(size=(5, 6)), r"model\.filters\(2\)\.size is 5 x 6, .* only 6 x 6;"),
        (lambda model: model["rules"][0][0]["anchor"].fill([0, 0, 2]), r"model\S*\.anchor is at octave offset 2"),
    ],
)
def test_read_part_model_reports_unsupported_feature_without_blaming_file_type(tmp_path, modify_model, cause):
    model = to_release5(make_random_model(0))
    modify_model(model)
    scipy.io.savemat(tmp_path / "cat_final.mat", {"model": model})
    with pytest.raises(O2PError, match=rf"cat_final\.mat: {cause}.*detector=boxes") as raised:
        read_part_model(tmp_path / "cat_final.mat")
    assert "voc-release5" not in str(raised.value)


def test_read_part_model_names_invalid_file(tmp_path):
    path = tmp_path / "cat_final.mat"
    with pytest.raises(O2PError, match=r"cat_final\.mat: is missing"):
        read_part_model(path)
    scipy.io.savemat(path, {"masks": np.zeros(3)})
    with pytest.raises(O2PError, match=r"cat_final\.mat: model is missing: the file holds masks"):
        read_part_model(path)
    write_model(path, make_random_model(0))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(O2PError, match=r"cat_final\.mat: cannot be read"):
        read_part_model(path)


def test_detector_finds_aeroplane_in_original_and_flipped_image(shared):
    root, detector = shared / "VOCdevkit/VOC2007", PartDetector([read_part_model(shared / "dpm/aeroplane_final.mat")])
    image, objects = (
        read_image(root / "JPEGImages/000033.jpg"),
        read_objects(root / "Annotations/000033.xml", ["aeroplane"]),
    )
    (actual,), (flipped,) = detector.detect_objects(image), detector.detect_objects(image[:, ::-1])
    flipped[:, [1, 3]] = image.shape[1] - 1 - flipped[:, [3, 1]]
    assert compute_box_iou(actual[:1], objects[:, 1:]).max() > 0.7
    assert compute_box_iou(actual[:1], flipped[:1]) > 0.8
    assert flipped[0, 4] == pytest.approx(actual[0, 4], abs=0.3)

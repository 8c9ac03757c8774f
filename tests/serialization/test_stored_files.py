"""Files of every released format open and give the same results. Never regenerate these files."""

import json
from pathlib import Path

import numpy as np
import pytest

from o2p import Regions
from o2p.descriptors.region_descriptors import compute_fused_descriptors
from o2p.reporting.index import update_index
from o2p.segmenter import Model
from o2p.serialization.model import MODEL_FORMAT

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("version", [*range(1, MODEL_FORMAT + 1), "2-deep"])
def test_stored_model_reproduces_its_predictions(version):
    model, expected = Model.load(STORED / f"model-{version}.h5"), np.load(STORED / f"model-{version}-answers.npz")
    image, masks = expected["image"], expected["masks"]
    assert model.classes == ("background", "striped disc", "checked box", "dotted triangle")
    proposals, _, maps = model.score_segments(image)
    rows = compute_fused_descriptors(image, Regions.from_masks(masks), model.features, maps)
    np.testing.assert_allclose(model.score_descriptors(rows), expected["scores"], atol=0.01)
    stable_masks = masks[: 1 if model.head else 5]  # rounding in the network reorders lower-ranked proposals
    assert proposals.regions.compute_overlaps(Regions.from_masks(stable_masks)).max(axis=0).min() > 0.8
    assert np.mean(model.predict(image) == expected["labels"]) > 0.97


def test_stored_pixel_classifier_reproduces_its_predictions():
    model, expected = Model.load(STORED / "model-3-pixel.h5"), np.load(STORED / "model-3-pixel-answers.npz")
    assert list(model.pixel_classifier.inputs) == ["filters", "second_order", "patches", "fine_patches"]
    assert np.abs(model.predict_proba(expected["image"]) - expected["probabilities"]).mean() < 0.002


def test_index_reads_a_format_1_run_record(tmp_path):
    (tmp_path / "table1").mkdir()
    record = json.loads((STORED / "run-1.json").copy(tmp_path / "table1/run.json").read_bytes())
    with update_index(tmp_path):
        pass
    index = (tmp_path / "README.md").read_text()
    assert record["format"] == 1 and "(table1/table.md)" in index
    assert record["claims"][0]["published"] in index

"""`o2p classify` on the stored files of classifier format 1, which every later release must read."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from classification_fixtures import CLASSES, read_scores, write_class_directories

from o2p.cli import main
from o2p.io.hdf5 import read_arrays, write_arrays

STORED = Path(__file__).parents[1] / "stored"
PYRAMID_MODEL = f"--model={STORED / 'classifier-1-pyramid.h5'}"


@pytest.fixture
def images(tmp_path):
    return str(write_class_directories(tmp_path / "images", range(20, 26)))


@pytest.mark.parametrize("name", ["pyramid", "semantic"])
def test_classify_reproduces_stored_scores(name, images, capsys):
    assert main(["classify", images, f"--model={STORED / f'classifier-1-{name}.h5'}"]) == 0
    output = capsys.readouterr().out
    assert output.splitlines()[0].split(",") == ["image", "label", *(f"score_{name}" for name in sorted(CLASSES))]
    expected = read_scores(STORED / f"classifier-1-{name}-scores.csv")
    np.testing.assert_allclose(read_scores(io.StringIO(output)), expected, atol=0.01)


def test_classify_reports_unreadable_images_and_writes_the_rest(images, tmp_path, capsys):
    Path(images, "broken.png").write_text("not an image")
    assert main(["classify", images, "missing.jpg", PYRAMID_MODEL, f"--out={tmp_path / 'labels.csv'}"]) == 1
    errors = capsys.readouterr().err
    assert "broken.png: " in errors and "missing.jpg: is missing" in errors
    assert len(pd.read_csv(tmp_path / "labels.csv")) == 6


def test_classify_replaces_existing_file_only_with_overwrite(images, tmp_path, capsys):
    path = tmp_path / "labels.csv"
    path.write_text("user data")
    assert main(["classify", images, PYRAMID_MODEL, f"--out={path}"]) == 1
    assert "pass --overwrite" in capsys.readouterr().err and path.read_text() == "user data"
    assert main(["classify", images, PYRAMID_MODEL, f"--out={path}", "--overwrite"]) == 0
    assert len(pd.read_csv(path)) == 6


def test_commands_reject_model_of_other_kind(images, tmp_path, capsys):
    assert main(["classify", images, f"--model={STORED / 'model-2.h5'}"]) == 1
    assert "it is a segmentation model, for `o2p segment`" in capsys.readouterr().err
    assert main(["segment", images, PYRAMID_MODEL, f"--out={tmp_path / 'labels'}"]) == 1
    assert "it is an image classifier, for `o2p classify`" in capsys.readouterr().err
    assert main(["classify", images, PYRAMID_MODEL, f"--boxes={tmp_path}"]) == 1
    assert "the model was not trained on box lists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "arrays", "format_number", "message"),
    [
        ({}, {}, 2, "has format 2"),
        ({"type": "forest"}, {}, 1, 'settings.type is "forest"'),
        ({"step": 0}, {}, 1, "settings.step is 0"),
        ({"detector": "o2p"}, {}, 1, "settings is missing"),
        ({}, {"biases": np.zeros(2)}, 1, "biases is float64 of shape (2,)"),
    ],
)
def test_classify_names_invalid_model_entry(settings, arrays, format_number, message, images, tmp_path, capsys):
    entries = read_arrays(STORED / "classifier-1-semantic.h5", "classifier", 1)
    entries |= arrays | {"settings": json.dumps(json.loads(entries["settings"]) | settings)}
    write_arrays(tmp_path / "model.h5", entries, "classifier", format_number)
    assert main(["classify", images, f"--model={tmp_path / 'model.h5'}"]) == 1
    assert message in capsys.readouterr().err

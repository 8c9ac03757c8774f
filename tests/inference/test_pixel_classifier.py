"""The pixel classifier, through `Segmenter` and the commands."""

import json
from dataclasses import replace

import cv2
import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from scipy.special import softmax

import o2p
from o2p import cli
from o2p.descriptors.feature_maps import upsample_feature_map
from o2p.inference.pixel_classifier import RegionVotes
from o2p.inference.pixel_training import compute_sampling_weights, interpolate_map, sample_pixels
from o2p.io.images import read_labels
from o2p.learning.mlp import compute_logits
from o2p.segmenter import Model

PIXELS_ONLY = ["pixel.regions=false"]


def draw_dots(seed, shape=(96, 96)):
    """Return an image of bright dots with a radius of 2 pixels on noise, and its labels."""
    rng, labels = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    for centre in rng.integers(0, shape[::-1], (labels.size // 300, 2)):
        cv2.circle(labels, centre.tolist(), 2, 1, -1)
    return (rng.normal(60, 10, (*shape, 3)) + 120.0 * labels[..., None]).clip(0, 255).astype(np.uint8), labels


def compute_iou(actual, expected):
    return np.sum((actual == 1) & (expected == 1)) / np.sum((actual == 1) | (expected == 1))


@pytest.fixture(scope="module")
def dots():
    images, labels = zip(*map(draw_dots, range(4)), strict=True)
    return o2p.Segmenter("classic", overrides=["proposals.count=12"], n_jobs=1).fit(images, labels)


def test_small_objects_are_segmented_without_the_region_stage(dots):
    image, labels = draw_dots(9)
    assert compute_iou(dots.predict(image), labels) > 0.95 and not dots.model_.uses_regions
    assert len(dots.score_proposals(image).scores) > 0


def test_mosaic_is_tiled_at_the_training_scale(dots):
    image, labels = draw_dots(9, (500, 700))
    assert dots.model_.pixel_classifier.uses_absolute_scale(image) and compute_iou(dots.predict(image), labels) > 0.95


def test_enlarged_image_is_reduced_to_the_training_scale(dots):
    image, labels = (cv2.resize(array, None, fx=5, fy=5, interpolation=cv2.INTER_NEAREST) for array in draw_dots(9))
    assert (
        not dots.model_.pixel_classifier.uses_absolute_scale(image) and compute_iou(dots.predict(image), labels) > 0.8
    )


@pytest.mark.parametrize("shape", [(96, 96), (1, 1), (3, 400), (200, 130)])
def test_probabilities_sum_to_one_and_give_the_labels(dots, shape):
    image = draw_dots(9, shape)[0]
    probabilities = dots.predict_proba(image)
    np.testing.assert_allclose(probabilities.sum(axis=2), 1, atol=1e-5)
    np.testing.assert_array_equal(dots.classes_[probabilities.argmax(axis=2)], dots.predict(image))


def test_probabilities_equal_the_mlp_on_enlarged_features(dots):
    image, classifier = draw_dots(9, (90, 77))[0], replace(dots.model_.pixel_classifier, region_weight=0.5)
    extractor, rng = dots.model_.create_extractor(image), np.random.default_rng(0)
    maps = {source: extractor.compute_map(source, image, None) for source in classifier.inputs}
    votes = RegionVotes(rng.integers(5, size=image.shape[:2]), rng.normal(0, 9, (5, 2)).astype(np.float32))
    hidden = sum(upsample_feature_map(maps[name], image.shape) @ weights for name, weights in classifier.inputs.items())
    logits = compute_logits(classifier.layers, np.maximum(hidden + classifier.bias, 0))
    expected = softmax(logits + 0.5 * votes.log_probabilities[votes.superpixels], axis=2)
    np.testing.assert_allclose(classifier.compute_probabilities(maps, image.shape[:2], votes), expected, atol=1e-3)


def test_interpolate_map_matches_opencv():
    grid, positions = np.random.default_rng(0).random((4, 6, 3), np.float32), np.indices((19, 23)).reshape(2, -1)
    np.testing.assert_allclose(
        interpolate_map(grid, (19, 23), positions), cv2.resize(grid, (23, 19))[*positions], atol=1e-5
    )


def test_sample_pixels_skips_void_and_follows_the_class_weights():
    labels = np.repeat(np.array([0, 1, 255], np.uint8), [900, 100, 1000]).reshape(40, 50)
    frequencies = np.array([0.45, 0.05])
    counts = np.bincount(labels[*sample_pixels(labels, frequencies, 20_000, np.random.default_rng(0))])
    expected = frequencies * compute_sampling_weights(frequencies)
    np.testing.assert_allclose(counts, 20_000 * expected / expected.sum(), rtol=0.05)


def test_scribbles_on_one_image_train_the_default_recipe(small_network, tmp_path):
    def draw_halves(seed):
        labels = (np.indices((64, 80))[1] > 20 + 20 * seed).astype(np.uint8)
        noise = np.random.default_rng(seed).normal(0, 8, (64, 80, 3))
        return (np.array([[40, 90, 200], [200, 120, 40]])[labels] + noise).clip(0, 255).astype(np.uint8), labels

    image, labels = draw_halves(1)
    scribbles = np.full_like(labels, 255)
    scribbles[20:23, 4:34], scribbles[40:43, 46:76] = 0, 1
    o2p.Segmenter(class_names=["sky", "land"], n_jobs=1).fit([image], [scribbles]).save(tmp_path / "model.h5")
    segmenter = o2p.Segmenter.load(tmp_path / "model.h5")
    assert segmenter.model_.backbone and segmenter.score(*zip(draw_halves(0), draw_halves(2), strict=True)) > 0.9
    with pytest.raises(o2p.O2PError, match="no region stage"):
        segmenter.score_proposals(image)


def test_objects_too_small_for_any_region_are_learned():
    image, labels = np.full((40, 1500, 3), 60, np.uint8), np.zeros((40, 1500), np.uint8)
    image[19:22, 99:102], labels[19:22, 99:102] = 200, 1
    images, masks = ([np.roll(array, 300 * index, axis=1) for index in range(3)] for array in (image, labels))
    segmenter = o2p.Segmenter("classic", overrides=["proposals.count=5"], n_jobs=1).fit(images[:2], masks[:2])
    assert compute_iou(segmenter.predict(images[2]), masks[2]) > 0.5


def test_large_training_image_is_sampled_in_tiles(monkeypatch):
    monkeypatch.setattr("o2p.inference.resolution._MAX_UNTILED_SIDE", 128)
    monkeypatch.setattr("o2p.inference.resolution._TILE_SIDE", 96)
    image, labels = draw_dots(0, (200, 260))
    segmenter = o2p.Segmenter("classic", n_jobs=1).fit([image], [labels])
    image, labels = draw_dots(1, (200, 260))
    assert (
        segmenter.model_.pixel_classifier.resolution.tile_side == 96
        and compute_iou(segmenter.predict(image), labels) > 0.95
    )


def test_segment_writes_probabilities_and_refuses_too_many(dots, o2p_command, tmp_path, monkeypatch):
    dots.save(tmp_path / "model.h5")
    Image.fromarray(image := draw_dots(9, (96, 80))[0]).save(tmp_path / "a.png")
    arguments = "segment", "a.png", "--model", "model.h5", "--probabilities", "--out"
    o2p_command(*arguments, "out")
    bands = tifffile.imread(tmp_path / "out/probabilities/a.tif")
    np.testing.assert_array_equal(np.moveaxis(bands, 0, 2), dots.predict_proba(image))
    np.testing.assert_array_equal(bands.argmax(axis=0), read_labels(tmp_path / "out/a.png"))
    assert "up to date" in o2p_command(*arguments, "out")
    monkeypatch.setattr("o2p.segmenter.MAX_PROBABILITY_COUNT", 1000)
    assert "a.png: the probabilities of 80 x 96" in o2p_command(*arguments, "other", fails=True)[0]


def test_segment_reports_its_scaling_and_accepts_another(dots, capsys, tmp_path):
    dots.save(tmp_path / "model.h5")
    image, labels = draw_dots(9, (400, 400))
    Image.fromarray(image).save(tmp_path / "a.png")
    arguments = ["segment", f"{tmp_path}/a.png", f"--model={tmp_path}/model.h5", f"--out={tmp_path}/out"]
    assert cli.main(arguments) == 0 and "their pixel size" in capsys.readouterr().err
    assert compute_iou(read_labels(tmp_path / "out/a.png"), labels) > 0.95
    assert cli.main([*arguments, "--scaling=relative"]) == 0 and not capsys.readouterr().err
    assert compute_iou(read_labels(tmp_path / "out/a.png"), labels) < 0.8


@pytest.mark.parametrize(("key", "value"), [("sources", ["other"]), ("tile_side", 0), ("scaling", "other")])
def test_invalid_pixel_settings_are_rejected(dots, key, value):
    entries = dots.model_.to_arrays()
    entries["pixel/settings"] = json.dumps(json.loads(entries["pixel/settings"]) | {key: value})
    with pytest.raises(o2p.O2PError, match=f"pixel/settings.{key}"):
        Model.from_arrays(entries)


def write_dots(root, image_count):
    for name, index in (("images", 0), ("masks", 1)):
        (root / name).mkdir(parents=True)
        for seed in range(image_count):
            Image.fromarray(draw_dots(seed)[index]).save(root / name / f"{seed}.png")


def test_run_and_evaluation_agree_without_a_region_stage(o2p_command, tmp_path):
    write_dots(tmp_path / "set", 5)
    overrides = "experiment=custom", "recipe=classic", "data.root=set", "compute.workers=1", *PIXELS_ONLY
    o2p_command("run", *overrides, "out=run")
    o2p_command("evaluate", "run/model.h5", "compute.workers=1", "out=evaluated")
    table = pd.read_csv(tmp_path / "run/table.csv")
    assert table["Dice"].min() > 95 and table.equals(pd.read_csv(tmp_path / "evaluated/table.csv"))
    with h5py.File(tmp_path / "run/model.h5") as file:
        assert "weights" not in file


def test_domains_reports_each_dataset_and_component(small_network, o2p_command, tmp_path):
    write_dots(tmp_path / "sets/dots", 5)
    o2p_command(
        "run",
        "experiment=domains",
        "data.root=sets",
        "proposals.count=8",
        "inference.folds=2",
        "compute.workers=1",
        "out=out",
    )
    table, components = (pd.read_csv(tmp_path / f"out/{name}.csv", index_col=0) for name in ("table", "components"))
    assert list(table.index) == ["dots", "mean"] and table[["default", "recipe=classic"]].min(axis=None) > 95
    assert "random forest" not in table and components["dots"].idxmax() == "filter responses"

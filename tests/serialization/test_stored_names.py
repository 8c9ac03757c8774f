"""The stored names and column order of each format. Changing one requires a new format and a migration."""

import json
from pathlib import Path

import pytest

from o2p.descriptors.region_descriptors import Features
from o2p.io.hdf5 import read_arrays
from o2p.segmenter import Model, load_bundled_generator
from o2p.serialization.generator import write_generator_file

STORED = Path(__file__).parents[1] / "stored"
FOREST_NAMES = [
    *("boundaries_0", "boundaries_1", "boundaries_2", "boundaries_3", "boundaries_4", "boundaries_5", "boundaries_6"),
    *("foreground", "ranker"),
]
FOREST_ENTRIES = {f"{forest}/{array}" for forest in FOREST_NAMES for array in ("features", "thresholds", "leaves")}
COMMON_ENTRIES = {"settings", "weights", "offsets"} | {f"generator/{name}" for name in FOREST_ENTRIES}
VOTER_ENTRIES = {"voter/hidden", "voter/output"}
HEAD_ENTRIES = {"head/mean", "head/components", "head/weights", "head/bias"}
SETTINGS_1 = {"classes", "threshold", "proposals", "features", "inference"}
SETTINGS_2 = SETTINGS_1 | {"variety", "guided", "dense"}
SETTINGS_3 = SETTINGS_2 | {"dinov2_sha256"}
CLASSIC_BLOCKS = [["esift_f", 10296], ["esift_g", 10296], ["emsift_f", 10296], ["elbp_f", 2701]]
DEEP_BLOCKS = [["patch_f", 10296], ["patch_mean", 1152]]
SEGMENT_COLUMNS = [
    *("sharp_max_score", "smooth_max_score", "smooth_max_margin", "vote_fraction", "image_max_score", "voted_score"),
    *("foreground_logit", "log_total_quality"),
]
PROBE_COLUMNS = [
    *("class_logit", "class_probability", "background_logit", "log_area_fraction", "voted_mean_probability"),
    *("voted_pooled_probability", "narrow_similarity_logit", "wide_similarity_logit", "log_class_area"),
    *("image_max_logit", "class_confidence"),
]


def read_expected_generator_columns(guided):
    columns = json.loads((STORED / "generator-columns.json").read_text())["guided" if guided else "unguided"]
    return {forest: names.split() for forest, names in columns.items()}


@pytest.mark.parametrize(
    ("name", "optional_entries", "expected_settings"),
    [
        ("model-1.h5", set(), SETTINGS_1),
        ("model-2.h5", VOTER_ENTRIES, SETTINGS_2),
        ("model-2-deep.h5", VOTER_ENTRIES | HEAD_ENTRIES, SETTINGS_2),
        ("model-3.h5", VOTER_ENTRIES | {"columns"}, SETTINGS_3),
    ],
)
def test_model_keys_are_stable(name, optional_entries, expected_settings):
    stored_entries, encoded_entries = read_arrays(STORED / name, "model", 3), Model.load(STORED / name).to_arrays()
    assert set(stored_entries) == COMMON_ENTRIES | optional_entries
    assert set(json.loads(stored_entries["settings"])) == expected_settings
    assert set(encoded_entries) == COMMON_ENTRIES | optional_entries | {"columns"} | (
        {"backbone"} if "deep" in name else set()
    )
    settings = json.loads(encoded_entries["settings"])
    assert set(settings) == SETTINGS_3
    assert set(settings["features"]) == {"descriptors", "pooling", "colour", "geometry", "power", "sift"}
    assert settings["inference"] == (None if optional_entries else {"max_segments": 3, "step": 0.02})


@pytest.mark.parametrize(
    ("name", "guided", "expected_columns"),
    [
        ("model-1.h5", False, {"descriptors": CLASSIC_BLOCKS}),
        ("model-2.h5", False, {"descriptors": CLASSIC_BLOCKS, "voting": SEGMENT_COLUMNS}),
        ("model-2-deep.h5", True, {"descriptors": DEEP_BLOCKS, "voting": PROBE_COLUMNS + SEGMENT_COLUMNS}),
    ],
)
def test_model_columns_are_stable(name, guided, expected_columns):
    columns = json.loads(Model.load(STORED / name).to_arrays()["columns"])
    assert columns == expected_columns | read_expected_generator_columns(guided)


def test_descriptor_block_order_is_stable():
    names = [name for name, _ in CLASSIC_BLOCKS + DEEP_BLOCKS]
    assert list(Features(descriptors=tuple(reversed(names))).get_dims()) == names


@pytest.mark.parametrize("guided", [False, True])
def test_generator_keys_and_columns_are_stable(guided, tmp_path):
    write_generator_file(tmp_path / "generator.h5", load_bundled_generator(guided), guided)
    entries = read_arrays(tmp_path / "generator.h5", "generator", 2)
    assert set(entries) == FOREST_ENTRIES | {"columns"}
    assert json.loads(entries["columns"]) == read_expected_generator_columns(guided)

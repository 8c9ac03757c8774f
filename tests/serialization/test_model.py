import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from o2p import O2PError
from o2p.io.hdf5 import read_arrays, write_arrays
from o2p.segmenter import Model, load_bundled_generator
from o2p.serialization.generator import encode_generator, read_generator_file, write_generator_file

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def deep_entries():
    return Model.load(STORED / "model-2-deep.h5").to_arrays()


def assert_load_fails(path, message):
    with pytest.raises(O2PError) as error:
        Model.load(path)
    (line,) = str(error.value).splitlines()
    assert line.startswith(str(path)) and message in line


def assert_entries_are_rejected(entries, directory, message, format_number=3):
    write_arrays(directory / "model.h5", entries, "model", format_number)
    assert_load_fails(directory / "model.h5", message)


@pytest.mark.parametrize("name", ["model-1.h5", "model-2.h5", "model-2-deep.h5"])
def test_save_preserves_the_content_of_an_earlier_format(name, tmp_path):
    original = read_arrays(STORED / name, "model", 2)
    Model.load(STORED / name).save(tmp_path / name)
    saved = Model.load(tmp_path / name).to_arrays()
    assert json.loads(original.pop("settings")).items() <= json.loads(saved["settings"]).items()
    np.testing.assert_equal({key: saved[key] for key in original}, original)


def test_load_migrates_format_1_settings():
    model = Model.load(STORED / "model-1.h5")
    assert (model.variety, model.guided, model.dense, model.head) == ("low", False, False, None)


def test_load_names_any_missing_or_misshapen_entry(deep_entries, tmp_path):
    for name, value in deep_entries.items():
        remaining = {key: entry for key, entry in deep_entries.items() if key != name}
        if name != "backbone":  # it is optional
            assert_entries_are_rejected(remaining, tmp_path, f"{name} is missing")
        if not isinstance(value, str):
            assert_entries_are_rejected(remaining | {name: value[1:]}, tmp_path, "of shape")


@pytest.mark.parametrize("group", ["head/", "voter/"])
def test_load_rejects_a_missing_group_in_format_2(group, tmp_path):
    entries = read_arrays(STORED / "model-2-deep.h5", "model", 2)
    entries = {name: value for name, value in entries.items() if not name.startswith(group)}
    assert_entries_are_rejected(entries, tmp_path, group, format_number=2)


def test_load_names_any_missing_or_mistyped_setting(deep_entries, tmp_path):
    settings = json.loads(deep_entries["settings"])
    for key in settings:
        remaining = {name: value for name, value in settings.items() if name != key}
        for invalid_settings in remaining, remaining | {key: [[]]}:
            entries = deep_entries | {"settings": json.dumps(invalid_settings)}
            assert_entries_are_rejected(entries, tmp_path, f"settings.{key} is ")


@pytest.mark.parametrize(
    ("name", "old_text", "new_text", "message"),
    [
        ("settings", "}", "", "settings is invalid JSON"),
        ("settings", '"proposals": 12', '"proposals": 0', "settings.proposals is 0"),
        ("settings", '"high"', '"medium"', 'settings.variety is "medium"'),
        ("settings", '"log2avg"', '"unknown"', "unknown"),
        ("settings", '"power": 0.75', '"power": "x"', 'settings.features.power is "x"'),
        ("settings", '"dense"', '"extra": 1, "dense"', 'a key of settings is "extra"'),
        ("settings", "ae1e99fc", "00000000", "that of facebook/dinov2-small"),
        ("columns", '"patch_f"', '"esift_f"', "columns.descriptors[0]"),
        ("columns", '"voting": [', '"voting": ["extra", ', 'columns.voting[0] is "extra"'),
    ],
)
def test_load_rejects_an_invalid_json_entry(deep_entries, tmp_path, name, old_text, new_text, message):
    entries = deep_entries | {name: deep_entries[name].replace(old_text, new_text)}
    assert_entries_are_rejected(entries, tmp_path, message)


def test_load_rejects_an_out_of_range_feature_index(deep_entries, tmp_path):
    name = "generator/ranker/features"
    assert_entries_are_rejected(deep_entries | {name: np.full_like(deep_entries[name], 255)}, tmp_path, "is 255")


@pytest.mark.parametrize("change", ["weight", "deleted_generator"])
def test_load_rejects_a_modified_file(change, tmp_path):
    path = (STORED / "model-3.h5").copy_into(tmp_path)
    with h5py.File(path, "r+") as file:
        if change == "weight":
            file["weights"][0, 0] += 1
        else:
            del file["generator"]
    assert_load_fails(path, "is damaged or was modified")


@pytest.mark.parametrize("guided", [False, True])
def test_generator_file_round_trip_checks_columns(guided, tmp_path):
    generator, path = load_bundled_generator(guided), tmp_path / "generator.h5"
    write_generator_file(path, generator, guided)
    np.testing.assert_equal(encode_generator(read_generator_file(path, guided)), encode_generator(generator))
    with pytest.raises(O2PError, match=r"columns\.boundaries"):
        read_generator_file(path, not guided)

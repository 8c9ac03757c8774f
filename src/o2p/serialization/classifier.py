"""What the stored forms of both image classifiers share: the file kind, the format and the common settings."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from o2p.io.hdf5 import write_arrays
from o2p.serialization.schema import Entries, KeyTable, check_keys, check_value, get_json_object

CLASSIFIER_KIND = "classifier"
CLASSIFIER_FORMAT = 1
NUMBER = (float, int)
_COMMON_KEYS: KeyTable = {"type": (str,), "classes": (list,)}


def write_classifier_file(path: Path, settings: Mapping[str, Any], arrays: Entries) -> None:
    """Write the JSON object `settings` and the entries `arrays` to `path` in `CLASSIFIER_FORMAT`, atomically."""
    # Trained weights hardly compress.
    write_arrays(path, {"settings": json.dumps(settings), **arrays}, CLASSIFIER_KIND, CLASSIFIER_FORMAT)


def get_settings(entries: Entries, key_table: KeyTable) -> dict[str, Any]:
    """Return the entry `settings`, which must have `type`, `classes` and exactly the other keys of `key_table`."""
    settings = get_json_object(entries, "settings")
    check_keys("settings", settings, {**_COMMON_KEYS, **key_table})
    check_names("settings.classes", settings["classes"], 1)
    return settings


def check_names(key: str, names: list[Any], min_count: int) -> None:
    """Check that the JSON list `names`, called `key`, holds at least `min_count` strings and nothing else."""
    is_valid = len(names) >= min_count and all(isinstance(name, str) for name in names)
    check_value(key, names, is_valid, f"at least {min_count} names")

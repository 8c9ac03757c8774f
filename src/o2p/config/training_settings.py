"""The settings that determine a trained model, as a model file records them, and their conversion to overrides."""

import json
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from o2p.config.composition import find_group_files
from o2p.config.fields import get_value, is_setting_used, list_settings, set_value
from o2p.config.loading import load_config
from o2p.config.schemas import RunConfig, SegmentationConfig

_SECTIONS = ("proposals.", "features.", "pca.", "train.", "inference.", "pixel.", "boxes.")
_OTHER_KEYS = ("seed", "data.class_of_255", "data.void", "data.bands", "data.intensity_range")
_BACKEND_KEYS = ("features.sift", "features.device")  # these change only the rounding


def get_training_settings(config: RunConfig) -> dict[str, Any]:
    """Return the values in `config` that training reads, by dotted key, without paths."""
    return {
        key: get_value(config, key)
        for key, setting in list_settings(SegmentationConfig).items()
        if (key.startswith(_SECTIONS) or key in _OTHER_KEYS)
        and key not in _BACKEND_KEYS
        and not setting.constraints.is_path
        and (key in _OTHER_KEYS or is_setting_used(config, setting))
    }


def find_recipe_and_overrides(settings: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Return the recipe of `experiment=custom` that needs the fewest overrides to give `settings`, with those.

    The seed is left out, as are keys that this release does not have.
    """
    known = {
        key: value for key, value in settings.items() if key in list_settings(SegmentationConfig) and key != "seed"
    }
    candidates = []
    for recipe in sorted(find_group_files("recipe")):
        default = load_config(["experiment=custom", f"recipe={recipe}"])
        config = deepcopy(default)
        for key, value in known.items():
            set_value(config, key, value)
        changed = {
            key: value for key, value in get_training_settings(config).items() if value != get_value(default, key)
        }
        candidates.append((recipe, [text for item in changed.items() for text in _format_overrides(*item)]))
    return min(candidates, key=lambda candidate: len(candidate[1]))


def _format_overrides(key: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        return [text for name, element in value.items() for text in _format_overrides(f"{key}.{name}", element)]
    return [f"{key}=" + json.dumps(value, separators=(",", ":")).replace('"', "")]

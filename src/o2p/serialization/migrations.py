"""Migrations of a model's `settings` from each released format to the next. Their values never change."""

from typing import Any

# Format number -> the keys that it added, with the values that all earlier formats imply.
_ADDED_SETTINGS: dict[int, dict[str, Any]] = {
    2: {"variety": "low", "guided": False, "dense": False},
    3: {"dinov2_sha256": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"},
}


def migrate_model_settings(settings: dict[str, Any], format_number: int) -> dict[str, Any]:
    """Return `settings`, stored in `format_number`, with the keys of the current format."""
    for later_format, added_settings in _ADDED_SETTINGS.items():
        if later_format > format_number:
            settings = added_settings | settings
    return settings

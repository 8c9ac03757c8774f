"""The stored form of what a model was trained with: its settings and the digests of its images."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from o2p.serialization.schema import Entries, check_value, get_json_object


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """Either field is None in a model that does not record it, such as one of format 1 or 2."""

    settings: dict[str, Any] | None = None  # by dotted config key
    image_digests: np.ndarray | None = None  # sorted uint64 `compute_pixel_digest` values


def encode_training_record(record: TrainingRecord) -> dict[str, Any]:
    """Return the optional entries `training/settings` (JSON) and `training/image_digests` of a model file."""
    entries: dict[str, Any] = {}
    if record.settings is not None:
        entries["training/settings"] = json.dumps(record.settings, sort_keys=True)
    if record.image_digests is not None:
        entries["training/image_digests"] = record.image_digests
    return entries


def decode_training_record(entries: Entries) -> TrainingRecord:
    """Invert `encode_training_record`. Raises `O2PError` if an entry is invalid."""
    settings = get_json_object(entries, "training/settings") if "training/settings" in entries else None
    if (digests := entries.get("training/image_digests")) is not None:
        digests = np.asarray(digests)
        is_valid = digests.dtype == np.uint64 and digests.ndim == 1
        check_value("training/image_digests", f"{digests.dtype} {digests.shape}", is_valid, "a uint64 vector")
    return TrainingRecord(settings, digests)

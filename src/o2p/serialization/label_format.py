"""The stored form of the values and colours of a model's classes."""

import json

from o2p.serialization.schema import Entries, KeyTable, check_keys, check_value, get_json_object
from o2p.structures.label_format import LabelFormat

_KEYS: KeyTable = {"mode": (str,), "values": (list,), "colours": (list,)}
_VALUE_RANGES = {"P": range(256), "L": range(256), "I": range(-(2**31), 2**31), "RGB": range(-(2**31), 2**31)}


def encode_label_format(label_format: LabelFormat | None) -> dict[str, str]:
    """Return the optional JSON entry `label_format` of a model file."""
    if label_format is None:
        return {}
    fields = {"mode": label_format.mode, "values": label_format.values, "colours": label_format.colours}
    return {"label_format": json.dumps(fields)}


def decode_label_format(entries: Entries, class_count: int) -> LabelFormat | None:
    """Return the `label_format` of `entries` for `class_count` classes, or None. Raises `O2PError` if it is invalid."""
    if "label_format" not in entries:
        return None
    fields = get_json_object(entries, "label_format")
    check_keys("label_format", fields, _KEYS)
    check_value("label_format.mode", fields["mode"], fields["mode"] in _VALUE_RANGES, "P, L, I or RGB")
    for key, allowed in (("values", _VALUE_RANGES[fields["mode"]]), ("colours", range(1 << 24))):
        is_valid = len(fields[key]) == class_count + 1 and all(type(x) is int and x in allowed for x in fields[key])
        expected = f"{class_count + 1} integers from {allowed[0]} to {allowed[-1]}"
        check_value(f"label_format.{key}", fields[key], is_valid, expected)
    return LabelFormat(fields["mode"], tuple(fields["values"]), tuple(fields["colours"]))

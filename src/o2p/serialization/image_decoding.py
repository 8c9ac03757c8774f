"""The stored form of a model's image decoding: the optional entry `image_decoding`."""

import json
from types import NoneType

from o2p.serialization.schema import Entries, KeyTable, check_keys, check_value, get_json_object
from o2p.structures.rasters import ImageDecoding

_ENTRY_NAME = "image_decoding"
_KEYS: KeyTable = {"bands": (list,), "intensity_range": (list, NoneType), "sample_type": (str, NoneType)}


def encode_image_decoding(decoding: ImageDecoding) -> dict[str, str]:
    """Return the entry for `decoding` by its stored name, or no entry for the default decoding."""
    if decoding == ImageDecoding():
        return {}
    values = {"bands": decoding.bands, "intensity_range": decoding.intensity_range, "sample_type": decoding.sample_type}
    return {_ENTRY_NAME: json.dumps(values)}


def decode_image_decoding(entries: Entries) -> ImageDecoding:
    """Return the decoding stored in a model's `entries`, or the default. An invalid entry raises `O2PError`."""
    if _ENTRY_NAME not in entries:
        return ImageDecoding()
    values = get_json_object(entries, _ENTRY_NAME)
    check_keys(_ENTRY_NAME, values, _KEYS)
    names, limits = (f"{_ENTRY_NAME}.bands", f"{_ENTRY_NAME}.intensity_range"), values["intensity_range"]
    check_value(names[1], limits, all(isinstance(limit, int | float) for limit in limits or ()), "two numbers")
    decoding = ImageDecoding.from_options(values["bands"], limits, names)
    return ImageDecoding(decoding.bands, decoding.intensity_range, values["sample_type"])

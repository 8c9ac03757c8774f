"""The stored form of a pixel classifier and of a backbone: a model's optional `pixel` and `backbone` entries."""

import json
from typing import Any

from o2p.descriptors.pixel_features import PATCH_SOURCES, PIXEL_SOURCES, get_source_dims
from o2p.features.dinov2 import Backbone
from o2p.inference.pixel_classifier import SCALINGS, STATISTICS_DIMS, PixelClassifier
from o2p.inference.resolution import Resolution
from o2p.io.backbones import DEFAULT_BACKBONE, HUB_REVISIONS, get_portable_backbone
from o2p.serialization.schema import Entries, KeyTable, check_keys, check_value, get_array, get_json_object

_BACKBONE_KEYS: KeyTable = {"name": (str,), "dims": (int,), "precision": (str,)}
_PIXEL_KEYS: KeyTable = {
    "sources": (list,),
    "layer_count": (int,),
    "side": (int,),
    "tile_side": (int,),
    "training_sides": (list,),
    "region_weight": (float,),
    "scaling": (str,),
}


def encode_backbone(backbone: Backbone | None) -> dict[str, str]:
    """Return the entry `backbone`. Its digest is in the model's `settings`."""
    if backbone is None:
        return {}
    name = get_portable_backbone(backbone).name
    return {"backbone": json.dumps({"name": name, "dims": backbone.dims, "precision": backbone.precision})}


def decode_backbone(entries: Entries, sha256: str | None) -> Backbone:
    """Return the backbone with the digest `sha256`. Without the entry, that is the default one in float32."""
    default: dict[str, Any] = {"name": DEFAULT_BACKBONE.name, "dims": DEFAULT_BACKBONE.dims, "precision": "float32"}
    fields = get_json_object(entries, "backbone") if "backbone" in entries else default
    check_keys("backbone", fields, _BACKBONE_KEYS)
    check_value(
        "backbone.precision", fields["precision"], fields["precision"] in ("int8", "float32"), "int8 or float32"
    )
    # The digest becomes part of a file name.
    check_value("settings.dinov2_sha256", sha256, len(sha256 or "") == 64 and str(sha256).isalnum(), "a SHA-256 digest")
    expected = {pinned.name: pinned.sha256 for pinned in HUB_REVISIONS}.get(fields["name"], sha256)
    check_value("settings.dinov2_sha256", sha256, sha256 == expected, f"{expected}, that of {fields['name']}")
    return Backbone(fields["name"], str(sha256), fields["dims"], fields["precision"])


def encode_pixel_classifier(classifier: PixelClassifier | None) -> dict[str, Any]:
    """Return the entries `pixel/...` of `classifier`."""
    if classifier is None:
        return {}
    resolution = classifier.resolution
    settings = {
        "sources": list(classifier.inputs),
        "layer_count": len(classifier.layers),
        "side": resolution.side,
        "tile_side": resolution.tile_side,
        "training_sides": resolution.training_sides,
        "region_weight": float(classifier.region_weight),
        "scaling": classifier.scaling,
    }
    return {
        "pixel/settings": json.dumps(settings),
        "pixel/bias": classifier.bias,
        "pixel/statistics": classifier.statistics,
        **{f"pixel/inputs/{source}": weights for source, weights in classifier.inputs.items()},
        **{f"pixel/layers/{index}": layer for index, layer in enumerate(classifier.layers)},
    }


def reads_patches(entries: Entries) -> bool:
    """Return whether `entries` hold a pixel classifier that needs a backbone."""
    return any(f"pixel/inputs/{source}" in entries for source in PATCH_SOURCES)


def decode_pixel_classifier(entries: Entries, class_count: int, backbone: Backbone | None) -> PixelClassifier | None:
    """Invert `encode_pixel_classifier`, for `class_count` classes. Raises `O2PError` if an entry is invalid."""
    if not any(name.startswith("pixel/") for name in entries):
        return None
    settings = get_json_object(entries, "pixel/settings")
    check_keys("pixel/settings", settings, _PIXEL_KEYS)
    sources, sides = settings["sources"], settings["training_sides"]
    for key, is_valid, expected in (
        ("sources", bool(sources) and all(source in PIXEL_SOURCES for source in sources), f"some of {PIXEL_SOURCES}"),
        ("layer_count", settings["layer_count"] >= 1, "an integer >= 1"),
        ("tile_side", 1 <= settings["tile_side"] <= settings["side"], "an integer from 1 to side"),
        ("training_sides", len(sides) == 3 and all(type(side) is int and side > 0 for side in sides), "3 lengths"),
        ("region_weight", 0 <= settings["region_weight"] <= 1, "a number from 0 to 1"),
        ("scaling", settings["scaling"] in SCALINGS, " or ".join(SCALINGS)),
    ):
        check_value(f"pixel/settings.{key}", settings[key], is_valid, expected)
    bias, token_dims = get_array(entries, "pixel/bias", (None,)), backbone.dims if backbone else 0
    layers, width = [], len(bias)
    for index in range(settings["layer_count"]):
        shape = width + 1, class_count if index == settings["layer_count"] - 1 else None
        layers.append(get_array(entries, f"pixel/layers/{index}", shape))
        width = layers[-1].shape[1]
    return PixelClassifier(
        resolution=Resolution(settings["side"], settings["tile_side"], tuple(sides)),
        inputs={
            source: get_array(entries, f"pixel/inputs/{source}", (get_source_dims(source, token_dims), len(bias)))
            for source in sources
        },
        bias=bias,
        layers=layers,
        region_weight=settings["region_weight"],
        scaling=settings["scaling"],
        statistics=get_array(entries, "pixel/statistics", (2, STATISTICS_DIMS)),
    )

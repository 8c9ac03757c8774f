"""The stored form of a segmentation model."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from types import NoneType
from typing import Any, Self

import numpy as np

from o2p.descriptors.feature_maps import REDUCED_PATCH_DIMS, LinearProbeHead
from o2p.descriptors.region_descriptors import Features
from o2p.features.dinov2 import Backbone
from o2p.inference.greedy import GreedyInference
from o2p.inference.pixel_classifier import PixelClassifier
from o2p.inference.voting import VOTING_FEATURE_NAMES, VotingMLP
from o2p.io.hdf5 import write_arrays
from o2p.proposals.generator import ProposalGenerator
from o2p.registry import Extension, get_extension
from o2p.serialization.generator import check_feature_indices, decode_generator, encode_generator, get_generator_columns
from o2p.serialization.image_decoding import decode_image_decoding, encode_image_decoding
from o2p.serialization.label_format import decode_label_format, encode_label_format
from o2p.serialization.migrations import migrate_model_settings
from o2p.serialization.pixel_classifier import (
    decode_backbone,
    decode_pixel_classifier,
    encode_backbone,
    encode_pixel_classifier,
    reads_patches,
)
from o2p.serialization.schema import (
    Entries,
    KeyTable,
    check_columns,
    check_keys,
    check_value,
    get_array,
    get_json_object,
    load_entries,
)
from o2p.serialization.training_record import TrainingRecord, decode_training_record, encode_training_record
from o2p.structures.label_format import LabelFormat
from o2p.structures.rasters import ImageDecoding

MODEL_FORMAT = 3
_FILE_PROPOSAL_SOURCE = "files"  # a built-in `proposals.type`, so no extension has this name
_NUMBER = (float, int)
_SETTINGS_KEYS: KeyTable = {
    "classes": (list,),
    "threshold": _NUMBER,
    "proposals": (int,),
    "variety": (str,),
    "guided": (bool,),
    "dense": (bool,),
    "features": (dict,),
    "inference": (dict, NoneType),
    "dinov2_sha256": (str, NoneType),
}
_FEATURES_KEYS: KeyTable = {
    "descriptors": (list,),
    "pooling": (str,),
    "colour": (bool,),
    "geometry": (bool,),
    "power": _NUMBER,
    "sift": (str,),
}
_INFERENCE_KEYS: KeyTable = {"max_segments": (int,), "step": _NUMBER}


@dataclass(frozen=True, eq=False)
class ModelParameters:
    """Everything that a model file stores."""

    classes: tuple[str, ...]  # including the background
    weights: np.ndarray  # (classes - 1, fused dims) float32
    offsets: np.ndarray  # (classes - 1,) float32; -inf for a class without training examples
    threshold: float
    proposals: int
    features: Features
    inference: GreedyInference | VotingMLP | None  # None if there is no region stage
    generator: ProposalGenerator | None = None  # None selects the bundled generator
    variety: str = "low"
    guided: bool = False
    dense: bool = False  # whether voting uses the linear probe's features
    head: LinearProbeHead | None = None  # required for DINOv2 features in the region stage
    backbone: Backbone | None = None  # required by `head`, and by a pixel classifier that reads patches
    pixel_classifier: PixelClassifier | None = None
    proposal_extension: Extension | None = None  # replaces the generator; only its registered name is stored
    requires_proposals: bool = False  # trained on proposal files, so the caller supplies each image's proposals
    decoding: ImageDecoding = field(default_factory=ImageDecoding)  # the bands and intensity range of its images
    label_format: LabelFormat | None = None  # None if label maps hold class indices, in VOC's palette
    training: TrainingRecord = field(default_factory=TrainingRecord)

    @classmethod
    def create_without_regions(cls, classes: tuple[str, ...], **fields: Any) -> Self:
        """Return a model of `classes` with the optional `fields`, whose region stage is empty."""
        offsets = np.full(len(classes) - 1, -np.inf, np.float32)
        return cls(classes, np.zeros((len(offsets), 0), np.float32), offsets, 0, 1, Features(), None, **fields)


def _get_voting_columns(dense: bool) -> list[str]:
    return [*(VOTING_FEATURE_NAMES["probe"] if dense else ()), *VOTING_FEATURE_NAMES["segment"]]


def _get_model_columns(model: ModelParameters) -> dict[str, list[Any]]:
    """Return the feature columns that the arrays of `model` index. Descriptor blocks are [name, length] pairs."""
    columns: dict[str, list[Any]] = {
        "descriptors": [[name, int(dims)] for name, dims in model.features.get_dims().items()]
    }
    if isinstance(model.inference, VotingMLP):
        columns["voting"] = _get_voting_columns(model.dense)
    if model.generator:
        columns |= get_generator_columns(model.guided)
    return columns


def encode_model(model: ModelParameters) -> dict[str, Any]:
    """Return the entries of `model` in `MODEL_FORMAT`: arrays and JSON strings, by stored name."""
    settings = {
        "classes": model.classes,
        "threshold": float(model.threshold),
        "proposals": int(model.proposals),
        "variety": model.variety,
        "guided": bool(model.guided),
        "dense": bool(model.dense),
        "features": {
            "descriptors": model.features.descriptors,
            "pooling": model.features.pooling,
            "colour": bool(model.features.colour),
            "geometry": bool(model.features.geometry),
            "power": model.features.power,
            "sift": "numba",  # both backends give the same descriptors, and this one is always installed
        },
        "inference": None,
        "dinov2_sha256": model.backbone.sha256 if model.backbone else None,
    }
    entries: dict[str, Any] = {"weights": model.weights, "offsets": model.offsets} if model.inference else {}
    if isinstance(model.inference, GreedyInference):
        settings["inference"] = {"max_segments": model.inference.max_segments, "step": model.inference.step}
    elif model.inference:
        entries |= {"voter/hidden": model.inference.hidden, "voter/output": model.inference.output}
    if model.head:
        entries |= {
            "head/mean": model.head.mean,
            "head/components": model.head.components,
            "head/weights": model.head.weights,
            "head/bias": model.head.bias,
        }
    if model.proposal_extension:
        entries["proposal_source"] = model.proposal_extension.name
    elif model.requires_proposals:
        entries["proposal_source"] = _FILE_PROPOSAL_SOURCE
    if model.generator:
        entries |= encode_generator(model.generator, "generator/")
    entries |= encode_image_decoding(model.decoding) | encode_label_format(model.label_format)
    entries |= encode_training_record(model.training) | encode_backbone(model.backbone)
    entries |= encode_pixel_classifier(model.pixel_classifier)
    return entries | {"settings": json.dumps(settings), "columns": json.dumps(_get_model_columns(model))}


def decode_model[T: ModelParameters](entries: Entries, model_class: type[T], format_number: int = MODEL_FORMAT) -> T:
    """Return the `model_class` instance for `entries` of `format_number`. An invalid entry raises `O2PError`."""
    settings = migrate_model_settings(get_json_object(entries, "settings"), format_number)
    _check_settings(settings)
    features, class_count = _decode_features(settings["features"]), len(settings["classes"])
    groups = {name.partition("/")[0] for name in entries}
    needs_head = "head" in groups or features.learned or settings["guided"] or settings["dense"]
    proposal_source = str(entries.get("proposal_source", ""))
    requires_proposals = proposal_source == _FILE_PROPOSAL_SOURCE
    backbone = decode_backbone(entries, settings["dinov2_sha256"]) if needs_head or reads_patches(entries) else None
    classifier = decode_pixel_classifier(entries, class_count, backbone)
    common: dict[str, Any] = {
        "backbone": backbone,
        "pixel_classifier": classifier,
        "label_format": decode_label_format(entries, class_count),
        "training": decode_training_record(entries),
        "decoding": decode_image_decoding(entries),
    }
    if classifier and not classifier.region_weight and groups.isdisjoint({"weights", "offsets", "voter"}):
        return model_class.create_without_regions(tuple(settings["classes"]), **common)
    model = model_class(
        classes=tuple(settings["classes"]),
        weights=get_array(entries, "weights", (class_count - 1, sum(features.get_dims().values()))),
        offsets=get_array(entries, "offsets", (class_count - 1,)),
        threshold=settings["threshold"],
        proposals=settings["proposals"],
        features=features,
        inference=_decode_inference(entries, settings),
        generator=decode_generator(entries, "generator/") if "generator" in groups else None,
        variety=settings["variety"],
        guided=settings["guided"],
        dense=settings["dense"],
        head=_decode_head(entries, class_count, backbone.dims) if needs_head and backbone else None,
        proposal_extension=get_extension("proposals", proposal_source)
        if proposal_source and not requires_proposals
        else None,
        requires_proposals=requires_proposals,
        **common,
    )
    if format_number >= 3:  # earlier formats have the same columns, unnamed
        check_columns(entries, _get_model_columns(model))
    if model.generator:
        check_feature_indices(model.generator, model.guided)
    return model


def _check_settings(settings: dict[str, Any]) -> None:
    check_keys("settings", settings, _SETTINGS_KEYS)
    for key, is_valid, expected in (
        ("classes", len(settings["classes"]) >= 2 and _is_string_list(settings["classes"]), "at least 2 names"),
        ("threshold", not math.isnan(settings["threshold"]), "a number"),
        ("proposals", settings["proposals"] >= 1, "an integer >= 1"),
        ("variety", settings["variety"] in ("low", "high"), "low or high"),
    ):
        check_value(f"settings.{key}", settings[key], is_valid, expected)


def _is_string_list(values: list[Any]) -> bool:
    return all(isinstance(value, str) for value in values)


def _decode_features(values: dict[str, Any]) -> Features:
    check_keys("settings.features", values, _FEATURES_KEYS)
    names = values["descriptors"]
    check_value("settings.features.descriptors", names, _is_string_list(names), "a list of names")
    return Features(
        descriptors=tuple(names),
        pooling=values["pooling"],
        colour=values["colour"],
        geometry=values["geometry"],
        power=values["power"],
        sift=values["sift"],
    )


def _decode_inference(entries: Entries, settings: dict[str, Any]) -> GreedyInference | VotingMLP:
    if (values := settings["inference"]) is not None:
        check_keys("settings.inference", values, _INFERENCE_KEYS)
        max_segments = values["max_segments"]
        check_value("settings.inference.max_segments", max_segments, max_segments >= 1, "an integer >= 1")
        return GreedyInference(max_segments=max_segments, step=values["step"])
    hidden = get_array(entries, "voter/hidden", (len(_get_voting_columns(settings["dense"])) + 1, None))
    return VotingMLP(hidden=hidden, output=get_array(entries, "voter/output", (hidden.shape[1] + 1,)))


def _decode_head(entries: Entries, class_count: int, dims: int) -> LinearProbeHead:
    return LinearProbeHead(
        mean=get_array(entries, "head/mean", (dims,)),
        components=get_array(entries, "head/components", (REDUCED_PATCH_DIMS, dims)),
        weights=get_array(entries, "head/weights", (class_count, dims)),
        bias=get_array(entries, "head/bias", (class_count,)),
    )


def write_model_file(path: Path, model: ModelParameters) -> None:
    """Write `model` to `path` in `MODEL_FORMAT`, atomically."""
    write_arrays(path, encode_model(model), "model", MODEL_FORMAT, compress=True)


def read_model_file[T: ModelParameters](path: Path, model_class: type[T]) -> T:
    """Return the `model_class` instance stored in `path`, in any format up to `MODEL_FORMAT`."""
    with load_entries(path, "model", MODEL_FORMAT) as (entries, format_number):
        return decode_model(entries, model_class, format_number)

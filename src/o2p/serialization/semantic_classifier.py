"""The stored form of the semantic pooling classifier, including its detector."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from o2p.detection.model import PartModel
from o2p.detection.pooling_regions import PYRAMID_REGION_NAMES
from o2p.pooling.vlat import VLATCodebook
from o2p.serialization.classifier import NUMBER, check_names, get_settings, write_classifier_file
from o2p.serialization.model import MODEL_FORMAT, ModelParameters, decode_model, encode_model
from o2p.serialization.part_models import decode_part_models, encode_part_models
from o2p.serialization.schema import Entries, KeyTable, check_value, get_array

SEMANTIC_TYPE = "semantic_pooling"
_DETECTOR_TYPES = ("none", "dpm", "boxes", "o2p")
_DESCRIPTOR_DIMS = 128
_SETTINGS_KEYS: KeyTable = {
    "detector": (str,),
    "detector_classes": (list,),
    "levels": (int,),
    "segmenter_format": (int,),
    "boxes": (int,),
    "margin": NUMBER,
    "cells": (list,),
    "step": (int,),
}


@dataclass(frozen=True, eq=False)
class SemanticParameters:
    """Everything that the file stores. Its regions are the 8 pyramid regions, followed by `detector_classes`."""

    class_names: tuple[str, ...]
    detector_type: str
    detector_classes: tuple[str, ...]
    levels_per_octave: int
    box_count: int
    margin: float
    cell_sizes: tuple[int, ...]
    step: int
    codebook: VLATCodebook
    bases: np.ndarray  # (words, block size, dims / words)
    means: np.ndarray  # (regions, dims)
    scales: np.ndarray  # (regions, dims)
    planes: np.ndarray  # (regions, dims, classes), which include the region weights
    biases: np.ndarray  # (classes,); -inf for a class without training images
    region_weights: np.ndarray  # (classes, regions)
    part_models: tuple[PartModel, ...] = ()  # for the detector type dpm
    segmenter: ModelParameters | None = None  # for the detector type o2p

    def save(self, path: str | Path) -> None:
        """Write the model to the file `path`."""
        settings = {
            "type": SEMANTIC_TYPE,
            "classes": self.class_names,
            "detector": self.detector_type,
            "detector_classes": self.detector_classes,
            "levels": self.levels_per_octave,
            "segmenter_format": MODEL_FORMAT,
            "boxes": self.box_count,
            "margin": float(self.margin),
            "cells": self.cell_sizes,
            "step": self.step,
        }
        entries: dict[str, Any] = {
            "codebook/means": self.codebook.means,
            "codebook/axes": self.codebook.axes,
            "codebook/variances": self.codebook.variances,
            "bases": self.bases,
            "means": self.means,
            "scales": self.scales,
            "planes": self.planes,
            "biases": self.biases,
            "region_weights": self.region_weights,
        }
        if self.part_models:
            entries |= encode_part_models(self.part_models, "part_models/")
        if self.segmenter:
            entries |= {f"segmenter/{name}": value for name, value in encode_model(self.segmenter).items()}
        write_classifier_file(Path(path), settings, entries)


def decode_semantic_classifier[T: SemanticParameters](
    entries: Entries, model_class: type[T], segmenter_class: type[ModelParameters]
) -> T:
    """Return the `model_class` instance for a file's `entries`. An invalid entry raises `O2PError`."""
    settings = get_settings(entries, _SETTINGS_KEYS)
    _check_settings(settings)
    detector_type, detector_classes = settings["detector"], tuple(settings["detector_classes"])
    class_count, region_count = len(settings["classes"]), len(PYRAMID_REGION_NAMES) + len(detector_classes)
    axes = get_array(entries, "codebook/axes", (None, _DESCRIPTOR_DIMS, None))
    word_count, _, direction_count = axes.shape
    bases = get_array(entries, "bases", (word_count, direction_count * (direction_count + 3) // 2, None))
    signature_shape = region_count, word_count * bases.shape[2]
    return model_class(
        class_names=tuple(settings["classes"]),
        detector_type=detector_type,
        detector_classes=detector_classes,
        levels_per_octave=settings["levels"],
        box_count=settings["boxes"],
        margin=settings["margin"],
        cell_sizes=tuple(settings["cells"]),
        step=settings["step"],
        codebook=VLATCodebook(
            means=get_array(entries, "codebook/means", (word_count, _DESCRIPTOR_DIMS)),
            axes=axes,
            variances=get_array(entries, "codebook/variances", (word_count, direction_count)),
        ),
        bases=bases,
        means=get_array(entries, "means", signature_shape),
        scales=get_array(entries, "scales", signature_shape),
        planes=get_array(entries, "planes", (*signature_shape, class_count)),
        biases=get_array(entries, "biases", (class_count,)),
        region_weights=get_array(entries, "region_weights", (class_count, region_count)),
        part_models=decode_part_models(entries, "part_models/", len(detector_classes))
        if detector_type == "dpm"
        else (),
        segmenter=_decode_segmenter(entries, settings, segmenter_class) if detector_type == "o2p" else None,
    )


def _check_settings(settings: dict[str, Any]) -> None:
    cells = settings["cells"]
    for key, is_valid, expected in (
        ("detector", settings["detector"] in _DETECTOR_TYPES, f"one of {', '.join(_DETECTOR_TYPES)}"),
        ("cells", bool(cells) and all(isinstance(size, int) and size >= 1 for size in cells), "integers >= 1"),
        *((key, settings[key] >= 1, "an integer >= 1") for key in ("levels", "boxes", "step")),
    ):
        check_value(f"settings.{key}", settings[key], is_valid, expected)
    check_names("settings.detector_classes", settings["detector_classes"], int(settings["detector"] != "none"))


def _decode_segmenter(
    entries: Entries, settings: dict[str, Any], model_class: type[ModelParameters]
) -> ModelParameters:
    prefix, format_number, names = "segmenter/", settings["segmenter_format"], settings["detector_classes"]
    check_value("settings.segmenter_format", format_number, format_number <= MODEL_FORMAT, f"at most {MODEL_FORMAT}")
    model_entries = {name.removeprefix(prefix): value for name, value in entries.items() if name.startswith(prefix)}
    model = decode_model(model_entries, model_class, format_number)
    check_value("settings.detector_classes", names, set(names) <= set(model.classes[1:]), "classes of the segmenter")
    return model

"""The stored form of the spatial pyramid classifier of Table 5."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from o2p.descriptors.region_descriptors import Features
from o2p.features.colour import COLOUR_DIMS
from o2p.features.local_descriptors import GEOMETRY_DIMS
from o2p.features.sift import SIFT_DIMS
from o2p.pooling.operators import get_pooled_dims
from o2p.serialization.classifier import NUMBER, get_settings, write_classifier_file
from o2p.serialization.schema import Entries, KeyTable, get_array

PYRAMID_TYPE = "pyramid"
_CELL_COUNT = 21
_SETTINGS_KEYS: KeyTable = {"pooling": (str,), "power": NUMBER}


@dataclass(frozen=True, eq=False)
class PyramidParameters:
    """Everything that the file stores: linear one-vs-all SVMs on the pooled eSIFT descriptors of 21 cells."""

    class_names: tuple[str, ...]
    features: Features
    means: np.ndarray  # (cells, dims) float32, subtracted from the descriptors
    weights: np.ndarray  # (cells, classes, dims) float32
    biases: np.ndarray  # (classes,); -inf for a class without training images

    def save(self, path: str | Path) -> None:
        """Write the model to the file `path`."""
        settings = {
            "type": PYRAMID_TYPE,
            "classes": self.class_names,
            "pooling": self.features.pooling,
            "power": float(self.features.power),
        }
        write_classifier_file(
            Path(path), settings, {"means": self.means, "weights": self.weights, "biases": self.biases}
        )


def decode_pyramid_classifier[T: PyramidParameters](entries: Entries, model_class: type[T]) -> T:
    """Return the `model_class` instance for a file's `entries`. An invalid entry raises `O2PError`."""
    settings = get_settings(entries, _SETTINGS_KEYS)
    features = Features(descriptors=("esift_f",), pooling=settings["pooling"], power=settings["power"])
    class_count = len(settings["classes"])
    dims = get_pooled_dims(SIFT_DIMS + COLOUR_DIMS + GEOMETRY_DIMS, features.operator)
    return model_class(
        class_names=tuple(settings["classes"]),
        features=features,
        means=get_array(entries, "means", (_CELL_COUNT, dims)),
        weights=get_array(entries, "weights", (_CELL_COUNT, class_count, dims)),
        biases=get_array(entries, "biases", (class_count,)),
    )

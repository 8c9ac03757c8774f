"""The stored form of deformable part models, as entries of another file."""

from collections.abc import Sequence

import numpy as np

from o2p.detection.model import PART_SIZE, MixtureComponent, PartModel
from o2p.features.hog import HOG_DIMS
from o2p.serialization.schema import Entries, get_array

_CHANNEL_COUNT = HOG_DIMS + 1


def encode_part_models(models: Sequence[PartModel], prefix: str) -> dict[str, np.ndarray]:
    """Return the entries of `models` under `prefix`. A component's arrays are under `<prefix><model>/<component>/`."""
    entries = {
        f"{prefix}thresholds": np.array([model.threshold for model in models], float),
        f"{prefix}component_counts": np.array([len(model.components) for model in models]),
    }
    for model_index, model in enumerate(models):
        for index, component in enumerate(model.components):
            arrays = {
                "root": component.root,
                "parts": component.parts,
                "anchors": component.anchors,
                "deformations": component.deformations,
                "biases": component.biases,
                "box_regression": component.box_regression,
            }
            entries |= {f"{prefix}{model_index}/{index}/{name}": array for name, array in arrays.items()}
    return entries


def decode_part_models(entries: Entries, prefix: str, model_count: int) -> tuple[PartModel, ...]:
    """Return the `model_count` models that `encode_part_models` stored in `entries` under `prefix`."""
    thresholds = get_array(entries, f"{prefix}thresholds", (model_count,))
    counts = get_array(entries, f"{prefix}component_counts", (model_count,), np.integer)
    return tuple(
        PartModel(
            tuple(_decode_component(entries, f"{prefix}{model_index}/{index}/") for index in range(count)), threshold
        )
        for model_index, (count, threshold) in enumerate(zip(counts, thresholds, strict=True))
    )


def _decode_component(entries: Entries, prefix: str) -> MixtureComponent:
    parts = get_array(entries, f"{prefix}parts", (None, *PART_SIZE, _CHANNEL_COUNT))
    return MixtureComponent(
        root=get_array(entries, f"{prefix}root", (None, None, _CHANNEL_COUNT)),
        parts=parts,
        anchors=get_array(entries, f"{prefix}anchors", (len(parts), 2), np.integer),
        deformations=get_array(entries, f"{prefix}deformations", (len(parts), 2, 2)),
        biases=get_array(entries, f"{prefix}biases", (2,)),
        box_regression=get_array(entries, f"{prefix}box_regression", (2 * len(parts) + 3, 4)),
    )

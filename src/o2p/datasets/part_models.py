"""The part models of voc-release5 (Girshick, Felzenszwalb and McAllester), read from their MATLAB files.

A file holds a grammar. Only the release's default kind is read: a mixture of star models with box regression.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from o2p.detection.model import CELL_SIZE, PART_SIZE, MixtureComponent, PartModel
from o2p.errors import O2PError
from o2p.features.hog import HOG_DIMS, HOG_FLIP_PERMUTATION
from o2p.io.matlab import read_variables


@dataclass(frozen=True)
class _Field:
    """A MATLAB value with its file and qualified name, for error messages."""

    path: Path
    name: str
    value: np.ndarray

    def make_error(self, cause: str) -> O2PError:
        return O2PError(f"{self.path}: {self.name} {cause}; use a <class>_final.mat of voc-release5, saved as v7")

    def make_unsupported_error(self, actual: object, expected: object) -> O2PError:
        """Return the error for a valid model that uses a feature which the detector does not implement."""
        return O2PError(
            f"{self.path}: {self.name} is {actual}, but o2p's detector supports only {expected}; train the model with "
            "that value, or run it in MATLAB and pass its detections with detector=boxes"
        )

    def __getitem__(self, key: str) -> _Field:
        exists = key in (self.value.dtype.names or ()) and self.value.size == 1
        field = _Field(self.path, f"{self.name}.{key}", np.asarray(self.value[key].item() if exists else ()))
        if not exists:
            raise field.make_error("is missing")
        return field

    def get_entry(self, index: int) -> _Field:
        """Return the entry of a cell or an array at the one-based `index`."""
        if not 1 <= index <= self.value.size:
            raise self.make_error(f"has {self.value.size} entries, but index {index} is referenced")
        entry = self.value.ravel()[index - 1]
        return _Field(self.path, f"{self.name}({index})", np.asarray(entry))

    def get_entries(self, min_count: int) -> list[_Field]:
        return [self.get_entry(index + 1) for index in range(max(self.value.size, min_count))]

    def read_numbers(self, count: int) -> np.ndarray:
        if self.value.dtype.kind not in "buif" or self.value.size != count or not np.isfinite(self.value).all():
            raise self.make_error(f"is not {count:,} finite numbers" if count > 1 else "is not a finite number")
        return self.value.ravel(order="F").astype(np.float64)

    def read_integer(self) -> int:
        return int(self.read_numbers(1)[0])

    def require_values(self, *expected: int) -> None:
        if (actual := self.read_numbers(len(expected)).astype(int).tolist()) != list(expected):
            raise self.make_unsupported_error(*(" x ".join(map(str, values)) for values in (actual, expected)))


def read_part_model(path: Path) -> PartModel:
    """Return the model in the MAT file `path`. A malformed or unsupported field raises `O2PError` with its name."""
    if not path.exists():
        raise O2PError(f"{path}: is missing; every class needs a model, or choose detector=boxes or detector=o2p")
    variables: dict[str, Any] = read_variables(path)
    model = _Field(path, "model", np.asarray(variables.get("model", ())))
    if "model" not in variables:
        raise model.make_error(f"is missing: the file holds {', '.join(variables) or 'nothing'}")
    model["sbin"].require_values(CELL_SIZE)
    model["features"]["extra_octave"].require_values(0)
    rules = model["rules"].get_entry(model["start"].read_integer()).get_entries(1)
    components = (
        _read_component(model, rule, model["bboxpred"].get_entry(index)) for index, rule in enumerate(rules, start=1)
    )
    return PartModel(tuple(components), model["thresh"].read_numbers(1)[0])


def _read_component(model: _Field, rule: _Field, regression: _Field) -> MixtureComponent:
    root, *parts = (model["rules"].get_entry(symbol.read_integer()) for symbol in rule["rhs"].get_entries(2))
    anchors = np.array([rule["anchor"].get_entry(index + 2).read_numbers(3) for index in range(len(parts))], np.int64)
    if len(octaves := anchors[anchors[:, 2] != 1, 2]):
        raise rule["anchor"].make_unsupported_error(f"at octave offset {octaves[0]}", "octave offset 1")
    input_count = 2 * (1 + len(parts))
    coefficients = np.column_stack(
        [regression[side].read_numbers(input_count + 1) for side in ("y1", "x1", "y2", "x2")]
    )
    offset = model["features"]["bias"].read_numbers(1) * _read_weights(model, rule["offset"], 1)
    return MixtureComponent(
        root=_read_filter(model, root),
        parts=np.stack([_read_filter(model, part, PART_SIZE) for part in parts]),
        anchors=anchors[:, [1, 0]],
        deformations=np.stack([_read_deformation(model, part["def"]) for part in parts]),
        biases=offset + _read_weights(model, rule["loc"], 3)[1:],
        box_regression=coefficients[[*(np.arange(input_count) ^ 1), input_count]],  # the file has x before y
    )


def _read_weights(model: _Field, entry: _Field, count: int) -> np.ndarray:
    return model["blocks"].get_entry(entry["blocklabel"].read_integer())["w"].read_numbers(count)


def _read_filter(model: _Field, rule: _Field, size: tuple[int, int] | None = None) -> np.ndarray:
    entry = model["filters"].get_entry(model["symbols"].get_entry(rule["rhs"].read_integer())["filter"].read_integer())
    if size:
        entry["size"].require_values(*size)
    rows, columns = entry["size"].read_numbers(2).astype(int)
    weights = (
        _read_weights(model, entry, rows * columns * (HOG_DIMS + 1))
        .reshape((rows, columns, -1), order="F")
        .astype(np.float32)
    )
    return weights[:, ::-1, [*HOG_FLIP_PERMUTATION, HOG_DIMS]] if entry["flip"].read_integer() else weights


def _read_deformation(model: _Field, entry: _Field) -> np.ndarray:
    ax, bx, ay, by = _read_weights(model, entry, 4)
    return np.array([[ay, by], [ax, -bx if entry["flip"].read_integer() else bx]])

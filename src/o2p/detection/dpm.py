"""Object detection with deformable part models (Felzenszwalb et al., TPAMI 2010)."""

from collections.abc import Sequence

import numpy as np

from o2p.detection.filters import FilterBank, Responses
from o2p.detection.model import PartModel
from o2p.detection.part_scoring import (
    FlatPartModel,
    compute_component_scores,
    find_candidates,
    find_part_positions,
    flatten_part_model,
)
from o2p.detection.pyramid import build_feature_pyramid
from o2p.structures.boxes import clip_boxes, suppress_non_maxima

# Outputs per tile along each axis: larger tiles need fewer products but costlier transforms.
_TILE_STEP = 16


class PartDetector:
    """Runs several models on one pyramid. Their parts must all be of one size."""

    def __init__(self, models: Sequence[PartModel]) -> None:
        self.models = list(models)
        self._flat_models = [flatten_part_model(model) for model in models]
        self._root_starts = np.cumsum([0, *(len(model.components) for model in models)])
        self.root_bank, self.part_bank = map(_build_filter_bank, build_filter_groups(models))

    def detect_objects(self, image: np.ndarray, levels_per_octave: int = 10) -> list[np.ndarray]:
        """Return each model's (detections, 5) rows of top, left, bottom, right and score, by descending score.

        These are the detections in the (H, W, 3) `image` above the model's threshold, or else the best one, on a
        pyramid with `levels_per_octave`. An image with a side under 40 pixels has none.
        """
        pyramid = build_feature_pyramid(image, levels_per_octave)
        if not pyramid.roots:
            return [np.empty((0, 5)) for _ in self.models]
        (roots,) = self.root_bank.correlate_maps(append_truncation_channel(pyramid.roots))
        detections = []
        for index, parts in enumerate(self.part_bank.correlate_maps(append_truncation_channel(pyramid.parts))):
            candidates = self._collect_candidates(index, roots, parts, levels_per_octave)
            detections.append(
                _decode_boxes(
                    self.models[index], self._flat_models[index], candidates, parts, pyramid.strides, image.shape
                )
            )
        return detections

    def _collect_candidates(self, index: int, roots: Responses, parts: Responses, levels_per_octave: int) -> np.ndarray:
        """Return rows of (level, component, root row, root column, score)."""
        flat_model, threshold, margin = self._flat_models[index], self.models[index].threshold, self.root_bank.size - 1
        root_channels = slice(*self._root_starts[index : index + 2])
        levels = []
        for level, window in enumerate(parts.windows):
            bias = flat_model.biases[int(level >= levels_per_octave)]
            scores = compute_component_scores(
                flat_model, bias, roots.get_map_responses(level)[..., root_channels], margin, parts.mosaic, window
            )
            levels.append(find_candidates(scores, threshold))
        rows = np.column_stack([np.repeat(np.arange(len(levels)), list(map(len, levels))), np.concatenate(levels)])
        rows[:, 2:4] -= margin
        return rows[rows[:, 4] >= min(threshold, rows[:, 4].max())]


def build_filter_groups(models: Sequence[PartModel]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the root and the part groups of `models`; a group is (filters, rows, columns, 32).

    All roots form one group, zero-padded to one size. Each model's parts form one group.
    """
    roots = [component.root for model in models for component in model.components]
    padded = np.zeros((len(roots), *np.max([root.shape for root in roots], axis=0)), np.float32)
    for target, root in zip(padded, roots, strict=True):
        target[: root.shape[0], : root.shape[1]] = root
    return [padded], [np.concatenate([component.parts for component in model.components]) for model in models]


def append_truncation_channel(levels: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the (rows, columns, 31) `levels` with a 32nd channel of -1.

    A model's truncation feature is 1 outside the image and 0 inside, which equals this channel plus a constant.
    """
    return [np.dstack([level, np.full(level.shape[:2], -1, np.float32)]) for level in levels]


def _build_filter_bank(groups: Sequence[np.ndarray]) -> FilterBank:
    rows, columns = groups[0].shape[1:3]
    return FilterBank(groups, ((_TILE_STEP + rows - 1) | 1, (_TILE_STEP + columns - 1) | 1))


def _decode_boxes(
    model: PartModel,
    flat_model: FlatPartModel,
    candidates: np.ndarray,
    parts: Responses,
    strides: np.ndarray,
    shape: tuple[int, ...],
) -> np.ndarray:
    """Apply non-maximum suppression to the root windows, box regression on part positions, and suppression again."""
    levels, components = candidates[:, :2].T.astype(np.int64)
    positions, scores = candidates[:, 2:4].astype(np.int64), candidates[:, 4]
    corners = (positions + 1) * strides[levels, None]
    windows = np.hstack([corners, corners + flat_model.root_sizes[components] * strides[levels, None] - 1])
    clipped = clip_boxes(windows, shape)
    kept = suppress_non_maxima(clipped, scores)
    boxes = clipped[kept]
    for box, row in zip(boxes, kept, strict=True):
        part_positions = find_part_positions(
            flat_model, components[row], positions[row], parts.mosaic, parts.windows[levels[row]]
        )
        part_centres = (part_positions + 1 + flat_model.part_size / 2) * strides[levels[row]] / 2 - 0.5
        centres = np.vstack([(windows[row, :2] + windows[row, 2:]) / 2, part_centres])
        size = box[2:] - box[:2]
        regression_input = np.append((centres - box[:2]) / size - 0.5, 1)
        box += (regression_input @ model.components[components[row]].box_regression) * size[[0, 1, 0, 1]]
    boxes = clip_boxes(boxes, shape)
    return np.column_stack([boxes, scores[kept]])[suppress_non_maxima(boxes, scores[kept])]

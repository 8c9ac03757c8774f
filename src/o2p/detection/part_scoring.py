"""Scores of one model's components on a pyramid level, from its filters' responses.

Positions are in cells of the level's features, and may be negative. Responses are laid out as `FilterBank` gives
them, filters last, so every loop here runs over all of a model's parts at once.
"""

from typing import NamedTuple

import numpy as np

from o2p.detection.model import MAX_DISPLACEMENT, PartModel
from o2p.jit.options import jit_fastmath, jit_strict

# Anchors are two part cells apart, so the best placement is needed at every other cell only. Odd and even anchors
# share one window, one cell wider than a part's displacement range.
_TAP_COUNT = 2 * MAX_DISPLACEMENT + 2
# Finite, so that sums and differences of invalid scores are never NaN.
_INVALID_SCORE = -1e6


class FlatPartModel(NamedTuple):
    """A model as flat arrays. The part axis runs over all components; pairs are (row, column)."""

    component_ids: np.ndarray  # (parts,)
    window_shift: np.ndarray  # (parts, 2): the window of a root at q starts at 2 (q + shift) - MAX_DISPLACEMENT
    costs: np.ndarray  # (2, taps, parts), at least 0: the deformation cost of each position in the window
    biases: np.ndarray  # (2, components): including the truncation score of a component outside the image
    min_position: np.ndarray  # (components, 2): the lowest root position
    size_offset: np.ndarray  # (components, 2): 2 q <= the part level's size + size_offset
    root_sizes: np.ndarray  # (components, 2)
    part_size: np.ndarray  # (2,)


def flatten_part_model(model: PartModel) -> FlatPartModel:
    """Return `model` as arrays for the kernels, with deformation costs tabulated and shifted to a minimum of 0."""
    components = model.components
    component_ids = np.repeat(np.arange(len(components)), [len(component.parts) for component in components])
    # Features start one cell into the image: one root cell, which is two part cells.
    shift, parity = np.divmod(np.concatenate([component.anchors for component in components]) + 1, 2)
    a, b = np.concatenate([component.deformations for component in components]).T
    displacements = parity.T + MAX_DISPLACEMENT - np.arange(_TAP_COUNT)[:, None, None]
    costs = np.where(
        abs(displacements) <= MAX_DISPLACEMENT, a * displacements**2 + b * displacements, -_INVALID_SCORE
    ).transpose(1, 0, 2)
    min_costs = costs.min(axis=1, keepdims=True)
    truncation_scores = [component.root[..., -1].sum() + component.parts[..., -1].sum() for component in components]
    biases = np.array([component.biases for component in components]).T
    root_sizes = np.array([component.root.shape[:2] for component in components])
    part_size = np.array(components[0].parts.shape[1:3])
    # Every anchor has to lie in the padded level.
    min_positions = np.array([-((component.anchors.min(axis=0) + model.padding + 1) // 2) for component in components])
    return FlatPartModel(
        component_ids=component_ids,
        window_shift=shift,
        costs=np.ascontiguousarray(costs - min_costs, np.float32),
        biases=(biases + truncation_scores - np.bincount(component_ids, min_costs.sum(axis=(0, 1)))).astype(
            np.float32, order="C"
        ),
        min_position=np.maximum(min_positions, 1 - root_sizes),
        size_offset=np.array(
            [model.padding - 1 - part_size - component.anchors.max(axis=0) for component in components]
        ),
        root_sizes=root_sizes,
        part_size=part_size,
    )


@jit_fastmath
def compute_component_scores(
    flat_model: FlatPartModel,
    bias: np.ndarray,
    roots: np.ndarray,
    margin: np.ndarray,
    parts: np.ndarray,
    window: np.ndarray,
) -> np.ndarray:
    """Return the (components, rows, columns) scores of roots at index - `margin`; about `_INVALID_SCORE` if invalid.

    A score is `bias` + root response + the sum over parts of max(response - deformation cost). `roots` is the (rows,
    columns, components) root responses, `parts` the contiguous mosaic of part responses, and `window` this level's
    (top, left, bottom, right) in it.
    """
    rows, columns, components = roots.shape
    scores = np.full((components, rows, columns), _INVALID_SCORE, np.float32)
    level_size = window[2:] - window[:2] - flat_model.part_size + 1
    for component in range(components):
        low = flat_model.min_position[component] + margin
        high = np.minimum((level_size + flat_model.size_offset[component]) // 2 + margin + 1, np.array([rows, columns]))
        for y in range(low[0], high[0]):
            source, target = roots[y, low[1] : high[1], component], scores[component, y, low[1] : high[1]]
            for x in range(len(source)):
                target[x] = source[x] + bias[component]
    _add_part_scores(flat_model, scores, margin, parts, window)
    return scores


@jit_fastmath
def _add_part_scores(
    flat_model: FlatPartModel, scores: np.ndarray, margin: np.ndarray, parts: np.ndarray, window: np.ndarray
) -> None:
    """Add each part's best placement. Windows outside the responses add exactly zero and are skipped."""
    top, left, bottom, right = window
    part_count = parts.shape[2]
    # The first window that overlaps the responses has index -leading_window_count and starts `leading_cells` earlier.
    leading_window_count = (flat_model.part_size + MAX_DISPLACEMENT) // 2
    leading_cells = 2 * leading_window_count + MAX_DISPLACEMENT + 1 - flat_model.part_size
    rows, columns = (bottom - top + leading_cells[0] + 1) // 2, (right - left + leading_cells[1] + 1) // 2
    score_offsets = margin - leading_window_count - flat_model.window_shift
    row_costs, column_costs = flat_model.costs[0], flat_model.costs[1]
    row_maxima = np.zeros((2 * columns + _TAP_COUNT, part_count), np.float32)
    best = np.empty((columns, part_count), np.float32)
    padded_band = np.empty((_TAP_COUNT, parts.shape[1], part_count), np.float32)
    for j in range(rows):
        start = top + 2 * j - leading_cells[0]
        band = parts[max(start, 0) :]
        if start < top or start + _TAP_COUNT > bottom:
            band = padded_band
            for tap in range(_TAP_COUNT):
                is_inside = top <= start + tap < bottom
                source, target = (
                    parts[start + tap if is_inside else top, left:right].ravel(),
                    padded_band[tap, left:right].ravel(),
                )
                for i in range(len(source)):
                    target[i] = source[i] if is_inside else 0
        for x in range(right - left):
            column, target = np.uint64(left + x), row_maxima[leading_cells[1] + x]
            for part in range(part_count):
                value = band[0, column, part] - row_costs[0, part]
                for tap in range(1, _TAP_COUNT):
                    value = max(value, band[tap, column, part] - row_costs[tap, part])
                target[part] = value
        for x in range(columns):
            span = row_maxima[2 * x :]
            for part in range(part_count):
                value = span[0, part] - column_costs[0, part]
                for tap in range(1, _TAP_COUNT):
                    value = max(value, span[tap, part] - column_costs[tap, part])
                best[x, part] = value
        for part in range(part_count):
            y, x0 = j + score_offsets[part, 0], score_offsets[part, 1]
            if 0 <= y < scores.shape[1]:
                part_scores, total = best[max(-x0, 0) :], scores[flat_model.component_ids[part], y, max(x0, 0) :]
                for x in range(min(len(part_scores), len(total))):
                    total[x] += part_scores[x, np.uint64(part)]


@jit_strict
def find_candidates(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Return (component, row, column, score) for each of the 3-D `scores` above `threshold`, or for the maximum."""
    flat_scores = scores.ravel()
    indices = np.flatnonzero(flat_scores > threshold)
    if len(indices) == 0:
        indices = np.array([flat_scores.argmax()])
    _, rows, columns = scores.shape
    return np.column_stack(
        (
            indices // (rows * columns),
            indices // columns % rows,
            indices % columns,
            flat_scores[indices].astype(np.float64),
        )
    )


@jit_strict
def find_part_positions(
    flat_model: FlatPartModel, component: int, root: np.ndarray, parts: np.ndarray, window: np.ndarray
) -> np.ndarray:
    """Return the (parts, 2) best part positions of `component` with its root at the (2,) position `root`.

    `parts` and `window` are as in `compute_component_scores`.
    """
    part_indices = np.flatnonzero(flat_model.component_ids == component)
    positions = np.empty((len(part_indices), 2), np.int64)
    origin = window[:2] + flat_model.part_size - 1
    for index, part in enumerate(part_indices):
        best = -np.inf
        for row_tap in range(_TAP_COUNT):
            y = 2 * (root[0] + flat_model.window_shift[part, 0]) - MAX_DISPLACEMENT + row_tap
            for column_tap in range(_TAP_COUNT):
                x = 2 * (root[1] + flat_model.window_shift[part, 1]) - MAX_DISPLACEMENT + column_tap
                value = -flat_model.costs[0, row_tap, part] - flat_model.costs[1, column_tap, part]
                if window[0] <= y + origin[0] < window[2] and window[1] <= x + origin[1] < window[3]:
                    value += parts[y + origin[0], x + origin[1], part]
                if value > best:
                    best, positions[index, 0], positions[index, 1] = value, y, x
    return positions

"""Overlapping tiles of a large image, whose class probabilities are blended and enlarged strip by strip."""

from collections.abc import Callable, Iterator

import numpy as np

from o2p.descriptors.feature_maps import compute_bilinear_taps
from o2p.jit.options import jit_fastmath

type Tile = tuple[slice, slice]

_OVERLAP_FRACTION = 1 / 8


def _split_axis(length: int, tile_side: int) -> list[slice]:
    overlap = round(_OVERLAP_FRACTION * tile_side)
    if length <= tile_side + overlap:
        return [slice(0, length)]
    starts = np.linspace(0, length - tile_side, -(-(length - overlap) // (tile_side - overlap)))
    return [slice(round(start), round(start) + tile_side) for start in starts]


def list_tiles(shape: tuple[int, ...], tile_side: int) -> list[Tile]:
    """Return the tiles of about `tile_side` pixels that cover an image of `shape`, row by row."""
    return [
        (rows, columns) for rows in _split_axis(shape[0], tile_side) for columns in _split_axis(shape[1], tile_side)
    ]


def _compute_blend_weights(spans: list[slice]) -> list[np.ndarray]:
    """Return each span's weights, which fall to 0 at its ends, where its features lack context, and sum to 1."""
    length = spans[0].stop
    window, totals = np.minimum(np.arange(1, length + 1), np.arange(length, 0, -1)) ** 2.0, np.zeros(spans[-1].stop)
    for span in spans:
        totals[span] += window
    return [(window / totals[span]).astype(np.float32) for span in spans]


def blend_tiles(
    shape: tuple[int, int], tile_side: int, predict_tile: Callable[[Tile], np.ndarray]
) -> Iterator[np.ndarray]:
    """Yield consecutive (rows, w, classes) strips of the weighted mean of `predict_tile` over `list_tiles`.

    `predict_tile` returns (tile height, tile width, classes) float32. One row of tiles is in memory at a time.
    """
    row_spans, column_spans = (_split_axis(length, tile_side) for length in shape)
    if len(row_spans) == len(column_spans) == 1:
        yield predict_tile((row_spans[0], column_spans[0]))
        return
    carried, next_starts = None, [span.start for span in row_spans[1:]] + [shape[0]]
    for rows, row_weights, next_start in zip(row_spans, _compute_blend_weights(row_spans), next_starts, strict=True):
        strip = None
        for columns, column_weights in zip(column_spans, _compute_blend_weights(column_spans), strict=True):
            values = predict_tile((rows, columns)) * np.outer(row_weights, column_weights)[..., None]
            strip = np.zeros((len(values), shape[1], values.shape[2]), np.float32) if strip is None else strip
            strip[:, columns] += values
        assert strip is not None
        if carried is not None:
            strip[: len(carried)] += carried
        carried = strip[next_start - rows.start :].copy()
        yield strip[: next_start - rows.start]


def enlarge_strips(
    strips: Iterator[np.ndarray], shape: tuple[int, int], labels: np.ndarray, probabilities: np.ndarray | None = None
) -> None:
    """Enlarge the `strips` of a map of `shape` bilinearly, and write its argmax to the (H, W) uint8 `labels`.

    The map itself is written to the (H, W, classes) float32 `probabilities`, if given.
    """
    rows, row_fractions = compute_bilinear_taps(labels.shape[0], shape[0])
    column_taps = compute_bilinear_taps(labels.shape[1], shape[1])
    previous_row, start, stop = None, 0, 0
    for strip in strips:
        stop += len(strip)
        strip = strip if previous_row is None else np.concatenate([previous_row, strip])
        # An output row needs two rows of the map, so the last one is kept for the next strip.
        end = len(labels) if stop == shape[0] else int(np.searchsorted(rows, stop - 1))
        out = np.empty((0, 0, 0), np.float32) if probabilities is None else probabilities[start:end]
        taps = rows[start:end].astype(np.int64) - (stop - len(strip)), row_fractions[start:end]
        _interpolate_strip(strip, strip.argmax(axis=2), *taps, *column_taps, labels[start:end], out)
        previous_row, start = strip[-1:].copy(), end


@jit_fastmath
def _interpolate_strip(
    strip: np.ndarray,
    winners: np.ndarray,
    rows: np.ndarray,
    row_fractions: np.ndarray,
    columns: np.ndarray,
    column_fractions: np.ndarray,
    labels: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    for y in range(len(rows)):
        top, bottom = rows[y], min(rows[y] + 1, len(strip) - 1)
        for x in range(len(columns)):
            left, right = np.int64(columns[x]), min(np.int64(columns[x]) + 1, strip.shape[1] - 1)
            labels[y, x] = label = winners[top, left]
            # A class that wins at all four corners wins between them.
            is_uniform = label == winners[top, right] == winners[bottom, left] == winners[bottom, right]
            if is_uniform and not probabilities.size:
                continue
            maximum = np.float32(-1)
            for k in range(strip.shape[2]):
                upper = strip[top, left, k] + column_fractions[x] * (strip[top, right, k] - strip[top, left, k])
                lower = strip[bottom, left, k] + column_fractions[x] * (
                    strip[bottom, right, k] - strip[bottom, left, k]
                )
                value = max(upper + row_fractions[y] * (lower - upper), np.float32(0))
                if probabilities.size:
                    probabilities[y, x, k] = value
                if value > maximum:
                    maximum, labels[y, x] = value, k

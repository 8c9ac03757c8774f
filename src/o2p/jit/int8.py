"""Symmetric 8-bit quantization of matrix rows."""

import numpy as np

from o2p.jit.options import jit_strict

INT8_MAX = 127


@jit_strict
def _round_rows(rows: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        source, target, factor = rows[i], out[i], np.float32(1) / scales[i]
        for j in range(len(source)):
            target[j] = np.int32(np.rint(source[j] * factor))


def quantize_rows(rows: np.ndarray, max_value: int = INT8_MAX) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, d) int8 values in [-`max_value`, `max_value`] and (n,) float32 scales for finite (n, d) `rows`.

    A row is approximately its values times its scale.
    """
    rows = np.ascontiguousarray(rows, np.float32)
    magnitudes = np.maximum(rows.max(axis=1, initial=1e-20), -rows.min(axis=1, initial=0))
    values, scales = np.empty(rows.shape, np.int8), magnitudes / np.float32(max_value)
    _round_rows(rows, scales, values)
    return values, scales


def dequantize_rows(values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the (n, d) float32 rows for the results of `quantize_rows`."""
    return np.multiply(values, scales[:, None], dtype=np.float32)

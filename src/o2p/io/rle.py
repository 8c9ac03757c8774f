"""COCO's run-length encoding of binary masks."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def decode_rle(segmentation: Mapping[str, Any], shape: tuple[int, int]) -> np.ndarray:
    """Return the (H, W) bool mask of a COCO RLE `segmentation`, whose `counts` are a string or a list of integers.

    Raises `ValueError` unless its `size` is `shape` and its column-major runs cover exactly H x W pixels.
    """
    if tuple(segmentation["size"]) != shape:
        raise ValueError(f"the RLE size is {tuple(segmentation['size'])}, expected the image's (H, W) = {shape}")
    counts = segmentation["counts"]
    if isinstance(counts, str | bytes):
        counts = _parse_counts(counts.encode() if isinstance(counts, str) else counts)
    if sum(counts) != shape[0] * shape[1] or min(counts) < 0:
        raise ValueError(f"the RLE counts do not cover exactly {shape[0]} x {shape[1]} pixels")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(shape, order="F")


def _parse_counts(encoded: bytes) -> list[int]:
    """Return the run lengths of a compressed RLE: signed base-32 varints, from the fourth on as differences.

    pycocotools does not expose them, and decodes a truncated RLE without an error, into uninitialized memory.
    """
    counts: list[int] = []
    value = shift = 0
    for byte in encoded:
        digit = byte - ord("0")
        value, shift = value | (digit & 0x1F) << shift, shift + 5
        if not digit & 0x20:  # the last digit, whose bit 4 is the sign
            value -= bool(digit & 0x10) << shift
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts

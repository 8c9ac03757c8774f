"""Mask files: their statistics, and the encoding by which all masks of a dataset are decoded."""

import zlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import cv2
import numpy as np
from PIL import Image
from skimage.measure import label

from o2p.errors import O2PError
from o2p.io.images import PALETTE, ArraySource, ImageSource, decode_image, get_base_source
from o2p.io.matlab import read_sbd
from o2p.structures.label_format import unpack_colours

type MaskKind = Literal["grey", "palette", "rgb"]

ALL_KINDS: tuple[MaskKind, ...] = ("grey", "palette", "rgb")
LOSSY_SUFFIXES = (".jpg", ".jpeg")
GREY_STEP = 0x010101
TRANSPARENT = 1 << 24  # the colour of a transparent pixel, which unpacks to black
MIN_INSTANCE_VALUES = 5  # a mask with fewer values is not examined for instance numbers
_RGB_WEIGHTS = np.array([1 << 16, 1 << 8, 1], np.int32)
VOC_COLOURS: list[int] = (PALETTE @ _RGB_WEIGHTS).tolist()
VOC_VALUES = {colour: value for value, colour in enumerate(VOC_COLOURS)}
_MAX_COLOURS, _MAX_LOSSY_COLOURS = 300, 64  # per mask's statistics


def is_grey(colour: int) -> bool:
    """Return whether the three channels of a 0xRRGGBB `colour` are equal."""
    return colour == (colour & 0xFF) * GREY_STEP


def format_colour(colour: int) -> str:
    """Return a 0xRRGGBB `colour` as `#rrggbb`."""
    return "transparent" if colour == TRANSPARENT else f"#{colour:06x}"


def compute_colour_distances(colours: Collection[int], references: Collection[int]) -> np.ndarray:
    """Return the (len(colours), len(references)) largest channel difference of each pair of 0xRRGGBB colours."""
    first, second = (unpack_colours(np.array(list(side), np.int64)).astype(np.int16) for side in (colours, references))
    return np.abs(first[:, None] - second).max(axis=2)


def find_standard_values(colours: Collection[int]) -> dict[int, int] | None:
    """Return the value of each of `colours` if all are in VOC's palette or all are grey, and otherwise None."""
    opaque = {colour: colour % TRANSPARENT for colour in colours}
    if all(colour in VOC_VALUES for colour in opaque.values()):
        return {key: VOC_VALUES[colour] for key, colour in opaque.items()}
    return {key: colour & 0xFF for key, colour in opaque.items()} if all(map(is_grey, opaque.values())) else None


def _encode_runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct `values`, and each run's index into them and length. Sorting runs is faster than pixels."""
    flat = values.ravel()
    starts = np.flatnonzero(np.concatenate([np.ones(min(flat.size, 1), bool), flat[1:] != flat[:-1]]))
    return *np.unique_inverse(flat[starts]), np.diff(starts, append=flat.size)


def _replace_values(values: np.ndarray, mapping: dict[int, int]) -> np.ndarray:
    distinct, run_indices, run_lengths = _encode_runs(values)
    replaced = np.array([mapping.get(value, value) for value in distinct.tolist()], np.int64)
    return np.repeat(replaced[run_indices], run_lengths).reshape(values.shape)


def list_distinct_values(values: np.ndarray) -> list[int]:
    """Return the distinct elements of an integer array, ascending."""
    return _encode_runs(values)[0].tolist()


class DecodedMask(NamedTuple):
    """The stored content of a mask."""

    kind: MaskKind
    values: np.ndarray  # (H, W) grey levels, palette indices, or 0xRRGGBB colours and `TRANSPARENT`
    palette: np.ndarray | None = None  # the colour of each value of a grey or palette file of at most 8 bits

    def get_colours(self, values: list[int]) -> list[int]:
        """Return the 0xRRGGBB colour of each of `values`, or an empty list if this mask has no colours."""
        return values if self.kind == "rgb" else [] if self.palette is None else self.palette[values].tolist()


def decode_mask(source: ImageSource) -> DecodedMask:
    """Return the content of a mask image, an SBD file or an array. Raises `O2PError` if it cannot be read."""
    source = get_base_source(source)
    if isinstance(source, ArraySource):
        return DecodedMask("grey", source.array)
    if source.suffix == ".mat":
        return DecodedMask("grey", read_sbd(source))
    image = decode_image(source)
    if image.mode == "LA" and image.getchannel("A").getextrema() == (255, 255):
        image = image.getchannel("L")
    if image.mode == "P":
        palette = np.array(image.getpalette() or [], np.int32).reshape(-1, 3) @ _RGB_WEIGHTS
        return DecodedMask("palette", np.array(image), np.pad(palette, (0, 256 - len(palette))))
    if image.mode == "1":
        return DecodedMask("grey", np.array(image).astype(np.uint8), np.array([0, 0xFFFFFF]))
    if image.mode == "L" or image.mode.startswith("I"):
        return DecodedMask("grey", np.array(image), np.arange(256) * GREY_STEP if image.mode == "L" else None)
    pixels = np.asarray(image.convert("RGBA"))
    colours, alpha = (pixels.view(">u4")[..., 0] >> 8).astype(np.int32), pixels[..., 3]
    if 0 < alpha.max() < 16 and colours.min() == colours.max():  # invisible, so the alpha channel holds labels
        return DecodedMask("grey", alpha)
    colours[alpha <= alpha.max() // 2] = TRANSPARENT
    return DecodedMask("rgb", colours)


def read_instance_map(source: ImageSource) -> np.ndarray:
    """Return the (H, W) integers of an instance mask. They only have to differ, so a palette is read by index."""
    mask = decode_mask(source)
    standard_values = find_standard_values(list_distinct_values(mask.values)) if mask.kind == "rgb" else None
    return _replace_values(mask.values, standard_values) if standard_values else mask.values


def read_binary_mask(source: ImageSource) -> np.ndarray:
    """Return the (H, W) bool foreground of a two-tone mask: the opaque pixels, or else the brighter tone."""
    mask = decode_mask(source)
    if mask.kind == "rgb" and mask.values.max() == TRANSPARENT:
        return mask.values != TRANSPARENT
    levels = unpack_colours(mask.values).max(axis=2) if mask.kind == "rgb" else mask.values
    return levels > levels.max() // 2


@dataclass(frozen=True)
class MaskStatistics:
    """The summary of one mask from which a dataset's encoding and class table are inferred."""

    values: list[int] = field(default_factory=list)  # distinct stored values, ascending
    colours: list[int] = field(default_factory=list)  # 0xRRGGBB of each value; empty for arrays and above 8 bits
    pixel_counts: list[int] = field(default_factory=list)  # of each value
    solid_values: list[int] = field(default_factory=list)  # values that fill a 3 x 3 block somewhere
    palette_checksum: int | None = None  # None unless `values` are palette indices
    is_rgb: bool = False
    is_lossy: bool = False
    component_count: int = 0  # connected components of the non-zero values; 0 below `MIN_INSTANCE_VALUES` values

    @property
    def kind(self) -> MaskKind:
        """What `values` are."""
        return "rgb" if self.is_rgb else "grey" if self.palette_checksum is None else "palette"

    @classmethod
    def from_array(cls, mask: np.ndarray) -> Self:
        """Summarize an (H, W) integer array."""
        return cls._summarize_mask(DecodedMask("grey", mask), is_lossy=False)

    @classmethod
    def from_file(cls, source: ImageSource) -> Self:
        """Summarize the mask in `source`. An unreadable file has no values: decoding it later reports the cause."""
        try:
            mask = decode_mask(source)
        except O2PError:
            return cls()
        return cls._summarize_mask(mask, isinstance(source, Path) and source.suffix.lower() in LOSSY_SUFFIXES)

    @classmethod
    def _summarize_mask(cls, mask: DecodedMask, is_lossy: bool) -> Self:
        distinct, run_indices, run_lengths = _encode_runs(mask.values)
        counts = np.bincount(run_indices, run_lengths).astype(np.int64)
        if is_lossy or mask.kind == "rgb":  # noise can give any number of colours, so keep the most frequent
            kept = np.sort(np.argsort(-counts, kind="stable")[: _MAX_LOSSY_COLOURS if is_lossy else _MAX_COLOURS])
            distinct, counts = distinct[kept], counts[kept]
        levels = mask.values if mask.values.dtype == np.uint8 else mask.values.astype(np.float32)
        is_interior = cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
        values = distinct.tolist()
        may_be_instances = len(values) >= MIN_INSTANCE_VALUES and mask.kind != "rgb" and not is_lossy
        return cls(
            values,
            mask.get_colours(values),
            counts.tolist(),
            sorted(set(values).intersection(list_distinct_values(mask.values[is_interior]))),
            zlib.crc32(np.asarray(mask.palette, np.int64).tobytes()) if mask.kind == "palette" else None,
            mask.kind == "rgb",
            is_lossy,
            int(label(mask.values).max()) if may_be_instances else 0,
        )


@dataclass(frozen=True)
class MaskEncoding:
    """How masks encode class indices: a colour maps to a value, then a value to a class index or `VOID`."""

    colour_values: tuple[tuple[int, int], ...] = ()  # (0xRRGGBB, value); if empty, RGB masks must be standard
    value_classes: tuple[tuple[int, int], ...] = ()  # (value, class index)
    colour_kinds: tuple[MaskKind, ...] = ()  # the masks that are read by `colour_values`; others by stored value
    uses_nearest_colour: bool = False  # for JPEG noise and smoothed edges
    is_exhaustive: bool = False  # a value that `value_classes` lacks is an error, and not its own index
    is_instance_map: bool = False  # every non-zero value that `value_classes` lacks is one object of class 1

    def map_values(self, values: np.ndarray, source: object = "labels") -> np.ndarray:
        """Return the class indices of an integer array of mask `values`, without a range check."""
        mapping = dict(self.value_classes)
        if self.is_instance_map:
            mapping = {value: int(value != 0) for value in list_distinct_values(values)} | mapping
        if self.is_exhaustive and (unknown := set(list_distinct_values(values)) - mapping.keys()):
            raise O2PError(f"{source}: holds the label {min(unknown)}, which no class has; correct the file")
        return _replace_values(values, mapping) if mapping else values

    def _map_colours(self, kind: MaskKind, colours: list[int], source: object) -> list[int] | None:
        """Return the value of each of `colours`, or None if masks of this `kind` are read by their stored values."""
        if not colours or (kind not in self.colour_kinds and kind != "rgb"):
            return None
        mapping = dict(self.colour_values) if kind in self.colour_kinds else find_standard_values(colours)
        if mapping is None:
            colour = next(colour for colour in colours if colour % TRANSPARENT not in VOC_VALUES)
            raise O2PError(
                f"{source}: the colour {format_colour(colour)} is not in the VOC palette; save labels as a palette or "
                f"grey PNG, or name each class as in `{format_colour(colour)} cat`"
            )
        if self.uses_nearest_colour:
            return np.array(list(mapping.values()))[compute_colour_distances(colours, mapping).argmin(axis=1)].tolist()
        if unknown := [colour for colour in colours if colour not in mapping]:
            raise O2PError(
                f"{source}: has the colour {format_colour(unknown[0])}, which no class has; "
                "add it to the class list or correct the file"
            )
        return [mapping[colour] for colour in colours]

    def map_statistics(self, mask: MaskStatistics, source: object) -> MaskStatistics:
        """Return the statistics of the `mask` in `source` once its colours are mapped to values."""
        if (values := self._map_colours(mask.kind, mask.colours, source)) is None:
            return mask
        counts: Counter[int] = Counter()
        colours: dict[int, int] = {}
        for pixel_count, value, colour in sorted(zip(mask.pixel_counts, values, mask.colours, strict=True)):
            counts[value] += pixel_count
            colours[value] = colour  # the most frequent is assigned last
        mapping, distinct = dict(zip(mask.values, values, strict=True)), sorted(counts)
        return replace(
            mask,
            values=distinct,
            colours=[colours[value] for value in distinct],
            pixel_counts=[counts[value] for value in distinct],
            solid_values=sorted({mapping[value] for value in mask.solid_values}),
        )

    def read_mask(self, source: ImageSource) -> np.ndarray:
        """Return the (H, W) class indices of a mask image, an SBD file or an array, without a range check."""
        mask = decode_mask(source)
        values = mask.values
        if mask.kind == "rgb" or mask.kind in self.colour_kinds:
            stored = list_distinct_values(values)
            if mapped := self._map_colours(mask.kind, mask.get_colours(stored), source):
                values = _replace_values(values, dict(zip(stored, mapped, strict=True)))
        return self.map_values(values, source)


def has_custom_palette(path: Path) -> bool:
    """Return whether the header of the PNG `path` has a palette other than VOC's. No pixel is decoded."""
    try:
        with Image.open(path) as image:
            palette = image.palette if image.mode == "P" else None
            return palette is not None and not PALETTE.tobytes().startswith(bytes(palette.palette))
    except OSError, SyntaxError, ValueError, Image.DecompressionBombError:  # decoding it later reports the cause
        return False

"""Image sources, through which every stage reads its images, and label map files."""

import hashlib
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from o2p.errors import O2PError
from o2p.io.atomic_write import write_atomically
from o2p.io.decoders import decode_image, decode_raster
from o2p.io.image_formats import COMMON_IMAGE_SUFFIXES, IMAGE_SUFFIXES, MAX_PIXELS, report_decoding_errors  # noqa: F401
from o2p.structures.ground_truth import VOID
from o2p.structures.images import resize_to_working_size
from o2p.structures.rasters import ImageDecoding, Raster


@dataclass(frozen=True)
class ArraySource:
    """An image or mask in memory, used instead of a file. Only its `digest` is part of a cache key."""

    name: str = field(compare=False)  # for error messages, such as `labels[3]`
    array: np.ndarray = field(compare=False, repr=False)
    digest: str
    nodata: np.ndarray | None = field(default=None, compare=False, repr=False)  # (H, W) bool

    @classmethod
    def from_array(cls, name: str, array: np.ndarray, nodata: np.ndarray | None = None) -> Self:
        """Return the source called `name` for `array` and its `nodata` mask, which must not change while in use."""
        array = np.ascontiguousarray(array)
        digest = hashlib.sha256(array.data)
        if nodata is not None:
            digest.update(nodata.tobytes())
        return cls(name, array, f"{array.dtype.str} {array.shape} {digest.hexdigest()}", nodata)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class DecodedSource:
    """An image that is not plain 8-bit grey or colour, with its dataset's decoding, which is part of a cache key."""

    source: Path | ArraySource
    decoding: ImageDecoding
    has_nodata: bool

    def __str__(self) -> str:
        return str(self.source)


type ImageSource = Path | ArraySource | DecodedSource


def _build_voc_palette() -> np.ndarray:
    """Bit i of a label goes to channel i % 3, at bit 7 - i // 3."""
    palette = np.zeros((256, 3), np.uint8)
    for bit in range(8):
        palette[:, bit % 3] |= (np.arange(256, dtype=np.uint8) >> bit & 1) << (7 - bit // 3)
    return palette


PALETTE = _build_voc_palette()


def get_base_source(source: ImageSource) -> Path | ArraySource:
    """Return the file or array that `source` reads."""
    return source.source if isinstance(source, DecodedSource) else source


def get_source_path(source: ImageSource) -> Path | None:
    """Return the file that `source` reads, or None for an array."""
    return base if isinstance(base := get_base_source(source), Path) else None


def get_decoding(sources: Iterable[ImageSource]) -> ImageDecoding:
    """Return the decoding that the `sources` of one dataset share: the default if all are plain 8-bit images."""
    return next((source.decoding for source in sources if isinstance(source, DecodedSource)), ImageDecoding())


def read_raster(source: ImageSource, bands: Sequence[int] = ()) -> Raster:
    """Return the stored values of `source` in the 1-based `bands`: by default its decoding's, or the first three."""
    base, bands = get_base_source(source), bands or get_decoding([source]).bands
    if isinstance(base, Path):
        return decode_raster(base, bands)
    with report_decoding_errors(base):
        return Raster(np.atleast_3d(base.array).copy(), base.nodata).select_bands(bands)


def read_image(source: ImageSource) -> np.ndarray:
    """Return the image in a file or in memory as (H, W, 3) RGB uint8, by `ImageDecoding.convert_to_rgb`."""
    return get_decoding([source]).convert_to_rgb(read_raster(source))


def read_working_image(source: ImageSource) -> np.ndarray:
    """Return `read_image(source)` with a long side of at most 500 pixels."""
    return resize_to_working_size(read_image(source))


def open_rgb(path: Path) -> Image.Image:
    """Return `read_image(path)` as a Pillow image."""
    return Image.fromarray(read_image(path))


def read_nodata_mask(source: ImageSource) -> np.ndarray | None:
    """Return the (H, W) no-data pixels of a `DecodedSource` that has any; otherwise None, without decoding."""
    return read_raster(source).nodata if isinstance(source, DecodedSource) and source.has_nodata else None


def mask_nodata(labels: np.ndarray, source: ImageSource) -> np.ndarray:
    """Return the (H, W) `labels` with `VOID` at the no-data pixels of the image `source`.

    Labels of another size are returned unchanged, so that the caller's size check reports them.
    """
    nodata = read_nodata_mask(source)
    return labels if nodata is None or nodata.shape != labels.shape else np.where(nodata, np.uint8(VOID), labels)


def read_labels(path: Path) -> np.ndarray:
    """Return the values stored in one file. Read a dataset's class masks through its `MaskEncoding` instead."""
    return extract_mask_values(decode_image(path), path)


def extract_mask_values(image: Image.Image, path: Path) -> np.ndarray:
    """Return (H, W) integers: palette indices, grey levels, or the VOC indices of RGB colours. Errors name `path`."""
    if image.mode in ("1", "L", "LA", "P") or image.mode.startswith("I"):
        grey = np.array(image.getchannel(0) if image.mode == "LA" else image)
        return grey.astype(np.uint8) if image.mode == "1" else grey
    return _convert_colours_to_labels(path, np.array(image.convert("RGB")))


def _convert_colours_to_labels(path: Path, colours: np.ndarray) -> np.ndarray:
    weights = np.array([1 << 16, 1 << 8, 1], np.int32)
    table = np.full(1 << 24, -1, np.int16)
    table[PALETTE @ weights] = np.arange(256)
    labels = table[colours @ weights]
    if (labels >= 0).all():
        return labels.astype(np.uint8)
    if (colours == colours[..., :1]).all():
        return colours[..., 0]
    unknown = tuple(colours[labels < 0][0].tolist())
    raise O2PError(f"{path}: the colour {unknown} is not in the VOC palette; save labels as a palette or grey PNG")


def validate_labels(path: ImageSource, labels: np.ndarray, class_count: int, void: bool = True) -> np.ndarray:
    """Return `labels` as uint8. Raises `O2PError` for `path` unless each is below `class_count`, or 255 if `void`."""
    unknown = (labels < 0) | ((labels >= class_count) & ~((labels == VOID) & void))
    if unknown.any():
        allowed = f"0..{class_count - 1}" + (" and 255 for void" if void else "")
        raise O2PError(f"{path}: holds the label {labels[unknown][0]}, but the labels are {allowed}; correct the file")
    return labels.astype(np.uint8)


def encode_image(image: Image.Image, file_format: str, **options: object) -> bytes:
    """Return `image` as a file in Pillow's `file_format`, with its save `options`."""
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def build_label_image(labels: np.ndarray) -> Image.Image:
    """Return the (H, W) `labels` as a palette image in VOC's colours."""
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette(PALETTE.tobytes())
    return image


def encode_label_png(labels: np.ndarray) -> bytes:
    """Return the (H, W) `labels` as a palette PNG in VOC's colours."""
    return encode_image(build_label_image(labels), "PNG")


def write_labels(path: Path, labels: np.ndarray) -> None:
    """Write `encode_label_png(labels)` to `path`."""
    write_atomically(path, encode_label_png(labels))

"""The georeference and pixel size of a TIFF image, and label maps that keep them."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image

from o2p.errors import O2PError
from o2p.io.image_formats import apply_orientation
from o2p.io.tiff import NODATA_TAG, ORIENTATION_TAG, open_tiff

_TRANSFORMATION_TAG = 34264
_GEOMETRY_TAGS = (33550, 33922, _TRANSFORMATION_TAG)  # pixel scale, tie points, affine transformation
_GEOTIFF_TAGS = (*_GEOMETRY_TAGS, 34735, 34736, 34737, 50844)  # with the coordinate system's keys, and RPCs
_DEFAULT_RESOLUTIONS = (0, 1, 72, 96)  # what programs write for an image without a physical size
_IMAGEJ_KEYS = ("unit", "yunit", "xorigin", "yorigin")
_WORLD_FILE_SUFFIXES = (".tfw", ".TFW", ".tifw", ".wld")

type _Tag = tuple[int, Any, int, Any]  # code, data type, count, value


@dataclass(frozen=True)
class Calibration:
    """The TIFF metadata that locates and scales an image's pixel grid."""

    tags: tuple[_Tag, ...] = ()
    resolution: tuple[Any, Any] | None = None  # pixels per unit, in x and y
    resolution_unit: int = 1
    description: str | None = None  # in ImageJ's syntax, for the units that `resolution_unit` cannot express
    orientation: int = 1


def read_tiff_calibration(path: Path) -> Calibration | None:
    """Return the GeoTIFF tags or world file, and the TIFF, ImageJ or OME pixel size, of `path`; None without any."""
    with open_tiff(path) as tiff:
        tags = tiff.page.tags
        copied = [_copy_tag(tiff.file, tags[code]) for code in _GEOTIFF_TAGS if code in tags]
        resolution = (tags.valueof(282), tags.valueof(283)) if 282 in tags and 283 in tags else None
        unit = int(tags.valueof(296, tifffile.RESUNIT.INCH))
        imagej = {key: value for key, value in (tiff.file.imagej_metadata or {}).items() if key in _IMAGEJ_KEYS}
        pixels = ElementTree.fromstring(xml).find(".//{*}Pixels") if (xml := tiff.file.ome_metadata) else None
    if not any(tag[0] in _GEOMETRY_TAGS for tag in copied):
        copied += _read_world_file(path)
    if resolution and not all(map(all, resolution)):
        resolution = None
    has_size = bool(resolution and unit > 1 and resolution[0][0] / resolution[0][1] not in _DEFAULT_RESOLUTIONS)
    if pixels is not None and (size := pixels.get("PhysicalSizeX")) and not has_size:
        resolution, unit = (1 / float(size), 1 / float(pixels.get("PhysicalSizeY", size))), 1
        imagej = {"unit": pixels.get("PhysicalSizeXUnit", "µm").replace("µm", "micron")}
    if not (copied or has_size or "unit" in imagej):
        return None
    lines = ["ImageJ=1.11a", *(f"{key}={value}" for key, value in imagej.items()), ""]
    description = "".join(char if char.isascii() else f"\\u{ord(char):04X}" for char in "\n".join(lines))
    return Calibration(tuple(copied), resolution, unit, description if imagej else None, tiff.orientation)


def _copy_tag(file: tifffile.TiffFile, tag: Any) -> _Tag:
    if tag.dtype != tifffile.DATATYPE.ASCII:
        return tag.code, int(tag.dtype), tag.count, tuple(np.ravel(tag.value).tolist())
    file.filehandle.seek(tag.valueoffset)  # the keys index these bytes, which `tag.value` strips and decodes
    return tag.code, int(tag.dtype), tag.count, file.filehandle.read(tag.count)


def _read_world_file(path: Path) -> list[_Tag]:
    """Return the transformation tag for the world file of `path`, whose origin is the centre of the first pixel."""
    for suffix in _WORLD_FILE_SUFFIXES:
        if (world_path := path.with_suffix(suffix)).is_file():
            try:
                a, d, b, e, c, f = map(float, world_path.read_bytes().replace(b",", b".").split())
            except ValueError:
                raise O2PError(f"its world file {world_path.name} must hold 6 numbers; correct or remove it") from None
            matrix = (a, b, 0, c - (a + b) / 2, d, e, 0, f - (d + e) / 2, 0, 0, 0, 0, 0, 0, 0, 1)
            return [(_TRANSFORMATION_TAG, int(tifffile.DATATYPE.DOUBLE), 16, matrix)]
    return []


def encode_calibrated_tiff(
    image: Image.Image | np.ndarray, calibration: Calibration, nodata_value: int | None, software: str
) -> bytes:
    """Return `image` as a Deflate TIFF with `calibration`, on the stored pixel grid of its source image.

    `image` is a label image, or (H, W, classes) probabilities, which become one band each.
    `nodata_value` is declared as GDAL's no-data value, and `software` is the text of the Software tag.
    """
    tags = list(calibration.tags)
    if nodata_value is not None:
        tags.append((NODATA_TAG, "s", 0, str(nodata_value)))
    if calibration.orientation != 1:
        tags.append((ORIENTATION_TAG, "H", 1, int(calibration.orientation)))
    pixels, colormap = apply_orientation(np.asarray(image), calibration.orientation, inverse=True), None
    mode = image.mode if isinstance(image, Image.Image) else None
    if isinstance(image, Image.Image) and mode == "P":
        colours = np.reshape(image.getpalette() or [], (-1, 3))
        colormap = np.pad(colours, ((0, 256 - len(colours)), (0, 0))).T.astype(np.uint16) * 257
    buffer = io.BytesIO()
    tifffile.imwrite(
        buffer,
        pixels if mode else np.moveaxis(pixels, 2, 0),
        planarconfig=None if mode else "separate",
        photometric={"P": "palette", "RGB": "rgb", "RGBA": "rgb"}.get(mode or "", "minisblack"),
        colormap=colormap,
        compression="zlib",
        resolution=calibration.resolution,
        resolutionunit=calibration.resolution_unit if calibration.resolution else None,
        description=calibration.description,
        software=software,
        metadata=None,
        extratags=[(*tag, True) for tag in tags],
        maxworkers=1,
    )
    return buffer.getvalue()

"""Image files decoded by Pillow, or by another library where Pillow would lose bands or bit depth.

Every image is transposed by its EXIF orientation, as viewers display it. The other libraries are imported on first use.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from o2p.errors import O2PError
from o2p.io.image_formats import (
    PIXEL_LIMIT_MESSAGE,
    apply_orientation,
    check_pixel_count,
    is_tiff_file,
    read_signature,
    report_decoding_errors,
)
from o2p.structures.rasters import Raster, find_transparent_pixels

# ImageOps.exif_transpose also rewrites the other tags, and fails on a malformed one.
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode_image(path: Path) -> Image.Image:
    """Return the mask or image in `path` as a Pillow image of its stored values, without a TIFF's display inversion."""
    with report_decoding_errors(path):
        if is_tiff_file(path):
            from o2p.io.tiff import open_tiff

            with open_tiff(path) as tiff:
                if not tiff.needs_colour_conversion:
                    return tiff.read_mask()
        with _open_with_pillow(path) as image:
            return _load_transposed(image)


def decode_raster(path: Path, bands: Sequence[int] = ()) -> Raster:
    """Return the 1-based `bands` (by default the first three) of the image in `path`, at their stored bit depth."""
    with report_decoding_errors(path):
        if is_tiff_file(path):
            from o2p.io.tiff import open_tiff

            with open_tiff(path) as tiff:
                if not tiff.needs_colour_conversion:
                    return tiff.read_raster(bands)
        with _open_with_pillow(path) as image:
            if _may_lose_bit_depth(image) and (samples := _decode_full_depth(path, image)).dtype != np.uint8:
                return _split_alpha(samples, image).select_bands(bands)
            return Raster.from_image(_load_transposed(image)).select_bands(bands)


def is_plain_image(path: Path) -> bool:
    """Return whether the header of `path` shows an 8-bit grey or colour image that cannot have no-data pixels.

    No pixel is decoded. An unreadable file counts as plain: decoding it later reports the cause.
    """
    if path.suffix.lower() in (".jpg", ".jpeg"):  # saves opening each file of a large dataset
        return True
    try:
        with report_decoding_errors(path):
            if is_tiff_file(path):
                from o2p.io.tiff import open_tiff

                with open_tiff(path) as tiff:
                    if not tiff.needs_colour_conversion:
                        return tiff.is_plain
            with _open_with_pillow(path) as image:
                is_opaque = image.mode == "P" or not image.has_transparency_data
                return is_opaque and image.mode[0] not in "IF" and not _may_lose_bit_depth(image)
    except O2PError:
        return True


@contextmanager
def _open_with_pillow(path: Path) -> Iterator[Image.Image]:
    if read_signature(path).endswith(b"ftyp"):  # the container of HEIC and AVIF
        import pi_heif

        pi_heif.register_heif_opener()
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            check_pixel_count(image.height, image.width)
            yield image
    except Image.DecompressionBombError:
        raise O2PError(PIXEL_LIMIT_MESSAGE) from None


def _get_orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _load_transposed(image: Image.Image) -> Image.Image:
    image.load()
    method = _TRANSPOSE_BY_ORIENTATION.get(_get_orientation(image))
    return image if method is None else image.transpose(method)


def _may_lose_bit_depth(image: Image.Image) -> bool:
    """Return whether the unloaded `image` may have colour samples of more than 8 bits, which Pillow reduces to 8."""
    if image.mode not in ("RGB", "RGBA", "LA") or image.format not in ("PNG", "PPM", "JPEG2000"):
        return False
    arguments = image.tile[0].args  # type: ignore[attr-defined]
    if image.format == "PPM":
        return isinstance(arguments, tuple) and arguments[-1] > 255
    return image.format == "JPEG2000" or ";16" in arguments


def _decode_full_depth(path: Path, image: Image.Image) -> np.ndarray:
    content = path.read_bytes()
    if image.format == "PPM":
        samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
        if samples is None:
            raise OSError("invalid PPM data")
        return samples
    import imagecodecs

    return imagecodecs.png_decode(content) if image.format == "PNG" else imagecodecs.jpeg2k_decode(content)


def _split_alpha(samples: np.ndarray, image: Image.Image) -> Raster:
    samples = apply_orientation(samples, _get_orientation(image))
    if image.format == "PNG" and samples.shape[2] in (2, 4):
        return Raster(samples[..., :-1], find_transparent_pixels(samples[..., -1]))
    return Raster(samples)

"""TIFF decoding through tifffile. The bands of a file are the samples of its full-size pages, in file order."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from o2p.errors import O2PError
from o2p.io.image_formats import apply_orientation, check_pixel_count
from o2p.structures.ground_truth import VOID
from o2p.structures.rasters import MAX_CHANNELS, Raster, get_band_indices

ORIENTATION_TAG, NODATA_TAG = 274, 42113
_NATIVE_PHOTOMETRICS = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)

# An unreadable file is reported by one O2PError. Without a handler, tifffile's log would go to stderr as well.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@contextmanager
def open_tiff(path: Path) -> Iterator[TiffImage]:
    """Yield the image in the TIFF file `path`, with no pixel decoded yet."""
    with tifffile.TiffFile(path) as file:
        yield TiffImage(file)


class TiffImage:
    """An open TIFF file. Only the pages of the requested bands are decoded."""

    def __init__(self, file: tifffile.TiffFile) -> None:
        self.file = file
        self.page: Any = file.pages.first
        check_pixel_count(self.page.imagelength, self.page.imagewidth)
        self.orientation = self.page.tags.valueof(ORIENTATION_TAG, 1)
        self._read_page = cache(self._decode_page)

    @property
    def needs_colour_conversion(self) -> bool:
        """Whether Pillow must decode it: tifffile does not convert CMYK, Lab, raw YCbCr or premultiplied colours."""
        page = self.page
        if page.photometric == PHOTOMETRIC.YCBCR:
            return bool(page.compression != COMPRESSION.JPEG)
        is_premultiplied = page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,) and page.photometric == PHOTOMETRIC.RGB
        return page.photometric not in _NATIVE_PHOTOMETRICS or (is_premultiplied and page.dtype == np.uint8)

    @property
    def is_plain(self) -> bool:
        """Whether the header shows one grey, palette or RGB page of at most 8 bits, which cannot have no-data."""
        page = self.page
        has_extras = page.extrasamples or NODATA_TAG in page.tags or len(self.file.pages) > 1
        return page.dtype in (np.uint8, bool) and not has_extras and self._band_count in (1, MAX_CHANNELS)

    def read_raster(self, bands: Sequence[int]) -> Raster:
        """Return the displayed values of the 1-based `bands`, with the no-data pixels by tag, alpha or mask page."""
        alpha = self._read_alpha()
        band_count = self._band_count - (alpha is not None) * len(self._pages)
        is_indexed = self.page.photometric == PHOTOMETRIC.PALETTE and band_count == 1
        indices = get_band_indices(bands, MAX_CHANNELS if is_indexed else band_count)
        stored = self._read_bands([0] if is_indexed else indices, has_alpha=alpha is not None)
        masks = [self._match_nodata_value(stored), None if alpha is None else alpha == 0, self._read_mask_page()]
        present = [apply_orientation(mask, self.orientation) for mask in masks if mask is not None]
        samples = self._get_palette()[:, indices][stored[..., 0]] if is_indexed else self._convert_samples(stored)
        nodata = np.any(present, axis=0) if present else None
        return Raster.from_selection(apply_orientation(samples, self.orientation), nodata, band_count)

    def read_mask(self) -> Image.Image:
        """Return the stored values as a Pillow image. A display inversion (WhiteIsZero) is not applied.

        NaN, and a declared no-data value outside 0..255, become `VOID`.
        """
        if len(self._pages) > 1 or self._band_count > 4:
            raise O2PError(
                f"has {self._band_count} pages or bands, expected a mask with 1; save one label map per file"
            )
        values = apply_orientation(self._read_page(0), self.orientation)
        if values.shape[2] > 1:
            if values.min() < 0 or values.max() > 255:
                raise O2PError(f"has {values.shape[2]} bands of {values.dtype}, expected 8-bit colours or 1 band")
            return Image.fromarray(values.astype(np.uint8))
        if values.dtype not in (np.uint8, bool):
            values = self._convert_to_labels(values)
        if self.page.photometric != PHOTOMETRIC.PALETTE or values.max() > 255:
            return Image.fromarray(values[..., 0])
        image = Image.fromarray(values[..., 0].astype(np.uint8))
        image.putpalette(self._get_palette()[:256].tobytes())
        return image

    def _convert_to_labels(self, values: np.ndarray) -> np.ndarray:
        void = np.isnan(values)
        if (nodata := self._match_nodata_value(values)) is not None:
            void |= nodata[..., None] & ((values < 0) | (values > VOID))
        values = np.where(void, np.uint8(VOID), values)
        if (invalid := (np.abs(values) >= np.float64(2**31)) | (values != np.rint(values))).any():
            raise O2PError(f"holds the value {values[invalid][0]}, expected 32-bit integer labels; correct the file")
        return values if values.dtype == np.uint16 else values.astype(np.int32)

    @cached_property
    def _interleaved_series(self) -> Any:
        """The series of an (H, W, bands) array that tifffile wrote as H pages of (W, bands), or None."""
        if self.page.samplesperpixel > 1 or not self.file.is_shaped:
            return None
        series = self.file.series[0]
        return series if series.ndim == 3 and 1 < series.shape[2] < min(series.shape[:2]) / 2 else None

    @cached_property
    def _pages(self) -> list[Any]:
        """The pages that hold bands: not thumbnails, overviews or masks."""
        if self._interleaved_series is not None:
            return [self._interleaved_series]
        pages = [page.aspage() for page in self.file.pages]
        declared_count = (self.file.imagej_metadata or {}).get("images", 1)
        if len(pages) * self.page.samplesperpixel < declared_count:
            raise OSError(f"it has {len(pages)} of its {declared_count} pages")
        return [
            page
            for page in pages
            if (page.shaped, page.dtype) == (self.page.shaped, self.page.dtype) and not page.is_mask
        ]

    @property
    def _band_count(self) -> int:
        if self._interleaved_series is not None:
            return int(self._interleaved_series.shape[2])
        return int(len(self._pages) * self.page.samplesperpixel * self.page.imagedepth)

    def _decode_page(self, index: int) -> np.ndarray:
        """Return one page as (H, W, bands)."""
        page = self._pages[index]
        if self._interleaved_series is not None:
            check_pixel_count(*page.shape[:2])
            return page.asarray()
        if page.dtype is None or page.dtype.kind not in "biuf":
            raise O2PError(f"has samples of type {page.dtype}, expected integers or floats; convert it")
        if max(np.add(page.dataoffsets, page.databytecounts)) > self.file.filehandle.size:
            raise OSError("the file is truncated")  # some codecs would return the part that is present
        array = page.asarray(squeeze=False, maxworkers=1)  # (planes, depth, H, W, interleaved samples)
        return array.transpose(2, 3, 1, 0, 4).reshape(*array.shape[2:4], -1)

    def _read_bands(self, indices: list[int], has_alpha: bool) -> np.ndarray:
        bands_per_page = self._band_count // len(self._pages) - has_alpha
        if indices == list(range(bands_per_page)):
            return self._read_page(0)[..., :bands_per_page]
        return np.dstack([self._read_page(index // bands_per_page)[..., index % bands_per_page] for index in indices])

    def _read_alpha(self) -> np.ndarray | None:
        """Return the last sample if it is alpha. Writers also declare a near-infrared band so, which is not opaque."""
        if not self.page.extrasamples or self.page.extrasamples[-1] == EXTRASAMPLE.UNSPECIFIED:
            return None
        alpha = self._read_page(0)[..., -1]
        opaque_count = np.count_nonzero(np.isin(alpha, (1, 255) if alpha.dtype.kind == "f" else (255, 65535)))
        return alpha if 2 * opaque_count >= np.count_nonzero(alpha) else None

    def _read_mask_page(self) -> np.ndarray | None:
        for page in (page.aspage() for page in self.file.pages):
            if page.is_mask and page.shape == (self.page.imagelength, self.page.imagewidth):
                return page.asarray() == 0
        return None

    def _match_nodata_value(self, stored: np.ndarray) -> np.ndarray | None:
        """Return where every band of `stored` equals GDAL's no-data value, if the file declares one."""
        text = self.page.tags.valueof(NODATA_TAG, "").strip()
        with np.errstate(over="ignore"):
            return (stored == float(text.replace(",", "."))).all(axis=2) if text else None

    def _get_palette(self) -> np.ndarray:
        return np.ascontiguousarray(self.page.colormap.T >> 8, np.uint8)

    def _convert_samples(self, stored: np.ndarray) -> np.ndarray:
        """Return `stored` with higher values brighter, and with fewer than 8 bits scaled to 8."""
        bit_count = self.page.bitspersample
        if isinstance(bit_count, int) and bit_count < 8:
            stored, bit_count = (stored.astype(np.uint16) * 255 // (2**bit_count - 1)).astype(np.uint8), 8
        if self.page.photometric != PHOTOMETRIC.MINISWHITE:
            return stored
        if stored.dtype.kind == "f":
            return 1 - stored
        return 2**bit_count - 1 - stored if stored.dtype.kind == "u" else ~stored
